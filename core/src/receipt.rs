//! What a publisher is told.

use crate::{Envelope, Error, MessageId, QueueName, error::Attachment, transport::Routing};

/// Where a published message went.
#[derive(Clone, Debug)]
pub struct Receipt {
    message: Envelope,
    routing: Routing,
}

impl Receipt {
    #[inline]
    pub(crate) fn new(message: Envelope, routing: Routing) -> Self {
        Self { message, routing }
    }

    pub(crate) fn into_routing(self) -> Routing {
        self.routing
    }

    /// The message's id.
    pub fn id(&self) -> &MessageId {
        self.message.id()
    }

    /// How many queues accepted a copy, if only to drop it and count that. Observers, and queues that catch unrouted messages, do not
    /// count, so 0 after a publish that succeeded means that the message was unrouted.
    pub fn queues(&self) -> usize {
        (self.routing.matched as usize).saturating_sub(self.refused().count())
    }

    /// How many of those skipped their copy, because they had taken its id within the window of
    /// [`once`](crate::Outgoing::once). A queue that catches unrouted messages counts here too.
    pub fn duplicates(&self) -> usize {
        self.routing.duplicates as usize
    }

    /// Whether it was unrouted and a queue for unrouted messages took it.
    pub fn caught(&self) -> bool {
        self.routing.catchers as usize > self.refused().count()
    }

    /// Whether some queue has it.
    pub(crate) fn is_anywhere(&self) -> bool {
        self.queues() > 0 || self.caught()
    }

    /// The full queues that refused their copy, and those on a shard that did not confirm it.
    pub fn refused(&self) -> impl Iterator<Item = &QueueName> {
        self.routing.refusals().map(|full| &full.queue)
    }
}

impl Attachment for Receipt {}

impl Error {
    /// For a publish that some queues refused: which did, and how many kept their copy.
    pub fn receipt(&self) -> Option<&Receipt> {
        self.attachment()
    }

    pub(crate) fn with_receipt(self, receipt: Receipt) -> Self {
        if receipt.is_anywhere() { self.perhaps_stored() } else { self }.attach(receipt)
    }
}
