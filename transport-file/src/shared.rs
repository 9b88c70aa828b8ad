//! A durable broker behind a lock, and the sessions that wait for its commits.

use std::{
    collections::HashMap,
    sync::{Arc, OnceLock},
    thread::Thread,
    time::Duration,
};

use dotroute_core::{
    Error, ErrorKind, Result,
    exchange::ConsumerKey,
    internal::{Broker, Changes, DiskReading, Now, SessionId},
    transport::{Settings, Timestamp},
};
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};

use crate::store::{Host, now};

#[derive(Debug)]
pub(crate) struct SharedBroker {
    state: Mutex<State>,
    pub(crate) committer: OnceLock<Thread>,
}

#[derive(Debug)]
pub(crate) struct State {
    pub(crate) broker: Broker,
    pub(crate) wakers: HashMap<ConsumerKey, Arc<Notify>>,
    /// Each load of the broker has its own.
    progress: watch::Sender<Progress>,
    /// When the committer is to advance the broker.
    deadline: Option<Timestamp>,
}

#[derive(Clone, Debug)]
struct Progress {
    commit: u64,
    /// Why no more commits will come.
    failure: Option<Error>,
}

fn progress_of(broker: &Broker) -> watch::Sender<Progress> {
    watch::Sender::new(Progress { commit: broker.last_commit(), failure: None })
}

impl SharedBroker {
    pub(crate) fn new(broker: Broker) -> Self {
        let state = State {
            progress: progress_of(&broker),
            broker,
            wakers: HashMap::new(),
            deadline: None,
        };
        Self { state: Mutex::new(state), committer: OnceLock::new() }
    }

    /// Runs `change` under the lock, and wakes whom that concerns.
    pub(crate) fn with<R>(&self, change: impl FnOnce(&mut State, Now) -> R) -> R {
        let mut state = self.state.lock();
        let result = change(&mut state, now());
        let (woken, deferred) = state.broker.take_news();
        woken.iter().filter_map(|key| state.wakers.get(key)).for_each(|waker| waker.notify_one());
        let is_sooner = |deadline| state.deadline.is_none_or(|known| deadline < known);
        let has_work =
            state.broker.has_changes() || state.broker.next_deadline().is_some_and(is_sooner);
        drop(state);
        self.committer.get().filter(|_| has_work).into_iter().for_each(Thread::unpark);
        drop(deferred);
        result
    }
}

impl Host for SharedBroker {
    fn take_changes(&self) -> Option<Changes> {
        self.with(|state, now| state.broker.take_changes(now))
    }

    fn committed(&self, number: u64) {
        let mut state = self.state.lock();
        state.broker.committed(number);
        state.progress.send_modify(|progress| progress.commit = number);
    }

    fn measure_store(&self, reading: DiskReading) {
        self.with(|state, _| state.broker.measure_store(reading));
    }

    fn unload(&self, cause: &Error) {
        drop(self.with(|state, _| {
            state.progress.send_modify(|progress| progress.failure = Some(cause.clone()));
            state.broker.unload(cause)
        }));
    }

    fn reload(&self, broker: Broker, _: String) {
        drop(self.with(|state, _| {
            state.progress = progress_of(&broker);
            state.broker.replace(broker)
        }));
    }

    fn advance(&self) -> Option<Duration> {
        self.with(|state, now| {
            state.broker.forget_lapsed(now);
            state.broker.advance_all(now.wall);
            state.deadline = state.broker.next_deadline();
            state.deadline.map(|deadline| deadline.since(now.wall))
        })
    }
}

/// One client's session. It ends when a commit fails.
#[derive(Clone, Debug)]
pub(crate) struct Session {
    pub(crate) shared: Arc<SharedBroker>,
    id: SessionId,
    progress: watch::Receiver<Progress>,
}

impl Session {
    pub(crate) fn open(shared: &Arc<SharedBroker>, settings: Settings) -> Result<Self> {
        shared.with(|state, now| {
            let id = state.broker.open_session(now.instant, settings)?;
            Ok(Self { shared: Arc::clone(shared), id, progress: state.progress.subscribe() })
        })
    }

    pub(crate) fn is(&self, other: &Self) -> bool {
        self.id == other.id
    }

    /// Runs `change`, and returns the commit that its result must wait for too.
    pub(crate) fn begin<R>(
        &self,
        change: impl FnOnce(&mut State, Timestamp, SessionId) -> R,
    ) -> Result<(R, u64)> {
        self.shared.with(|state, now| {
            self.progress.borrow().failure.clone().map_or(Ok(()), Err)?;
            Ok((change(state, now.wall, self.id), state.broker.awaited_commit()))
        })
    }

    pub(crate) async fn committed(&self, commit: u64) -> Result<()> {
        let mut progress = self.progress.clone();
        let seen = progress.wait_for(|it| it.commit >= commit || it.failure.is_some()).await;
        let seen = seen.map_err(|_| closed())?;
        seen.failure.clone().filter(|_| seen.commit < commit).map_or(Ok(()), Err)
    }

    /// Runs `change`, and returns its result once that is safe.
    pub(crate) async fn call<R>(
        &self,
        change: impl FnOnce(&mut Broker, Timestamp, SessionId) -> Result<R>,
    ) -> Result<R> {
        let (result, commit) = self.begin(|state, now, me| change(&mut state.broker, now, me))?;
        self.committed(commit).await.and(result)
    }

    pub(crate) async fn lost(&self) -> Error {
        self.committed(u64::MAX).await.err().unwrap_or_else(closed)
    }
}

pub(crate) fn closed() -> Error {
    Error::new(ErrorKind::Closed, "this transport was closed; connect again")
}
