//! The way of a message from its publisher to the transport.

mod courier;
mod outbox;
mod outgoing;
mod publish;
mod ticket;
mod waiting;

pub(super) use courier::carry;
pub(super) use outbox::Outbox;
pub use outgoing::Outgoing;
pub use publish::Publish;
