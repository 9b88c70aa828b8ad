//! The server: a listening socket, and a task for each connection.

mod accepting;
mod builder;
mod driver;
mod shared;
mod tls;

use std::{fmt, net::SocketAddr, sync::Arc};

pub use builder::GatewayBuilder;
use dotroute_core::{Bus, Result};
use shared::Shared;
use tokio::{sync::watch, task::JoinSet, time::timeout};

use crate::limits;

/// A running server through which AMQP 0-9-1 clients use a dotroute exchange.
///
/// It keeps nothing itself, so several can serve one backend. It runs on the current tokio runtime until
/// it is [shut down](Self::shutdown) or dropped.
///
/// ```
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> dotroute_core::Result<()> {
/// # use dotroute_amqp::Gateway;
/// # let bus = dotroute_core::Bus::new(dotroute_mem::MemTransport::connect("mem://")?);
/// let gateway = Gateway::builder(bus).listen("127.0.0.1:0").start().await?;
/// println!("connect to {}", gateway.url());
/// gateway.shutdown().await
/// # }
/// ```
#[must_use = "a gateway stops when it is dropped"]
pub struct Gateway {
    address: SocketAddr,
    shared: Arc<Shared>,
    /// Dropping it tells the connections to close.
    running: watch::Sender<()>,
    accepting: JoinSet<()>,
}

impl Gateway {
    /// Starts to describe a gateway whose virtual host `/` is the exchange of `bus`.
    pub fn builder(bus: Bus) -> GatewayBuilder {
        GatewayBuilder::new(bus)
    }

    /// Where it listens, with the real port.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// The same as a URL, without a user.
    pub fn url(&self) -> String {
        let scheme = if self.shared.tls.is_some() { "amqps" } else { "amqp" };
        format!("{scheme}://{}", self.address)
    }

    /// Closes every connection with the code 320, and requeues what they had not acknowledged. It shuts down
    /// the buses of other [virtual hosts](GatewayBuilder::virtual_hosts), but not the one that it was given.
    pub async fn shutdown(mut self) -> Result<()> {
        drop(self.running);
        if timeout(2 * limits::CLOSING, self.accepting.join_next()).await.is_err() {
            tracing::warn!("cut off AMQP connections that still waited for the backend");
            self.accepting.shutdown().await;
        }
        let buses = self.shared.hosts.close();
        let reports =
            futures::future::join_all(buses.iter().map(|bus| bus.shutdown(limits::CLOSING)));
        reports.await.into_iter().try_for_each(|report| report.map(drop))
    }
}

impl fmt::Debug for Gateway {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Gateway").field("address", &self.address).finish_non_exhaustive()
    }
}
