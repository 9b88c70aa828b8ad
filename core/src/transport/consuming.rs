//! What a bus and a transport say to each other about deliveries.

use serde::{Deserialize, Serialize};

use crate::{Envelope, Failure, QueueName, limits};

/// The backend's name for one message in one queue. It stays the same across connections.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Tag(pub u64, pub u64);

/// A consumer to attach.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ConsumerSpec {
    /// The queue to consume.
    pub queue: QueueName,
    /// Tells this consumer from the others of its session. Attaching twice makes one consumer.
    pub id: u64,
    /// What stats call it.
    pub name: String,
    /// After a reconnect: the messages that the consumer knows it holds. It keeps those and its
    /// single-active turn. Any others that it was handed never arrived, and are
    /// [released](Verdict::Release). If the backend no longer has this consumer, its queue was
    /// deleted, and the call fails with [`queue_not_found`](super::queue_not_found).
    #[serde(default)]
    pub resume: Option<Vec<Tag>>,
}

impl ConsumerSpec {
    /// A new consumer.
    pub fn new(queue: QueueName, id: u64, name: impl Into<String>) -> Self {
        Self { queue, id, name: name.into(), resume: None }
    }
}

/// How much a consumer may hold unsettled, in all.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Window {
    /// It never holds more messages than this, unless it did already.
    pub messages: usize,
    /// It gets no more while it holds this many bytes.
    pub bytes: u64,
}

impl Window {
    /// A window of so many messages and [`limits::PREFETCH_BYTES`].
    pub fn of(messages: usize) -> Self {
        Self { messages, bytes: limits::PREFETCH_BYTES }
    }
}

/// A message on its way to a consumer.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct RawDelivery {
    /// What its outcome must name.
    pub tag: Tag,
    /// The message.
    pub message: Envelope,
    /// How often it has been delivered, this time included.
    pub deliveries: u32,
}

impl RawDelivery {
    /// Puts a delivery together.
    pub fn new(tag: Tag, message: Envelope, deliveries: u32) -> Self {
        Self { tag, message, deliveries }
    }
}

/// A consumer's last word on a delivery.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Outcome {
    /// The delivery.
    pub tag: Tag,
    /// What to do with it.
    pub verdict: Verdict,
}

impl Outcome {
    /// Puts an outcome together.
    pub fn new(tag: Tag, verdict: Verdict) -> Self {
        Self { tag, verdict }
    }
}

/// What to do with a delivered message.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Verdict {
    /// Remove it.
    Ack,
    /// Put it back in its place, as if it had not been delivered.
    Release,
    /// Move it to the dead letters. Past their bounds the oldest go, but never the newest.
    DeadLetter(Box<Failure>),
}
