//! What a bus knows of itself, for a readiness probe.

use super::Bus;
use crate::{Error, QueueName, connection::Status};

/// The state of one bus, from [`Bus::health`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Health {
    /// Why it is not connected, unless it is. Of several shards it needs those that it consumes from, or
    /// else any one.
    pub disconnected: Option<Error>,
    /// The last 64 subscriptions that ended unasked, each with the cause. One is forgotten when its queue
    /// is subscribed to again. A stream of a private queue is left out, since its reader gets the error.
    pub ended: Vec<(QueueName, Error)>,
}

impl Health {
    /// Whether it is connected, and has lost no subscription.
    pub fn is_ready(&self) -> bool {
        self.disconnected.is_none() && self.ended.is_empty()
    }
}

impl Bus {
    /// Whether this bus is connected, and which of its subscriptions have failed. It asks the backend
    /// nothing, and so answers at once.
    pub fn health(&self) -> Health {
        let subscriptions = self.inner.subscriptions.lock();
        let needed =
            self.inner.connections.needed_by(subscriptions.by_id.values().map(|it| &it.queue));
        let disconnected = needed.iter().find_map(|(connection, _)| match connection.status() {
            Status::Up(_) => None,
            Status::Down(cause) | Status::Closed(cause) => Some(cause),
        });
        // One that has failed is listed until its last handler returns.
        let ending = subscriptions.by_id.keys().filter_map(|&id| subscriptions.failure_of(id));
        Health { disconnected, ended: subscriptions.failed.iter().cloned().chain(ending).collect() }
    }
}
