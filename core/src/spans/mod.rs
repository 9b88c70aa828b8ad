//! The spans of publishes and handlers: always for `tracing`, and with its feature for OpenTelemetry.

#[cfg(feature = "opentelemetry")]
mod recorded;
#[cfg(not(feature = "opentelemetry"))]
mod unrecorded;

#[cfg(feature = "opentelemetry")]
pub(crate) use recorded::{ProcessSpan, SendSpan};
use tracing::{Span, info_span, level_filters::LevelFilter};
#[cfg(not(feature = "opentelemetry"))]
pub(crate) use unrecorded::{ProcessSpan, SendSpan};

use crate::{Envelope, QueueName};

/// Even a span that nobody wants costs as much as a quick handler's call.
#[inline]
pub(crate) fn are_wanted() -> bool {
    LevelFilter::current() >= LevelFilter::INFO
}

#[inline(never)]
pub(crate) fn of_handler(queue: &QueueName, message: &Envelope, attempt: u32) -> Span {
    info_span!("handle", ?queue, topic = ?message.topic(), id = ?message.id(), attempt)
}

pub(crate) fn of_batch_handler(queue: &QueueName, messages: usize) -> Span {
    info_span!("handle_batch", ?queue, messages)
}
