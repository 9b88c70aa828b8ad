//! Core's broker behind ZeroMQ ports.
//!
//! Core's `Server` decides everything and knows no socket or clock. `net` moves frames, with one task
//! for each connection. The tasks meet in `shared`.

mod builder;
#[cfg(any(test, fuzzing))]
pub mod fuzzing;
mod net;
mod shared;
#[cfg(feature = "file")]
mod storage;
#[cfg(test)]
mod tests;

use std::{fmt, sync::Arc};

pub use builder::HubBuilder;
use shared::Shared;
use tokio::{
    sync::watch,
    task::{JoinSet, spawn_blocking},
};

use crate::endpoint::{self, Endpoint};

/// A running server that keeps exchanges in this process's memory, and with the feature `file` on disk
/// too, and serves them over ZeroMQ.
///
/// It runs on the current tokio runtime until it is [shut down](Self::shutdown) or dropped.
///
/// ```
/// # #[tokio::main] async fn main() -> dotroute_zmq::Result<()> {
/// use dotroute_zmq::{Hub, ZmqTransport};
///
/// let hub = Hub::builder().listen("127.0.0.1:0").start().await?;
/// let transport = ZmqTransport::connect(&hub.url()).await?;
/// hub.shutdown().await;
/// # Ok(()) }
/// ```
#[must_use = "a hub stops when it is dropped"]
pub struct Hub {
    /// Never empty.
    clients: Vec<Endpoint>,
    plain_in: Option<Endpoint>,
    plain_out: Option<Endpoint>,
    shared: Arc<Shared>,
    /// Dropping it tells the tasks to stop.
    running: watch::Sender<()>,
    tasks: JoinSet<()>,
    /// Dropping it makes the last commit, and unlocks the store.
    committer: Option<Box<dyn Send + Sync>>,
}

impl Hub {
    /// Starts to describe a hub.
    pub fn builder() -> HubBuilder {
        HubBuilder::default()
    }

    /// The URL of the first address that it listens on, with the real port and without the token.
    pub fn url(&self) -> String {
        endpoint::url(&self.clients[0])
    }

    /// The URLs of all the addresses that it [listens](HubBuilder::listen) on, in order.
    pub fn urls(&self) -> Vec<String> {
        self.clients.iter().map(endpoint::url).collect()
    }

    /// Where plain publishers connect, as ZeroMQ writes it: `tcp://127.0.0.1:7472`.
    pub fn plain_in(&self) -> Option<String> {
        self.plain_in.as_ref().map(Endpoint::to_string)
    }

    /// Where plain subscribers connect, as ZeroMQ writes it: `tcp://127.0.0.1:7473`.
    pub fn plain_out(&self) -> Option<String> {
        self.plain_out.as_ref().map(Endpoint::to_string)
    }

    /// Closes every connection and frees the addresses. Returns how many messages were still in
    /// queues or dead letters that no store has, and so are lost.
    pub async fn shutdown(self) -> u64 {
        drop(self.running);
        self.tasks.join_all().await;
        if let Some(committer) = self.committer
            && let Err(cause) = spawn_blocking(|| drop(committer)).await
        {
            tracing::error!(%cause, "the closing of the store was interrupted");
        }
        let lost = self.shared.with(|server, _| server.broker().volatile());
        if lost > 0 {
            tracing::warn!(lost, "the hub stopped with messages in its queues");
        }
        lost
    }
}

impl fmt::Debug for Hub {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Hub").field("urls", &self.urls()).finish_non_exhaustive()
    }
}
