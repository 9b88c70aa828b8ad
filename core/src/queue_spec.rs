//! What a queue is declared to be.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use serde::{Deserialize, Serialize};

use crate::{
    Error, ErrorKind, PartitionBy, Pattern, QueueName, Rate, Result, capabilities::Capability,
    duration, lanes::LaneRule, limits,
};

/// What happens to a message that a full queue has no room for. Other queues keep their copies.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Overflow {
    /// The publish fails with [`ErrorKind::QueueFull`].
    #[default]
    Reject,
    /// The publish waits for room, until it times out. A message that could never fit is rejected.
    Wait,
    /// The oldest waiting message is dropped and counted; if none waits, the newcomer is.
    DropOldest,
}

/// What becomes of a message that outlives its time to live.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum OnExpiry {
    /// It becomes a dead letter.
    #[default]
    DeadLetter,
    /// It is dropped, and counted.
    Drop,
}

/// A queue's bindings and options. An option that nobody stated is `None`; the methods of the same
/// names give the values in force.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct QueueSpec {
    /// The patterns that it is bound by.
    pub bindings: BTreeSet<Pattern>,
    /// The most messages that it holds, unacknowledged ones included.
    pub capacity: Option<u64>,
    /// The most bytes that it holds, by [`Envelope::size`](crate::Envelope::size).
    pub max_bytes: Option<u64>,
    /// What happens when it is full.
    pub overflow: Option<Overflow>,
    /// Whether one consumer at a time gets all its messages.
    pub single_active: Option<bool>,
    /// Whether its copies do not count as routes.
    pub observer: Option<bool>,
    /// Whether it receives the messages that match no queue.
    pub catch_unrouted: Option<bool>,
    /// How long after it was first due a message expires, unless its own time is shorter.
    #[serde(rename = "ttl_micros", with = "duration", skip_serializing_if = "Option::is_none")]
    pub ttl: Option<Duration>,
    /// What becomes of a message that expires.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub on_expiry: Option<OnExpiry>,
    /// How many partitions it has, each served to one consumer at a time.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub partitions: Option<u32>,
    /// What decides a message's partition.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub partition_by: Option<PartitionBy>,
    /// How many priorities it has, from 0 up.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub priorities: Option<u32>,
    /// The most that it hands out, to all its consumers together.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rate: Option<Rate>,
    /// Whether it hands out nothing.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub paused: Option<bool>,
    /// Notes for programs, which change nothing.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub labels: BTreeMap<String, String>,
    /// Whether it belongs to the session that made it, and goes with that.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub exclusive: Option<bool>,
    /// Whether it goes with its last consumer.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub auto_delete: Option<bool>,
    /// The delivery on which a message that is abandoned becomes a dead letter. A queue that states
    /// this has no suspects.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub delivery_limit: Option<u32>,
    /// The most dead letters that it keeps, in place of as many as its capacity.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dead_capacity: Option<u64>,
    /// The most bytes in those, in place of as many as it holds itself.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dead_max_bytes: Option<u64>,
}

impl QueueSpec {
    /// The most messages that it holds.
    pub fn capacity(&self) -> u64 {
        self.capacity.unwrap_or(limits::QUEUE_MESSAGES)
    }

    /// The most bytes that it holds.
    pub fn max_bytes(&self) -> u64 {
        self.max_bytes.unwrap_or(limits::QUEUE_BYTES)
    }

    /// The most dead letters that the queue of this name keeps.
    pub fn dead_capacity(&self, name: &QueueName) -> u64 {
        let usual = if name.is_private() { limits::PRIVATE_DEAD_LETTERS } else { self.capacity() };
        self.dead_capacity.unwrap_or(usual)
    }

    /// The most bytes that its dead letters hold.
    pub fn dead_max_bytes(&self) -> u64 {
        self.dead_max_bytes.unwrap_or(self.max_bytes())
    }

    /// What happens when it is full. An observer never fails or delays a publish.
    pub fn overflow(&self) -> Overflow {
        if self.observer() { Overflow::DropOldest } else { self.overflow.unwrap_or_default() }
    }

    /// Whether one consumer at a time gets all its messages.
    pub fn single_active(&self) -> bool {
        self.single_active == Some(true)
    }

    /// Whether its copies do not count as routes.
    pub fn observer(&self) -> bool {
        self.observer == Some(true)
    }

    /// Whether it receives the messages that match no queue.
    pub fn catch_unrouted(&self) -> bool {
        self.catch_unrouted == Some(true)
    }

    /// What becomes of a message that expires.
    pub fn on_expiry(&self) -> OnExpiry {
        self.on_expiry.unwrap_or_default()
    }

    /// The most ids that it remembers for [`once`](crate::Outgoing::once).
    pub(crate) fn id_capacity(&self) -> u64 {
        self.capacity().max(limits::LEAST_REMEMBERED_IDS)
    }

    /// Whether it states an option that needs [`Scheduling`](crate::transport::Capability::Scheduling).
    pub(crate) fn is_timed(&self) -> bool {
        self.ttl.is_some() || self.on_expiry.is_some()
    }

    /// Whether it hands out nothing.
    pub fn paused(&self) -> bool {
        self.paused == Some(true)
    }

    /// Whether it belongs to the session that made it.
    pub fn exclusive(&self) -> bool {
        self.exclusive == Some(true)
    }

    /// Whether it goes with its last consumer.
    pub fn auto_delete(&self) -> bool {
        self.auto_delete == Some(true)
    }

    pub(crate) fn label_bytes(&self) -> usize {
        self.labels.iter().map(|(name, value)| name.len() + value.len()).sum()
    }

    /// What decides a message's partition, if it has partitions.
    pub fn partition_by(&self) -> Option<PartitionBy> {
        self.partitions.map(|_| self.partition_by.clone().unwrap_or_default())
    }

    #[doc(hidden)]
    pub fn lanes(&self) -> Option<LaneRule> {
        let partitions = self.partitions.zip(self.partition_by());
        let partitions = partitions.map(|(count, by)| LaneRule::Partitions(count, by));
        partitions.or(self.priorities.map(LaneRule::Priorities))
    }

    /// What a backend must be able to do for its options.
    #[doc(hidden)]
    pub fn needs(&self) -> impl Iterator<Item = Capability> + use<> {
        let has_lanes =
            self.partitions.or(self.priorities).is_some() || self.partition_by.is_some();
        let has_lifecycle = self.exclusive.or(self.auto_delete).is_some()
            || self.delivery_limit.is_some()
            || self.dead_capacity.or(self.dead_max_bytes).is_some()
            || !self.labels.is_empty();
        [
            Capability::Scheduling.when(self.is_timed()),
            Capability::Lanes.when(has_lanes),
            Capability::FlowControl.when(self.rate.is_some() || self.paused.is_some()),
            Capability::Lifecycle.when(has_lifecycle),
        ]
        .into_iter()
        .flatten()
    }

    pub(crate) fn check(&self, queue: &QueueName) -> Result<()> {
        if self.label_bytes() > limits::LABEL_BYTES {
            let most = limits::LABEL_BYTES;
            let cause =
                format!("the labels of the queue {queue:?} pass {most} bytes; shorten them");
            return Err(Error::new(ErrorKind::TooLarge, cause));
        }
        if self.delivery_limit == Some(0) {
            return Err(Error::invalid(format!(
                "the queue {queue:?} could deliver nothing; set its delivery limit to 1 or more"
            )));
        }
        self.check_lanes(queue)
    }

    fn check_lanes(&self, queue: &QueueName) -> Result<()> {
        let counts = [
            ("partitions", self.partitions, limits::PARTITIONS),
            ("priorities", self.priorities, limits::PRIORITIES),
        ];
        for (what, count, most) in counts {
            if let Some(count) = count.filter(|count| !(1..=most).contains(count)) {
                return Err(Error::invalid(format!(
                    "the queue {queue:?} cannot have {count} {what}; choose 1 to {most}"
                )));
            }
        }
        let conflict = match self.partitions {
            Some(_) if self.priorities.is_some() => {
                "cannot have both partitions and priorities; use a queue for each"
            }
            Some(_) if self.single_active() => {
                "cannot have partitions and be single-active, as `order_by` makes it; keep one of them"
            }
            None if self.partition_by.is_some() => {
                "has no partitions to choose among; state how many"
            }
            _ => return self.partition_by.as_ref().map_or(Ok(()), PartitionBy::check),
        };
        Err(Error::invalid(format!("the queue {queue:?} {conflict}")))
    }
}
