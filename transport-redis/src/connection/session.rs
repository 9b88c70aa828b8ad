//! A client's session: begun, kept alive, moved from connection to connection, and ended.

use std::{
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use dotroute_core::{
    Error, ErrorKind, Result,
    transport::{Reconnection, Settings, background},
};

use super::{
    Caller, Connection, Listening, endpoint::Endpoint, liveness::Liveness, node::Server, random_id,
    timeout::within,
};
use crate::{format::layout::Layout, lua};

pub(crate) const LONGEST_ATTEMPT: Duration = Duration::from_secs(5);
const SHORTEST_ATTEMPT: Duration = Duration::from_secs(1);

pub(crate) struct Session {
    endpoint: Endpoint,
    caller: Caller,
    layout: Layout,
    liveness: Liveness,
    /// `None` until it has begun.
    epoch: Option<String>,
    /// The steps that Redis has confirmed, the connection on which it did, and the handouts that came on that.
    seen: (u64, u64, u64),
    server: Server,
    /// That the old session is over. It is kept until a new one has begun, since ending the old one
    /// wipes the evidence.
    ended: Option<Reconnection>,
    /// The run of the server that said so. Another may have lost writes since.
    ended_in: Option<String>,
}

impl Session {
    /// One that has yet to begin, on this shard.
    pub(crate) fn new(
        endpoint: Endpoint,
        settings: &Settings,
        layout: Layout,
        shard: usize,
    ) -> Self {
        Self {
            endpoint,
            caller: Caller::new(settings.exchange(), layout.0[shard]),
            layout,
            liveness: Liveness::new(settings),
            epoch: None,
            seen: (0, 0, 0),
            server: Server::default(),
            ended: None,
            ended_in: None,
        }
    }

    /// Connects in place of `old`, if there was one, and says what survived.
    pub(crate) async fn reconnect(
        &mut self,
        old: Option<&Connection>,
    ) -> Result<(Connection, Reconnection)> {
        if let Some(old) = old.filter(|old| old.number() > 0) {
            self.seen = (old.steps(), old.number(), old.signals.handouts());
        }
        within(LONGEST_ATTEMPT, &Arc::clone(&self.endpoint.name), self.connect()).await
    }

    async fn connect(&mut self) -> Result<(Connection, Reconnection)> {
        let (connection, server) = self.open().await?;
        let (joined, listening) =
            tokio::join!(self.join(&connection, &server), connection.listen());
        match joined {
            // It can read until Redis takes writes again. Its next heartbeat then fails.
            Err(refusal) if refusal.kind() == ErrorKind::Unavailable => {
                connection.has_session.store(false, Ordering::Relaxed);
                self.note_listening(&connection, listening?);
                self.liveness.excuse();
                return Ok((connection, Reconnection::Resumed));
            }
            joined => joined?,
        }
        self.note_listening(&connection, listening?);
        self.note_server(&connection, server);
        // So that a new client never sees what lapsed sessions left.
        self.liveness.beat(&connection).await?;
        Ok((connection, self.ended.take().unwrap_or(Reconnection::Resumed)))
    }

    /// Resumes the session, or else begins one.
    async fn join(&mut self, connection: &Connection, server: &Server) -> Result<()> {
        let run_id = std::mem::replace(&mut self.ended_in, server.run_id.clone());
        if self.epoch.is_some() {
            if self.ended.is_none() {
                self.ended = self.resume_on(connection, server).await?;
            } else if run_id.is_none() || run_id != server.run_id {
                self.ended = Some(Reconnection::StateLost);
            }
            if self.ended.is_none() {
                return Ok(());
            }
            end(connection, false).await?;
        }
        let call = self.liveness.add_times(connection.call(&lua::BEGIN_SESSION));
        let epoch: String = call.arg(random_id()).arg(self.layout.text()).run().await?;
        if self.epoch.replace(epoch.clone()).is_some_and(|last| last != epoch) {
            self.ended = Some(Reconnection::StateLost);
        }
        Ok(())
    }

    pub(crate) async fn close(&self, connection: &Connection) -> Result<()> {
        if self.epoch.is_none() {
            return Ok(());
        }
        let limit = self.liveness.timeout.max(SHORTEST_ATTEMPT);
        within(limit, &connection.endpoint, end(connection, true)).await
    }

    async fn open(&mut self) -> Result<(Connection, Server)> {
        self.caller.connection += 1;
        // Half, so that a publish fails with its cause before the bus gives it up.
        Connection::open(&mut self.endpoint, self.caller.clone(), self.liveness.timeout / 2).await
    }

    /// Returns why that is impossible, if it is.
    async fn resume_on(
        &self,
        connection: &Connection,
        server: &Server,
    ) -> Result<Option<Reconnection>> {
        let call = self.liveness.add_times(connection.call(&lua::RESUME_SESSION));
        let found: String = call.arg(&self.epoch).arg(self.seen).run().await?;
        let never_restarted = server.run_id.is_some() && server.run_id == self.server.run_id;
        Ok(match found.as_str() {
            "resumed" => None,
            "lapsed" => Some(Reconnection::Lapsed),
            "forgotten" if never_restarted => Some(Reconnection::Lapsed),
            _ => Some(Reconnection::StateLost),
        })
    }

    fn note_listening(&mut self, connection: &Connection, listening: Listening) {
        let endpoint = &*connection.endpoint;
        let has_changed = std::mem::replace(&mut self.liveness.listening, listening) != listening;
        if has_changed && listening == Listening::Forbidden {
            tracing::warn!(
                endpoint,
                "this Redis user may not subscribe, so consumers poll; grant it &dotroute:*"
            );
        }
    }

    fn note_server(&mut self, connection: &Connection, server: Server) {
        if server.memory_policy != self.server.memory_policy
            && let Some(policy) = server.memory_policy.as_deref().filter(|&it| it != "noeviction")
        {
            let at_risk = match policy.starts_with("volatile") {
                true => "the sessions of clients of version 0.1.0",
                false => "queues and lose messages",
            };
            tracing::warn!(
                endpoint = &*connection.endpoint,
                "Redis has the maxmemory-policy {policy}, so when it is full it can evict \
                 {at_risk}; set it to noeviction"
            );
        }
        self.server = server;
    }

    /// Sends heartbeats over `connection` until it is lost or its server replaced. They run on the
    /// background runtime, where no handler can stop them.
    pub(crate) fn start_heartbeats(&self, connection: Arc<Connection>) -> Result<()> {
        let (liveness, replaced) = (self.liveness.clone(), self.endpoint.replaced());
        background::handle()?.spawn(async move {
            let cause = tokio::select! {
                cause = connection.signals.lost() => cause,
                Err(cause) = liveness.send_heartbeats(&connection) => cause,
                cause = replaced => cause,
            };
            connection.signals.mark_lost(Error::new(ErrorKind::Disconnected, cause.to_string()));
        });
        Ok(())
    }

    /// Pings `connection` until it fails, and returns the cause.
    pub(crate) fn watch(&self, connection: Arc<Connection>) -> impl Future<Output = Error> + use<> {
        let liveness = self.liveness.clone();
        async move {
            let Err(cause) = liveness.send_pings(&connection).await;
            cause
        }
    }
}

/// Ends the session from the background runtime, without waiting for that.
pub(crate) fn abandon(connection: Arc<Connection>) -> Result<()> {
    background::handle()?.spawn(async move {
        if let Err(cause) =
            within(LONGEST_ATTEMPT, &connection.endpoint, end(&connection, true)).await
        {
            tracing::warn!(%cause, "cannot end the session; it will lapse");
        }
    });
    Ok(())
}

async fn end(connection: &Connection, is_final: bool) -> Result<()> {
    while !connection.call(&lua::END_SESSION).arg(is_final).on_control().run_even_if_lost().await? {
    }
    Ok(())
}
