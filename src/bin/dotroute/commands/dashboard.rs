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
        let listener = TcpListener::bind(&self.listen).await.with_context(|| {
            format!("cannot listen on {}; choose another ADDRESS:PORT with --listen", self.listen)
        })?;
        let url = format!("http://{}", listener.local_addr()?);
        out.answer(&url, &json!({ "url": url }))?;
        out.flush().await?;
        terminal::ready();
        tokio::select! {
            served = dotroute::dashboard::Dashboard::new(bus.clone()).serve(listener) => Ok(served?),
            () = signals.stop() => Ok(()),
        }
    }
}
