//! `consume -- COMMAND`: a handler that runs a program, and the decision when to stop.
//!
//! The worker retries for ever, and the handler marks the last attempt's error as permanent. That
//! leaves it a way to decline a message: an ordinary error after `unsubscribe` hands it back. With
//! stored retries that would spend an attempt, so there it snoozes.

use std::{sync::Arc, time::Duration};

use anyhow::Result;
use dotroute::{
    HandlerResult, Message, QueueBuilder, Retry, Subscription, diagnosis::error_line, permanent,
    retry_after, snooze,
};
use tokio::{
    sync::{Semaphore, SetOnce, watch},
    time::sleep,
};

use super::{
    Consume,
    child::{Fault, Program},
};
use crate::{commands::reading::Until, signals::Signals, terminal};

const FIRST_PAUSE: Duration = Duration::from_millis(200);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
/// How long running commands may go on after a signal.
const GRACE: Duration = Duration::from_secs(30);

struct Handler {
    program: Program,
    attempts: u32,
    /// The pauses of stored retries, or none.
    ladder: Vec<Duration>,
    /// One for each message that `--count` still allows.
    turns: Semaphore,
    unsubscribed: SetOnce<()>,
    progress: watch::Sender<Progress>,
    signals: Signals,
}

#[derive(Default)]
struct Progress {
    running: usize,
    awaiting_retry: usize,
    /// Acknowledged or dead-lettered.
    settled: u64,
    setup_fault: Option<anyhow::Error>,
}

pub(super) async fn run(
    queue: QueueBuilder,
    program: Program,
    options: &Consume,
    signals: &Signals,
) -> Result<()> {
    let count = options.until.count.map_or(usize::MAX, |count| count.get() as usize);
    let (ladder, retry) =
        (options.backoff.clone(), Retry::forever().backoff(FIRST_PAUSE, LONGEST_PAUSE));
    let (attempts, retry) = match ladder.len() as u32 {
        0 => (options.attempts.get(), retry),
        steps => (steps + 1, retry.stored()),
    };
    let handler = Arc::new(Handler {
        program,
        attempts,
        ladder,
        turns: Semaphore::new(count.min(Semaphore::MAX_PERMITS)),
        unsubscribed: SetOnce::new(),
        progress: watch::Sender::default(),
        signals: signals.clone(),
    });
    let subscribe = queue
        .concurrency(options.concurrency.get().into())
        .retry(retry)
        .handle_with(Arc::clone(&handler), Handler::handle);
    let subscription = signals.interrupt(async { Ok(subscribe.await?) }).await?;
    terminal::ready();

    tokio::select! {
        ended = subscription.finished() => ended?,
        () = handler.done(options.until) => {}
        () = signals.stop() => {}
    }
    handler.shut_down(&subscription).await?;
    let mut fault = None;
    handler.progress.send_modify(|progress| fault = progress.setup_fault.take());
    fault.map_or(Ok(()), Err)
}

impl Handler {
    async fn handle(self: Arc<Self>, message: Message) -> HandlerResult {
        let Ok(turn) = self.turns.acquire().await else {
            return self.decline().await;
        };
        if self.signals.is_stopping() || self.progress.borrow().setup_fault.is_some() {
            return self.decline().await;
        }
        let attempt = message.attempt();
        self.progress.send_modify(|progress| {
            progress.running += 1;
            progress.awaiting_retry = progress.awaiting_retry.saturating_sub((attempt > 1).into());
        });
        let aborted = scopeguard::guard((), |()| self.finish(|_| {}));
        let ran = self.program.run(&message).await;
        scopeguard::ScopeGuard::into_inner(aborted);
        let result = match ran {
            Ok(()) => Ok(()),
            // A supervisor's SIGTERM reaches the children too, so that failure is not held against it.
            Err(Fault::Message(reason))
                if attempt < self.attempts || self.signals.is_stopping() =>
            {
                let (id, attempts) = (message.id(), self.attempts);
                let error = error_line(&reason);
                terminal::warn(format_args!("attempt {attempt} of {attempts} at {id}: {error}"));
                self.finish(|progress| {
                    progress.awaiting_retry += usize::from(self.ladder.is_empty())
                });
                return Err(match self.ladder.get(attempt as usize - 1) {
                    _ if self.ladder.is_empty() => reason.into(),
                    Some(&pause) if !self.signals.is_stopping() => {
                        retry_after(pause, reason).into()
                    }
                    _ => snooze(Duration::ZERO).into(),
                });
            }
            Err(Fault::Message(reason)) => Err(permanent(reason).into()),
            Err(Fault::Setup(fault)) => {
                self.finish(|progress| progress.setup_fault = Some(fault));
                return self.decline().await;
            }
        };
        turn.forget();
        self.finish(|progress| progress.settled += 1);
        result
    }

    fn finish(&self, record: impl FnOnce(&mut Progress)) {
        self.progress.send_modify(|progress| {
            progress.running -= 1;
            record(progress);
        });
    }

    async fn decline(&self) -> HandlerResult {
        self.unsubscribed.wait().await;
        Err(if self.ladder.is_empty() {
            "the consumer is stopping".into()
        } else {
            snooze(Duration::ZERO).into()
        })
    }

    /// Ends when the count is reached, nothing has come for the idle time, or nothing can work.
    async fn done(&self, until: Until) {
        let mut changes = self.progress.subscribe();
        loop {
            let idle_limit = match (&*changes.borrow_and_update(), until.idle) {
                (Progress { setup_fault: Some(_), .. }, _) => return,
                (now, _) if until.count.is_some_and(|n| now.settled >= n.get().into()) => return,
                (Progress { running: 0, awaiting_retry: 0, .. }, Some(idle)) => idle,
                // A retry that is overdue will not come: the session lapsed, or the queue was paused.
                (Progress { running: 0, .. }, Some(idle)) => idle.saturating_add(LONGEST_PAUSE),
                _ => Duration::MAX,
            };
            tokio::select! {
                _ = changes.changed() => {}
                () = sleep(idle_limit) => return,
            }
        }
    }

    /// Lets running commands finish. Closing the bus kills any that are left.
    async fn shut_down(&self, subscription: &Subscription) -> Result<()> {
        let finish = async {
            // Its first poll stops the intake, so only then may handlers decline.
            let (unsubscribed, ()) = tokio::join!(biased; subscription.unsubscribe(), async {
                self.turns.close();
                self.unsubscribed.set(()).ok();
            });
            unsubscribed?;
            if self.signals.is_stopping() && self.progress.borrow().running > 0 {
                terminal::note("waiting for running commands; Ctrl-C again kills them");
            }
            subscription.finished().await
        };
        let give_up = async {
            self.signals.stop().await;
            tokio::time::timeout(GRACE, self.signals.stop_now()).await.ok();
        };
        tokio::select! {
            finished = finish => Ok(finished?),
            () = give_up => anyhow::bail!("stopped before all was settled; what was not comes again"),
        }
    }
}
