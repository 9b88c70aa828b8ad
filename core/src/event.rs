//! What a bus tells its program.

use crate::{Error, Failure, MessageId, Overflow, QueueName, Topic};

/// Something that one bus saw and that a program may want to act on. Each is logged too.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Event {
    /// The connection was lost, and is being made again.
    #[non_exhaustive]
    Disconnected {
        /// Why.
        cause: Error,
        /// The shard that this is about: 0, unless the exchange has several.
        shard: usize,
    },
    /// The connection is back. If anything was lost, `Lapsed` or `StateLost` came just before.
    #[non_exhaustive]
    Reconnected {
        /// As for `Disconnected`.
        shard: usize,
    },
    /// The backend heard nothing from this bus for too long. What its subscriptions held is
    /// delivered again, and its private queues start again empty.
    #[non_exhaustive]
    Lapsed {
        /// As for `Disconnected`.
        shard: usize,
    },
    /// The backend lost its state, so queued messages may be gone. This bus has declared its queues
    /// again.
    #[non_exhaustive]
    StateLost {
        /// As for `Disconnected`.
        shard: usize,
    },
    /// A queue had no room for a message that this bus published. It comes at most once a second
    /// for each queue; the queue's stats have the counts.
    #[non_exhaustive]
    Overflow {
        /// The full queue.
        queue: QueueName,
        /// What it did about it.
        overflow: Overflow,
        /// The message's topic.
        topic: Topic,
    },
    /// A subscription of this bus made a dead letter.
    #[non_exhaustive]
    DeadLetter {
        /// The queue that keeps it.
        queue: QueueName,
        /// The message's id.
        id: MessageId,
        /// The message's topic.
        topic: Topic,
        /// Why.
        failure: Failure,
    },
    /// A subscription ended without being asked to, as when its queue is deleted.
    #[non_exhaustive]
    SubscriptionFailed {
        /// Its queue.
        queue: QueueName,
        /// Why.
        cause: Error,
    },
    /// The reader fell more than 1,024 events behind.
    #[non_exhaustive]
    Missed {
        /// How many it will not see.
        count: u64,
    },
}
