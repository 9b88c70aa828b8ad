//! The way of a message from its publisher to the transport.

mod answers;
mod checking;
mod driver;
mod hooks;
mod outgoing;
mod publish;
mod shared;

pub(super) use checking::check;
pub(super) use driver::drive;
pub use outgoing::Outgoing;
pub use publish::Publish;
pub(super) use shared::SharedPublisher;
