//! What is logged and announced of publishes that reached no queue, or a full one.

use std::time::Instant;

use super::pending::PendingPublish;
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
    pub(super) fn note<C>(&mut self, now: Instant, publish: &PendingPublish<C>, routing: &Routing) {
        let publication = &publish.request.publication;
        let topic = || publication.message.topic().clone();
        if !publish.is_part {
            self.note_if_unrouted(now, publication, routing);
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

    pub(super) fn note_if_unrouted(
        &mut self,
        now: Instant,
        publication: &Publication,
        routing: &Routing,
    ) {
        if routing.matched == 0 && publication.queue.is_none() {
            let (topic, caught) = (publication.message.topic(), routing.catchers > 0);
            self.unrouted += u64::from(!caught);
            if let Some(skipped) = self.unrouted_log.admit(now) {
                self.notices.push(Notice::Unrouted { topic: topic.clone(), caught, skipped });
            }
        }
    }
}
