//! What a [`QueueBuilder`] can state of its queue.

use std::time::Duration;

use super::builder::QueueBuilder;
use crate::{
    Declaration, OnExpiry, Overflow, PartitionBy, Pattern, Precondition, Rate, Result,
    duration::check_lifetime,
};

/// The queue. These belong to it, and so hold for all its consumers.
impl QueueBuilder {
    fn state(mut self, change: impl FnOnce(&mut Declaration)) -> Self {
        if let Ok(declaration) = &mut self.declaration {
            change(declaration);
        }
        self
    }

    fn checked<T>(mut self, check: Result<T>) -> Self {
        self.declaration = check.and(self.declaration);
        self
    }

    /// Adds a binding: `*` matches one word, and `#` zero or more.
    pub fn bind(mut self, pattern: impl AsRef<str>) -> Self {
        self.declaration = self.declaration.and_then(|mut declaration| {
            declaration.spec.bindings.insert(Pattern::new(pattern.as_ref())?);
            Ok(declaration)
        });
        self
    }

    /// Removes the bindings that are not stated here. Queued messages stay.
    pub fn exact(self) -> Self {
        self.state(|declaration| declaration.exact = true)
    }

    /// The most messages that it holds, unacknowledged and scheduled ones included: 1,000,000 unless set.
    pub fn capacity(self, messages: u64) -> Self {
        self.state(|declaration| declaration.spec.capacity = Some(messages))
    }

    /// The most bytes that it holds: 256 MiB unless set.
    pub fn max_bytes(self, bytes: u64) -> Self {
        self.state(|declaration| declaration.spec.max_bytes = Some(bytes))
    }

    /// What happens when it is full: [`Overflow::Reject`] unless set.
    pub fn overflow(self, overflow: Overflow) -> Self {
        self.state(|declaration| declaration.spec.overflow = Some(overflow))
    }

    /// Gives all messages to one consumer, and to the next only when that one has gone, so that
    /// order holds across processes.
    pub fn single_active(self, on: bool) -> Self {
        self.state(|declaration| declaration.spec.single_active = Some(on))
    }

    /// Makes it only watch. Its copies do not count as routes, so it hides no unrouted message, and
    /// when full it drops its oldest whatever [`overflow`](Self::overflow) says.
    pub fn observer(self, on: bool) -> Self {
        self.state(|declaration| declaration.spec.observer = Some(on))
    }

    /// Also gives it the messages that match no queue. They still count as unrouted.
    pub fn catch_unrouted(self, on: bool) -> Self {
        self.state(|declaration| declaration.spec.catch_unrouted = Some(on))
    }

    /// Has each message expire so long after it was first due, unless its own
    /// [`ttl`](crate::Outgoing::ttl) is shorter. It also holds for those that are queued already.
    pub fn ttl(self, ttl: Duration) -> Self {
        self.checked(check_lifetime("a ttl", ttl))
            .state(|declaration| declaration.spec.ttl = Some(ttl))
    }

    /// What becomes of a message that expires: [`OnExpiry::DeadLetter`] unless set.
    pub fn on_expiry(self, on_expiry: OnExpiry) -> Self {
        self.state(|declaration| declaration.spec.on_expiry = Some(on_expiry))
    }

    /// Divides it into up to 1,024 partitions, which are spread over its consumers. Messages that are alike
    /// in `by` are then handled in order, across all processes, while others run side by side.
    ///
    /// The count and the rule can change only while the queue is empty.
    pub fn partitions(self, count: u32, by: PartitionBy) -> Self {
        self.checked(by.check()).state(|Declaration { spec, .. }| {
            (spec.partitions, spec.partition_by) = (Some(count), Some(by))
        })
    }

    /// Gives it up to 10 [priorities](crate::Outgoing::priority), from 0 to `count - 1`. The highest that
    /// has a message goes first. The count can change only while the queue is empty.
    pub fn priorities(self, count: u32) -> Self {
        self.state(|declaration| declaration.spec.priorities = Some(count))
    }

    /// Has it hand out no more than so many messages in each period, to all its consumers together.
    pub fn rate(self, messages: u64, period: Duration) -> Self {
        self.state(|declaration| declaration.spec.rate = Some(Rate::new(messages, period)))
    }

    /// Takes away its [`rate`](Self::rate).
    pub fn unlimited_rate(self) -> Self {
        self.state(|declaration| declaration.spec.rate = Some(Rate::UNLIMITED))
    }

    /// Sets a label: a note for programs, which stats show.
    pub fn label(self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.state(|declaration| drop(declaration.spec.labels.insert(name.into(), value.into())))
    }

    /// Makes a new named queue this bus's own. No other can change or consume it, and it goes with this
    /// bus's session. It is not declared again after a lapse or lost state.
    pub fn exclusive(self, on: bool) -> Self {
        self.state(|declaration| declaration.spec.exclusive = Some(on))
    }

    /// Has it deleted, with its messages, when its last consumer leaves or lapses. It is not declared
    /// again after lost state.
    pub fn auto_delete(self, on: bool) -> Self {
        self.state(|declaration| declaration.spec.auto_delete = Some(on))
    }

    /// Lets it deliver a message so many times, in place of 20. It then never hands out a message alone
    /// for having been abandoned, so one that kills its consumer can take its neighbours with it.
    pub fn delivery_limit(self, deliveries: u32) -> Self {
        self.state(|declaration| declaration.spec.delivery_limit = Some(deliveries))
    }

    /// Bounds its dead letters, in place of its own [`capacity`](Self::capacity) and
    /// [`max_bytes`](Self::max_bytes). The oldest make room, but the newest always stays.
    pub fn keep_dead_letters(self, letters: u64, bytes: u64) -> Self {
        self.state(|Declaration { spec, .. }| {
            (spec.dead_capacity, spec.dead_max_bytes) = (Some(letters), Some(bytes))
        })
    }

    /// Has the declaration fail, and change nothing, unless this holds.
    pub fn only_if(self, precondition: Precondition) -> Self {
        self.state(|declaration| declaration.precondition = Some(precondition))
    }
}
