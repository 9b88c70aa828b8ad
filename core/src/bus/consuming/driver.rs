//! The task that makes a subscriber's calls to the transport.

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{Arc, atomic::Ordering},
};

use futures::future::OptionFuture;

use super::shared::SharedSubscriber;
use crate::{
    Bus, Envelope, Error, HandlerError, Result,
    bus::connection::{Timer, now},
    connection::Connected,
    subscriber::{Call, Effect, Returned, Subscriber, SubscriberStep},
    transport::{Answer, Command, Consumer, Query, RawDelivery, Run},
};

/// Finds the hash of a message's ordering key.
pub(super) type KeyFn = Box<dyn Fn(&Envelope, u32) -> Result<u64> + Send + Sync>;

pub(super) struct Driver {
    /// A subscription keeps its bus alive.
    pub(super) bus: Bus,
    pub(super) id: u64,
    pub(super) subscriber: Arc<SharedSubscriber>,
    pub(super) key: Option<KeyFn>,
    pub(super) consumer: Option<Box<dyn Consumer>>,
}

impl Driver {
    pub(super) async fn run(mut self: Box<Self>) {
        let mut statuses = self.subscriber.connection.watch();
        let mut timer = Timer::default();
        loop {
            tokio::task::coop::consume_budget().await;
            let status = statuses.borrow_and_update().clone();
            let step = self.update(|machine| machine.next(now(), &status));
            let deadline = match (step, status.connected()) {
                (SubscriberStep::Call(call), Some(connected)) => {
                    // Boxed, because an idle subscription pays for the largest future that it has.
                    Box::pin(self.call(connected, call)).await;
                    // Busy subscriptions take turns, which makes the leases of each longer.
                    if self.subscriber.read(Subscriber::has_work)
                        && self.bus.inner.last_busy.swap(self.id, Ordering::Relaxed) != self.id
                    {
                        tokio::task::yield_now().await;
                    }
                    continue;
                }
                (SubscriberStep::Listen(deadline), _) => deadline,
                (SubscriberStep::Wait(deadline), _) => {
                    self.consumer = None;
                    deadline
                }
                _ => return,
            };
            if self.subscriber.read(Subscriber::is_resting) {
                self.subscriber.progress.notify_waiters();
            }
            let ready = OptionFuture::from(self.consumer.as_mut().map(|consumer| consumer.ready()));
            tokio::select! {
                biased;
                Some(()) = ready => self.subscriber.update(Subscriber::ready),
                () = self.subscriber.wake_driver.notified() => {}
                Ok(()) = statuses.changed() => {}
                () = timer.until(deadline) => {}
            }
        }
    }

    /// Changes the machine, and passes on its effects.
    fn update<R>(&self, change: impl FnOnce(&mut Subscriber) -> R) -> R {
        let SharedSubscriber { queue, connection, .. } = &*self.subscriber;
        let (result, effects) = self.subscriber.update(|it| (change(it), it.take_effects()));
        for effect in effects {
            match effect {
                Effect::Notice(notice) => connection.report(&notice),
                Effect::Aborted => self.subscriber.progress.notify_waiters(),
                Effect::MadeRoom => {
                    self.bus.inner.publisher.made_room(queue);
                    self.subscriber.progress.notify_waiters();
                }
                Effect::QueueGone => connection.update(|machine| machine.declared.forget(queue)),
            }
        }
        result
    }

    async fn call(&mut self, connected: &Connected, call: Call) {
        let connection = Arc::clone(&self.subscriber.connection);
        if let Some(result) = connection.call_on(connected.number, self.carry_out(&call)).await {
            self.update(|machine| machine.answered(now(), connected, &call, result));
        }
    }

    async fn carry_out(&mut self, call: &Call) -> Result<Returned> {
        let connection = &self.subscriber.connection;
        Ok(match (call, &mut self.consumer) {
            (Call::Declare(declaration), _) => {
                Returned::declared(&connection.declare(declaration).await?)
            }
            (Call::Attach(spec), consumer) => {
                *consumer = None;
                *consumer = Some(connection.transport.consume(spec).await?);
                Returned::Done
            }
            (Call::Lease(outcomes, window), Some(consumer)) => {
                let runs = consumer.lease(outcomes, *window).await?;
                if let Some(terms) = consumer.take_terms() {
                    self.subscriber.update(|machine| machine.accept_terms(terms));
                }
                match &self.key {
                    Some(key) => with_keys(key, &runs),
                    None => Returned::Runs(runs),
                }
            }
            (Call::Depth(queue) | Call::Confirm(queue), _) => {
                match connection.transport.inspect(&Query::Depth(vec![queue.clone()])).await? {
                    Answer::Depth(depth) => Returned::Count(depth),
                    _ => return Err(Error::wrong_answer()),
                }
            }
            (Call::Detach, Some(consumer)) => consumer.close().await.map(|()| Returned::Done)?,
            (Call::Delete(queue), _) => {
                Returned::Count(connection.transport.manage(&Command::Delete(queue.clone())).await?)
            }
            (Call::Lease(..) | Call::Detach, None) => return Err(Error::wrong_answer()),
        })
    }
}

impl Drop for Driver {
    fn drop(&mut self) {
        self.consumer = None;
        self.bus.inner.subscriptions.lock().remove(self.id);
        self.update(Subscriber::driver_ended);
    }
}

/// The user's function runs here, outside any lock.
fn with_keys(key: &KeyFn, runs: &[Run]) -> Returned {
    let with_key = |delivery: RawDelivery| {
        let key =
            match catch_unwind(AssertUnwindSafe(|| key(&delivery.message, delivery.deliveries))) {
                Ok(key) => key.map_err(HandlerError::from),
                Err(panic) => Err(HandlerError::from_panic(&*panic)),
            };
        (delivery, key)
    };
    Returned::Keyed(runs.iter().flat_map(Run::to_deliveries).map(with_key).collect())
}
