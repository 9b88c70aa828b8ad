//! A subscription as a stream, whose reader settles each message.

use std::{
    marker::PhantomData,
    ops::Deref,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
};

use futures::Stream;
use tokio::time::Instant;

use super::{
    Subscription,
    desk::{Desk, Next, Stop},
};
use crate::{
    FromPayload, HandlerError, Message, Raw, Result,
    worker::{Ending, Run},
};

/// The messages of a queue as a [`Stream`]. Dropping it ends the subscription.
///
/// A payload that cannot be decoded becomes a dead letter and is skipped. If the subscription ends
/// unasked, as when its queue is deleted, the last item is the error.
#[derive(Debug)]
#[must_use = "dropping a stream ends its subscription"]
pub struct Deliveries<T = Raw> {
    subscription: Subscription,
    yielded_at: Option<Instant>,
    ended: bool,
    body: PhantomData<fn() -> T>,
}

impl<T> Deliveries<T> {
    pub(super) fn new(subscription: Subscription) -> Self {
        Self { subscription, yielded_at: None, ended: false, body: PhantomData }
    }

    /// The subscription behind it. After `unsubscribe` the stream yields what is left, and ends.
    pub fn subscription(&self) -> &Subscription {
        &self.subscription
    }
}

impl<T: FromPayload> Stream for Deliveries<T> {
    type Item = Result<Delivery<T>>;

    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let this = self.get_mut();
        let desk = &this.subscription.0;
        let now = Instant::now();
        if let Some(yielded_at) = this.yielded_at.take() {
            let mut state = desk.state.lock();
            state.worker.observe(now - yielded_at);
            if state.worker.has_report() {
                desk.feed_bell.notify_one();
            }
        }
        while !this.ended {
            let budget = ready!(tokio::task::coop::poll_proceed(cx));
            let run = match desk.next(now, cx) {
                Next::Run(run) => run,
                Next::Wait(_) => {
                    // The window of a stream opens when its reader asks.
                    desk.feed_bell.notify_one();
                    return Poll::Pending;
                }
                Next::End => {
                    this.ended = true;
                    // Nobody would read what is released from now on.
                    desk.stop(Stop::Now);
                    return Poll::Ready(desk.state.lock().result.clone().err().map(Err));
                }
            };
            budget.made_progress();
            let opened = run.job.open();
            let claim = Claim { desk: Arc::clone(desk), run: Some(run) };
            match opened {
                Ok(message) => {
                    this.yielded_at = Some(now);
                    return Poll::Ready(Some(Ok(Delivery { message, claim })));
                }
                Err(error) => claim.settle(Ending::Failed(error)),
            }
        }
        Poll::Ready(None)
    }
}

impl<T> Drop for Deliveries<T> {
    fn drop(&mut self) {
        self.subscription.0.stop(Stop::Now);
    }
}

/// A message from a stream, to be settled. Dropping it is the same as [`release`](Self::release).
///
/// Settling does not wait: outcomes go to the backend in batches, and
/// [`Bus::shutdown`](crate::Bus::shutdown) sends the last.
#[must_use = "a delivery that is not acknowledged comes again"]
pub struct Delivery<T = Raw> {
    message: Message<T>,
    claim: Claim,
}

impl<T> Delivery<T> {
    /// Removes the message from its queue.
    pub fn ack(self) {
        self.claim.settle(Ending::Done);
    }

    /// Makes the message a dead letter, for this reason: any error or a string.
    pub fn reject(self, reason: impl Into<HandlerError>) {
        self.claim.settle(Ending::Failed(reason.into()));
    }

    /// Puts the message back in its place, as if it had not been delivered. It is the next that this
    /// or another consumer gets.
    pub fn release(self) {
        self.claim.settle(Ending::Released);
    }
}

impl<T> Deref for Delivery<T> {
    type Target = Message<T>;

    fn deref(&self) -> &Message<T> {
        &self.message
    }
}

impl<T: std::fmt::Debug> std::fmt::Debug for Delivery<T> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Delivery").field(&self.message).finish()
    }
}

/// The duty to settle one run.
struct Claim {
    desk: Arc<Desk>,
    run: Option<Run>,
}

impl Claim {
    fn settle(mut self, ending: Ending) {
        self.finish(ending);
    }

    fn finish(&mut self, ending: Ending) {
        if let Some(run) = self.run.take() {
            self.desk.finish(Instant::now(), run, ending, None);
        }
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        self.finish(Ending::Released);
    }
}
