//! AMQP 0-9-1 for a dotroute exchange, so that programs written for RabbitMQ can use it. Start at
//! [`Gateway`].
//!
//! `protocol` is a connection as a state machine, with no I/O. `backend` does what that asks for on a
//! `Bus`, in the terms of `mapping`. `gateway` has the sockets.

mod backend;
mod exception;
#[cfg(any(test, fuzzing))]
#[doc(hidden)]
pub mod fuzzing;
mod gateway;
mod limits;
mod mapping;
mod protocol;
mod short_string;

pub use gateway::{Gateway, GatewayBuilder};
