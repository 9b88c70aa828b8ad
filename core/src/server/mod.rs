//! A [`Broker`] behind connections, as a synchronous state machine: requests in, replies out.

mod committing;
mod lists;
pub mod protocol;
mod replies;
mod requirements;

use std::{collections::BTreeMap, task::Poll};

use lists::join_outcomes;
use protocol::{Hello, NO_CALL, Reply, Request, Welcome};
use replies::ReplyQueue;
use requirements::{check, fit_answer, fit_runs, fit_terms};

use crate::{
    Envelope, Error, ErrorKind, Result,
    broker::{Broker, Chunk, ExchangeId, Now, ReceivedBatch, SessionId},
    exchange::{ConsumerKey, Leased, cleanup::Cleanup, operating::Progress},
    transport::{Capabilities, Capability, Command, Query, Settings, Timestamp},
};

/// Never used twice by one server.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ConnectionId(u64);

/// After each call the owner drains [`next_woken`](Self::next_woken), and has those connections
/// [`transmit`](Self::transmit).
#[derive(Debug)]
pub struct Server {
    broker: Broker,
    epoch: String,
    last_connection: u64,
    connections: BTreeMap<ConnectionId, Peer>,
    /// The connection of each session that has one.
    by_session: BTreeMap<u64, ConnectionId>,
    woken: Vec<ConnectionId>,
    cleanup: Cleanup,
    /// No later than any exchange's next deadline.
    deadline: Option<Timestamp>,
}

#[derive(Debug)]
struct Peer {
    /// `None` once it is dismissed: its requests are ignored, and it ends with its replies.
    session: Option<SessionId>,
    capabilities: Capabilities,
    replies: ReplyQueue,
    /// Whether it is to hear of the next change to a named queue.
    follows_queues: bool,
    /// Whether it is told which commit its replies depend on.
    follows_commits: bool,
    /// The command that it is in the middle of, and the call's number.
    managing: Option<Box<(u64, Command, Progress)>>,
}

impl Server {
    /// `epoch` tells this broker's state from that of any before it.
    pub fn new(broker: Broker, epoch: String) -> Self {
        let (connections, by_session, woken, cleanup) = Default::default();
        Self {
            deadline: broker.next_deadline(),
            broker,
            epoch,
            last_connection: 0,
            connections,
            by_session,
            woken,
            cleanup,
        }
    }

    pub fn broker(&mut self) -> &mut Broker {
        &mut self.broker
    }

    /// Begins or resumes the client's session on a new connection, whose first reply is a welcome.
    /// The owner has checked the token.
    pub fn connect(&mut self, now: Now, hello: &Hello) -> Result<ConnectionId> {
        let settings = Settings::default()
            .with("client", &hello.client)?
            .with("exchange", &hello.exchange)?
            .with("liveness", &format!("{}ms", hello.liveness_ms))?
            .with("timeout", &format!("{}ms", hello.timeout_ms))?;
        let session = self.broker.open_session(now.instant, settings)?;
        self.hang_up_on(now, session, "a newer connection replaced it");
        self.last_connection += 1;
        let id = ConnectionId(self.last_connection);
        let capabilities = hello.capabilities.intersection(Capabilities::all());
        let (mut replies, commit) = (ReplyQueue::new(hello.runs), self.broker.awaited_commit());
        replies.await_commit(commit);
        let peer = Peer {
            session: Some(session),
            capabilities,
            replies,
            follows_commits: hello.seen.is_some(),
            follows_queues: false,
            managing: None,
        };
        self.connections.insert(id, peer);
        self.by_session.insert(session.number, id);
        let welcome = Welcome {
            epoch: self.epoch.clone(),
            session: session.number,
            max_request_bytes: protocol::REQUEST_BYTES,
            capabilities,
            commit: hello.seen.as_ref().map_or(0, |_| commit),
            continues: hello
                .seen
                .as_ref()
                .is_some_and(|it| self.broker.continues(&it.epoch, it.commit)),
            runs: hello.runs,
        };
        self.reply(id, NO_CALL, Reply::Welcome(welcome));
        Ok(id)
    }

    /// Notes a sign of life. Returns the connection's session and capabilities, unless it was dismissed.
    pub fn hear(&mut self, now: Now, from: ConnectionId) -> Option<(SessionId, Capabilities)> {
        let peer = self.connections.get(&from)?;
        self.broker.hear(now.instant, peer.session?);
        Some((peer.session?, peer.capabilities))
    }

    /// Before the connection's next request, the owner lets this one [`go_on`](Self::go_on).
    pub fn receive(&mut self, now: Now, from: ConnectionId, call: u64, request: Request<'_>) {
        let Some((session, capabilities)) = self.hear(now, from) else {
            return;
        };
        let answer = match request {
            Request::Heartbeat => return,
            Request::Goodbye => {
                self.dismiss(from, call, Reply::Done);
                self.broker.end_session(now.wall, session);
                return self.push_to_woken(now, session.exchange);
            }
            request => check(&request, capabilities).and_then(|()| {
                self.note_queues(from, session, &request);
                match request {
                    Request::Manage(command) => {
                        let managing = (call, command.into_owned(), Progress::default());
                        self.manage(now, from, session, Box::new(managing))
                    }
                    request => self.answer(now, session, capabilities, request).map(Some),
                }
            }),
        };
        self.conclude(now, from, session, call, answer);
    }

    /// Whether the connection's last request needs more steps.
    pub fn is_busy(&self, id: ConnectionId) -> bool {
        self.connections.get(&id).is_some_and(|peer| peer.managing.is_some())
    }

    /// Takes the next of those steps.
    pub fn go_on(&mut self, now: Now, id: ConnectionId) {
        let managing = self.connections.get_mut(&id).and_then(|peer| peer.managing.take());
        if let Some((managing, (session, _))) = managing.zip(self.hear(now, id)) {
            let (call, answer) = (managing.0, self.manage(now, id, session, managing));
            self.conclude(now, id, session, call, answer);
        }
    }

    fn manage(
        &mut self,
        now: Now,
        from: ConnectionId,
        session: SessionId,
        mut managing: Box<(u64, Command, Progress)>,
    ) -> Result<Option<Reply>> {
        let (_, command, progress) = &mut *managing;
        if let Poll::Ready(count) = self.broker.manage(now.wall, session, command, progress)? {
            return Ok(Some(Reply::Count(count)));
        }
        self.connections.entry(from).and_modify(|peer| peer.managing = Some(managing));
        Ok(None)
    }

    fn conclude(
        &mut self,
        now: Now,
        to: ConnectionId,
        session: SessionId,
        call: u64,
        answer: Result<Option<Reply>>,
    ) {
        // Deliveries go first, so that an answer comes behind all that its request caused.
        self.push_to_woken(now, session.exchange);
        if let Some(answer) = answer.transpose().filter(|_| call != NO_CALL) {
            self.reply(to, call, answer.unwrap_or_else(Reply::from));
        }
    }

    /// Refuses a request that this version does not know. The connection stays.
    pub fn refuse(&mut self, now: Now, from: ConnectionId, call: u64, cause: Error) {
        if self.hear(now, from).is_some() && call != NO_CALL {
            self.reply(from, call, cause.into());
        }
    }

    /// Keeps track of who follows named queues, and tells them of a request that may change one.
    fn note_queues(&mut self, from: ConnectionId, session: SessionId, request: &Request<'_>) {
        let (follows, changed) = match request {
            Request::Declare(declaration) => (true, Some(&declaration.queue)),
            Request::Inspect(query) => (matches!(**query, Query::Specs(_)), None),
            Request::Manage(command) => match &**command {
                Command::Unbind { queue, .. }
                | Command::Pause { queue, .. }
                | Command::DeleteIf { queue, .. }
                | Command::Delete(queue) => (false, Some(queue)),
                _ => return,
            },
            _ => return,
        };
        if let Some(peer) = self.connections.get_mut(&from).filter(|_| follows) {
            peer.follows_queues = peer.capabilities.contains(Capability::Restoring);
        }
        if changed.is_some_and(|queue| !queue.is_private()) {
            let to_tell = |(&id, peer): (&ConnectionId, &mut Peer)| {
                let is_neighbour = id != from && peer.session?.exchange == session.exchange;
                (is_neighbour && std::mem::take(&mut peer.follows_queues)).then_some(id)
            };
            for id in Vec::from_iter(self.connections.iter_mut().filter_map(to_tell)) {
                self.reply(id, NO_CALL, Reply::QueuesChanged);
            }
        }
    }

    fn answer(
        &mut self,
        now: Now,
        session: SessionId,
        capabilities: Capabilities,
        request: Request<'_>,
    ) -> Result<Reply> {
        let broker = &mut self.broker;
        // These are not told the time, and can make messages ready for consumers.
        if matches!(request, Request::Declare(_) | Request::Consume(_)) {
            broker.advance(now.wall, session);
        }
        Ok(match request {
            Request::Heartbeat | Request::Goodbye | Request::Manage(_) => Reply::Done,
            Request::Declare(declaration) => {
                Reply::Declared(broker.declare(session, &declaration)?)
            }
            Request::Publish { sequence, ref messages, ref blocked, follows, partial } => {
                let batch = ReceivedBatch {
                    sequence,
                    messages,
                    blocked,
                    follows,
                    is_partial: partial,
                    can_be_held: capabilities.contains(Capability::Restoring),
                };
                Reply::Published(broker.publish(now.wall, session, batch)?)
            }
            Request::Consume(mut spec) => {
                spec.to_mut().lacks = capabilities.lacking();
                broker.consume(session, &spec).map(|_| Reply::Done)?
            }
            Request::Trade { consumer, outcomes, window } => {
                let outcomes = join_outcomes(outcomes);
                let leased = broker.lease(now.wall, session, consumer, &outcomes, window)?;
                self.deliver(now, session.consumer(consumer), leased);
                Reply::Done
            }
            Request::Close { consumer } => {
                broker.close_consumer(now.wall, session, consumer);
                Reply::Done
            }
            Request::Inspect(query) => {
                Reply::Answer(fit_answer(broker.inspect(now.wall, session, &query)?, capabilities))
            }
        })
    }

    /// Routes what a peer without a session sent, and counts the messages that were refused.
    pub fn publish_plain(&mut self, now: Now, messages: Vec<Envelope>) -> usize {
        let refused = self.broker.publish_plain(now.wall, messages);
        self.broker.plain().into_iter().for_each(|exchange| self.push_to_woken(now, exchange));
        refused
    }

    /// When to [`advance`](Self::advance) next. Any call can bring it forward.
    pub fn next_deadline(&self) -> Option<Timestamp> {
        self.deadline
    }

    /// Takes a step with the messages that have fallen due or expired.
    pub fn advance(&mut self, now: Now) {
        if self.deadline.is_some_and(|deadline| deadline <= now.wall) {
            self.broker
                .advance_all(now.wall)
                .into_iter()
                .for_each(|it| self.push_to_woken(now, it));
            self.deadline = self.broker.next_deadline();
        }
    }

    fn push_to_woken(&mut self, now: Now, exchange: ExchangeId) {
        while let Some((consumer, leased)) = self.broker.next_push(now.wall, exchange) {
            self.deliver(now, consumer, leased);
        }
        if let Some(cleanup) = self.broker.take_cleanup_of(exchange) {
            self.cleanup.append(*cleanup);
        }
        self.deadline =
            self.deadline.into_iter().chain(self.broker.next_deadline_of(exchange)).min();
    }

    /// What is to be dropped outside the owner's lock.
    pub fn take_cleanup(&mut self) -> Cleanup {
        std::mem::take(&mut self.cleanup)
    }

    /// A consumer without a connection has a closed window, so it has leased nothing.
    fn deliver(&mut self, now: Now, to: ConsumerKey, leased: Option<Leased>) {
        let (Some(&id), consumer) = (self.by_session.get(&to.session), to.id) else { return };
        let Some(Leased { mut runs, terms }) = leased else {
            return self.reply(id, NO_CALL, Reply::Gone { consumer });
        };
        let capabilities =
            self.connections.get(&id).map(|peer| peer.capabilities).unwrap_or_default();
        if let Some(reply) = terms.and_then(|terms| fit_terms(consumer, *terms, capabilities)) {
            self.reply(id, NO_CALL, reply);
        }
        if !runs.is_empty() {
            fit_runs(&mut runs, capabilities);
            self.enqueue(id, |replies| replies.push_runs(now.instant, consumer, runs));
        }
    }

    fn reply(&mut self, to: ConnectionId, call: u64, reply: Reply) {
        self.enqueue(to, |replies| replies.push(call, reply));
    }

    fn enqueue(&mut self, to: ConnectionId, push: impl FnOnce(&mut ReplyQueue)) {
        let Some(Peer { replies, follows_commits, .. }) = self.connections.get_mut(&to) else {
            return;
        };
        let (awaited, made) = (self.broker.awaited_commit(), self.broker.last_commit());
        let was_ready = replies.is_ready(made);
        if replies.await_commit(awaited) && *follows_commits {
            replies.push(NO_CALL, Reply::Commit(awaited));
        }
        push(replies);
        if !was_ready && replies.is_ready(made) {
            self.woken.push(to);
        }
    }

    /// A connection that has something to transmit, and had nothing before.
    pub fn next_woken(&mut self) -> Option<ConnectionId> {
        self.woken.pop()
    }

    /// The next replies to write, which may be none; `None` when it is time to hang up.
    pub fn transmit(&mut self, now: Now, to: ConnectionId) -> Option<Chunk<(u64, Reply)>> {
        // Its heartbeats are not being read, so reading replies must count in their place.
        if self.is_congested(to) {
            self.hear(now, to);
        }
        let peer = self.connections.get_mut(&to)?;
        (peer.session.is_some() || !peer.replies.is_empty())
            .then(|| peer.replies.take(now.instant, self.broker.last_commit()))
    }

    /// Whether so much waits for the connection that its requests must wait too.
    pub fn is_congested(&self, id: ConnectionId) -> bool {
        self.connections.get(&id).is_some_and(|peer| peer.replies.is_congested())
    }

    /// The connection is gone. Its session lives on until it is resumed or lapses.
    pub fn disconnect(&mut self, now: Now, id: ConnectionId) {
        self.suspend(now, id);
        self.connections.remove(&id);
    }

    /// Ends the connection, but not its session, and tells the client why.
    pub fn hang_up(&mut self, now: Now, id: ConnectionId, reason: &str) {
        self.suspend(now, id);
        let message = format!("the hub closed this connection: {reason}");
        self.dismiss(id, NO_CALL, Error::new(ErrorKind::Disconnected, message).into());
    }

    fn hang_up_on(&mut self, now: Now, session: SessionId, reason: &str) {
        if let Some(&id) = self.by_session.get(&session.number) {
            self.hang_up(now, id, reason);
        }
    }

    fn suspend(&mut self, now: Now, id: ConnectionId) {
        if let Some(session) = self.part_from_session(id) {
            self.broker.suspend(now.wall, session);
            self.push_to_woken(now, session.exchange);
        }
    }

    fn part_from_session(&mut self, id: ConnectionId) -> Option<SessionId> {
        let session = self.connections.get_mut(&id)?.session.take()?;
        self.by_session.remove(&session.number);
        Some(session)
    }

    /// Leaves the connection nothing to transmit but the answers that it is owed, and a last word.
    fn dismiss(&mut self, id: ConnectionId, call: u64, last_word: Reply) {
        self.part_from_session(id);
        if let Some(peer) = self.connections.get_mut(&id) {
            peer.replies.keep_only_answers();
        }
        self.reply(id, call, last_word);
    }

    /// Ends the sessions that have been silent for their liveness limit.
    pub fn expire(&mut self, now: Now) {
        for session in self.broker.fading(now.instant) {
            self.hang_up_on(now, session, "it was silent for too long");
        }
        for session in self.broker.expire(now) {
            self.push_to_woken(now, session.exchange);
        }
    }
}
