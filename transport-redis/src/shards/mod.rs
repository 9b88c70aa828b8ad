//! An exchange on several slots of a cluster.
//!
//! Each shard is an exchange of its own queues, with a copy of the bindings of all. Clients carry changes
//! from shard to shard, since no script can reach another slot.

mod agreement;
mod copying;
pub(crate) mod layout;
mod routing;

use std::{
    sync::{Arc, atomic::AtomicBool},
    time::Instant,
};

pub(crate) use agreement::Need;
pub(crate) use copying::{changes_routing, has_routes};
use dotroute_core::{
    Result, ShardStats, Topic,
    internal::{BindingChanges, ShardedExchange},
    transport::async_trait,
};
use parking_lot::Mutex;
use tokio::sync::{Notify, SetOnce};

use crate::{connection::LatestConnection, operations::topic_report::TopicReporter};

/// One client's way to all shards.
pub(crate) struct Shards {
    connections: Vec<Arc<LatestConnection>>,
    slots: Vec<u16>,
    timeout: std::time::Duration,
    /// That of shard 0.
    topics: Arc<TopicReporter>,
    /// When this client last found that a shard had lost its state.
    state_lost: Mutex<Option<Instant>>,
    /// Whether a client has been restoring its queues for too long.
    is_incomplete: AtomicBool,
    rounds: Vec<agreement::Rounds>,
    reader: tokio::sync::Mutex<routing::Reader>,
    /// Notified when a shard has reconnected.
    has_reconnected: Notify,
    closed: SetOnce<()>,
}

impl Shards {
    pub(crate) fn new(
        connections: Vec<Arc<LatestConnection>>,
        slots: Vec<u16>,
        timeout: std::time::Duration,
        topics: Arc<TopicReporter>,
    ) -> Self {
        let rounds = connections.iter().map(|_| Default::default()).collect();
        let reader = routing::Reader::new(fastrand::usize(..connections.len())).into();
        let (state_lost, is_incomplete, has_reconnected, closed) = Default::default();
        Self {
            connections,
            slots,
            timeout,
            topics,
            state_lost,
            is_incomplete,
            rounds,
            reader,
            has_reconnected,
            closed,
        }
    }

    pub(crate) fn note_reconnection(&self, has_lost_state: bool) {
        if has_lost_state {
            *self.state_lost.lock() = Some(Instant::now());
        }
        self.has_reconnected.notify_one();
    }

    pub(crate) fn close(&self) {
        self.closed.set(()).unwrap_or_default();
    }
}

#[async_trait]
impl ShardedExchange for Shards {
    async fn binding_changes(&self) -> Result<BindingChanges> {
        self.reader.lock().await.read(self).await
    }

    fn count_publishes(&self, publishes: &[(Topic, bool)]) {
        self.topics.count_each(publishes);
    }

    fn locate(&self, shard: usize) -> ShardStats {
        let mut stats = ShardStats::default();
        stats.slot = self.slots[shard];
        stats.server =
            self.connections[shard].get().map(|it| it.endpoint.to_string()).unwrap_or_default();
        stats
    }
}
