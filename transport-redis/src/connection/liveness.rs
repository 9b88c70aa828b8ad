//! Heartbeats, which keep a session alive, and pings, which find a connection that is not.

use std::{
    convert::Infallible,
    sync::Arc,
    time::{Duration, Instant},
};

use dotroute_core::{ErrorKind, Result, transport::Settings};
use parking_lot::Mutex;
use tokio::time::sleep;

use super::{Call, Connection, Listening, timeout::within};
use crate::lua;

const LONGEST_INTERVAL: Duration = Duration::from_secs(1);
/// The heartbeat of a client that has no other way to be woken.
const POLLING_INTERVAL: Duration = Duration::from_millis(100);

#[derive(Clone)]
pub(super) struct Liveness {
    limit: Duration,
    pub(super) timeout: Duration,
    pub(super) listening: Listening,
    /// When the last heartbeat that Redis answered was sent.
    last_beat: Arc<Mutex<Instant>>,
}

impl Liveness {
    pub(super) fn new(settings: &Settings) -> Self {
        let (limit, timeout) = (settings.liveness(), settings.timeout());
        Self {
            limit,
            timeout,
            listening: Listening::Yes,
            last_beat: Arc::new(Instant::now().into()),
        }
    }

    fn interval(&self) -> Duration {
        let longest =
            if self.listening == Listening::Yes { LONGEST_INTERVAL } else { POLLING_INTERVAL };
        (self.limit / 6).min(longest)
    }

    /// With an interval, this leaves a third of the liveness limit for reconnecting.
    fn silence(&self) -> Duration {
        self.limit / 2
    }

    /// Adds the arguments that `session.lua` describes. Redis remembers the client for longer than
    /// any repeat of a publish can take.
    pub(super) fn add_times<'a>(&self, call: Call<'a>) -> Call<'a> {
        let memory = 2 * (self.limit + self.timeout) + Duration::from_secs(60);
        let elapsed = self.last_beat.lock().elapsed();
        call.arg(self.limit.as_millis()).arg(memory.as_millis()).arg(elapsed.as_millis())
    }

    /// Notes that Redis is there but takes no writes. That time counts against no session.
    pub(super) fn excuse(&self) {
        *self.last_beat.lock() = Instant::now();
    }

    /// Returns how long to wait for the next: less if another session may lapse sooner.
    pub(super) async fn beat(&self, connection: &Connection) -> Result<Duration> {
        let (call, sent) = (self.add_times(connection.call(&lua::HEARTBEAT)), Instant::now());
        let (next_lapse, revision, woken): (u64, u64, Vec<u64>) =
            match call.on_control().run().await {
                Err(refusal) if refusal.kind() == ErrorKind::Unavailable => {
                    self.excuse();
                    return Ok(self.interval());
                }
                answer => answer?,
            };
        *self.last_beat.lock() = sent;
        connection.signals.note_revision(revision);
        woken.into_iter().for_each(|consumer| connection.signals.wake(consumer));
        Ok(self.interval().min(Duration::from_millis(next_lapse)))
    }

    pub(super) async fn send_heartbeats(mut self, connection: &Connection) -> Result<Infallible> {
        let endpoint = &connection.endpoint;
        loop {
            sleep(within(self.silence(), endpoint, self.beat(connection)).await?).await;
            if self.listening == Listening::NotYet {
                self.listening = within(self.silence(), endpoint, connection.listen()).await?;
            }
        }
    }

    /// The bulk connection can go silent by itself.
    pub(super) async fn send_pings(self, connection: &Connection) -> Result<Infallible> {
        loop {
            sleep(LONGEST_INTERVAL).await;
            connection.ping(self.silence().max(self.timeout / 2)).await?;
        }
    }
}
