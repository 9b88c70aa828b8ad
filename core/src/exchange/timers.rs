//! When each queue of an exchange next has something to do.

use std::collections::BTreeSet;

use super::queue::Queue;
use crate::{QueueName, timestamp::Timestamp};

#[derive(Debug, Default)]
pub(super) struct Timers {
    /// A timer may be earlier than it need be, but never later.
    by_time: BTreeSet<(Timestamp, QueueName)>,
    /// The queues that have scheduled messages.
    scheduling: BTreeSet<QueueName>,
}

impl Timers {
    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.by_time.is_empty()
    }

    #[inline]
    pub(super) fn first(&self) -> Option<Timestamp> {
        self.by_time.first().map(|&(time, _)| time)
    }

    /// The queue whose timer is the first, if that has run out.
    pub(super) fn first_due(&self, now: Timestamp) -> Option<QueueName> {
        self.by_time.first().filter(|(time, _)| *time <= now).map(|(_, queue)| queue.clone())
    }

    pub(super) fn scheduling(&self) -> impl Iterator<Item = &QueueName> {
        self.scheduling.iter()
    }

    /// Takes in a change to a queue.
    pub(super) fn follow(&mut self, now: Timestamp, queue: &mut Queue, is_disk_full: bool) {
        // Work that is left over goes behind that of other queues.
        let next = queue.next_time(now, is_disk_full).map(|time| time.max(now));
        if let Some(next) = next.filter(|&next| queue.timer().is_none_or(|set| next < set)) {
            self.stop(queue);
            self.by_time.insert((next, queue.name().clone()));
            queue.set_timer(Some(next));
        }
        if queue.scheduled() == 0 {
            self.scheduling.remove(queue.name());
        } else if !self.scheduling.contains(queue.name()) {
            self.scheduling.insert(queue.name().clone());
        }
    }

    pub(super) fn stop(&mut self, queue: &mut Queue) {
        if let Some(time) = queue.timer() {
            self.by_time.remove(&(time, queue.name().clone()));
            queue.set_timer(None);
        }
    }

    pub(super) fn remove(&mut self, queue: &mut Queue) {
        self.stop(queue);
        self.scheduling.remove(queue.name());
    }
}
