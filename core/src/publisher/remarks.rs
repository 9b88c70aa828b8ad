//! What is logged and announced of publishes that reached no queue, or a full one.

use std::time::Instant;

use crate::{
    Event,
    notice::Notice,
    throttle::{QueueThrottle, Throttle},
    transport::{Publication, Routing},
};

#[derive(Debug, Default)]
pub(super) struct Remarks {
    pub(super) notices: Vec<Notice>,
    /// How many publishes have reached no queue, not even one for unrouted messages.
    pub(super) unrouted: u64,
    unrouted_log: Throttle,
    overflow_log: Throttle,
    /// A flood of overflows must not push rarer events out of a reader's buffer.
    overflow_events: QueueThrottle,
}

impl Remarks {
    /// Looks at the backend's first answer for a message.
    pub(super) fn note(&mut self, now: Instant, publication: &Publication, routing: &Routing) {
        let topic = || publication.message.topic().clone();
        if routing.matched == 0 && publication.queue.is_none() {
            let caught = routing.catchers > 0;
            self.unrouted += u64::from(!caught);
            if let Some(skipped) = self.unrouted_log.admit(now) {
                self.notices.push(Notice::Unrouted { topic: topic(), caught, skipped });
            }
        }
        for full in &routing.full {
            let overflow = full.overflow;
            if let Some(skipped) = self.overflow_log.admit(now) {
                let queue = full.queue.clone();
                self.notices.push(Notice::QueueFull { queue, overflow, topic: topic(), skipped });
            }
            if self.overflow_events.admit(now, &full.queue) {
                let event = Event::Overflow { queue: full.queue.clone(), overflow, topic: topic() };
                self.notices.push(Notice::Event(event));
            }
        }
    }
}
