//! A client's session: begun, kept alive, moved from connection to connection, and ended.

use std::{convert::Infallible, sync::Arc, time::Duration};

use dotroute_core::{
    Error, Result,
    transport::{Reconnection, Settings},
};
use tokio::time::sleep;

use super::{
    Call, Caller, Connection, Listening, endpoint::Endpoint, node::Server, random_id,
    timeout::within,
};
use crate::lua;

const LONGEST_ATTEMPT: Duration = Duration::from_secs(5);
const SHORTEST_ATTEMPT: Duration = Duration::from_secs(1);
const LONGEST_INTERVAL: Duration = Duration::from_secs(1);
/// The heartbeat of a client that has no other way to be woken.
const POLLING_INTERVAL: Duration = Duration::from_millis(100);

/// The times that follow from a client's settings.
#[derive(Clone, Copy)]
struct Timing {
    liveness: Duration,
    timeout: Duration,
    listening: Listening,
}

impl Timing {
    fn interval(self) -> Duration {
        let longest =
            if self.listening == Listening::Yes { LONGEST_INTERVAL } else { POLLING_INTERVAL };
        (self.liveness / 6).min(longest)
    }

    /// With an interval, this leaves a third of the liveness limit for reconnecting.
    fn silence(self) -> Duration {
        self.liveness / 2
    }

    /// Adds the liveness limit, and how long Redis remembers the client: longer than any repeat of
    /// a publish can take.
    fn add_limits(self, call: Call<'_>) -> Call<'_> {
        let memory = 2 * (self.liveness + self.timeout) + Duration::from_secs(60);
        call.arg(self.liveness.as_millis()).arg(memory.as_millis())
    }
}

pub(crate) struct Session {
    endpoint: Endpoint,
    caller: Caller,
    timing: Timing,
    epoch: String,
    server: Server,
    /// That the old session is over. It is kept until a new one has begun, since ending the old one
    /// wipes the evidence.
    ended: Option<Reconnection>,
    /// The run of the server that said so. Another may have lost writes since.
    ended_in: Option<String>,
}

impl Session {
    pub(crate) async fn begin(
        endpoint: Endpoint,
        settings: &Settings,
    ) -> Result<(Self, Connection)> {
        let (liveness, timeout) = (settings.liveness(), settings.timeout());
        let name = Arc::clone(&endpoint.name);
        let mut session = Self {
            endpoint,
            caller: Caller::new(settings.exchange()),
            timing: Timing { liveness, timeout, listening: Listening::Yes },
            epoch: String::new(),
            server: Server::default(),
            ended: None,
            ended_in: None,
        };
        let connection = within(LONGEST_ATTEMPT, &name, async {
            let (connection, server) = session.open().await?;
            session.epoch = session.start_on(&connection).await?;
            session.finish_connecting(&connection, server).await.map(|()| connection)
        });
        connection.await.map(|connection| (session, connection))
    }

    /// Replaces `old`, and says what survived.
    pub(crate) async fn reconnect(
        &mut self,
        old: &Connection,
    ) -> Result<(Connection, Reconnection)> {
        within(LONGEST_ATTEMPT, &Arc::clone(&self.endpoint.name), async {
            let (connection, server) = self.open().await?;
            let run_id = std::mem::replace(&mut self.ended_in, server.run_id.clone());
            if self.ended.is_some() && (run_id.is_none() || run_id != server.run_id) {
                self.ended = Some(Reconnection::StateLost);
            }
            if self.ended.is_none() {
                self.ended = self.resume_on(&connection, &server, old).await?;
            }
            if self.ended.is_some() {
                end(&connection, false).await?;
                let epoch = self.start_on(&connection).await?;
                if std::mem::replace(&mut self.epoch, epoch) != self.epoch {
                    self.ended = Some(Reconnection::StateLost);
                }
            }
            self.finish_connecting(&connection, server).await?;
            Ok((connection, self.ended.take().unwrap_or(Reconnection::Resumed)))
        })
        .await
    }

    pub(crate) async fn close(&self, connection: &Connection) -> Result<()> {
        let limit = self.timing.timeout.max(SHORTEST_ATTEMPT);
        within(limit, &connection.endpoint, end(connection, true)).await
    }

    async fn open(&mut self) -> Result<(Connection, Server)> {
        self.caller.connection += 1;
        // Half, so that a publish fails with its cause before the bus gives it up.
        Connection::open(&mut self.endpoint, self.caller.clone(), self.timing.timeout / 2).await
    }

    /// Returns the epoch.
    async fn start_on(&self, connection: &Connection) -> Result<String> {
        let call = self.timing.add_limits(connection.call(&lua::BEGIN_SESSION));
        call.arg(random_id()).run().await
    }

    /// Returns why that is impossible, if it is.
    async fn resume_on(
        &self,
        connection: &Connection,
        server: &Server,
        old: &Connection,
    ) -> Result<Option<Reconnection>> {
        let call = self.timing.add_limits(connection.call(&lua::RESUME_SESSION));
        let found: String = call.arg(&self.epoch).arg(old.steps()).arg(old.number()).run().await?;
        let never_restarted = server.run_id.is_some() && server.run_id == self.server.run_id;
        Ok(match found.as_str() {
            "resumed" => None,
            "lapsed" => Some(Reconnection::Lapsed),
            "forgotten" if never_restarted => Some(Reconnection::Lapsed),
            _ => Some(Reconnection::StateLost),
        })
    }

    async fn finish_connecting(&mut self, connection: &Connection, server: Server) -> Result<()> {
        let endpoint = &*connection.endpoint;
        let listening = connection.listen().await?;
        let has_changed = std::mem::replace(&mut self.timing.listening, listening) != listening;
        if has_changed && listening == Listening::Forbidden {
            tracing::warn!(
                endpoint,
                "this Redis user may not subscribe, so consumers poll; grant it &dotroute:*"
            );
        }
        if server.memory_policy != self.server.memory_policy
            && let Some(policy) = server.memory_policy.as_deref().filter(|&it| it != "noeviction")
        {
            tracing::warn!(
                endpoint,
                "Redis has the maxmemory-policy {policy}, so when it is full it can evict queues \
                 and lose messages; set it to noeviction"
            );
        }
        self.server = server;
        // So that a new client never sees what lapsed sessions left.
        heartbeat(connection, self.timing).await.map(drop)
    }

    /// Sends heartbeats over `connection` until it fails or its server is replaced, and returns the cause.
    pub(crate) fn keep_alive(
        &self,
        connection: Arc<Connection>,
    ) -> impl Future<Output = Error> + use<> {
        let (timing, replaced) = (self.timing, self.endpoint.replaced());
        async move {
            let Err(cause) = tokio::select! {
                failed = send_heartbeats(&connection, timing) => failed,
                failed = send_pings(&connection, timing) => failed,
                cause = replaced => Err(cause),
            };
            cause
        }
    }
}

async fn send_heartbeats(connection: &Connection, mut timing: Timing) -> Result<Infallible> {
    let endpoint = &connection.endpoint;
    loop {
        sleep(within(timing.silence(), endpoint, heartbeat(connection, timing)).await?).await;
        if timing.listening == Listening::NotYet {
            timing.listening = within(timing.silence(), endpoint, connection.listen()).await?;
        }
    }
}

/// The bulk connection can go silent by itself, but may also be busy with large messages.
async fn send_pings(connection: &Connection, timing: Timing) -> Result<Infallible> {
    loop {
        sleep(LONGEST_INTERVAL).await;
        connection.ping(timing.silence().max(timing.timeout / 2)).await?;
    }
}

/// Returns how long to wait for the next: less if another session may lapse sooner.
async fn heartbeat(connection: &Connection, timing: Timing) -> Result<Duration> {
    let call = timing.add_limits(connection.call(&lua::HEARTBEAT)).on_control();
    let (next_lapse, woken): (u64, Vec<u64>) = call.run().await?;
    woken.into_iter().for_each(|consumer| connection.signals.wake(consumer));
    Ok(timing.interval().min(Duration::from_millis(next_lapse)))
}

async fn end(connection: &Connection, is_final: bool) -> Result<()> {
    while !connection.call(&lua::END_SESSION).arg(is_final).run_even_if_lost().await? {}
    Ok(())
}
