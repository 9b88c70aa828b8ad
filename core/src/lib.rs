//! The core of dotroute.

mod dead_letter;
mod error;
pub mod exchange;
pub mod limits;
mod message;
mod name;
mod queue_spec;
mod receipt;
mod stats;
mod timestamp;
pub mod transport;

pub use bytes::Bytes;
pub use dead_letter::{DeadLetter, Failure};
pub use error::{Error, ErrorKind, Result};
pub use message::{
    ContentType, Envelope, FromPayload, Headers, IntoPayload, Json, Message, MessageId, Raw,
};
pub use name::{Pattern, QueueName, Topic};
pub use queue_spec::{Overflow, QueueSpec};
pub use receipt::Receipt;
pub use stats::{ConsumerStats, Counters, Publishes, QueueStats, Role, Route, Stats, TopicStats};
