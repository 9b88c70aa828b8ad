//! The core of dotroute: everything but the I/O.
//!
//! A program holds a [`Bus`], made from the transport of a sibling crate or by `dotroute::connect`.
//! Those crates re-export this one, so only the author of a new transport depends on it directly,
//! and starts at [`transport`].

mod bus;
#[cfg(feature = "conformance")]
pub mod conformance;
mod dead_letter;
mod error;
pub mod exchange;
mod handler_error;
pub mod limits;
mod message;
mod name;
mod queue_spec;
mod receipt;
mod retry;
mod stats;
mod timestamp;
pub mod transport;
mod worker;

pub use bus::{
    Bus, DeadLetters, Deliveries, Delivery, Event, Events, Outgoing, Publish, QueueBuilder,
    ShutdownReport, Subscription,
};
pub use bytes::Bytes;
pub use dead_letter::{DeadLetter, Failure};
pub use error::{Error, ErrorKind, Result};
pub use handler_error::{HandlerError, HandlerResult, Permanent, permanent};
pub use message::{
    ContentType, Envelope, FromPayload, Headers, IntoPayload, Json, Message, MessageId, Raw,
};
pub use name::{Pattern, QueueName, Topic};
pub use queue_spec::{Declaration, Overflow, QueueSpec};
pub use receipt::Receipt;
pub use retry::Retry;
pub use stats::{ConsumerStats, Counters, Publishes, QueueStats, Role, Route, Stats, TopicStats};
pub use worker::HandlerStats;
