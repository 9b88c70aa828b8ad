//! `dotroute amqp`

use std::path::PathBuf;

use anyhow::{Context, Result};
use dotroute::{Bus, ContentType, Gateway, GatewayBuilder};
use serde_json::json;

use super::dashboard::Page;
use crate::{connection, output::Output, signals::Signals, terminal};

/// Serve the exchange to AMQP 0-9-1 clients, as RabbitMQ would
#[derive(clap::Args)]
#[command(after_help = r#"Examples:
  dotroute amqp --url file://data --dashboard 127.0.0.1:7471
  DOTROUTE_AMQP_USERS="app:$(cat password)" dotroute amqp --url redis://cache --listen 0.0.0.0:5672

The virtual host / is the exchange of --url, and any other is the exchange of that name.
It prints its URL, and then `ready` on standard error."#)]
pub(crate) struct Amqp {
    /// Where clients connect; port 0 picks a free one
    #[arg(long, value_name = "ADDRESS:PORT", default_value = "127.0.0.1:5672")]
    listen: String,

    /// Who may log in, in place of guest:guest. May be repeated, or have one on each line
    #[arg(
        long = "user",
        value_name = "NAME:PASSWORD",
        env = "DOTROUTE_AMQP_USERS",
        hide_env_values = true
    )]
    users: Vec<String>,

    /// Listen beyond loopback even though guest:guest can log in
    #[arg(long)]
    allow_unauthenticated: bool,

    /// Speak amqps, with the certificate chain in this PEM file
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,

    /// The private key of that certificate
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,

    /// How native programs see a body with no content type [default: application/octet-stream]
    #[arg(long, value_name = "TYPE", value_parser = ContentType::new)]
    default_content_type: Option<ContentType>,

    /// Close connections beyond this many [default: 4096]
    #[arg(long, value_name = "N")]
    max_connections: Option<usize>,

    /// Also serve the dashboard and /metrics of the virtual host / here. They ask for no password
    #[arg(long, value_name = "ADDRESS:PORT")]
    dashboard: Option<String>,
}

impl Amqp {
    pub(super) async fn run(self, url: &str, out: &mut Output, signals: &Signals) -> Result<()> {
        let bus = signals.interrupt(connection::connect(url)).await?;
        let served = self.serve(&bus, url, out, signals).await;
        served.and(connection::close(&bus, signals).await.map(drop))
    }

    async fn serve(self, bus: &Bus, url: &str, out: &mut Output, signals: &Signals) -> Result<()> {
        let url = connection::with_secrets(url);
        let mut gateway = Gateway::builder(bus.clone())
            .listen(self.listen)
            .allow_unauthenticated(self.allow_unauthenticated)
            .virtual_hosts(move |name| dotroute::connect(with_exchange(&url, &name)));
        for user in
            self.users.iter().flat_map(|users| users.lines()).filter(|line| !line.is_empty())
        {
            let (name, password) =
                user.split_once(':').context("write each user as NAME:PASSWORD")?;
            gateway = gateway.user(name, password);
        }
        gateway = self
            .tls_cert
            .zip(self.tls_key)
            .into_iter()
            .fold(gateway, |it, (cert, key)| it.tls(cert, key));
        gateway = self
            .default_content_type
            .into_iter()
            .fold(gateway, GatewayBuilder::default_content_type);
        gateway = self.max_connections.into_iter().fold(gateway, GatewayBuilder::max_connections);
        let page = match &self.dashboard {
            Some(address) => Some(Page::listen(address, "--dashboard").await?),
            None => None,
        };
        let gateway = gateway.start().await?;

        let dashboard = page.as_ref().map(|page| &page.url);
        out.answer(gateway.url(), &json!({ "url": gateway.url(), "dashboard": dashboard }))?;
        if let Some(url) = dashboard.filter(|_| !out.is_json()) {
            out.line(format_args!("dashboard: {url}"));
        }
        out.flush().await?;
        terminal::ready();

        let served = match page {
            Some(page) => page.serve_until_stopped(bus, signals).await,
            None => {
                signals.stop().await;
                Ok(())
            }
        };
        gateway.shutdown().await?;
        served
    }
}

fn with_exchange(url: &str, exchange: &str) -> String {
    let (place, options) = url.trim().split_once('?').unwrap_or((url.trim(), ""));
    let others = form_urlencoded::parse(options.as_bytes()).filter(|(name, _)| name != "exchange");
    let mut options = form_urlencoded::Serializer::new(String::new());
    format!("{place}?{}", options.extend_pairs(others).append_pair("exchange", exchange).finish())
}
