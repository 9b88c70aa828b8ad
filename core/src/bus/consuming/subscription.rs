//! The handle of a subscription.

use std::{fmt, sync::Arc};

use futures::FutureExt;

use super::shared::SharedSubscriber;
use crate::{
    QueueName, Result,
    subscriber::{Phase, Stop},
    worker::check_count,
};

/// A handle to a running subscription. Dropping it leaves that running, as with `tokio::spawn`.
#[derive(Clone)]
pub struct Subscription(pub(super) Arc<SharedSubscriber>);

impl Subscription {
    /// The queue that it consumes. A private queue has a generated name, which works in
    /// [`Bus::peek`](crate::Bus::peek) and [`Bus::dead_letters`](crate::Bus::dead_letters).
    pub fn queue(&self) -> &QueueName {
        &self.0.queue
    }

    /// Ends the subscription without waiting for handlers, so a handler may call it on its own.
    ///
    /// A private queue is unbound when this returns; what it already holds is still handled. A named
    /// queue keeps its bindings and gets back what was prefetched. It goes on if this call is
    /// dropped or times out.
    pub async fn unsubscribe(&self) -> Result<()> {
        self.0.stop(Stop::Drain);
        self.0.connection.in_time("unsubscribing", self.0.reached(Phase::Unsubscribed)).await
    }

    /// Changes its [`prefetch`](crate::QueueBuilder::prefetch). It keeps what it holds already.
    pub fn set_prefetch(&self, messages: usize) -> Result<()> {
        check_count("prefetch", Some(messages))?;
        self.0.update_for_driver(|machine| machine.set_prefetch(messages));
        Ok(())
    }

    /// Waits until the backend has all that was settled so far, or the subscription has ended.
    pub async fn flush(&self) -> Result<()> {
        self.0.connection.in_time("flushing", self.0.flushed().map(Ok)).await
    }

    /// Waits until the subscription has ended and its last handler has returned. It fails if the
    /// subscription ended unasked, as when its queue is deleted.
    pub async fn finished(&self) -> Result<()> {
        self.0.finished().await
    }
}

impl fmt::Debug for Subscription {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Subscription").field(self.queue()).finish()
    }
}
