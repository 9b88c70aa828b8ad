//! What a connection asks of its backend. `D` stands for a delivery that is yet to be settled.

use amq_protocol::protocol::{BasicProperties, exchange, queue};

use crate::{exception::Exception, mapping::message::Content};

/// What a client consumes, and gives as `reply_to`, to get replies without declaring a queue. The name of the
/// queue that it then has begins with this.
pub(crate) const DIRECT_REPLIES: &str = "amq.rabbitmq.reply-to";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct ConsumerId {
    pub(super) channel: u16,
    pub(super) number: u64,
}

/// A connection has one at a time.
#[derive(Debug)]
pub(crate) enum Call<D> {
    Open {
        virtual_host: String,
    },
    DeclareExchange(exchange::Declare),
    DeleteExchange(exchange::Delete),
    DeclareQueue(queue::Declare),
    Bind(Binding),
    Unbind(Binding),
    Purge {
        queue: String,
    },
    DeleteQueue(queue::Delete),
    Consume(Consume),
    SetPrefetch {
        consumers: Vec<ConsumerId>,
        prefetch: u16,
    },
    Get {
        queue: String,
    },
    /// Stops these consumers, and then requeues those deliveries.
    Cancel {
        consumers: Vec<ConsumerId>,
        unacknowledged: Vec<D>,
    },
    /// The last call, which deletes the connection's exclusive queues.
    Close,
}

#[derive(Debug)]
pub(crate) struct Binding {
    pub(crate) queue: String,
    pub(crate) exchange: String,
    pub(crate) key: String,
}

#[derive(Debug)]
pub(crate) struct Consume {
    pub(crate) id: ConsumerId,
    pub(crate) queue: String,
    /// `None` if it does not acknowledge.
    pub(crate) prefetch: Option<u16>,
    pub(crate) is_exclusive: bool,
    /// Whether the queue is to be made for it, to take its direct replies.
    pub(crate) makes_queue: bool,
}

#[derive(Debug)]
pub(crate) enum Answer<D> {
    Done,
    Counts { messages: u32, consumers: u32 },
    Taken { delivery: Delivery<D>, left: u32 },
}

#[derive(Debug)]
pub(crate) struct Delivery<D> {
    pub(crate) unsettled: D,
    pub(crate) content: Content,
    pub(crate) redelivered: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Settlement {
    Acknowledge,
    Reject,
    Requeue,
    /// The client has not seen it.
    Release,
}

#[derive(Debug)]
pub(crate) struct Publish {
    pub(crate) channel: u16,
    pub(crate) content: Content,
    /// Those of `content`, decoded.
    pub(crate) properties: BasicProperties,
    /// What is wrong with them. As in RabbitMQ, a wrong exchange is reported first.
    pub(crate) mistake: Option<Exception>,
}

/// What became of a [`Publish`].
#[derive(Clone, Debug)]
pub(crate) enum Published {
    Routed,
    Unrouted,
    /// By a full queue, which counts that.
    Refused,
    /// The backend has no room, for this reason, and has stored nothing of it.
    Blocked(String),
    /// The backend did not confirm it.
    Failed(Exception),
    /// The client made a mistake with it, or with an earlier one on its channel.
    Invalid(Exception),
}
