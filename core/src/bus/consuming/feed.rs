//! The task that connects a subscription's worker to the transport, from start to end.

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
};

use super::desk::{Desk, Phase, Stop};
use crate::{
    Bus, Envelope, Error, ErrorKind, Event, HandlerError, QueueSpec, Result,
    bus::{link::wrong_answer, reconnect::pause_after},
    transport::{Answer, Command, Consumer, ConsumerSpec, Declaration, Query, RawDelivery, Window},
    worker::Report,
};

/// Finds the hash of a message's ordering key.
pub(super) type KeyFn = Box<dyn Fn(&Envelope, u32) -> Result<u64> + Send + Sync>;

/// Its progress is kept here rather than in its futures, which a lost connection drops. The rare
/// steps are boxed, because an idle subscription pays for the largest future that it could await.
pub(super) struct Feed {
    bus: Bus,
    desk: Arc<Desk>,
    key: Option<KeyFn>,
    undeclared: Vec<Declaration>,
    consumer: ConsumerSpec,
    /// The session in which the consumer is attached.
    session: Option<u64>,
    /// What the backend has been sent, or is about to be, and has not confirmed.
    unconfirmed: Report,
    unbound: bool,
    leaving: bool,
    failures: u32,
}

impl Feed {
    pub(super) fn new(
        bus: Bus,
        desk: Arc<Desk>,
        declarations: Vec<Declaration>,
        consumer: ConsumerSpec,
        key: Option<KeyFn>,
    ) -> Self {
        Self {
            bus,
            desk,
            key,
            undeclared: declarations,
            consumer,
            session: None,
            unconfirmed: Report::default(),
            unbound: false,
            leaving: false,
            failures: 0,
        }
    }

    pub(super) async fn run(mut self: Box<Self>) {
        if let Err(cause) = self.consume().await {
            self.fail(cause);
        }
        self.desk.advance(Phase::Ending);
        if self.desk.queue.is_private() {
            Box::pin(self.delete_queue()).await;
        }
        while self.desk.state.lock().worker.running() > 0 {
            self.desk.feed_bell.notified().await;
        }
    }

    async fn consume(&mut self) -> Result<()> {
        let link = Arc::clone(&self.desk.link);
        loop {
            let connection = Box::pin(link.up()).await?;
            let Err(cause) =
                link.attempt(connection, Box::pin(self.serve(connection.session))).await
            else {
                return Ok(());
            };
            let has_started = self.desk.state.lock().phase > Phase::Starting;
            match cause.kind() {
                ErrorKind::Disconnected => {}
                // The answer to closing was lost, and now the consumer is unknown, as it should be.
                ErrorKind::NotFound if self.leaving => return Ok(()),
                kind if has_started && (cause.is_transient() || kind == ErrorKind::Backend) => {
                    tracing::warn!(queue = ?self.desk.queue, %cause, "cannot consume; trying again");
                    self.failures = self.failures.saturating_add(1);
                    tokio::time::sleep(pause_after(self.failures)).await;
                }
                _ => return Err(cause),
            }
        }
    }

    /// Consumes over one connection, until the subscription is over.
    async fn serve(&mut self, session: u64) -> Result<()> {
        let mut consumer = Box::pin(self.attach(session)).await?;
        let mut traded_window = None;
        loop {
            tokio::task::coop::consume_budget().await;
            let (window, stop, resting, running, starved) = {
                let mut state = self.desk.state.lock();
                state.worker.take_report(&mut self.unconfirmed);
                let worker = &state.worker;
                (
                    worker.window(),
                    state.stop,
                    worker.is_resting(),
                    worker.running(),
                    worker.is_starved_stream(),
                )
            };
            if stop.is_some() && self.desk.queue.is_private() && !self.unbound {
                Box::pin(self.unbind()).await?;
            }
            if !self.unconfirmed.outcomes.is_empty() || traded_window != Some(window) {
                self.trade(&mut *consumer, window).await?;
                traded_window = Some(window);
                continue;
            }
            match stop {
                Some(Stop::Now) if resting => break,
                Some(Stop::Now) => self.desk.advance(Phase::Ending),
                Some(Stop::Drain) if resting && self.depth().await? == 0 => break,
                // A stream must end before its reader settles a last, short batch.
                Some(Stop::Drain) if starved && self.depth().await? == running as u64 => {
                    self.desk.advance(Phase::Ending);
                }
                _ => {}
            }
            if resting {
                self.desk.progress.notify_waiters();
            }
            tokio::select! {
                biased;
                () = consumer.ready() => traded_window = None,
                () = self.desk.feed_bell.notified() => {}
            }
        }
        self.leaving = true;
        consumer.close().await
    }

    async fn attach(&mut self, session: u64) -> Result<Box<dyn Consumer>> {
        let link = &self.desk.link;
        while let Some(declaration) = self.undeclared.first() {
            link.declare(declaration).await?;
            self.undeclared.remove(0);
        }
        self.undeclared.shrink_to_fit();
        self.consumer.resume = {
            let worker = &mut self.desk.state.lock().worker;
            if self.session == Some(session) {
                let settled = self.unconfirmed.outcomes.iter().map(|outcome| outcome.tag);
                Some(worker.held().chain(settled).collect())
            } else {
                worker.disown();
                self.unconfirmed = Report::default();
                None
            }
        };
        let consumer = link.transport.consume(&self.consumer).await?;
        self.session = Some(session);
        self.desk.advance(Phase::Consuming);
        Ok(consumer)
    }

    async fn trade(&mut self, consumer: &mut dyn Consumer, window: Window) -> Result<()> {
        let deliveries = consumer.trade(&self.unconfirmed.outcomes, window).await?;
        self.failures = 0;
        self.confirm();
        // The user's function runs outside the lock.
        let keys =
            self.key.iter().flat_map(|key| deliveries.iter().map(|delivery| key_of(key, delivery)));
        let mut keys = keys.collect::<Vec<_>>().into_iter();
        let mut state = self.desk.state.lock();
        if !deliveries.is_empty() {
            state.wake_reader();
        }
        for delivery in deliveries {
            state.worker.accept(delivery, keys.next().transpose());
        }
        state.worker.traded(window);
        Ok(())
    }

    fn confirm(&mut self) {
        let queue = &self.desk.queue;
        if self.unconfirmed.outcomes.drain(..).len() > 0 {
            self.bus.inner.outbox.nudge(queue);
        }
        for (message, failure) in self.unconfirmed.dead.drain(..) {
            let (id, topic) = (message.id().clone(), message.topic().clone());
            tracing::error!(?queue, ?topic, ?id, attempts = failure.attempts, reason = ?failure.reason, "dead letter");
            self.desk.link.events.announce(Event::DeadLetter {
                queue: queue.clone(),
                id,
                topic,
                failure,
            });
        }
    }

    async fn unbind(&mut self) -> Result<()> {
        let spec = QueueSpec { catch_unrouted: Some(false), ..QueueSpec::default() };
        self.desk
            .link
            .declare(&Declaration { queue: self.desk.queue.clone(), spec, exact: true })
            .await?;
        self.unbound = true;
        self.desk.advance(Phase::Unsubscribed);
        Ok(())
    }

    async fn depth(&self) -> Result<u64> {
        match self.desk.link.transport.inspect(&Query::Depth(vec![self.desk.queue.clone()])).await?
        {
            Answer::Depth(depth) => Ok(depth),
            _ => Err(wrong_answer()),
        }
    }

    fn fail(&self, cause: Error) {
        let (queue, link) = (&self.desk.queue, &self.desk.link);
        let has_started = self.desk.state.lock().phase > Phase::Starting;
        let cause = if cause.kind() == ErrorKind::NotFound && has_started {
            link.declared.lock().remove(queue);
            Error::new(
                ErrorKind::NotFound,
                format!("the queue {queue:?} was deleted; subscribe again to recreate it"),
            )
        } else {
            cause
        };
        // A shutdown asked for the end, and its report says whether it was cut off.
        if has_started && !link.is_closed() {
            tracing::error!(?queue, %cause, "the subscription has ended");
            link.events
                .announce(Event::SubscriptionFailed { queue: queue.clone(), cause: cause.clone() });
        }
        let mut state = self.desk.state.lock();
        state.worker.close();
        state.worker.disown();
        state.result = Err(cause);
    }

    async fn delete_queue(&self) {
        let (queue, link) = (&self.desk.queue, &self.desk.link);
        link.declared.lock().remove(queue);
        let delete = Command::Delete(queue.clone());
        match link.insist(|| link.transport.manage(&delete)).await {
            Ok(0) => {}
            Ok(discarded) => {
                tracing::warn!(?queue, discarded, "a private queue ended with messages unhandled");
                self.desk.state.lock().discarded = discarded;
            }
            Err(cause) if matches!(cause.kind(), ErrorKind::NotFound | ErrorKind::Closed) => {}
            Err(cause) => {
                tracing::error!(?queue, %cause, "cannot delete a private queue; it goes when the bus does")
            }
        }
    }
}

impl Drop for Feed {
    fn drop(&mut self) {
        if self.desk.state.lock().phase < Phase::Ending {
            self.fail(Error::new(
                ErrorKind::Closed,
                "the subscription's task ended with its runtime, or panicked",
            ));
        }
        self.bus.inner.subscriptions.lock().desks.remove(&self.consumer.id);
        self.desk.advance(Phase::Finished);
    }
}

fn key_of(key: &KeyFn, delivery: &RawDelivery) -> Result<u64, HandlerError> {
    match catch_unwind(AssertUnwindSafe(|| key(&delivery.message, delivery.deliveries))) {
        Ok(key) => Ok(key?),
        Err(panic) => Err(HandlerError::from_panic(&*panic)),
    }
}
