//! `dotroute dashboard`

use anyhow::{Context, Result};
use dotroute::Bus;
use serde_json::json;
use tokio::net::TcpListener;

use crate::{output::Output, signals::Signals, terminal};

/// Serve a live, read-only page of the exchange, and Prometheus metrics at /metrics
#[derive(clap::Args)]
#[command(after_help = "\
Example:
  dotroute dashboard --url redis://127.0.0.1:6379

It prints its address, and then `ready` on standard error.")]
pub(crate) struct Dashboard {
    /// Where it listens; port 0 picks a free one. It asks for no password
    #[arg(long, value_name = "ADDRESS:PORT", default_value = "127.0.0.1:7471")]
    listen: String,
}

impl Dashboard {
    pub(super) async fn run(self, bus: &Bus, out: &mut Output, signals: &Signals) -> Result<()> {
        let page = Page::listen(&self.listen, "--listen").await?;
        out.answer(&page.url, &json!({ "url": page.url }))?;
        out.flush().await?;
        terminal::ready();
        page.serve_until_stopped(bus, signals).await
    }
}

/// A dashboard that has its port.
pub(super) struct Page {
    listener: TcpListener,
    pub(super) url: String,
}

impl Page {
    pub(super) async fn listen(address: &str, flag: &str) -> Result<Self> {
        let listener = TcpListener::bind(address).await.with_context(|| {
            format!("cannot listen on {address}; choose another ADDRESS:PORT with {flag}")
        })?;
        Ok(Self { url: format!("http://{}", listener.local_addr()?), listener })
    }

    pub(super) async fn serve_until_stopped(self, bus: &Bus, signals: &Signals) -> Result<()> {
        tokio::select! {
            served = dotroute::dashboard::Dashboard::new(bus.clone()).serve(self.listener) => Ok(served?),
            () = signals.stop() => Ok(()),
        }
    }
}
