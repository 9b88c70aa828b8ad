//! Stands in for OpenTelemetry's spans in a build without them, and compiles to nothing.

use crate::{Envelope, HandlerResult, Headers, QueueName, Receipt, Result, Topic};

#[derive(Default)]
pub(crate) struct SendSpan(());

impl SendSpan {
    pub(crate) const IS_RECORDED: bool = false;

    pub(crate) fn begin(_: &Topic, _: &mut Headers) -> Self {
        Self(())
    }

    #[inline]
    pub(crate) fn end(&self, result: Result<Receipt>) -> Result<Receipt> {
        result
    }
}

pub(crate) struct ProcessSpan(());

impl ProcessSpan {
    #[inline]
    pub(crate) fn begin(_: &QueueName, _: &Envelope, _: u32) -> Self {
        Self(())
    }

    pub(crate) fn begin_batch<'a>(
        _: &QueueName,
        _: impl ExactSizeIterator<Item = &'a Envelope>,
    ) -> Self {
        Self(())
    }

    #[inline]
    pub(crate) fn within<R>(&self, work: impl FnOnce() -> R) -> R {
        work()
    }

    #[inline]
    pub(crate) fn end(&self, _: &HandlerResult) {}
}
