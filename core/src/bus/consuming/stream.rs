//! A subscription as a stream, whose reader settles each message.

use std::{
    marker::PhantomData,
    ops::Deref,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
    time::{Duration, Instant},
};

use futures::{FutureExt, Stream};
use tokio::time::Sleep;

use super::{
    shared::{SharedSubscriber, StopOnDrop},
    subscription::Subscription,
};
use crate::{
    FromPayload, HandlerError, Message, Raw, Result,
    bus::connection::now,
    subscriber::{Stop, Subscriber},
    worker::{Attempt, Ending},
};

/// The messages of a queue as a [`Stream`]. Dropping it ends the subscription.
///
/// A payload that cannot be decoded becomes a dead letter, or is
/// [put off](crate::QueueBuilder::defer_undecodable), and is skipped. If the subscription ends
/// unasked, as when its queue is deleted, the last item is the error.
#[derive(Debug)]
#[must_use = "dropping a stream ends its subscription"]
pub struct Deliveries<T = Raw> {
    subscription: Subscription,
    yielded_at: Option<Instant>,
    timer: Option<Pin<Box<Sleep>>>,
    ended: bool,
    body: PhantomData<fn() -> T>,
}

impl<T> Deliveries<T> {
    pub(super) fn new(subscription: Subscription) -> Self {
        Self { subscription, yielded_at: None, timer: None, ended: false, body: PhantomData }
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
        let subscriber = &this.subscription.0;
        let mut now = now();
        if let Some(yielded_at) = this.yielded_at.take() {
            subscriber.observe(now - yielded_at);
        }
        while !this.ended {
            let budget = ready!(tokio::task::coop::poll_proceed(cx));
            let Some(attempt) = subscriber.start(now) else {
                match subscriber.poll_more(cx, &mut this.timer) {
                    Poll::Ready(true) => {
                        now = self::now();
                        continue;
                    }
                    Poll::Pending => {
                        // The window of a stream opens when its reader asks.
                        subscriber.wake_driver.notify_one();
                        return Poll::Pending;
                    }
                    Poll::Ready(false) => {
                        this.ended = true;
                        // Nobody would read what is released from now on.
                        subscriber.stop(Stop::Now);
                        return Poll::Ready(subscriber.read(Subscriber::result).err().map(Err));
                    }
                }
            };
            budget.made_progress();
            let opened = attempt.open();
            let unsettled =
                Unsettled { subscriber: Arc::clone(subscriber), attempt: Some(attempt) };
            match opened {
                Ok(message) => {
                    this.yielded_at = Some(now);
                    return Poll::Ready(Some(Ok(Delivery { message, unsettled })));
                }
                Err(error) => unsettled.settle(Ending::Failed(error)),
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

/// The first message of a subscription, which then ends.
pub(super) async fn take_one(Subscription(subscriber): Subscription) -> Result<Option<Delivery>> {
    let _stop = StopOnDrop(Some(Arc::clone(&subscriber)));
    subscriber.connection.in_time("taking a message", subscriber.leased().map(Ok)).await?;
    let Some(attempt) = subscriber.start(now()) else {
        return subscriber.read(Subscriber::result).map(|()| None);
    };
    let opened = attempt.open();
    let unsettled = Unsettled { subscriber, attempt: Some(attempt) };
    let message =
        opened.map_err(|error| crate::Error::new(crate::ErrorKind::Codec, error.reason))?;
    Ok(Some(Delivery { message, unsettled }))
}

/// A message from a stream, to be settled. Dropping it is the same as [`release`](Self::release),
/// except that during a panic the delivery counts.
///
/// Settling does not wait: outcomes go to the backend in batches, and
/// [`Bus::shutdown`](crate::Bus::shutdown) sends the last. [`Subscription::flush`] waits for them.
#[must_use = "a delivery that is not acknowledged comes again"]
pub struct Delivery<T = Raw> {
    message: Message<T>,
    unsettled: Unsettled,
}

impl<T> Delivery<T> {
    /// Removes the message from its queue.
    pub fn ack(self) {
        self.unsettled.settle(Ending::Done);
    }

    /// Makes the message a dead letter, for this reason: any error or a string.
    pub fn reject(self, reason: impl Into<HandlerError>) {
        self.unsettled.settle(Ending::Failed(reason.into()));
    }

    /// Puts the message back in its place, as if it had not been delivered. It is the next that this
    /// or another consumer gets. A reader that keeps doing so is slowed down, to once a second.
    pub fn release(self) {
        self.unsettled.settle(Ending::Released);
    }

    /// Puts the message back in its place with this delivery counted, so that it comes again as
    /// [`redelivered`](Message::redelivered). On its last allowed delivery it becomes a dead letter.
    pub fn requeue(self) {
        self.unsettled.settle(Ending::Requeued);
    }

    /// The subscription that it came by.
    pub fn subscription(&self) -> Subscription {
        Subscription(Arc::clone(&self.unsettled.subscriber))
    }

    /// Puts the message off. It waits in its queue as scheduled, and then joins the tail. On a
    /// single-active queue it keeps its place, and the stream yields nothing until it is due. With
    /// partitions it keeps its place too, and only the messages of its key wait for it.
    pub fn defer(self, pause: Duration) {
        self.unsettled.settle(Ending::Snoozed(pause));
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

/// A delivery that has yet to be settled.
struct Unsettled {
    subscriber: Arc<SharedSubscriber>,
    attempt: Option<Attempt>,
}

impl Unsettled {
    fn settle(mut self, ending: Ending) {
        self.finish(ending);
    }

    fn finish(&mut self, ending: Ending) {
        if let Some(attempt) = self.attempt.take() {
            self.subscriber.finish(now(), attempt, ending, None);
        }
    }
}

impl Drop for Unsettled {
    fn drop(&mut self) {
        self.finish(if std::thread::panicking() { Ending::Abandoned } else { Ending::Released });
    }
}
