//! What a durable exchange reports of its changes, and is given again when it is loaded.

use std::{collections::BTreeMap, sync::Arc};

use super::{
    lifetimes::Lifetime,
    schedule::{Entry, Slot},
};
use crate::{
    Counters, DeadLetter, QueueName, QueueSpec,
    timestamp::Timestamp,
    transport::{Run, TagRange},
};

/// Something that a named queue keeps.
#[derive(Debug)]
pub(crate) enum Item {
    /// Ready or held: after a restart that is the same.
    Queued(Run, Option<Box<Lifetime>>),
    Scheduled(Slot, Entry),
    Dead(Box<DeadLetter>),
    /// An id, until its window is over.
    Remembered(Arc<str>, Timestamp),
}

#[derive(Debug)]
pub(crate) enum Change {
    Added(Item),
    /// These messages have now been delivered so often.
    Delivered(TagRange, u32),
    Dequeued(TagRange),
    /// With the serial of its slot.
    Unscheduled(u64),
    /// The dead letters with these ids, both included.
    DeadRemoved(u64, u64),
    Forgotten(Arc<str>),
    /// All but the dead letters has gone.
    Purged,
}

/// The figures of a queue that its items do not tell.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Totals {
    pub(crate) counters: Counters,
    pub(crate) last_dead_letter: u64,
}

#[derive(Debug)]
pub(crate) struct QueueChanges {
    pub(crate) name: QueueName,
    /// If it is new, or has changed.
    pub(crate) spec: Option<QueueSpec>,
    pub(crate) totals: Totals,
    pub(crate) changes: Vec<Change>,
}

#[derive(Debug, Default)]
pub(crate) struct ExchangeChanges {
    /// A queue of the same name may have been made since.
    pub(crate) deleted: Vec<QueueName>,
    pub(crate) queues: Vec<QueueChanges>,
    /// Whether each of these private queues exists now.
    pub(crate) private: BTreeMap<QueueName, bool>,
    /// The value that each of these shared records has now.
    pub(crate) records: BTreeMap<String, Option<String>>,
}

/// A named queue as a store has it.
#[derive(Debug)]
pub(crate) struct SavedQueue {
    pub(crate) name: QueueName,
    pub(crate) spec: QueueSpec,
    pub(crate) totals: Totals,
    /// The queued ones are in the order of their lanes and places.
    pub(crate) items: Vec<Item>,
}

/// What has happened in an exchange since its changes were last taken.
#[derive(Debug, Default)]
pub(super) struct ExchangeLog {
    pub(super) changed: Vec<QueueName>,
    /// Without `queues`, which are still with those.
    pub(super) changes: ExchangeChanges,
}

impl ExchangeLog {
    pub(super) fn is_empty(&self) -> bool {
        self.changed.is_empty()
            && self.changes.deleted.is_empty()
            && self.changes.private.is_empty()
            && self.changes.records.is_empty()
    }
}
