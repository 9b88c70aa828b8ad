//! A message to publish, and what its publisher is told of the backend's answer.

use crate::{
    Error, ErrorKind, Receipt, Result, limits,
    transport::{Publication, Routing, queue_not_found},
};

/// A finished message, with what its publisher asked for.
#[derive(Debug)]
pub struct PublishRequest {
    pub publication: Publication,
    pub mandatory: bool,
}

impl PublishRequest {
    /// The answer for a routing that leaves nothing to wait for.
    #[inline]
    pub(super) fn answer(self, routing: Routing) -> Result<Receipt> {
        if routing.is_plain() {
            return Ok(Receipt::new(self.publication.message, routing));
        }
        self.answer_unusual(routing)
    }

    fn answer_unusual(self, routing: Routing) -> Result<Receipt> {
        let Self { publication, mandatory } = self;
        if routing.matched == 0 {
            if let Some(queue) = &publication.queue {
                return Err(queue_not_found(queue));
            }
            if routing.incomplete && routing.catchers == 0 {
                let (topic, limit) = (publication.message.topic(), limits::RESTORE_HOLD);
                let cause = format!(
                    "no queue is bound for {topic:?}, but a client has been restoring its queues for \
                     over {limit:?} since the backend lost its state; publish it again later"
                );
                return Err(Error::new(ErrorKind::Unrouted, cause));
            }
            if mandatory && routing.catchers == 0 {
                let topic = publication.message.topic();
                let cause = format!(
                    "no queue is bound for {topic:?}; check the topic, or bind a queue to it"
                );
                return Err(Error::new(ErrorKind::Unrouted, cause));
            }
        }
        let receipt = Receipt::new(publication.message, routing);
        if receipt.refused().next().is_none() {
            return Ok(receipt);
        }
        let full: Vec<_> = receipt.refused().map(|queue| format!("{queue:?}")).collect();
        let cause = format!(
            "no room in the queue {} ({} other queues took the message); \
             check its consumers and its bounds, and offer the message again with `to_queue`",
            full.join(" or "),
            receipt.queues(),
        );
        Err(Error::new(ErrorKind::QueueFull, cause).with_receipt(receipt))
    }
}
