//! One address of a hub: accepting connections, and what they share.

use std::{
    fmt,
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use tokio::{
    sync::{Semaphore, watch},
    task::JoinSet,
    time::sleep,
};

use super::{Listener, client, listener::Stream, log_budget::LogBudget, plain};
use crate::hub::shared::Shared;

/// What all the connections of a port may buffer in one direction, beyond a little each.
pub(super) const POOL_BYTES: usize = 128 * 1024 * 1024;
/// Without a pause, a process that is out of descriptors would spin.
const PAUSE_AFTER_FAILED_ACCEPT: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::hub) enum Role {
    Clients,
    PlainIn,
    PlainOut,
}

pub(in crate::hub) struct Port {
    role: Role,
    max_connections: usize,
    warnings: Mutex<LogBudget>,
    pub(super) shared: Arc<Shared>,
    pub(super) patience: Duration,
    pub(super) read_pool: Semaphore,
    pub(super) write_pool: Semaphore,
}

impl Port {
    pub(in crate::hub) fn new(
        role: Role,
        shared: Arc<Shared>,
        max_connections: usize,
        patience: Duration,
    ) -> Arc<Self> {
        let (read_pool, write_pool) = (Semaphore::new(POOL_BYTES), Semaphore::new(POOL_BYTES));
        let warnings = Mutex::new(LogBudget::new(Instant::now()));
        Arc::new(Self { role, max_connections, warnings, shared, patience, read_pool, write_pool })
    }

    pub(in crate::hub) async fn serve(
        self: Arc<Self>,
        listener: Listener,
        mut running: watch::Receiver<()>,
    ) {
        let mut connections = JoinSet::new();
        loop {
            tokio::select! {
                biased;
                _ = running.changed() => break,
                Some(ended) = connections.join_next() => {
                    if let Err(cause) = ended {
                        tracing::error!(%cause, "the task of a connection failed");
                    }
                }
                accepted = listener.accept() => match accepted {
                    Ok(stream) if connections.len() < self.max_connections => {
                        connections.spawn(Arc::clone(&self).converse(stream));
                    }
                    Ok(Stream { origin, .. }) => {
                        let limit = self.max_connections;
                        let why = format!("turned a peer away: too many connections (over {limit})");
                        self.warn(Some(&origin), why);
                    }
                    Err(cause) => {
                        self.warn(None, format!("cannot accept a connection: {cause}"));
                        sleep(PAUSE_AFTER_FAILED_ACCEPT).await;
                    }
                },
            }
        }
        drop(listener);
        connections.shutdown().await;
    }

    fn warn(&self, origin: Option<&str>, what: impl fmt::Display) {
        let skipped = self.warnings.lock().spend(Instant::now());
        match skipped {
            Some(skipped) => tracing::warn!(origin, port = ?self.role, skipped, "{what}"),
            None => tracing::debug!(origin, port = ?self.role, "{what}"),
        }
    }

    async fn converse(self: Arc<Self>, stream: Stream) {
        let origin = stream.origin.clone();
        let Err(reason) = match self.role {
            Role::Clients => client::serve(&self, stream).await,
            Role::PlainIn => plain::serve_publisher(&self, stream).await,
            Role::PlainOut => plain::serve_subscriber(&self, stream).await,
        };
        if reason.is_peers_fault() {
            self.warn(Some(&origin), format_args!("disconnected a peer: {reason}"));
        } else {
            tracing::debug!(origin, %reason, "a connection ended");
        }
    }
}
