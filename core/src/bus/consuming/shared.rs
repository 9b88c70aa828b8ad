//! The [`Subscriber`] machine behind a lock, as the tasks and handles of one subscription use it.

use std::{
    future::poll_fn,
    pin::Pin,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicBool, Ordering},
    },
    task::{Context, Poll, Waker},
    time::{Duration, Instant},
};

use futures::FutureExt;
use parking_lot::Mutex;
use tokio::{
    sync::Notify,
    task::AbortHandle,
    time::{Sleep, sleep_until},
};

use crate::{
    Error, QueueName, Result,
    bus::{connection::SharedConnection, signal::wait_until},
    subscriber::{Phase, Stop, Subscriber},
    worker::{Attempt, Ending},
};

pub(in crate::bus) struct SharedSubscriber {
    pub(in crate::bus) queue: QueueName,
    pub(super) connection: Arc<SharedConnection>,
    state: Mutex<State>,
    /// A copy of the machine's, which spares a quick handler the lock.
    may_go_on: AtomicBool,
    pub(super) wake_driver: Notify,
    /// Notified when the phase changes, the worker comes to rest, outcomes are confirmed, or attempts are
    /// aborted.
    pub(super) progress: Notify,
    pub(super) runner: OnceLock<AbortHandle>,
}

struct State {
    machine: Subscriber,
    /// The runner or the stream's reader, while it waits for a message.
    reader: Option<Waker>,
}

impl SharedSubscriber {
    pub(super) fn new(machine: Subscriber, connection: Arc<SharedConnection>) -> Self {
        Self {
            queue: machine.queue().clone(),
            connection,
            state: Mutex::new(State { machine, reader: None }),
            may_go_on: AtomicBool::new(true),
            wake_driver: Notify::new(),
            progress: Notify::new(),
            runner: OnceLock::new(),
        }
    }

    pub(in crate::bus) fn read<R>(&self, read: impl FnOnce(&Subscriber) -> R) -> R {
        read(&self.state.lock().machine)
    }

    /// Changes the machine, and wakes those who wait for what came of it.
    pub(super) fn update<R>(&self, change: impl FnOnce(&mut Subscriber) -> R) -> R {
        let mut state = self.state.lock();
        let phase = state.machine.phase();
        let due = state.reader.as_ref().and_then(|_| state.machine.next_due());
        let result = change(&mut state.machine);
        self.may_go_on.store(state.machine.may_go_on(), Ordering::Relaxed);
        let has_advanced = state.machine.phase() != phase;
        let State { machine, reader } = &mut *state;
        let reader = reader.take_if(|_| {
            has_advanced || machine.has_news_for_reader() || machine.next_due() != due
        });
        drop(state);
        reader.into_iter().for_each(Waker::wake);
        if has_advanced {
            self.progress.notify_waiters();
        }
        result
    }

    /// See [`Subscriber::start`].
    pub(super) fn start(&self, now: Instant) -> Option<Attempt> {
        let machine = &mut self.state.lock().machine;
        let had_outcomes = machine.has_outcomes();
        let attempt = machine.start(now);
        // Expired messages make outcomes too, and with partitions looking for one can change the window.
        if machine.has_outcomes() != had_outcomes
            || (attempt.is_some() && machine.is_limited_by_link())
            || (attempt.is_none() && machine.is_partitioned())
        {
            self.wake_driver.notify_one();
        }
        attempt
    }

    /// Resolves to true once there may be a message to start, or to false once there never will be.
    /// `timer` is the caller's, for a retry that is not due yet.
    pub(super) fn poll_more(
        &self,
        cx: &mut Context<'_>,
        timer: &mut Option<Pin<Box<Sleep>>>,
    ) -> Poll<bool> {
        let mut state = self.state.lock();
        if state.machine.has_news_for_reader() {
            return Poll::Ready(true);
        }
        if state.machine.phase() >= Phase::Ending && !state.machine.has_work() {
            return Poll::Ready(false);
        }
        state.reader = Some(cx.waker().clone());
        let due = state.machine.next_due();
        drop(state);
        *timer = due.map(|due| Box::pin(sleep_until(due.into())));
        timer.as_mut().map_or(Poll::Pending, |timer| timer.poll_unpin(cx).map(|()| true))
    }

    pub(super) async fn has_more(&self) -> bool {
        let mut timer = None;
        poll_fn(|cx| self.poll_more(cx, &mut timer)).await
    }

    /// Ends an attempt, which for a handler took `elapsed`. Returns the pause until its retry.
    pub(super) fn finish(
        &self,
        now: Instant,
        attempt: Attempt,
        ending: Ending,
        elapsed: Option<Duration>,
    ) -> Option<Duration> {
        self.update(|machine| {
            self.expect_outcome(machine);
            machine.finish(now, attempt, ending, elapsed)
        })
    }

    /// Changes the machine in a way that its driver has to hear of.
    pub(super) fn update_for_driver<R>(&self, change: impl FnOnce(&mut Subscriber) -> R) -> R {
        let result = self.update(change);
        self.wake_driver.notify_one();
        result
    }

    /// See [`Subscriber::may_go_on`].
    #[inline]
    pub(super) fn may_go_on(&self) -> bool {
        self.may_go_on.load(Ordering::Relaxed)
    }

    /// Resolves if the attempt's message is taken from it, and its handler must not go on.
    pub(super) async fn aborted(&self, attempt: &Attempt) {
        wait_until(&self.progress, || self.read(|machine| machine.is_aborted(attempt))).await;
    }

    /// See [`Subscriber::narrow`].
    pub(super) fn narrow(&self, attempt: &mut Attempt) {
        self.update(|machine| {
            self.expect_outcome(machine);
            machine.narrow(attempt);
        });
    }

    #[inline]
    fn expect_outcome(&self, machine: &Subscriber) {
        if !machine.has_outcomes() {
            self.wake_driver.notify_one();
        }
    }

    /// Notes how long a stream's reader took over a message.
    pub(super) fn observe(&self, elapsed: Duration) {
        let machine = &mut self.state.lock().machine;
        machine.observe(elapsed);
        if machine.has_outcomes() {
            self.wake_driver.notify_one();
        }
    }

    pub(in crate::bus) fn stop(&self, how: Stop) {
        self.update_for_driver(|machine| machine.stop(how));
    }

    /// Stops, and drops the handlers that still run. Returns how many attempts were given up.
    pub(in crate::bus) fn abort(&self) -> u64 {
        let aborted = self.update_for_driver(Subscriber::abort);
        self.runner.get().inspect(|runner| runner.abort());
        aborted
    }

    /// Its queue and the cause, if it had started and has ended unasked.
    pub(in crate::bus) fn failure(&self) -> Option<(QueueName, Error)> {
        self.read(Subscriber::failure).map(|cause| (self.queue.clone(), cause))
    }

    /// Waits for `phase`, and says whether the subscription had failed by then.
    pub(super) async fn reached(&self, phase: Phase) -> Result<()> {
        wait_until(&self.progress, || self.read(Subscriber::phase) >= phase).await;
        self.read(Subscriber::result)
    }

    pub(in crate::bus) async fn finished(&self) -> Result<()> {
        self.reached(Phase::Finished).await
    }

    fn hurry_report(&self) {
        if self.read(Subscriber::has_outcomes) {
            self.update_for_driver(Subscriber::hurry_report);
        }
    }

    pub(super) async fn flushed(&self) {
        self.hurry_report();
        let mark = self.read(Subscriber::mark_outcomes);
        wait_until(&self.progress, || self.read(|machine| machine.has_flushed(mark))).await;
    }

    /// Waits until it has a message, or the backend has said that there is none.
    pub(super) async fn leased(&self) {
        tokio::select! {
            _ = self.has_more() => {}
            () = wait_until(&self.progress, || self.read(Subscriber::has_leased)) => {}
        }
    }

    pub(in crate::bus) async fn rested(&self) {
        self.hurry_report();
        let has_rested = |it: &Subscriber| it.is_resting() || it.phase() == Phase::Finished;
        wait_until(&self.progress, || self.read(has_rested)).await;
    }
}

/// Ends a subscription when a caller stops waiting for it to start.
pub(super) struct StopOnDrop(pub(super) Option<Arc<SharedSubscriber>>);

impl Drop for StopOnDrop {
    fn drop(&mut self) {
        self.0.iter().for_each(|subscriber| subscriber.stop(Stop::Now));
    }
}
