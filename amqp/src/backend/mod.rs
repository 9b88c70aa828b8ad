//! What a connection asks for, done on a `Bus`. All that has to last is kept by that bus's backend.

mod consumers;
mod exchanges;
mod forwarding;
mod host;
mod hosts;
mod housekeeping;
mod publishing;
mod queues;
mod session;

pub(crate) use consumers::{Arrival, Unsettled};
pub(crate) use hosts::{Connect, VirtualHosts};
pub(crate) use session::Session;
