//! A backend as a synchronous state machine: sessions, lapses, repeated batches and limits, over
//! one [`Exchange`](crate::exchange::Exchange) for each name.
//!
//! Memory calls it directly, and a hub through a [`Server`](crate::server::Server).

mod broadcast;
mod chunk;
mod commits;
mod confirmations;
mod durable;
mod exchanges;
mod limits;
mod restoring;
mod routings;
mod sessions;

use std::{
    task::Poll,
    time::{Duration, Instant},
};

pub use broadcast::BroadcastLog;
pub use chunk::Chunk;
pub(crate) use chunk::{ITEM_BYTES, weight};
use commits::Commits;
pub use commits::DiskReading;
use confirmations::Confirmations;
pub use durable::Changes;
pub(crate) use durable::Saved;
pub use exchanges::ExchangeId;
use exchanges::Exchanges;
pub use limits::BrokerLimits;
pub use routings::Routings;
pub(crate) use sessions::SavedClient;
use sessions::Sessions;
pub use sessions::{Now, SessionId};

use crate::{
    Envelope, Error, QueueName, QueueSpec, Result,
    exchange::{ConsumerKey, Exchange, Leased, cleanup::Cleanup, operating::Progress},
    transport::{
        Answer, Batch, Command, ConsumerSpec, Declaration, Outcomes, Publication, Query, Routing,
        Settings, Timestamp, Window,
    },
};

/// The session of what the broker does itself. Those of clients count from 1.
const OWN_SESSION: u64 = 0;

/// A backend. Each method does what the one of the same name in
/// [`transport`](crate::transport) promises, for a session that has not ended. After each call the
/// owner drains [`next_woken`](Self::next_woken), and [takes the cleanup](Self::take_cleanup).
#[derive(Debug)]
pub struct Broker {
    sessions: Sessions,
    exchanges: Exchanges,
    /// The exchange that serves peers without a session.
    plain: Option<ExchangeId>,
    broadcast: BroadcastLog,
    /// Only a broker with a store has any.
    commits: Option<Box<Commits>>,
}

/// A [`Batch`] that is borrowed from wherever it was received.
#[derive(Clone, Copy, Debug)]
pub struct ReceivedBatch<'a> {
    pub(crate) sequence: u64,
    pub(crate) messages: &'a [Publication],
    pub(crate) blocked: &'a [QueueName],
    pub(crate) follows: Option<u64>,
    /// Whether its last messages were left out on the way.
    pub(crate) is_partial: bool,
    /// Whether its client waits while others restore their queues.
    pub(crate) can_be_held: bool,
}

impl<'a> From<&'a Batch> for ReceivedBatch<'a> {
    fn from(Batch { sequence, messages, blocked, follows }: &'a Batch) -> Self {
        Self {
            sequence: *sequence,
            messages,
            blocked,
            follows: *follows,
            is_partial: false,
            can_be_held: true,
        }
    }
}

/// Sessions.
impl Broker {
    /// Without limits, it is bounded by its queues' own.
    pub fn new(limits: Option<BrokerLimits>) -> Self {
        Self {
            sessions: Sessions::new(limits),
            exchanges: Exchanges::new(limits),
            plain: None,
            commits: None,
            broadcast: BroadcastLog::new(limits.map_or(0, BrokerLimits::broadcast_bytes)),
        }
    }

    /// Begins a session for a client in this process, which is never cut off and so never lapses.
    pub fn begin_local_session(&mut self, exchange: &str) -> SessionId {
        self.sessions.begin_local(self.exchanges.enter(exchange))
    }

    /// Resumes the session of the client whose id is in `settings`, or else begins one.
    pub fn open_session(&mut self, now: Instant, settings: Settings) -> Result<SessionId> {
        self.commits.as_ref().and_then(|commits| commits.failure.clone()).map_or(Ok(()), Err)?;
        if let Some(session) = self.sessions.resume(now, &settings)? {
            return Ok(session);
        }
        self.sessions.check_room_for(settings.client())?;
        self.exchanges.make_room_for(settings.exchange())?;
        let exchange = self.exchanges.enter(settings.exchange());
        Ok(self.sessions.begin(now, settings, exchange))
    }

    /// Notes a sign of life.
    pub(crate) fn hear(&mut self, now: Instant, session: SessionId) {
        self.sessions.hear(now, session);
    }

    /// The broker itself stood still for `pause`, so it could not have heard anyone.
    pub fn excuse_silence(&mut self, now: Instant, pause: Duration) {
        self.sessions.excuse_silence(now, pause);
    }

    /// The sessions to [suspend](Self::suspend) before the next [`expire`](Self::expire).
    pub(crate) fn fading(&self, now: Instant) -> Vec<SessionId> {
        self.sessions.fading(now)
    }

    /// Closes the session's windows, so that other consumers are served while it is away.
    pub(crate) fn suspend(&mut self, now: Timestamp, session: SessionId) {
        let exchange = self.exchanges.get(session.exchange);
        for consumer in exchange.consumers_of(session.number) {
            exchange.lease(now, consumer, &Outcomes::default(), Window::default());
        }
    }

    /// Ends the sessions that have been silent for their liveness limit, and returns them.
    pub(crate) fn expire(&mut self, now: Now) -> Vec<SessionId> {
        let mut lapsed = Vec::new();
        for (session, notice) in self.sessions.expire(now.instant) {
            lapsed.push(session);
            self.exchanges.get(session.exchange).notify(notice);
            self.clear_session(now.wall, session);
            self.exchanges.leave(session.exchange);
        }
        self.forget_lapsed(now);
        lapsed
    }

    /// Forgets the answers and private queues of clients that have been gone for long enough.
    pub fn forget_lapsed(&mut self, now: Now) {
        self.sessions.forget_lapsed(now.instant);
        self.exchanges.stop_awaiting(now.wall);
    }

    /// Closes the session's consumers and deletes its private queues.
    pub fn clear_session(&mut self, now: Timestamp, session: SessionId) {
        self.exchanges.restoring(session.exchange).end(session.number);
        self.exchanges.get(session.exchange).end_session(now, session.number);
    }

    /// Clears the session, and forgets its client.
    pub fn end_session(&mut self, now: Timestamp, session: SessionId) {
        self.clear_session(now, session);
        self.sessions.forget(session);
        self.exchanges.leave(session.exchange);
    }
}

/// What a client asks for.
impl Broker {
    pub fn declare(&mut self, session: SessionId, declaration: &Declaration) -> Result<QueueSpec> {
        self.exchanges.declare(session.exchange, session.number, declaration)
    }

    /// Stores the start of a batch, unless it is a repeat or follows one that was not stored whole.
    pub fn publish(
        &mut self,
        now: Timestamp,
        session: SessionId,
        batch: ReceivedBatch<'_>,
    ) -> Result<Routings> {
        let ReceivedBatch { sequence, messages, blocked, follows, is_partial, can_be_held } = batch;
        let earlier = self.sessions.confirmations(session);
        if let Some(answer) = earlier.and_then(|earlier| earlier.earlier_answer(sequence)) {
            return answer;
        }
        // Neither of these answers is remembered, so that the same batches can come again.
        if follows.is_some_and(|it| !earlier.is_some_and(|all| all.was_whole(it))) {
            return Ok(Routings::default());
        }
        if can_be_held {
            self.exchanges.restoring(session.exchange).check_hold(now)?;
        }
        if follows.is_none() {
            self.sessions.change_confirmations(session, Confirmations::clear);
        }
        let room = self.sessions.check_room_for_answer();
        let answer = room.and_then(|()| self.store(now, session.exchange, messages, blocked));
        let is_whole = !is_partial
            && answer.as_ref().is_ok_and(|all| Routing::are_whole(all.iter(), messages.len()));
        self.sessions
            .change_confirmations(session, |it| it.push(sequence, answer.clone(), is_whole));
        if answer.is_ok() {
            self.sessions.save_confirmations(session);
        }
        answer
    }

    /// Stores one message at once, if there is no limit to check.
    #[inline]
    pub fn try_publish(
        &mut self,
        now: Timestamp,
        session: SessionId,
        publication: &Publication,
    ) -> Option<Routing> {
        let is_plain = self.plain == Some(session.exchange);
        let exchange = self.exchanges.unlimited(session.exchange).filter(|_| !is_plain)?;
        let mut routing = exchange.publish_one(now, publication);
        routing.has_ample_room = exchange.has_ample_room();
        Some(routing)
    }

    fn store(
        &mut self,
        now: Timestamp,
        exchange: ExchangeId,
        messages: &[Publication],
        blocked: &[QueueName],
    ) -> Result<Routings> {
        let messages = self.commits.as_ref().map_or(Ok(messages), |it| it.fitting(messages))?;
        let routings = self.exchanges.publish(now, exchange, messages, blocked)?;
        self.commits.iter_mut().for_each(|commits| commits.gather(&messages[..routings.len()]));
        if self.plain == Some(exchange) {
            for (Publication { message, queue, timing }, routing) in
                messages.iter().zip(routings.iter())
            {
                // A plain subscriber has no queue, in which a message could wait or be skipped.
                let is_delayed =
                    timing.as_ref().is_some_and(|it| it.at.is_some() || it.delay.is_some());
                if queue.is_none() && !is_delayed && routing.duplicates == 0 {
                    self.broadcast.append(message);
                }
            }
        }
        Ok(routings)
    }

    pub fn consume(&mut self, session: SessionId, spec: &ConsumerSpec) -> Result<ConsumerKey> {
        self.exchanges.consume(session.exchange, session.number, spec)
    }

    /// `None` means that the consumer is gone: it was closed, or its queue deleted. It fails, and does
    /// nothing, if a disk has no room for the outcomes.
    pub fn lease(
        &mut self,
        now: Timestamp,
        session: SessionId,
        consumer: u64,
        outcomes: &Outcomes,
        window: Window,
    ) -> Result<Option<Leased>> {
        let is_disk_tight = self.commits.as_ref().is_some_and(|it| it.is_nearly_full(outcomes));
        let outcomes = self.exchanges.with_reasons_that_fit(outcomes, is_disk_tight);
        self.commits.iter_mut().try_for_each(|commits| commits.admit(&outcomes))?;
        Ok(self.exchanges.lease(
            now,
            session.exchange,
            session.consumer(consumer),
            &outcomes,
            window,
        ))
    }

    pub fn close_consumer(&mut self, now: Timestamp, session: SessionId, consumer: u64) {
        self.exchanges.get(session.exchange).close(now, session.consumer(consumer));
    }

    pub fn inspect(&mut self, now: Timestamp, session: SessionId, query: &Query) -> Result<Answer> {
        let mut answer = self.exchanges.get(session.exchange).inspect(now, query)?;
        if let Answer::Stats(stats) = &mut answer {
            let lost = self.exchanges.restoring(session.exchange).state_lost();
            stats.state_lost = lost.map(|at| now.since(at));
            stats.store = self.commits.as_ref().map(|commits| commits.stats());
        }
        Ok(answer)
    }

    /// Does a step of a command. While it is pending, the owner lets others in and calls again.
    pub fn manage(
        &mut self,
        now: Timestamp,
        session: SessionId,
        command: &Command,
        progress: &mut Progress,
    ) -> Result<Poll<u64>> {
        if matches!(command, Command::SwapRecord { expected: None, next: Some(_), .. }) {
            self.exchanges.make_room_for_record()?;
        }
        let restoring = self.exchanges.restoring(session.exchange);
        match command {
            Command::Restoring(true) => restoring.begin(now, session.number),
            Command::Restoring(false) => restoring.end(session.number),
            _ => return self.exchanges.get(session.exchange).manage_step(now, command, progress),
        }
        restoring.note_lost_state(now);
        Ok(Poll::Ready(0))
    }

    /// A consumer with news, in the exchange of this session.
    #[inline]
    pub fn next_woken(&mut self, session: SessionId) -> Option<ConsumerKey> {
        self.exchanges.get(session.exchange).pop_woken()
    }

    /// What the exchange of this session has left to be dropped outside the owner's lock.
    #[inline]
    pub fn take_cleanup(&mut self, session: SessionId) -> Option<Box<Cleanup>> {
        self.take_cleanup_of(session.exchange)
    }

    #[inline]
    pub(crate) fn take_cleanup_of(&mut self, exchange: ExchangeId) -> Option<Box<Cleanup>> {
        self.exchanges.get(exchange).take_cleanup()
    }

    /// The consumers with news in any exchange, each with what it has now leased by its last window, and what
    /// is left to be dropped. `None` there means that it is gone.
    pub fn take_pushes(&mut self, now: Timestamp) -> (Vec<(ConsumerKey, Option<Leased>)>, Cleanup) {
        let (mut pushes, mut cleanup) = (Vec::new(), Cleanup::default());
        for id in self.exchange_ids() {
            pushes.extend(std::iter::from_fn(|| self.next_push(now, id)));
            self.take_cleanup_of(id).into_iter().for_each(|more| cleanup.append(*more));
        }
        (pushes, cleanup)
    }

    pub(crate) fn exchange_ids(&self) -> Vec<ExchangeId> {
        self.exchanges.ids()
    }

    /// The next consumer with news, and what it has leased. `None` there means that it is gone.
    pub(crate) fn next_push(
        &mut self,
        now: Timestamp,
        of: ExchangeId,
    ) -> Option<(ConsumerKey, Option<Leased>)> {
        let exchange = self.exchanges.get(of);
        exchange.pop_woken().map(|consumer| (consumer, exchange.lease_more(now, consumer)))
    }
}

/// What its owner asks for.
impl Broker {
    /// When to [`advance`](Self::advance) next.
    pub fn next_deadline(&self) -> Option<Timestamp> {
        self.exchanges.iter().filter_map(Exchange::next_deadline).min()
    }

    /// The same for the exchange of this session alone.
    #[inline]
    pub fn next_deadline_for(&mut self, session: SessionId) -> Option<Timestamp> {
        self.next_deadline_of(session.exchange)
    }

    #[inline]
    pub(crate) fn next_deadline_of(&mut self, exchange: ExchangeId) -> Option<Timestamp> {
        self.exchanges.get(exchange).next_deadline()
    }

    /// Takes a step with what is due in the exchange of this session.
    pub fn advance(&mut self, now: Timestamp, session: SessionId) {
        self.exchanges.get(session.exchange).advance(now);
    }

    /// The same in every exchange that has something due. Returns those.
    pub fn advance_all(&mut self, now: Timestamp) -> Vec<ExchangeId> {
        let due = self.exchanges.due(now);
        due.iter().for_each(|&exchange| self.exchanges.get(exchange).advance(now));
        due
    }

    /// Creates a named queue before any client has come.
    pub fn declare_at_start(&mut self, exchange: &str, declaration: &Declaration) -> Result<()> {
        let queue = &declaration.queue;
        if queue.is_private() || declaration.spec.exclusive() {
            let message = format!(
                "the queue {queue:?} would be nobody's; drop the `~` from it, and do not make it exclusive"
            );
            return Err(Error::invalid(message));
        }
        self.exchanges.make_room_for(exchange)?;
        let id = self.exchanges.enter(exchange);
        let declared = self.exchanges.declare(id, OWN_SESSION, declaration);
        self.exchanges.leave(id);
        declared.map(drop)
    }

    /// Opens an exchange to peers that have no session. It takes their messages, and appends all
    /// that it routes to the [`broadcast`](Self::broadcast).
    pub fn serve_plain(&mut self, exchange: &str) -> Result<()> {
        self.exchanges.make_room_for(exchange)?;
        self.plain = Some(self.exchanges.enter(exchange));
        Ok(())
    }

    pub(crate) fn plain(&self) -> Option<ExchangeId> {
        self.plain
    }

    /// Routes what a peer without a session sent, and counts the messages that were refused.
    pub(crate) fn publish_plain(&mut self, now: Timestamp, messages: Vec<Envelope>) -> usize {
        let all: Vec<_> = messages.into_iter().map(|one| Publication::new(one, None)).collect();
        let (mut rest, mut refused) = (all.as_slice(), 0);
        while let Some(exchange) = self.plain.filter(|_| !rest.is_empty())
            && let Ok(routings) = self.store(now, exchange, rest, &[])
        {
            refused += routings.iter().filter(|one| one.refusals().next().is_some()).count();
            rest = &rest[routings.len()..];
        }
        refused + rest.len()
    }

    pub fn broadcast(&mut self) -> &mut BroadcastLog {
        &mut self.broadcast
    }

    pub fn has_queues(&self) -> bool {
        self.exchanges.iter().any(|exchange| exchange.queues().len() > 0)
    }

    /// The ready and in-flight messages of all queues.
    pub fn depth(&self) -> u64 {
        self.exchanges.iter().map(|exchange| exchange.depth()).sum()
    }

    /// The scheduled messages of all queues.
    pub fn scheduled(&self) -> u64 {
        self.exchanges.iter().map(Exchange::scheduled).sum()
    }

    /// The dead letters of all queues.
    pub fn dead_letters(&self) -> u64 {
        self.exchanges.iter().map(|exchange| exchange.dead_letters()).sum()
    }

    /// An estimate of the bytes that messages and dead letters occupy.
    pub fn memory(&self) -> u64 {
        self.exchanges.memory()
    }
}
