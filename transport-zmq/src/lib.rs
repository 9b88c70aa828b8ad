//! The ZeroMQ transport of dotroute: acknowledged topic routing between processes, with nothing to
//! install.
//!
//! One process runs a [`Hub`], which keeps the queues in its memory. The others reach it with a
//! [`ZmqTransport`]. This crate re-exports `dotroute-core`, so it is all that a program needs.

mod client;
mod endpoint;
mod hub;
mod protocol;

pub use client::ZmqTransport;
pub use dotroute_core::*;
pub use hub::{Hub, HubBuilder};
