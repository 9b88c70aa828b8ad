//! Messages: what they hold, and how their payloads are encoded.

mod codec;
mod content_type;
mod envelope;
mod id;
mod meter;

use std::ops::Deref;

pub use codec::{FromPayload, IntoPayload, Json, Raw};
pub use content_type::ContentType;
pub use envelope::{Envelope, Headers};
pub use id::MessageId;
pub(crate) use meter::Meter;

use crate::Result;

/// A received message with its payload decoded as `T`.
///
/// It dereferences to its [`Envelope`], which has the topic, id, time, headers and bytes.
#[derive(Clone, Debug)]
pub struct Message<T = Raw> {
    envelope: Envelope,
    body: T,
    deliveries: u32,
    attempt: u32,
}

impl<T> Message<T> {
    pub(crate) fn open(envelope: Envelope, deliveries: u32, attempt: u32) -> Result<Self>
    where
        T: FromPayload,
    {
        let body = envelope.decode()?;
        Ok(Self { envelope, body, deliveries, attempt })
    }

    /// The decoded payload.
    pub fn body(&self) -> &T {
        &self.body
    }

    /// Takes the decoded payload.
    pub fn into_body(self) -> T {
        self.body
    }

    /// How often the queue has handed it to a consumer, this time included. Retries, and times
    /// when it was handed back unhandled, do not count.
    pub fn deliveries(&self) -> u32 {
        self.deliveries
    }

    /// Whether an earlier consumer vanished while holding it, and so may have handled it.
    pub fn redelivered(&self) -> bool {
        self.deliveries > 1
    }

    /// Which attempt this is, from 1. The count starts again with each delivery, unless the retries
    /// are [stored](crate::Retry::stored).
    pub fn attempt(&self) -> u32 {
        self.attempt
    }
}

impl<T> Deref for Message<T> {
    type Target = Envelope;

    fn deref(&self) -> &Envelope {
        &self.envelope
    }
}
