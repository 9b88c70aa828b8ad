//! The task that calls a subscription's handler.

use std::{
    future::poll_fn,
    panic::{AssertUnwindSafe, catch_unwind},
    pin::{Pin, pin},
    sync::Arc,
    task::{Context, Poll},
    time::{Duration, Instant},
};

use tokio::{task::JoinSet, time::timeout_at};

use super::{replies::send_failure, shared::SharedSubscriber};
use crate::{
    Bus, FromPayload, HandlerError, HandlerResult, Message,
    bus::connection::now,
    limits,
    spans::Spans,
    worker::{Attempt, Ending},
};

/// Handlers that never wait yield after this long, so that outcomes go out and others get a turn.
const TURN: Duration = Duration::from_millis(1);
/// The same in attempts, for a paused clock.
const TURN_ATTEMPTS: u32 = 64;
/// The clock is read after every so many followers, in case the handler has become slow. With partitions
/// it is read after each, in case the process stood still for so long that others have its messages.
const UNTIMED_FOLLOWERS: usize = 32;

pub(super) const ABORTED: &str = "aborted, since its message was taken back";

pub(super) struct Runner<H> {
    pub(super) subscriber: Arc<SharedSubscriber>,
    pub(super) handler: H,
    pub(super) timeout: Option<Duration>,
    /// If it answers requests: the bus on which to tell them of a last failure.
    pub(super) replier: Option<Bus>,
}

impl<H> Runner<H> {
    /// Runs one message at a time, within this task.
    pub(super) async fn one_at_a_time<T, F>(self)
    where
        H: Fn(Message<T>) -> F,
        F: Future<Output = HandlerResult>,
        T: FromPayload,
    {
        while self.subscriber.has_more().await {
            // Boxed, because an idle subscription pays for the largest future that it has.
            Box::pin(self.while_busy()).await;
        }
    }

    async fn while_busy<T, F>(&self)
    where
        H: Fn(Message<T>) -> F,
        F: Future<Output = HandlerResult>,
        T: FromPayload,
    {
        let mut clock = now();
        let (mut turn_ends, mut started) = (clock + TURN, 0);
        while let Some(attempt) = self.subscriber.start(clock) {
            clock = self.run(attempt, clock).await;
            started += 1;
            if started >= TURN_ATTEMPTS || clock >= turn_ends {
                tokio::task::yield_now().await;
                clock = now();
                (turn_ends, started) = (clock + TURN, 0);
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
        while this.subscriber.has_more().await {
            while let Some(attempt) = this.subscriber.start(now()) {
                while tasks.try_join_next().is_some() {}
                let this = Arc::clone(&this);
                tasks.spawn(async move { this.run(attempt, now()).await });
                tokio::task::coop::consume_budget().await;
            }
        }
        while tasks.join_next().await.is_some() {}
    }

    fn conclude(&self, attempt: Attempt, result: HandlerResult, began: Instant, now: Instant) {
        let elapsed = Some(now - began);
        let error = match result.into() {
            Ending::Failed(error) => error,
            ending => {
                self.subscriber.finish(now, attempt, ending, elapsed);
                return;
            }
        };
        let (message, number) = (attempt.message().clone(), attempt.number());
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

    /// Runs an attempt that begins at `began`, with its followers. Returns when it ended.
    async fn run<T, F>(&self, mut attempt: Attempt, began: Instant) -> Instant
    where
        H: Fn(Message<T>) -> F,
        F: Future<Output = HandlerResult>,
        T: FromPayload,
    {
        let (mut handling, queue) = (pin!(None), &self.subscriber.queue);
        let mut spans = Spans::default();
        let has_spans = Spans::are_wanted();
        let at_once = poll_fn(|cx| {
            loop {
                let begin = || {
                    handling.set(Some((self.handler)(attempt.open()?)));
                    poll_handler(handling.as_mut(), cx)
                };
                let poll = if has_spans {
                    spans = Spans::of_handler(queue, attempt.message(), attempt.number());
                    without_panic(|| spans.within(begin))
                } else {
                    without_panic(begin)
                };
                let is_done = matches!(poll, Poll::Ready(Ok(())));
                if !(is_done && self.may_go_on(&attempt, began) && attempt.pass()) {
                    return Poll::Ready(poll);
                }
                spans.end(&Ok(()));
            }
        });
        let result = match at_once.await {
            Poll::Ready(result) => result,
            Poll::Pending => {
                if attempt.has_followers() {
                    self.subscriber.narrow(&mut attempt);
                }
                let rest = poll_fn(|cx| {
                    without_panic(|| spans.within(|| poll_handler(handling.as_mut(), cx)))
                });
                tokio::select! {
                    biased;
                    () = self.subscriber.aborted(&attempt) => Err(ABORTED.into()),
                    result = in_time(rest, began, self.timeout) => result,
                }
            }
        };
        let result = result.and(drop_handler(handling));
        if let (Some(bus), Err(error)) = (&self.replier, &result)
            && self.subscriber.read(|machine| machine.is_final(&attempt, error))
        {
            let mut sending = Box::pin(send_failure(bus, attempt.message(), error));
            poll_fn(|cx| spans.within(|| sending.as_mut().poll(cx))).await;
        }
        spans.end(&result);
        let ended = now();
        self.conclude(attempt, result, began, ended);
        ended
    }

    /// A timeout is each message's own, so with one they are started one by one.
    #[inline]
    fn may_go_on(&self, attempt: &Attempt, began: Instant) -> bool {
        self.timeout.is_none()
            && self.subscriber.may_go_on()
            && (!(attempt.is_partitioned()
                || attempt.passed() % UNTIMED_FOLLOWERS == UNTIMED_FOLLOWERS - 1)
                || now() < began + TURN)
    }
}

pub(super) async fn in_time(
    handling: impl Future<Output = HandlerResult>,
    began: Instant,
    limit: Option<Duration>,
) -> HandlerResult {
    let Some(limit) = limit else { return handling.await };
    let deadline = began + limit.min(limits::LONGEST_WAIT);
    let result = timeout_at(deadline.into(), handling).await;
    result.unwrap_or_else(|_| Err(format!("the handler timed out after {limit:?}").into()))
}

#[inline]
pub(super) fn poll_handler<F: Future<Output = HandlerResult>>(
    handling: Pin<&mut Option<F>>,
    cx: &mut Context<'_>,
) -> Poll<HandlerResult> {
    handling.as_pin_mut().map_or(Poll::Pending, |handling| handling.poll(cx))
}

/// A handler that timed out is dropped before its message can run again.
#[inline]
pub(super) fn drop_handler<F>(mut handling: Pin<&mut Option<F>>) -> HandlerResult {
    catch_unwind(AssertUnwindSafe(|| handling.set(None)))
        .map_err(|panic| HandlerError::from_panic(&*panic))
}

#[inline]
pub(super) fn without_panic(poll: impl FnOnce() -> Poll<HandlerResult>) -> Poll<HandlerResult> {
    catch_unwind(AssertUnwindSafe(poll))
        .unwrap_or_else(|panic| Poll::Ready(Err(HandlerError::from_panic(&*panic))))
}
