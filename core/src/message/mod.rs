//! Messages: what they hold, and how their payloads are encoded.

mod codec;
mod content_type;
mod envelope;
mod id;
mod meter;
mod pack;

use std::{
    ops::Deref,
    panic::{AssertUnwindSafe, catch_unwind},
};

pub use codec::{FromPayload, IntoPayload, Json, Raw};
pub use content_type::ContentType;
pub use envelope::{Envelope, Headers};
pub use id::MessageId;
pub(crate) use meter::Meter;
pub(crate) use pack::{Pack, Unpack};

use crate::{HandlerError, Result};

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

    /// The same for a handler.
    #[inline]
    pub(crate) fn open_to_handle(
        envelope: Envelope,
        deliveries: u32,
        attempt: u32,
    ) -> Result<Self, HandlerError>
    where
        T: FromPayload,
    {
        match catch_unwind(AssertUnwindSafe(|| Self::open(envelope, deliveries, attempt))) {
            Ok(opened) => opened.map_err(|cause| HandlerError::from(cause).undecodable()),
            Err(panic) => {
                Err(HandlerError::from(format!("decoding {}", HandlerError::from_panic(&*panic)))
                    .undecodable())
            }
        }
    }

    #[inline]
    pub(crate) fn reopen<U: FromPayload>(self) -> Result<Message<U>, HandlerError> {
        Message::open_to_handle(self.envelope, self.deliveries, self.attempt)
    }

    /// The same message on this [`attempt`](Self::attempt), for a test.
    #[must_use]
    pub fn with_attempt(self, attempt: u32) -> Self {
        Self { attempt, ..self }
    }

    /// The same message with this count of [`deliveries`](Self::deliveries), for a test.
    #[must_use]
    pub fn with_deliveries(self, deliveries: u32) -> Self {
        Self { deliveries, ..self }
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
