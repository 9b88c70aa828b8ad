//! What an operator asks of an exchange.
//!
//! These grow by variants, never by fields: a transport refuses an unknown variant, but would
//! ignore an unknown field.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Capability, RawDelivery};
use crate::{
    DeadLetter, MessageId, Pattern, QueueName, QueueSpec, QueueStats, Route, Scheduled, Stats,
    Topic, timestamp::Timestamp,
};

/// A question. One about a single queue that does not exist fails with
/// [`queue_not_found`](super::queue_not_found).
///
/// A list of messages is one *page*: it ends at its limit, at
/// [`BATCH_MESSAGES`](crate::limits::BATCH_MESSAGES), or with the message that reaches
/// [`BATCH_BYTES`](crate::limits::BATCH_BYTES).
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Query {
    /// The whole exchange, with this client's own publishes counted up to now.
    Stats,
    /// The queues that a publish to this topic would reach, in order of name.
    Route(Topic),
    /// The ready and in-flight messages of these queues together, at one instant. A queue that does
    /// not exist has none.
    Depth(Vec<QueueName>),
    /// What each of these queues is, if it exists. It needs
    /// [`Restoring`](super::Capability::Restoring).
    Specs(Vec<QueueName>),
    /// A page of ready messages, in the order that they would be handed out.
    Peek {
        /// The queue.
        queue: QueueName,
        /// Start behind this message.
        after: Option<super::Tag>,
        /// The most to return.
        limit: usize,
    },
    /// A page of dead letters, oldest first.
    DeadLetters {
        /// The queue.
        queue: QueueName,
        /// Only those with a greater id.
        after: u64,
        /// The most to return.
        limit: usize,
    },
    /// A page of scheduled messages, soonest first. It needs [`Scheduling`](Capability::Scheduling).
    Scheduled {
        /// The queue.
        queue: QueueName,
        /// Start behind the one with this due time and serial.
        after: Option<(Timestamp, u64)>,
        /// The most to return.
        limit: usize,
    },
    /// The time by which messages fall due. It needs [`Scheduling`](Capability::Scheduling).
    Clock,
    /// The stats of one queue. It needs [`Lifecycle`](Capability::Lifecycle).
    Queue(QueueName),
    /// The shared record with this key, or else all. It needs [`Records`](Capability::Records).
    Records(Option<String>),
}

impl Query {
    pub(crate) fn needs(&self) -> Option<Capability> {
        match self {
            Self::Specs(_) => Some(Capability::Restoring),
            Self::Scheduled { .. } | Self::Clock => Some(Capability::Scheduling),
            Self::Queue(_) => Some(Capability::Lifecycle),
            Self::Records(_) => Some(Capability::Records),
            _ => None,
        }
    }
}

/// The answer to the [`Query`] of the same name.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Answer {
    /// The whole exchange.
    Stats(Stats),
    /// The queues that would be reached.
    Route(Vec<Route>),
    /// The number of messages.
    Depth(u64),
    /// One for each queue, in the same order.
    Specs(Vec<Option<QueueSpec>>),
    /// The messages, each with the count of its deliveries so far.
    Peek(Vec<RawDelivery>),
    /// The dead letters.
    DeadLetters(Vec<DeadLetter>),
    /// The scheduled messages.
    Scheduled(Vec<Scheduled>),
    /// The time.
    Clock(Timestamp),
    /// The queue.
    Queue(Box<QueueStats>),
    /// The records that were found.
    Records(BTreeMap<String, String>),
}

/// When [`Bus::delete_if`](crate::Bus::delete_if) deletes a queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum DeleteIf {
    /// It has no consumers.
    Unused,
    /// It has no messages: none ready, held or scheduled.
    Empty,
    /// It has neither.
    UnusedAndEmpty,
}

/// A change. One to a queue that does not exist fails with
/// [`queue_not_found`](super::queue_not_found).
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Command {
    /// Removes a binding. Counts 1 if the queue had it.
    Unbind {
        /// The queue.
        queue: QueueName,
        /// The binding's pattern.
        pattern: Pattern,
    },
    /// Removes the ready and scheduled messages, and counts them.
    Purge(QueueName),
    /// Removes the queue with its bindings, consumers and dead letters. Counts the
    /// messages that went with it.
    Delete(QueueName),
    /// Moves dead letters to the tail of their queue, oldest first, as undelivered messages, and
    /// stops at the first that has no room. Counts those moved.
    Redrive {
        /// The queue.
        queue: QueueName,
        /// Which ones; `None` for all that are there when the command begins.
        #[serde(deserialize_with = "stated_ids")]
        ids: Option<Vec<u64>>,
    },
    /// Removes dead letters, and counts them.
    PurgeDead {
        /// The queue.
        queue: QueueName,
        /// Which ones; `None` for all.
        #[serde(deserialize_with = "stated_ids")]
        ids: Option<Vec<u64>>,
    },
    /// Says that this session has begun, or finished, to declare its queues again after lost state.
    /// It needs [`Restoring`](super::Capability::Restoring), and counts nothing.
    ///
    /// Until it has finished or ended, new batches fail with
    /// [`Unavailable`](crate::ErrorKind::Unavailable). After
    /// [`RESTORE_HOLD`](crate::limits::RESTORE_HOLD) they are stored, and their routings marked
    /// [`incomplete`](super::Routing::incomplete).
    ///
    /// A session with nothing to declare only says that it has finished. Either way the backend keeps
    /// the time for [`Stats::state_lost`].
    Restoring(bool),
    /// Removes the scheduled copies with this id or [`series`](super::Timing::series) from every
    /// queue, which also forgets their ids. They count as purged. It needs
    /// [`Scheduling`](Capability::Scheduling).
    Cancel(MessageId),
    /// The same for the copies of a series that are not due, and have another id.
    CancelOthers {
        /// The series.
        series: MessageId,
        /// The id of those that stay.
        keep: MessageId,
    },
    /// Sets a queue's [`paused`](QueueSpec::paused), and counts 1 if that changed it. It needs
    /// [`FlowControl`](Capability::FlowControl).
    Pause {
        /// The queue.
        queue: QueueName,
        /// False resumes it.
        paused: bool,
    },
    /// Detaches a consumer, and counts what that abandons. It needs
    /// [`FlowControl`](Capability::FlowControl).
    Evict {
        /// The queue.
        queue: QueueName,
        /// The consumer's [`id`](crate::ConsumerStats::id).
        consumer: String,
    },
    /// A `Delete` that fails with [`queue_in_use`](super::queue_in_use) unless the condition holds.
    /// It needs [`Lifecycle`](Capability::Lifecycle).
    DeleteIf {
        /// The queue.
        queue: QueueName,
        /// What must hold. A consumer that only [takes one](super::ConsumerSpec::takes_one) does not count.
        condition: DeleteIf,
    },
    /// Replaces a shared record if it is as expected, and then counts 1. It needs
    /// [`Records`](Capability::Records).
    SwapRecord {
        /// The record's key.
        key: String,
        /// Its value now; `None` for no record.
        expected: Option<String>,
        /// Its next value; `None` removes it.
        next: Option<String>,
    },
}

impl Command {
    pub(crate) fn needs(&self) -> Option<Capability> {
        match self {
            Self::Restoring(_) => Some(Capability::Restoring),
            Self::Cancel(_) | Self::CancelOthers { .. } => Some(Capability::Scheduling),
            Self::Pause { .. } | Self::Evict { .. } => Some(Capability::FlowControl),
            Self::DeleteIf { .. } => Some(Capability::Lifecycle),
            Self::SwapRecord { .. } => Some(Capability::Records),
            _ => None,
        }
    }
}

/// A missing or mistyped field must not read as "all". Untagged, because MessagePack's decoder would
/// otherwise take binary data for a list eight times its size.
fn stated_ids<'de, D: serde::Deserializer<'de>>(from: D) -> Result<Option<Vec<u64>>, D::Error> {
    #[derive(Deserialize)]
    #[serde(untagged)]
    enum Ids {
        ListOrNull(Option<Vec<u64>>),
    }
    Ids::deserialize(from).map(|Ids::ListOrNull(ids)| ids)
}
