//! The task that calls a subscription's handler.

use std::{
    future::poll_fn,
    panic::{AssertUnwindSafe, catch_unwind},
    pin::pin,
    sync::Arc,
    task::Poll,
    time::{Duration, Instant},
};

use futures::FutureExt;
use tokio::{task::JoinSet, time::sleep_until};

use super::shared::{Next, SharedSubscriber};
use crate::{
    FromPayload, HandlerError, HandlerResult, Message,
    bus::connection::now,
    worker::{Attempt, Ending, Job},
};

/// Handlers that never wait yield after this long, so that outcomes go out and others get a turn.
const TURN: Duration = Duration::from_millis(1);
/// The same in messages, for a paused clock.
const TURN_MESSAGES: u32 = 1_024;

pub(super) struct Runner<H> {
    pub(super) subscriber: Arc<SharedSubscriber>,
    pub(super) handler: H,
    pub(super) timeout: Option<Duration>,
}

impl<H> Runner<H> {
    /// Runs one message at a time, within this task.
    pub(super) async fn one_at_a_time<T, F>(self)
    where
        H: Fn(Message<T>) -> F,
        F: Future<Output = HandlerResult>,
        T: FromPayload,
    {
        let mut clock = now();
        let (mut turn_ends, mut handled) = (clock + TURN, 0);
        let mut started = None;
        loop {
            let attempt = match started.take() {
                Some(attempt) => attempt,
                None => match next_attempt(&self.subscriber, &mut clock).await {
                    Some(attempt) => attempt,
                    None => return,
                },
            };
            let mut must_be_timed = attempt.must_be_timed;
            let result = self.call(&attempt.job, &mut must_be_timed).await;
            handled += 1;
            if result.is_ok() && !must_be_timed {
                started = self.subscriber.acknowledge_and_start(clock, attempt, None);
                continue;
            }
            let began = std::mem::replace(&mut clock, now());
            let has_time = handled < TURN_MESSAGES && clock < turn_ends;
            if result.is_ok() && has_time {
                started =
                    self.subscriber.acknowledge_and_start(clock, attempt, Some(clock - began));
                continue;
            }
            self.conclude(attempt, result, began, clock);
            if !has_time {
                tokio::task::yield_now().await;
                clock = now();
                (turn_ends, handled) = (clock + TURN, 0);
            }
        }
    }

    /// Runs each message in a task of its own, as many at a time as the worker allows.
    pub(super) async fn concurrently<T, F>(self)
    where
        H: Fn(Message<T>) -> F + Send + Sync + 'static,
        F: Future<Output = HandlerResult> + Send,
        T: FromPayload + Send,
    {
        let this = Arc::new(self);
        // Aborting this task drops the set, which aborts the handlers.
        let mut tasks = JoinSet::new();
        while let Some(attempt) = next_attempt(&this.subscriber, &mut now()).await {
            while tasks.try_join_next().is_some() {}
            let this = Arc::clone(&this);
            tasks.spawn(async move {
                let began = now();
                let result = this.call(&attempt.job, &mut false).await;
                this.conclude(attempt, result, began, now());
            });
            tokio::task::coop::consume_budget().await;
        }
        while tasks.join_next().await.is_some() {}
    }

    fn conclude(&self, attempt: Attempt, result: HandlerResult, began: Instant, now: Instant) {
        let elapsed = Some(now - began);
        let Err(error) = result else {
            self.subscriber.finish(now, attempt, Ending::Done, elapsed);
            return;
        };
        let (message, number) = (attempt.job.delivery.message.clone(), attempt.job.attempts);
        let reason = error.reason.clone();
        let retry_in = self.subscriber.finish(now, attempt, Ending::Failed(error), elapsed);
        let (queue, topic, id) = (&self.subscriber.queue, message.topic(), message.id());
        tracing::warn!(
            ?queue,
            ?topic,
            ?id,
            attempt = number,
            ?retry_in,
            ?reason,
            "the handler failed"
        );
    }

    /// Sets `has_waited` if the handler did not finish at once.
    async fn call<T, F>(&self, job: &Job, has_waited: &mut bool) -> HandlerResult
    where
        H: Fn(Message<T>) -> F,
        F: Future<Output = HandlerResult>,
        T: FromPayload,
    {
        let mut call = pin!(async {
            let handling = (self.handler)(job.open()?);
            let Some(limit) = self.timeout else {
                return handling.await;
            };
            let result = Box::pin(tokio::time::timeout(limit, handling)).await;
            result.unwrap_or_else(|_| Err(format!("the handler timed out after {limit:?}").into()))
        });
        poll_fn(|cx| {
            let poll = catch_unwind(AssertUnwindSafe(|| call.as_mut().poll(cx)))
                .unwrap_or_else(|panic| Poll::Ready(Err(HandlerError::from_panic(&*panic))));
            *has_waited |= poll.is_pending();
            poll
        })
        .await
    }
}

/// Waits for a message to run, and keeps `clock` current if that takes any time.
async fn next_attempt(subscriber: &SharedSubscriber, clock: &mut Instant) -> Option<Attempt> {
    let mut timer = None;
    let mut has_waited = false;
    poll_fn(|cx| {
        loop {
            if std::mem::replace(&mut has_waited, true) {
                *clock = now();
            }
            match subscriber.next(*clock, cx) {
                Next::Run(attempt) => return Poll::Ready(Some(attempt)),
                Next::End => return Poll::Ready(None),
                Next::Wait(None) => return Poll::Pending,
                Next::Wait(Some(due)) => {
                    std::task::ready!(
                        timer.insert(Box::pin(sleep_until(due.into()))).poll_unpin(cx)
                    )
                }
            }
        }
    })
    .await
}
