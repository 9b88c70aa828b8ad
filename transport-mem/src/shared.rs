//! A broker behind a lock, with a timer, and a way to wake each consumer.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
    time::Duration,
};

use dotroute_core::{
    exchange::ConsumerKey,
    internal::{Broker, SessionId, sleep_towards},
    transport::Timestamp,
};
use parking_lot::Mutex;
use tokio::{runtime::Handle, sync::Notify, time::timeout};

use crate::clock::Clock;

/// Between two steps. With a mere yield, the timer would keep other threads from the lock.
const SHORTEST_PAUSE: Duration = Duration::from_micros(1);

/// It has one exchange, so that each has a lock of its own.
#[derive(Debug)]
pub(crate) struct SharedBroker(pub(crate) Mutex<State>);

#[derive(Debug)]
pub(crate) struct State {
    pub(crate) broker: Broker,
    pub(crate) wakers: HashMap<ConsumerKey, Arc<Notify>>,
    pub(crate) clock: Clock,
    /// There is none until the exchange first has a deadline.
    timer: Option<Timer>,
}

/// The handle of a [`TimerTask`].
#[derive(Debug)]
struct Timer {
    set_for: Option<Timestamp>,
    changed: Arc<Notify>,
}

/// Advances the exchange at its deadlines. It does not keep that alive.
struct TimerTask {
    shared: Weak<SharedBroker>,
    session: SessionId,
    changed: Arc<Notify>,
}

impl Default for SharedBroker {
    fn default() -> Self {
        let (wakers, clock, timer) = Default::default();
        Self(Mutex::new(State { broker: Broker::new(None), wakers, clock, timer }))
    }
}

/// One client's session.
#[derive(Clone, Debug)]
pub(crate) struct Session {
    shared: Arc<SharedBroker>,
    pub(crate) id: SessionId,
}

impl Session {
    pub(crate) fn begin(shared: Arc<SharedBroker>, exchange: &str) -> Self {
        let id = shared.0.lock().broker.begin_local_session(exchange);
        Self { shared, id }
    }

    /// Runs `change` under the lock, and wakes the consumers that it concerns. `system` is a recent
    /// reading of the system's clock.
    #[inline]
    pub(crate) fn with_state_at<R>(
        &self,
        system: Timestamp,
        change: impl FnOnce(&mut State, Timestamp) -> R,
    ) -> R {
        let mut state = self.shared.0.lock();
        let now = state.clock.now(system);
        let result = change(&mut state, now);
        while let Some(consumer) = state.broker.next_woken(self.id) {
            if let Some(waker) = state.wakers.get(&consumer) {
                waker.notify_one();
            }
        }
        let deadline = state.broker.next_deadline_for(self.id);
        let new_timer = deadline.and_then(|deadline| self.set_timer(&mut state, now, deadline));
        let cleanup = state.broker.take_cleanup(self.id);
        drop(state);
        drop(cleanup);
        if let Some((runtime, task)) = new_timer {
            runtime.spawn(task.run());
        }
        result
    }

    pub(crate) fn with_state<R>(&self, change: impl FnOnce(&mut State, Timestamp) -> R) -> R {
        self.with_state_at(Timestamp::now(), change)
    }

    pub(crate) fn with<R>(&self, change: impl FnOnce(&mut Broker, Timestamp, SessionId) -> R) -> R {
        self.with_state(|state, now| change(&mut state.broker, now, self.id))
    }

    /// Returns a task to spawn, if there is none yet.
    fn set_timer(
        &self,
        state: &mut State,
        now: Timestamp,
        deadline: Timestamp,
    ) -> Option<(Handle, TimerTask)> {
        state.clock.follow_tokio(now);
        if let Some(timer) = &mut state.timer {
            if timer.set_for.is_none_or(|set_for| deadline < set_for) {
                timer.set_for = Some(deadline);
                timer.changed.notify_one();
            }
            return None;
        }
        let (runtime, changed) = (Handle::try_current().ok()?, Arc::<Notify>::default());
        state.timer = Some(Timer { set_for: Some(deadline), changed: Arc::clone(&changed) });
        Some((
            runtime,
            TimerTask { shared: Arc::downgrade(&self.shared), session: self.id, changed },
        ))
    }
}

impl TimerTask {
    async fn run(self) {
        while let Some(shared) = self.shared.upgrade() {
            let pause = Session { shared, id: self.session }.with_state(|state, now| {
                state.broker.advance(now, self.session);
                let deadline = state.broker.next_deadline_for(self.session);
                state.timer.iter_mut().for_each(|timer| timer.set_for = deadline);
                deadline.map(|deadline| sleep_towards(now, deadline))
            });
            match pause {
                None => self.changed.notified().await,
                Some(pause) => {
                    _ = timeout(pause.max(SHORTEST_PAUSE), self.changed.notified()).await
                }
            }
        }
    }
}

impl Drop for TimerTask {
    /// If its runtime has ended, the next call of a consumer in another one starts a new task.
    fn drop(&mut self) {
        if let Some(shared) = self.shared.upgrade() {
            let mut state = shared.0.lock();
            state.timer = None;
            state.wakers.values().for_each(|waker| waker.notify_one());
        }
    }
}

impl Drop for Timer {
    fn drop(&mut self) {
        self.changed.notify_one();
    }
}
