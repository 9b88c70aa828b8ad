//! The task that calls a subscription's handler.

use std::{
    future::poll_fn,
    panic::{AssertUnwindSafe, catch_unwind},
    pin::pin,
    sync::Arc,
    task::Poll,
    time::Duration,
};

use futures::FutureExt;
use tokio::{
    task::JoinSet,
    time::{Instant, sleep_until},
};

use super::desk::{Desk, Next};
use crate::{
    FromPayload, HandlerError, HandlerResult, Message,
    worker::{Ending, Job, Run},
};

/// Handlers that never wait yield after this long, so that outcomes go out and others get a turn.
const TURN: Duration = Duration::from_millis(1);
/// The same in messages, for a paused clock.
const TURN_MESSAGES: u32 = 1_024;

pub(super) struct Runner<H> {
    pub(super) desk: Arc<Desk>,
    pub(super) handler: H,
    pub(super) timeout: Option<Duration>,
}

impl<H> Runner<H> {
    /// Runs one message at a time, within this task.
    pub(super) async fn in_turn<T, F>(self)
    where
        H: Fn(Message<T>) -> F,
        F: Future<Output = HandlerResult>,
        T: FromPayload,
    {
        let mut now = Instant::now();
        let (mut turn_ends, mut handled) = (now + TURN, 0);
        let mut started = None;
        loop {
            let run = match started.take() {
                Some(run) => run,
                None => match next_run(&self.desk, &mut now).await {
                    Some(run) => run,
                    None => return,
                },
            };
            let result = self.call(&run.job).await;
            let began = std::mem::replace(&mut now, Instant::now());
            handled += 1;
            let has_time = handled < TURN_MESSAGES && now < turn_ends;
            match result {
                Ok(()) if has_time => started = self.desk.move_on(now, run, now - began),
                result => self.conclude(run, result, began, now),
            }
            if !has_time {
                tokio::task::yield_now().await;
                now = Instant::now();
                (turn_ends, handled) = (now + TURN, 0);
            }
        }
    }

    /// Runs each message in a task of its own, as many at a time as the worker allows.
    pub(super) async fn side_by_side<T, F>(self)
    where
        H: Fn(Message<T>) -> F + Send + Sync + 'static,
        F: Future<Output = HandlerResult> + Send,
        T: FromPayload + Send,
    {
        let this = Arc::new(self);
        // Aborting this task drops the set, which aborts the handlers.
        let mut tasks = JoinSet::new();
        while let Some(run) = next_run(&this.desk, &mut Instant::now()).await {
            while tasks.try_join_next().is_some() {}
            let this = Arc::clone(&this);
            tasks.spawn(async move {
                let began = Instant::now();
                let result = this.call(&run.job).await;
                this.conclude(run, result, began, Instant::now());
            });
            tokio::task::coop::consume_budget().await;
        }
        while tasks.join_next().await.is_some() {}
    }

    fn conclude(&self, run: Run, result: HandlerResult, began: Instant, now: Instant) {
        let Err(error) = result else {
            self.desk.finish(now, run, Ending::Done, Some(now - began));
            return;
        };
        let (message, attempt, reason) =
            (run.job.delivery.message.clone(), run.job.attempts, error.reason.clone());
        let retry_in = self.desk.finish(now, run, Ending::Failed(error), Some(now - began));
        let (queue, topic, id) = (&self.desk.queue, message.topic(), message.id());
        tracing::warn!(?queue, ?topic, ?id, attempt, ?retry_in, ?reason, "the handler failed");
    }

    async fn call<T, F>(&self, job: &Job) -> HandlerResult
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
            catch_unwind(AssertUnwindSafe(|| call.as_mut().poll(cx)))
                .unwrap_or_else(|panic| Poll::Ready(Err(HandlerError::from_panic(&*panic))))
        })
        .await
    }
}

/// Waits for a job, and keeps `now` current if that takes any time.
async fn next_run(desk: &Desk, now: &mut Instant) -> Option<Run> {
    let mut timer = None;
    let mut has_waited = false;
    poll_fn(|cx| {
        loop {
            if std::mem::replace(&mut has_waited, true) {
                *now = Instant::now();
            }
            match desk.next(*now, cx) {
                Next::Run(run) => return Poll::Ready(Some(run)),
                Next::End => return Poll::Ready(None),
                Next::Wait(None) => return Poll::Pending,
                Next::Wait(Some(due)) => {
                    std::task::ready!(timer.insert(Box::pin(sleep_until(due))).poll_unpin(cx))
                }
            }
        }
    })
    .await
}
