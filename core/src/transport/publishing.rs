//! What a bus and a transport say to each other about publishes.

use serde::{Deserialize, Serialize};

use super::timing::Timing;
use crate::{Envelope, Overflow, QueueName, capabilities::Capability, stats::is_zero};

/// A message and where to offer it.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Publication {
    /// The message.
    pub message: Envelope,
    /// The one queue to offer it to, whatever the bindings say. Such an offer is not counted by
    /// topic. `None` routes it.
    #[serde(default)]
    pub queue: Option<QueueName>,
    /// Anything but "now, for good, and however often".
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub timing: Option<Box<Timing>>,
}

impl Publication {
    /// Offers `message` to `queue` alone, or without one routes it by its topic.
    pub fn new(message: Envelope, queue: Option<QueueName>) -> Self {
        Self { message, queue, timing: None }
    }

    #[inline]
    pub(crate) fn needs(&self) -> impl Iterator<Item = Capability> + use<> {
        let lanes = Capability::Lanes.when(self.message.has_key_or_priority());
        Capability::Scheduling.when(self.timing.is_some()).into_iter().chain(lanes)
    }
}

/// Messages to store, in order, against one snapshot of the bindings.
///
/// A queue is full for a message that would take it past its capacity or byte limit, in-flight
/// and scheduled messages included. Under [`Overflow::DropOldest`] it drops its oldest ready messages until the
/// newcomer fits, or only the newcomer if it never would. Under the other policies it refuses that
/// copy and every later one in the batch, so that order holds.
///
/// No wait makes room for a message above the whole byte limit. A queue under [`Overflow::Wait`]
/// counts it as rejected, reports [`Overflow::Reject`], and treats later copies as if it never came.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Batch {
    /// Rises with each new batch from this client, from 1.
    pub sequence: u64,
    /// The messages.
    pub messages: Vec<Publication>,
    /// Queues that earlier messages still wait for. They count as having refused a copy already.
    pub blocked: Vec<QueueName>,
    /// The sequence of the batch before this one, if that was unanswered when this one left. It is
    /// set only for a backend with [`Pipelining`](super::Capability::Pipelining).
    ///
    /// The batch is then stored only if that one was stored whole, with no refusal under
    /// [`Overflow::Wait`]. Otherwise its answer is empty, and the bus sends its messages again.
    pub follows: Option<u64>,
}

impl Batch {
    pub(crate) fn needs(&self) -> impl Iterator<Item = Capability> {
        self.messages.iter().flat_map(Publication::needs)
    }
}

/// What became of one message.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Routing {
    /// The queues that it was offered to by a binding, observers left out. For an offer to one
    /// queue: 1 if that exists.
    pub matched: u32,
    /// The queues that it was offered to because it matched no other.
    pub catchers: u32,
    /// The queues that had no room for it.
    pub full: Vec<FullQueue>,
    /// Whether a client was still restoring queues that it might have matched.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub incomplete: bool,
    /// The queues that skipped it because of [`Timing::once`], observers left out.
    #[serde(skip_serializing_if = "is_zero")]
    pub duplicates: u32,
    /// Whether it was stored at once, and its queues could take a long turn of such publishes.
    #[serde(skip)]
    pub(crate) has_ample_room: bool,
    /// For one shard's part of a publish: whether it was in flight when that shard lost its state.
    #[serde(skip)]
    pub(crate) was_in_lost_state: bool,
}

impl Routing {
    /// The full queues that refused their copy, rather than drop something.
    pub fn refusals(&self) -> impl Iterator<Item = &FullQueue> {
        self.full.iter().filter(|full| full.overflow != Overflow::DropOldest)
    }

    /// Whether it reached some queue, and all had room.
    #[inline]
    pub(crate) fn is_plain(&self) -> bool {
        self.matched > 0 && self.full.is_empty()
    }

    /// Whether they answer a batch of so many `messages` in a way that lets the next be stored.
    pub(crate) fn are_whole<'a>(
        routings: impl IntoIterator<Item = &'a Self>,
        messages: usize,
    ) -> bool {
        let stored = routings.into_iter().take_while(|it| it.awaited_queues().next().is_none());
        stored.count() == messages
    }

    /// The full queues that the publisher must wait for.
    pub(crate) fn awaited_queues(&self) -> impl Iterator<Item = &QueueName> {
        self.full.iter().filter(|full| full.overflow == Overflow::Wait).map(|full| &full.queue)
    }
}

/// A queue that had no room for a message, and so refused it or dropped something.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct FullQueue {
    /// The queue.
    pub queue: QueueName,
    /// The policy that it followed.
    pub overflow: Overflow,
}

impl FullQueue {
    /// Says that `queue` was full and followed `overflow`.
    pub fn new(queue: QueueName, overflow: Overflow) -> Self {
        Self { queue, overflow }
    }
}
