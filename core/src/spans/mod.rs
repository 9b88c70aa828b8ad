//! The spans of publishes and handlers: always for `tracing`, and with its feature for OpenTelemetry.

#[cfg(feature = "opentelemetry")]
mod recorded;
#[cfg(not(feature = "opentelemetry"))]
mod unrecorded;

#[cfg(feature = "opentelemetry")]
use recorded::ProcessSpan;
#[cfg(feature = "opentelemetry")]
pub(crate) use recorded::SendSpan;
use tracing::{Span, info_span, level_filters::LevelFilter};
#[cfg(not(feature = "opentelemetry"))]
use unrecorded::ProcessSpan;
#[cfg(not(feature = "opentelemetry"))]
pub(crate) use unrecorded::SendSpan;

use crate::{Envelope, HandlerResult, QueueName};

/// Those of one call of a handler.
#[derive(Default)]
pub(crate) struct Spans(Option<(ProcessSpan, Span)>);

impl Spans {
    /// Even spans that nobody wants cost as much as a quick handler's call.
    #[inline]
    pub(crate) fn are_wanted() -> bool {
        SendSpan::IS_RECORDED || LevelFilter::current() >= LevelFilter::INFO
    }

    pub(crate) fn of_handler(queue: &QueueName, message: &Envelope, attempt: u32) -> Self {
        Self::of(
            ProcessSpan::begin(queue, message, attempt),
            || info_span!("handle", ?queue, topic = ?message.topic(), id = ?message.id(), attempt),
        )
    }

    pub(crate) fn of_batch_handler<'a>(
        queue: &QueueName,
        batch: impl ExactSizeIterator<Item = &'a Envelope>,
    ) -> Self {
        let messages = batch.len();
        Self::of(ProcessSpan::begin_batch(queue, batch), || {
            info_span!("handle_batch", ?queue, messages)
        })
    }

    /// A layer that exports `tracing`'s spans takes the current context for their parent.
    fn of(recorded: ProcessSpan, span: impl FnOnce() -> Span) -> Self {
        let span = recorded.within(span);
        Self(Some((recorded, span)))
    }

    pub(crate) fn within<R>(&self, work: impl FnOnce() -> R) -> R {
        match &self.0 {
            Some((recorded, span)) => recorded.within(|| span.in_scope(work)),
            None => work(),
        }
    }

    #[inline]
    pub(crate) fn end(&self, result: &HandlerResult) {
        self.0.iter().for_each(|(recorded, _)| recorded.end(result));
    }
}
