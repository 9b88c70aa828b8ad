//! What the tasks and handles of one subscription share.

use std::{
    sync::{Arc, OnceLock},
    task::{Context, Waker},
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{sync::Notify, task::AbortHandle, time::Instant};

use crate::{
    HandlerStats, QueueName, Result,
    bus::{link::Link, wait_until},
    worker::{Ending, Rules, Run, Worker},
};

/// How far a subscription has come. It only moves forward.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Phase {
    Starting,
    Consuming,
    /// It is unbound, or has handed back what it had prefetched.
    Unsubscribed,
    /// Nothing more will be started.
    Ending,
    Finished,
}

/// How a subscription was asked to end.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::bus) enum Stop {
    /// Handle what is already queued, if the queue is private. A named queue keeps it.
    Drain,
    /// Start nothing more.
    Now,
}

pub(in crate::bus) struct Desk {
    pub(in crate::bus) queue: QueueName,
    pub(super) link: Arc<Link>,
    pub(super) state: Mutex<State>,
    pub(super) feed_bell: Notify,
    /// Rung when the phase changes or the worker comes to rest.
    pub(super) progress: Notify,
    pub(super) runner: OnceLock<AbortHandle>,
}

pub(super) struct State {
    pub(super) worker: Worker,
    pub(super) phase: Phase,
    pub(super) stop: Option<Stop>,
    pub(super) result: Result<()>,
    /// How many messages went unhandled with the private queue.
    pub(super) discarded: u64,
    stats: Option<HandlerStats>,
    /// The runner or the stream's reader, while it waits for a job.
    reader: Option<Waker>,
}

impl State {
    pub(super) fn wake_reader(&mut self) {
        if let Some(reader) = self.reader.take() {
            reader.wake();
        }
    }
}

pub(super) enum Next {
    Run(Run),
    /// The reader will be woken for any job but a retry, which is due at this time.
    Wait(Option<Instant>),
    End,
}

impl Desk {
    pub(super) fn new(queue: QueueName, link: Arc<Link>, rules: Rules) -> Self {
        let state = Mutex::new(State {
            worker: Worker::new(rules),
            phase: Phase::Starting,
            stop: None,
            result: Ok(()),
            discarded: 0,
            stats: rules.concurrency.map(|_| HandlerStats::new(queue.clone())),
            reader: None,
        });
        Self {
            queue,
            link,
            state,
            feed_bell: Notify::new(),
            progress: Notify::new(),
            runner: OnceLock::new(),
        }
    }

    pub(super) fn next(&self, now: Instant, cx: &Context<'_>) -> Next {
        let mut state = self.state.lock();
        if let Some(run) = state.worker.start(now.into_std()) {
            return Next::Run(run);
        }
        if state.phase >= Phase::Ending {
            return Next::End;
        }
        state.reader = Some(cx.waker().clone());
        Next::Wait(state.worker.next_due().map(Instant::from_std))
    }

    /// Ends a run, which for a handler took `elapsed`. Returns the pause until its retry, if any.
    pub(super) fn finish(
        &self,
        now: Instant,
        run: Run,
        ending: Ending,
        elapsed: Option<Duration>,
    ) -> Option<Duration> {
        self.finish_within(&mut self.state.lock(), now, run, ending, elapsed)
    }

    /// Acknowledges a run and starts the next, if there is one, under one lock.
    pub(super) fn move_on(&self, now: Instant, run: Run, elapsed: Duration) -> Option<Run> {
        let mut state = self.state.lock();
        self.finish_within(&mut state, now, run, Ending::Done, Some(elapsed));
        state.worker.start(now.into_std())
    }

    // Inlined, all but the acknowledging falls away from `move_on`.
    #[inline(always)]
    fn finish_within(
        &self,
        state: &mut State,
        now: Instant,
        run: Run,
        ending: Ending,
        elapsed: Option<Duration>,
    ) -> Option<Duration> {
        if !state.worker.has_report() {
            self.feed_bell.notify_one();
        }
        let failed = matches!(ending, Ending::Failed(_));
        let pause = state.worker.finish(now.into_std(), run, ending);
        if let Some(elapsed) = elapsed {
            state.worker.observe(elapsed);
            state.stats.iter_mut().for_each(|stats| stats.record(elapsed, failed));
            state.wake_reader();
        }
        pause
    }

    pub(in crate::bus) fn stop(&self, how: Stop) {
        let how = if self.queue.is_private() { how } else { Stop::Now };
        let mut state = self.state.lock();
        state.stop = state.stop.max(Some(how));
        if how == Stop::Now {
            state.worker.close();
        }
        self.feed_bell.notify_one();
    }

    /// Stops, and drops the handlers that still run. Returns how many runs were given up.
    pub(in crate::bus) fn abort(&self) -> u64 {
        let aborted = self.state.lock().worker.abort();
        self.stop(Stop::Now);
        self.runner.get().inspect(|runner| runner.abort());
        aborted as u64
    }

    pub(super) fn advance(&self, phase: Phase) {
        let mut state = self.state.lock();
        if phase > state.phase {
            state.phase = phase;
            state.wake_reader();
            self.progress.notify_waiters();
        }
    }

    async fn wait_until(&self, holds: impl Fn(&State) -> bool) {
        wait_until(&self.progress, || holds(&self.state.lock())).await;
    }

    /// Waits for `phase`, and says whether the subscription had failed by then.
    pub(super) async fn reached(&self, phase: Phase) -> Result<()> {
        self.wait_until(|state| state.phase >= phase).await;
        self.state.lock().result.clone()
    }

    pub(in crate::bus) async fn finished(&self) -> Result<()> {
        self.reached(Phase::Finished).await
    }

    pub(in crate::bus) async fn rested(&self) {
        self.wait_until(|state| state.worker.is_resting() || state.phase == Phase::Finished).await;
    }

    pub(in crate::bus) fn discarded(&self) -> u64 {
        self.state.lock().discarded
    }

    pub(in crate::bus) fn handler_stats(&self) -> Option<HandlerStats> {
        self.state.lock().stats.clone()
    }
}

/// Ends a subscription when its owner goes: a stream, or a caller that stopped waiting for it.
pub(super) struct StopOnDrop(pub(super) Option<Arc<Desk>>);

impl Drop for StopOnDrop {
    fn drop(&mut self) {
        self.0.iter().for_each(|desk| desk.stop(Stop::Now));
    }
}
