//! An exchange whose queues are spread over several shards.
//!
//! Each shard is a transport of its own, with its own session, and routes a message to its own queues.
//! The bus decides which shards a message goes to, by bindings that any one of them can tell it.

use std::{collections::BTreeMap, fmt, sync::Arc};

use async_trait::async_trait;

use super::Transport;
use crate::{QueueName, QueueSpec, Result, ShardStats, Topic};

/// The shard, of so many, that a queue lives on. This never changes.
pub fn shard_of(queue: &QueueName, shards: usize) -> usize {
    crc32fast::hash(queue.as_str().as_bytes()) as usize % shards.max(1)
}

/// What [`Transport::take_shards`] gives. That transport itself is shard 0.
///
/// A shard offers a message to a queue for unrouted ones only by name, and counts none by topic: both
/// depend on the other shards.
pub struct Shards {
    /// From shard 1 on.
    pub others: Vec<Box<dyn Transport>>,
    pub exchange: Arc<dyn ShardedExchange>,
}

impl fmt::Debug for Shards {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Shards").field("count", &(1 + self.others.len())).finish_non_exhaustive()
    }
}

/// What a client can do through whichever shards are up.
#[async_trait]
pub trait ShardedExchange: Send + Sync + 'static {
    /// All that has changed since the last answer. That includes every declaration that returned before
    /// this call began. Calls do not overlap.
    async fn binding_changes(&self) -> Result<BindingChanges>;

    /// Counts publishes by topic, each with whether it was unrouted.
    fn count_publishes(&self, publishes: &[(Topic, bool)]);

    /// Where a shard is.
    fn locate(&self, shard: usize) -> ShardStats;
}

/// Changes to the queues of all shards, as far as routing goes.
#[derive(Debug, Default)]
pub struct BindingChanges {
    /// Whether all other queues are gone.
    pub replaces_all: bool,
    /// `None` for a queue that was deleted.
    pub queues: BTreeMap<QueueName, Option<QueueSpec>>,
    /// See [`Routing::incomplete`](crate::transport::Routing::incomplete).
    pub incomplete: bool,
}

#[test]
fn a_queue_never_changes_its_shard() {
    let shards = ["payments", "mail", "q"].map(|name| shard_of(&name.parse().unwrap(), 6));
    assert_eq!(shards, [0, 0, 5]);
}
