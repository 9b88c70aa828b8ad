//! Waiting for a bus to come to rest, and shutting it down.

use std::{sync::Arc, time::Duration};

use futures::{
    FutureExt,
    future::{BoxFuture, Shared, join_all},
};
use tokio::time::{Instant, sleep, timeout_at};

use super::consuming::SharedSubscriber;
use crate::{
    Bus, Error, ErrorKind, QueueName, Result, Retry, limits,
    subscriber::{Stop, Subscriber},
};

/// The time that a shutdown has, even past its deadline, to flush and again to say goodbye.
const GRACE: Duration = Duration::from_secs(1);
/// The shortest and longest pause between two looks at queues that other clients are emptying.
const IDLE_PAUSES: (Duration, Duration) = (Duration::from_millis(1), Duration::from_millis(50));

pub(super) type Shutdown = Shared<BoxFuture<'static, Result<ShutdownReport>>>;

/// What a shutdown left undone.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct ShutdownReport {
    /// Handlers that still ran at the deadline, and deliveries that a stream's reader still held.
    /// A named queue delivers their messages again.
    pub aborted: u64,
    /// Messages that went unhandled, aborted ones included: those of private queues, and those left
    /// in an exchange that ends with this bus, as that of `mem://` does.
    pub discarded: u64,
    /// Publishes that matched no queue during the shutdown, as when a handler's message was meant
    /// for a private queue that was already unbound.
    pub unrouted: u64,
    /// Publishes that had no answer yet. Each returned an error.
    pub unconfirmed: u64,
    /// Whether the backend could not be told in time. It keeps the session until that lapses, and
    /// then delivers again whatever it has no acknowledgement for.
    pub cut_off: bool,
}

impl ShutdownReport {
    /// Whether nothing was left undone.
    pub fn is_clean(&self) -> bool {
        *self == Self::default()
    }
}

/// Coming to rest. Each of these waits for handlers, so a handler must not await it.
impl Bus {
    /// Waits until every queue that this bus consumes is empty and its workers rest, retries and
    /// whatever handlers publish included. A test can use it instead of a sleep, even with paused time.
    /// It does not wait for messages that are not due, stored retries among them.
    pub async fn idle(&self) -> Result<()> {
        let pauses = Retry::forever().backoff(IDLE_PAUSES.0, IDLE_PAUSES.1);
        let mut looks = 0_u32;
        loop {
            let added = self.inner.subscriptions.lock().added;
            let subscribers = self.subscribers();
            let queues = queues_of(&subscribers);
            tokio::select! {
                biased;
                () = async { for subscriber in &subscribers { subscriber.rested().await } } => {}
                cause = self.inner.connections.away(&queues, "waiting to be idle") => return Err(cause),
            }
            self.inner.publisher.flushed().await;
            // A message is in flight until its handler has returned, so one instant at which all
            // queues are empty proves that no handler is about to publish.
            let were_empty = self.inner.connections.were_empty(&queues).await?;
            if were_empty && self.inner.subscriptions.lock().added == added {
                return Ok(());
            }
            looks = looks.saturating_add(1);
            sleep(pauses.pause_after(looks).unwrap_or_default()).await;
        }
    }

    /// Ends every subscription, and waits for that. Private queues are unbound and drained. Named
    /// queues get back what was prefetched, once running handlers have finished. Publishing goes on.
    ///
    /// It waits for handlers however long they take, but fails if the backend keeps it waiting for the
    /// bus's `timeout`. The subscriptions then still end when they can.
    pub async fn stop_consuming(&self) -> Result<()> {
        if self.inner.shutdown.get().is_some() {
            return Err(Error::closed());
        }
        let (connections, subscribers) = (&self.inner.connections, self.subscribers());
        let (limit, queues) = (self.settings().timeout(), queues_of(&subscribers));
        let stalled = async {
            let look = || {
                subscribers
                    .iter()
                    .map(|it| it.read(Subscriber::progress))
                    .collect::<Option<Vec<_>>>()
            };
            let mut before = look();
            loop {
                sleep(limit).await;
                if std::mem::replace(&mut before, look()).is_some_and(|it| Some(it) == before) {
                    break connections.any().status().explain_timeout("stopping", limit);
                }
            }
        };
        tokio::select! {
            biased;
            results = drain(&subscribers) => results.into_iter().collect(),
            cause = connections.away(&queues, "stopping") => Err(cause),
            cause = stalled => Err(Error::new(ErrorKind::Timeout, cause)),
        }
    }

    /// Does [`stop_consuming`](Self::stop_consuming), aborts the handlers that still run after
    /// `deadline`, flushes, and closes this bus and its clones. The exchange and its other clients go
    /// on. Later calls on the bus fail with [`ErrorKind::Closed`].
    ///
    /// Named queues are not drained. To finish their backlog first, or a chain of handlers that
    /// publish to each other, await [`idle`](Self::idle) before this.
    ///
    /// An unreachable backend can add two seconds to the deadline. It goes on if this call is dropped.
    /// Calling it again gives the same report, and can bring the deadline forward.
    pub async fn shutdown(&self, deadline: Duration) -> Result<ShutdownReport> {
        let deadline = Instant::now() + deadline.min(limits::LONGEST_WAIT);
        let shutdown = self.inner.shutdown.get_or_init(|| {
            self.inner.subscriptions.lock().closed = true;
            let task = tokio::spawn(self.clone().shut_down(deadline));
            let interrupted = |cause| {
                Error::new(ErrorKind::Closed, format!("the shutdown was interrupted: {cause}"))
            };
            task.map(move |report| report.map_err(interrupted)).boxed().shared()
        });
        if let Ok(report) = timeout_at(deadline, shutdown.clone()).await {
            return report;
        }
        self.inner.hurry.send_replace(true);
        shutdown.clone().await
    }

    async fn shut_down(self, deadline: Instant) -> ShutdownReport {
        let (connections, publisher) = (&self.inner.connections, &self.inner.publisher);
        let (subscribers, unrouted_before) = (self.subscribers(), publisher.unrouted());
        let gracefully = async {
            drain(&subscribers).await;
            publisher.close();
            publisher.flushed().await;
        };
        let mut hurry = self.inner.hurry.subscribe();
        tokio::select! {
            _ = timeout_at(deadline, gracefully) => {}
            _ = hurry.wait_for(|hurry| *hurry) => {}
        }

        let aborted = subscribers.iter().map(|subscriber| subscriber.abort()).sum();
        publisher.close();
        let inbox = self.inner.subscriptions.lock().inbox.take().inspect(|it| it.stop(Stop::Now));
        let settled =
            join_all(subscribers.iter().chain(&inbox).map(|subscriber| subscriber.finished()));
        let grace = Instant::now() + GRACE;
        let (settled, _) =
            tokio::join!(timeout_at(grace, settled), timeout_at(grace, publisher.sent()));

        // A backend that is connected but busy gets what is left of the deadline.
        let is_connected = connections.all().iter().all(|it| it.status().connected().is_some());
        let patience = if is_connected { deadline } else { grace };
        connections.close(&Error::closed());
        let hurried = async { hurry.wait_for(|hurry| *hurry).await.is_ok() };
        let out_of_time = async { tokio::join!(sleep(GRACE), timeout_at(patience, hurried)) };
        let goodbye = tokio::select! {
            goodbyes = join_all(connections.all().iter().map(|it| it.transport.close())) => {
                Some(goodbyes.into_iter().collect::<Result<()>>())
            }
            _ = out_of_time => None,
        };
        if let Some(Err(cause)) = &goodbye {
            tracing::warn!(%cause, "cannot end the session; it will lapse");
        }
        let publisher_tasks = std::mem::take(&mut *self.inner.publisher_tasks.lock());
        let report = ShutdownReport {
            aborted,
            discarded: subscribers
                .iter()
                .map(|subscriber| subscriber.read(Subscriber::discarded))
                .sum::<u64>()
                + connections.first().transport.stranded(),
            unrouted: publisher.unrouted() - unrouted_before,
            unconfirmed: join_all(publisher_tasks).await.into_iter().flatten().sum(),
            cut_off: settled.is_err() || !matches!(goodbye, Some(Ok(()))),
        };
        if !report.is_clean() {
            tracing::warn!(?report, "the shutdown left work undone");
        }
        connections.events.close();
        report
    }
}

fn queues_of(subscribers: &[Arc<SharedSubscriber>]) -> Vec<QueueName> {
    subscribers.iter().map(|subscriber| subscriber.queue.clone()).collect()
}

async fn drain(subscribers: &[Arc<SharedSubscriber>]) -> Vec<Result<()>> {
    subscribers.iter().for_each(|subscriber| subscriber.stop(Stop::Drain));
    join_all(subscribers.iter().map(|subscriber| subscriber.finished())).await
}
