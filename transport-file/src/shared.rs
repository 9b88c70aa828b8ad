//! A durable broker behind a lock, and the sessions that wait for its commits.

use std::{
    collections::HashMap,
    sync::{Arc, OnceLock},
    thread::Thread,
    time::{Duration, Instant},
};

use dotroute_core::{
    Error, ErrorKind, Result,
    exchange::{ConsumerKey, Leased},
    internal::{Broker, Changes, DiskReading, Now, SessionId},
    transport::{Outcomes, Settings, Timestamp, Window},
};
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};

use crate::{
    inbox::Inbox,
    store::{Host, now},
};

/// How long outcomes wait for a commit that is needed anyway. One of their own would hold up the next publish.
const LINGER: Duration = Duration::from_millis(1);

#[derive(Debug)]
pub(crate) struct SharedBroker {
    state: Mutex<State>,
    pub(crate) committer: OnceLock<Thread>,
}

#[derive(Debug)]
pub(crate) struct State {
    pub(crate) broker: Broker,
    pub(crate) inboxes: HashMap<ConsumerKey, Inbox>,
    /// Set while the only changes are outcomes.
    lingers_until: Option<Instant>,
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

impl State {
    fn push(&mut self, now: Now, to: ConsumerKey, leased: Leased) {
        self.lingers_until.take_if(|_| !leased.runs.is_empty());
        let commit = self.broker.awaited_commit();
        if let Some(inbox) = self.inboxes.get_mut(&to) {
            inbox.add(leased, commit, now.instant);
        }
    }
}

impl SharedBroker {
    pub(crate) fn new(broker: Broker) -> Self {
        let state = State {
            progress: progress_of(&broker),
            broker,
            inboxes: HashMap::new(),
            lingers_until: None,
            deadline: None,
        };
        Self { state: Mutex::new(state), committer: OnceLock::new() }
    }

    /// For a look at an inbox, which concerns nobody else.
    pub(crate) fn inbox<R>(
        &self,
        key: ConsumerKey,
        waker: &Arc<Notify>,
        read: impl FnOnce(&mut Inbox) -> R,
    ) -> Option<R> {
        // A resumed consumer has put its own there.
        self.state.lock().inboxes.get_mut(&key).filter(|it| Arc::ptr_eq(&it.waker, waker)).map(read)
    }

    /// Runs `change` under the lock, and wakes whom that concerns.
    pub(crate) fn with<R>(&self, change: impl FnOnce(&mut State, Now) -> R) -> R {
        let mut state = self.state.lock();
        let now = now();
        let result = change(&mut state, now);
        let (pushes, deferred) = state.broker.take_pushes(now.wall);
        for (key, leased) in pushes {
            state.push(now, key, leased.unwrap_or_default());
            state.inboxes.get(&key).into_iter().for_each(|inbox| inbox.waker.notify_one());
        }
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
        self.with(|state, now| {
            state.lingers_until.take_if(|until| *until <= now.instant);
            state.lingers_until.is_none().then(|| state.broker.take_changes(now)).flatten()
        })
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
            let lingering =
                state.lingers_until.map(|until| until.saturating_duration_since(now.instant));
            state
                .deadline
                .map(|deadline| deadline.since(now.wall))
                .into_iter()
                .chain(lingering)
                .min()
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
            state.lingers_until = None;
            Ok((change(state, now.wall, self.id), state.broker.awaited_commit()))
        })
    }

    /// Settles, and leases into the consumer's inbox. Returns whether it still exists, and the commit to wait for.
    pub(crate) fn lease(
        &self,
        key: ConsumerKey,
        outcomes: &Outcomes,
        window: Window,
    ) -> Result<(bool, u64)> {
        self.shared.with(|state, now| {
            self.progress.borrow().failure.clone().map_or(Ok(()), Err)?;
            let had_changes = state.broker.has_changes();
            let leased = state.broker.lease(now.wall, self.id, key.id, outcomes, window)?;
            if state.inboxes.get(&key).is_some_and(|inbox| !inbox.is_empty()) {
                state.lingers_until = None;
            } else if !had_changes && state.broker.has_changes() {
                state.lingers_until = Some(now.instant + LINGER);
            }
            let exists = leased.is_some();
            state.push(now, key, leased.unwrap_or_default());
            Ok((exists, state.broker.awaited_commit()))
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
