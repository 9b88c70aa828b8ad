//! The hub's state behind a lock, with a clock, and a doorbell for each connection.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use dotroute_core::{Result, transport::Timestamp};
use parking_lot::Mutex;
use tokio::{
    sync::{Notify, watch},
    time::sleep,
};

use super::state::{ConnectionId, Now, Sessions};
use crate::protocol::Hello;

/// How often silent sessions are looked for.
const TICK: Duration = Duration::from_millis(50);

pub(super) struct Shared {
    state: Mutex<State>,
    /// Changes when there is something new for plain subscribers.
    pub(super) feed_news: watch::Sender<()>,
}

struct State {
    sessions: Sessions,
    doorbells: HashMap<ConnectionId, Arc<Notify>>,
}

/// A connection's place in the hub. Dropping it tells the hub that the connection is gone.
pub(super) struct Seat<'a> {
    shared: &'a Shared,
    pub(super) connection: ConnectionId,
    /// Rings when there is something to send.
    pub(super) doorbell: Arc<Notify>,
}

impl Shared {
    pub(super) fn new(sessions: Sessions) -> Self {
        let state = Mutex::new(State { sessions, doorbells: HashMap::new() });
        Self { state, feed_news: watch::Sender::new(()) }
    }

    /// Runs `change` under the lock, and rings for the connections that it concerns.
    pub(super) fn with<R>(&self, change: impl FnOnce(&mut Sessions, Now) -> R) -> R {
        let now = Now { instant: Instant::now(), wall: Timestamp::now() };
        let mut state = self.state.lock();
        let result = change(&mut state.sessions, now);
        while let Some(connection) = state.sessions.next_woken() {
            if let Some(doorbell) = state.doorbells.get(&connection) {
                doorbell.notify_one();
            }
        }
        if state.sessions.exchanges().feed.take_news() {
            self.feed_news.send_replace(());
        }
        result
    }

    pub(super) fn admit(&self, hello: &Hello) -> Result<Seat<'_>> {
        let connection = self.with(|sessions, now| sessions.connect(now, hello))?;
        let doorbell = Arc::default();
        self.state.lock().doorbells.insert(connection, Arc::clone(&doorbell));
        Ok(Seat { shared: self, connection, doorbell })
    }

    pub(super) async fn keep_time(self: Arc<Self>, mut running: watch::Receiver<()>) {
        loop {
            let before = Instant::now();
            tokio::select! {
                () = sleep(TICK) => {}
                _ = running.changed() => return,
            }
            self.with(|sessions, now| {
                let late_by = now.instant.duration_since(before).saturating_sub(2 * TICK);
                sessions.excuse_silence(now, late_by);
                sessions.expire(now);
            });
        }
    }
}

impl Drop for Seat<'_> {
    fn drop(&mut self) {
        self.shared.state.lock().doorbells.remove(&self.connection);
        self.shared.with(|sessions, now| sessions.disconnect(now, self.connection));
    }
}
