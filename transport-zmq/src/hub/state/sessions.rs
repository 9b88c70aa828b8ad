//! Who is connected, which session is theirs, and what each must be sent.

use std::{
    collections::{HashMap, HashSet},
    time::{Duration, Instant},
};

use dotroute_core::{
    Envelope, Error, ErrorKind, Result,
    exchange::ConsumerKey,
    limits,
    transport::{Publication, RawDelivery, Settings, Window},
};
use subtle::ConstantTimeEq;

use super::{
    Exchanges, Now, Parcel, confirmations::Confirmations, exchanges::ExchangeId, hub_full,
    outbox::Outbox,
};
use crate::protocol::{self, Hello, NO_CALL, Reply, Request, Welcome};

/// How much longer than its client's timeout a confirmation is kept, for a repeat on its way.
const CONFIRMATION_GRACE: Duration = Duration::from_secs(30);

/// Never used twice by one hub.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(in crate::hub) struct ConnectionId(u64);

/// After each call the owner drains [`next_woken`](Self::next_woken), and has those connections
/// [`transmit`](Self::transmit).
pub(in crate::hub) struct Sessions {
    exchanges: Exchanges,
    token: Option<String>,
    max_sessions: usize,
    epoch: String,
    /// Numbers both sessions and connections.
    last_number: u64,
    sessions: HashMap<u64, Session>,
    by_client: HashMap<String, u64>,
    connections: HashMap<ConnectionId, Connection>,
    confirmations: Confirmations,
    woken: Vec<ConnectionId>,
}

struct Session {
    /// From its hello. The client's name there is its id.
    settings: Settings,
    exchange: ExchangeId,
    connection: Option<ConnectionId>,
    heard: Instant,
}

struct Connection {
    /// `None` once it is dismissed: its requests are ignored, and it ends with its outbox.
    session: Option<u64>,
    outbox: Outbox,
}

impl Sessions {
    pub(in crate::hub) fn new(
        exchanges: Exchanges,
        token: Option<String>,
        max_sessions: usize,
    ) -> Self {
        Self {
            exchanges,
            token,
            max_sessions,
            epoch: uuid::Uuid::new_v4().to_string(),
            last_number: 0,
            sessions: HashMap::new(),
            by_client: HashMap::new(),
            connections: HashMap::new(),
            confirmations: Confirmations::default(),
            woken: Vec::new(),
        }
    }

    pub(in crate::hub) fn exchanges(&mut self) -> &mut Exchanges {
        &mut self.exchanges
    }

    /// Begins or resumes the client's session on a new connection, whose first reply is a welcome.
    pub(in crate::hub) fn connect(&mut self, now: Now, hello: &Hello) -> Result<ConnectionId> {
        self.check_token(hello.token.as_deref())?;
        let settings = Settings::default()
            .with("client", &hello.client)?
            .with("exchange", &hello.exchange)?
            .with("liveness", &format!("{}ms", hello.liveness_ms))?
            .with("timeout", &format!("{}ms", hello.timeout_ms))?;
        let number = match self.by_client.get(&hello.client) {
            Some(&number) => self.resume(now, number, &settings)?,
            None => self.begin(now, settings)?,
        };
        let id = ConnectionId(self.next_number());
        self.connections
            .insert(id, Connection { session: Some(number), outbox: Outbox::default() });
        if let Some(session) = self.sessions.get_mut(&number) {
            (session.connection, session.heard) = (Some(id), now.instant);
        }
        let (epoch, max_request_bytes) = (self.epoch.clone(), protocol::REQUEST_BYTES);
        self.reply(
            id,
            NO_CALL,
            Reply::Welcome(Welcome { epoch, session: number, max_request_bytes }),
        );
        Ok(id)
    }

    fn check_token(&self, offered: Option<&str>) -> Result<()> {
        let problem = match (&self.token, offered) {
            (None, _) => return Ok(()),
            (Some(own), Some(offered)) if own.as_bytes().ct_eq(offered.as_bytes()).into() => {
                return Ok(());
            }
            (Some(_), Some(_)) => "the token is wrong; check it, and percent-encode it in the URL",
            (Some(_), None) => "the hub needs a token; add ?token= to the URL",
        };
        Err(Error::new(ErrorKind::Unauthorized, problem))
    }

    fn begin(&mut self, now: Now, settings: Settings) -> Result<u64> {
        let (client, limit) = (settings.client().to_owned(), self.max_sessions);
        if self.sessions.len() >= limit || self.confirmations.is_full_for(&client, limit) {
            return Err(hub_full(format!(
                "the hub remembers its limit of {limit} clients; wait for those that vanished to \
                 lapse, or raise its connection limit"
            )));
        }
        let exchange = self.exchanges.enter(settings.exchange())?;
        let number = self.next_number();
        self.confirmations.keep_until(&client, None);
        self.by_client.insert(client, number);
        let session = Session { settings, exchange, connection: None, heard: now.instant };
        self.sessions.insert(number, session);
        Ok(number)
    }

    fn resume(&mut self, now: Now, number: u64, settings: &Settings) -> Result<u64> {
        let Some(session) = self.sessions.get(&number).filter(|s| s.settings == *settings) else {
            let message = "another client has this id; give each a random one";
            return Err(Error::new(ErrorKind::InvalidInput, message));
        };
        if let Some(old) = session.connection {
            self.hang_up(now, old, "a newer connection replaced it");
        }
        Ok(number)
    }

    fn next_number(&mut self) -> u64 {
        self.last_number += 1;
        self.last_number
    }

    /// Notes a sign of life, and returns the connection's session unless it was dismissed.
    pub(in crate::hub) fn hear(&mut self, now: Now, from: ConnectionId) -> Option<u64> {
        let number = self.connections.get(&from)?.session?;
        self.sessions.get_mut(&number)?.heard = now.instant;
        Some(number)
    }

    pub(in crate::hub) fn receive(
        &mut self,
        now: Now,
        from: ConnectionId,
        call: u64,
        request: Request<'_>,
    ) {
        let Some(number) = self.hear(now, from) else {
            return;
        };
        let Some(Session { exchange, settings, .. }) = self.sessions.get(&number) else {
            return;
        };
        let (exchange, exchanges) = (*exchange, &mut self.exchanges);
        let key = |id| ConsumerKey { session: number, id };
        let answer = match request {
            Request::Heartbeat => return,
            Request::Goodbye => {
                self.confirmations.forget(settings.client());
                self.dismiss(from, call, Reply::Done);
                return self.end(now, number);
            }
            Request::Declare(declaration) => {
                exchanges.declare(exchange, number, &declaration).map(Reply::Declared)
            }
            Request::Publish { sequence, messages, blocked } => {
                let store =
                    || exchanges.publish(now.wall, exchange, messages.into(), blocked.into());
                self.confirmations.once(settings.client(), sequence, store).map(Reply::Published)
            }
            Request::Consume(spec) => {
                exchanges.consume(exchange, number, &spec).map(|()| Reply::Done)
            }
            Request::Trade { outcomes, .. } if outcomes.len() > limits::BATCH_MESSAGES => {
                let limit = limits::BATCH_MESSAGES;
                let message = format!("a trade has over {limit} outcomes; split it into several");
                Err(Error::new(ErrorKind::TooLarge, message))
            }
            Request::Trade { consumer, outcomes, window } => {
                let taken =
                    exchanges.trade(now.wall, exchange, key(consumer), outcomes.into(), window);
                self.deliver(exchange, key(consumer), taken);
                Ok(Reply::Done)
            }
            Request::Close { consumer } => {
                exchanges.exchange(exchange).close(now.wall, key(consumer));
                exchanges.forget(exchange, key(consumer));
                Ok(Reply::Done)
            }
            Request::Inspect(query) => {
                exchanges.exchange(exchange).inspect(now.wall, &query).map(Reply::Answer)
            }
            Request::Manage(command) => {
                exchanges.exchange(exchange).manage(now.wall, &command).map(Reply::Count)
            }
        };
        // Deliveries go first, so that an answer comes behind all that its request caused.
        self.push_to_woken(exchange);
        if call != NO_CALL {
            self.reply(from, call, answer.unwrap_or_else(Reply::from));
        }
    }

    /// Routes what a plain publisher sent, and returns how many of the messages were refused by the
    /// hub or by a queue.
    pub(in crate::hub) fn publish_plain(&mut self, now: Now, messages: &[Envelope]) -> usize {
        let Some(exchange) = self.exchanges.plain() else {
            return messages.len();
        };
        let (mut rest, mut refused) = (messages, 0);
        while !rest.is_empty() {
            let batch = rest.iter().map(|message| Publication::new(message.clone(), None));
            let Ok(routings) = self.exchanges.publish(now.wall, exchange, batch.collect(), vec![])
            else {
                break;
            };
            for routing in routings.iter() {
                refused += usize::from(routing.refusals().next().is_some());
                rest = &rest[1..];
            }
        }
        self.push_to_woken(exchange);
        refused + rest.len()
    }

    fn push_to_woken(&mut self, exchange: ExchangeId) {
        while let Some(consumer) = self.exchanges.exchange(exchange).next_woken() {
            let taken = self.exchanges.exchange(exchange).take(consumer);
            self.deliver(exchange, consumer, taken);
        }
    }

    /// A consumer without a connection has a closed window, so it has taken nothing.
    fn deliver(&mut self, exchange: ExchangeId, to: ConsumerKey, taken: Option<Vec<RawDelivery>>) {
        let connection = self.sessions.get(&to.session).and_then(|session| session.connection);
        if taken.is_none() {
            self.exchanges.forget(exchange, to);
        }
        match (connection, taken) {
            (Some(id), None) => self.reply(id, NO_CALL, Reply::Gone { consumer: to.id }),
            (Some(id), Some(deliveries)) if !deliveries.is_empty() => {
                self.fill_outbox(id, |outbox| outbox.push_deliveries(to.id, deliveries));
            }
            _ => {}
        }
    }

    fn reply(&mut self, to: ConnectionId, call: u64, reply: Reply) {
        self.fill_outbox(to, |outbox| outbox.push(call, reply));
    }

    fn fill_outbox(&mut self, of: ConnectionId, fill: impl FnOnce(&mut Outbox)) {
        if let Some(connection) = self.connections.get_mut(&of) {
            if connection.outbox.is_empty() {
                self.woken.push(of);
            }
            fill(&mut connection.outbox);
        }
    }

    /// A connection that has something to transmit, and had nothing before.
    pub(in crate::hub) fn next_woken(&mut self) -> Option<ConnectionId> {
        self.woken.pop()
    }

    /// The next replies to write, which may be none; `None` when it is time to hang up.
    pub(in crate::hub) fn transmit(
        &mut self,
        now: Now,
        to: ConnectionId,
    ) -> Option<Parcel<(u64, Reply)>> {
        // Its heartbeats are not being read, so reading replies must count in their place.
        if self.is_congested(to) {
            self.hear(now, to);
        }
        let connection = self.connections.get_mut(&to)?;
        (connection.session.is_some() || !connection.outbox.is_empty())
            .then(|| connection.outbox.take())
    }

    /// Whether so much waits for the connection that its requests must wait too.
    pub(in crate::hub) fn is_congested(&self, id: ConnectionId) -> bool {
        self.connections.get(&id).is_some_and(|connection| connection.outbox.is_congested())
    }

    /// The connection is gone. Its session lives on until it is resumed or lapses.
    pub(in crate::hub) fn disconnect(&mut self, now: Now, id: ConnectionId) {
        self.detach(now, id);
        self.connections.remove(&id);
    }

    /// Parts a connection from its session, and closes the windows so that other consumers are
    /// served meanwhile.
    fn detach(&mut self, now: Now, id: ConnectionId) {
        let number = self.connections.get_mut(&id).and_then(|connection| connection.session.take());
        let Some((number, session)) = number.and_then(|n| Some((n, self.sessions.get_mut(&n)?)))
        else {
            return;
        };
        session.connection = None;
        let exchange = session.exchange;
        for consumer in self.exchanges.consumers(exchange, number) {
            self.exchanges.trade(now.wall, exchange, consumer, Vec::new(), Window::default());
        }
        self.push_to_woken(exchange);
    }

    /// Ends the connection, but not its session, and tells the client why.
    pub(in crate::hub) fn hang_up(&mut self, now: Now, id: ConnectionId, reason: &str) {
        self.detach(now, id);
        let message = format!("the hub closed this connection: {reason}");
        self.dismiss(id, NO_CALL, Error::new(ErrorKind::Disconnected, message).into());
    }

    /// Leaves the connection nothing to transmit but the answers that it is owed, and a last word.
    fn dismiss(&mut self, id: ConnectionId, call: u64, last_word: Reply) {
        if let Some(connection) = self.connections.get_mut(&id) {
            connection.session = None;
            connection.outbox.keep_only_answers();
        }
        self.reply(id, call, last_word);
    }

    fn end(&mut self, now: Now, number: u64) {
        if let Some(session) = self.sessions.remove(&number) {
            self.by_client.remove(session.settings.client());
            self.exchanges.leave(now.wall, session.exchange, number);
            self.push_to_woken(session.exchange);
        }
    }

    /// The hub itself stood still for `pause`, so it could not have heard anyone.
    pub(in crate::hub) fn excuse_silence(&mut self, now: Now, pause: Duration) {
        for session in self.sessions.values_mut() {
            session.heard = now.instant.min(session.heard + pause);
        }
    }

    /// Ends the sessions that have been silent for their liveness limit.
    pub(in crate::hub) fn expire(&mut self, now: Now) {
        let silence = |session: &Session| now.instant.duration_since(session.heard);
        let lapsed = self.sessions.iter().filter(|(_, s)| silence(s) >= s.settings.liveness());
        let lapsed: Vec<_> = lapsed.map(|(&n, s)| (n, s.settings.clone(), s.exchange)).collect();
        // Clients that were cut off together lapse one after another. With their windows open, each
        // would inherit the messages of the last, and use up one more of their deliveries.
        let struck: HashSet<_> = lapsed.iter().map(|&(.., exchange)| exchange).collect();
        let is_fading =
            |s: &&Session| struck.contains(&s.exchange) && silence(s) > s.settings.liveness() / 2;
        let fading = self.sessions.values().filter(is_fading).filter_map(|s| s.connection);
        for id in fading.collect::<Vec<_>>() {
            self.hang_up(now, id, "it was silent for too long");
        }
        for (number, settings, _) in lapsed {
            let (exchange, liveness) = (settings.exchange(), settings.liveness());
            tracing::warn!(?exchange, ?liveness, "a client went silent, so its session lapsed");
            let forget_at = now.instant + settings.timeout() + CONFIRMATION_GRACE;
            self.confirmations.keep_until(settings.client(), Some(forget_at));
            self.end(now, number);
        }
        self.confirmations.expire(now.instant);
    }
}
