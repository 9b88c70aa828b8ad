//! Core's server behind a lock, with a clock, and a way to wake each connection's writer.

use std::{
    collections::HashMap,
    sync::{Arc, OnceLock},
    thread::Thread,
    time::{Duration, Instant},
};

use dotroute_core::{
    Result,
    internal::{ConnectionId, Now, Server},
    transport::Timestamp,
};
use parking_lot::Mutex;
use tokio::{
    runtime::Handle,
    sync::{Notify, watch},
    time::{sleep, timeout},
};

use crate::protocol::{self, Hello};

/// How often silent sessions are looked for.
const TICK: Duration = Duration::from_millis(50);
const SHORTEST_SLEEP: Duration = Duration::from_micros(1);
/// The wall clock may step.
const LONGEST_SLEEP: Duration = Duration::from_secs(1);

pub(super) struct Shared {
    state: Mutex<State>,
    token: Option<String>,
    /// Changes when there is something new for plain subscribers.
    pub(super) broadcast_news: watch::Sender<()>,
    /// Notified when the server's next deadline comes forward.
    deadline_moved: Notify,
    /// The thread that writes to the store, if there is one.
    pub(super) committer: OnceLock<Thread>,
}

struct State {
    server: Server,
    writers: HashMap<ConnectionId, Arc<Notify>>,
}

/// A connection that the server knows. Dropping it tells the server that it is gone.
pub(super) struct Admitted<'a> {
    shared: &'a Shared,
    pub(super) connection: ConnectionId,
    /// Notified when there is something to send.
    pub(super) has_replies: Arc<Notify>,
}

impl Shared {
    pub(super) fn new(server: Server, token: Option<String>) -> Self {
        let state = Mutex::new(State { server, writers: HashMap::new() });
        let (broadcast_news, deadline_moved, committer) = Default::default();
        Self { state, token, broadcast_news, deadline_moved, committer }
    }

    /// Runs `change` under the lock, and wakes the connections that it concerns.
    pub(super) fn with<R>(&self, change: impl FnOnce(&mut Server, Now) -> R) -> R {
        let now = Now { instant: Instant::now(), wall: Timestamp::now() };
        let mut state = self.state.lock();
        let before = state.server.next_deadline();
        let result = change(&mut state.server, now);
        if state.server.next_deadline().is_some_and(|it| before.is_none_or(|before| it < before)) {
            self.deadline_moved.notify_one();
        }
        while let Some(connection) = state.server.next_woken() {
            if let Some(writer) = state.writers.get(&connection) {
                writer.notify_one();
            }
        }
        if state.server.broker().broadcast().take_news() {
            self.broadcast_news.send_replace(());
        }
        let cleanup = state.server.take_cleanup();
        let committer = self.committer.get().filter(|_| state.server.broker().has_changes());
        drop(state);
        committer.into_iter().for_each(Thread::unpark);
        if cleanup.has_garbage()
            && let Ok(runtime) = Handle::try_current()
        {
            runtime.spawn_blocking(|| drop(cleanup));
        }
        result
    }

    pub(super) fn admit(&self, hello: &Hello) -> Result<Admitted<'_>> {
        protocol::check_token(self.token.as_deref(), hello.token.as_deref())?;
        let connection = self.with(|server, now| server.connect(now, hello))?;
        let has_replies = Arc::default();
        self.state.lock().writers.insert(connection, Arc::clone(&has_replies));
        Ok(Admitted { shared: self, connection, has_replies })
    }

    pub(super) async fn keep_time(self: Arc<Self>, mut running: watch::Receiver<()>) {
        tokio::select! {
            _ = running.changed() => {}
            _ = async { tokio::join!(self.expire_sessions(), self.advance_queues()) } => {}
        }
    }

    async fn expire_sessions(&self) {
        loop {
            let before = Instant::now();
            sleep(TICK).await;
            self.with(|server, now| {
                let late_by = now.instant.duration_since(before).saturating_sub(2 * TICK);
                server.broker().excuse_silence(now.instant, late_by);
                server.expire(now);
            });
        }
    }

    async fn advance_queues(&self) {
        loop {
            let pause = self.with(|server, now| {
                server.advance(now);
                server.next_deadline().map(|deadline| deadline.since(now.wall))
            });
            // Even with work left it sleeps for a moment, in which others get the lock.
            let pause = pause.map_or(Duration::MAX, |it| it.clamp(SHORTEST_SLEEP, LONGEST_SLEEP));
            _ = timeout(pause, self.deadline_moved.notified()).await;
        }
    }
}

impl Drop for Admitted<'_> {
    fn drop(&mut self) {
        self.shared.state.lock().writers.remove(&self.connection);
        self.shared.with(|server, now| server.disconnect(now, self.connection));
    }
}
