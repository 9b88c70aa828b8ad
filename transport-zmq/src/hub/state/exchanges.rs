//! A hub's exchanges, and the limits that they share.

use std::collections::{BTreeMap, HashMap};

use dotroute_core::{
    Error, ErrorKind, Failure, Pattern, QueueName, QueueSpec, Result,
    exchange::{ConsumerKey, Exchange},
    limits,
    transport::{
        Answer, Batch, ConsumerSpec, Declaration, Outcome, Publication, Query, RawDelivery,
        Settings, Timestamp, Verdict, Window,
    },
};
use slab::Slab;

use super::{feed::Feed, hub_full};
use crate::protocol::Routings;

const MIB: u64 = 1024 * 1024;
/// A batch is answered in part once it has made this many copies, so that no client keeps the
/// others waiting.
const STEP_COPIES: usize = 65_536;
/// A queue finds its consumers by scanning.
const QUEUE_CONSUMERS: usize = 4_096;
/// What is kept of a dead letter's reason while the hub is full.
const SHORT_REASON_BYTES: usize = 128;
/// The session of what the hub does itself. Those of clients count from 1.
const OWN_SESSION: u64 = 0;

// Estimates, in bytes, of what the exchange keeps.
const QUEUE_BYTES: u64 = 1_024;
const CONSUMER_BYTES: u64 = 1_024;
const WORD_BYTES: u64 = 96;

/// An exchange's place among the [`Exchanges`]. It is valid from `enter` until `leave`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct ExchangeId(usize);

#[derive(Debug)]
pub(in crate::hub) struct Exchanges {
    hosted: Slab<Hosted>,
    max_exchanges: usize,
    max_memory: u64,
    /// No less than what queues, bindings and consumers take. Removing one does not lower it;
    /// reaching the limit has it counted again.
    topology_bytes: u64,
    plain: Option<ExchangeId>,
    pub(in crate::hub) feed: Feed,
}

#[derive(Debug, Default)]
struct Hosted {
    name: String,
    exchange: Exchange,
    users: usize,
    consumers: BTreeMap<ConsumerKey, QueueName>,
    consumers_by_queue: HashMap<QueueName, usize>,
}

fn queue_footprint(spec: &QueueSpec) -> u64 {
    let binding = |pattern: &Pattern| {
        WORD_BYTES * (1 + pattern.words().count() as u64) + 2 * pattern.as_str().len() as u64
    };
    QUEUE_BYTES + spec.bindings.iter().map(binding).sum::<u64>()
}

impl Exchanges {
    pub(in crate::hub) fn new(max_exchanges: usize, max_memory: u64) -> Self {
        let feed = Feed::new((max_memory / 8).max(32 * MIB));
        Self {
            hosted: Slab::new(),
            max_exchanges,
            max_memory,
            topology_bytes: 0,
            plain: None,
            feed,
        }
    }

    pub(in crate::hub) fn declare_at_start(
        &mut self,
        exchange: &str,
        declaration: &Declaration,
    ) -> Result<()> {
        if declaration.queue.is_private() {
            let queue = &declaration.queue;
            let message = format!("the queue {queue:?} would be nobody's; drop the `~` from it");
            return Err(Error::new(ErrorKind::InvalidInput, message));
        }
        let id = self.enter(exchange)?;
        let declared = self.declare(id, OWN_SESSION, declaration);
        self.hosted[id.0].users -= 1;
        declared.map(drop)
    }

    pub(in crate::hub) fn serve_plain(&mut self, exchange: &str) -> Result<()> {
        self.plain = Some(self.enter(exchange)?);
        Ok(())
    }

    pub(super) fn plain(&self) -> Option<ExchangeId> {
        self.plain
    }

    /// Counts a user of the exchange, which is made if need be. One that has neither users nor
    /// queues keeps its topic counts until its place is needed.
    pub(super) fn enter(&mut self, name: &str) -> Result<ExchangeId> {
        Settings::default().with("exchange", name)?;
        let place = match self.find(|hosted| hosted.name == name) {
            Some(place) => place,
            None => {
                self.make_room_for_exchange()?;
                self.hosted.insert(Hosted { name: name.to_owned(), ..Hosted::default() })
            }
        };
        self.hosted[place].users += 1;
        Ok(ExchangeId(place))
    }

    fn make_room_for_exchange(&mut self) -> Result<()> {
        let limit = self.max_exchanges;
        if self.hosted.len() >= limit {
            let unused = self.find(|hosted| hosted.users + hosted.exchange.queues().len() == 0);
            self.hosted.remove(unused.ok_or_else(|| {
                hub_full(format!(
                    "the hub has its limit of {limit} exchanges; use one of them, delete the \
                     queues of one, or raise the limit"
                ))
            })?);
        }
        Ok(())
    }

    fn find(&self, wanted: impl Fn(&Hosted) -> bool) -> Option<usize> {
        self.hosted.iter().find(|(_, hosted)| wanted(hosted)).map(|(place, _)| place)
    }

    /// Ends a session and its use of the exchange.
    pub(super) fn leave(&mut self, now: Timestamp, id: ExchangeId, session: u64) {
        for consumer in self.consumers(id, session) {
            self.forget(id, consumer);
        }
        self.exchange(id).end_session(now, session);
        self.hosted[id.0].users -= 1;
    }

    /// For the calls that can make nothing grow.
    pub(super) fn exchange(&mut self, id: ExchangeId) -> &mut Exchange {
        &mut self.hosted[id.0].exchange
    }

    pub(super) fn declare(
        &mut self,
        id: ExchangeId,
        session: u64,
        declaration: &Declaration,
    ) -> Result<QueueSpec> {
        // Stating nothing changes nothing, and tells what the queue is.
        let nothing = Declaration::new(declaration.queue.clone(), QueueSpec::default());
        let current = match self.exchange(id).declare(session, &nothing) {
            Err(error) if error.kind() == ErrorKind::NotFound => None,
            found => Some(found?),
        };
        let after = queue_footprint(&declaration.apply(current.as_ref())?);
        self.grow_topology(after.saturating_sub(current.as_ref().map_or(0, queue_footprint)))?;
        self.exchange(id).declare(session, declaration)
    }

    fn grow_topology(&mut self, bytes: u64) -> Result<()> {
        let limit = (self.max_memory / 4).max(16 * MIB);
        if self.topology_bytes + bytes > limit {
            let count = |(_, hosted): (_, &Hosted)| {
                let queues = hosted.exchange.queues().map(|(_, spec)| queue_footprint(spec));
                queues.sum::<u64>() + CONSUMER_BYTES * hosted.consumers.len() as u64
            };
            self.topology_bytes = self.hosted.iter().map(count).sum();
        }
        if self.topology_bytes + bytes > limit {
            return Err(hub_full(format!(
                "the hub's queues, bindings and consumers would pass their limit of {limit} bytes; \
                 remove some, or give the hub more memory"
            )));
        }
        self.topology_bytes += bytes;
        Ok(())
    }

    pub(super) fn consume(
        &mut self,
        id: ExchangeId,
        session: u64,
        spec: &ConsumerSpec,
    ) -> Result<()> {
        let hosted = &self.hosted[id.0];
        if !hosted.consumers.contains_key(&ConsumerKey { session, id: spec.id }) {
            if hosted.consumers_by_queue.get(&spec.queue) >= Some(&QUEUE_CONSUMERS) {
                return Err(hub_full(format!(
                    "the queue {:?} has its limit of {QUEUE_CONSUMERS} consumers; use fewer, \
                     each with more concurrency",
                    spec.queue
                )));
            }
            self.grow_topology(CONSUMER_BYTES)?;
        }
        let hosted = &mut self.hosted[id.0];
        let consumer = hosted.exchange.consume(session, spec)?;
        if hosted.consumers.insert(consumer, spec.queue.clone()).is_none() {
            *hosted.consumers_by_queue.entry(spec.queue.clone()).or_default() += 1;
        }
        Ok(())
    }

    pub(super) fn consumers(&self, id: ExchangeId, session: u64) -> Vec<ConsumerKey> {
        let own = ConsumerKey { session, id: 0 }..=ConsumerKey { session, id: u64::MAX };
        self.hosted[id.0].consumers.range(own).map(|(&consumer, _)| consumer).collect()
    }

    /// Stops counting a consumer that the exchange no longer has.
    pub(super) fn forget(&mut self, id: ExchangeId, consumer: ConsumerKey) {
        let hosted = &mut self.hosted[id.0];
        if let Some(queue) = hosted.consumers.remove(&consumer)
            && let Some(count @ 2..) = hosted.consumers_by_queue.remove(&queue)
        {
            hosted.consumers_by_queue.insert(queue, count - 1);
        }
    }

    pub(super) fn trade(
        &mut self,
        now: Timestamp,
        id: ExchangeId,
        consumer: ConsumerKey,
        mut outcomes: Vec<Outcome>,
        mut window: Window,
    ) -> Option<Vec<RawDelivery>> {
        window.messages = window.messages.min(limits::MAX_PREFETCH);
        window.bytes = window.bytes.min(limits::PREFETCH_BYTES);
        let mut room = None;
        for outcome in &mut outcomes {
            // An outcome cannot be refused, yet a reason can be far larger than its message.
            if let Verdict::DeadLetter(why) = &mut outcome.verdict {
                let room = room.get_or_insert_with(|| self.room());
                if *room < why.reason.len() as u64 {
                    let end = why.reason.floor_char_boundary(SHORT_REASON_BYTES);
                    **why = Failure::new(&why.reason[..end], why.attempts);
                }
                *room = room.saturating_sub(why.reason.len() as u64);
            }
        }
        self.exchange(id).trade(now, consumer, &outcomes, window)
    }

    /// Stores the start of a batch: as much as there is room for and as one step allows.
    pub(super) fn publish(
        &mut self,
        now: Timestamp,
        id: ExchangeId,
        messages: Vec<Publication>,
        blocked: Vec<QueueName>,
    ) -> Result<Routings> {
        let is_empty = messages.is_empty();
        let mut rest = messages.into_iter().take(limits::BATCH_MESSAGES).peekable();
        // A part is so short that it stays within a step even if it reaches every queue.
        let part_length = (STEP_COPIES / self.exchange(id).queues().len().max(1)).max(1);
        let mut part = Batch::default();
        part.messages.reserve(rest.len().min(part_length));
        part.blocked = blocked;
        let (mut routings, mut copies) = (Routings::default(), 0);
        while copies < STEP_COPIES && rest.peek().is_some() {
            let mut room = self.room();
            let mut fits = |next: &Publication| {
                room.checked_sub(next.message.footprint()).inspect(|&left| room = left).is_some()
            };
            part.messages.clear();
            part.messages.extend(std::iter::from_fn(|| rest.next_if(&mut fits)).take(part_length));
            if part.messages.is_empty() {
                break;
            }
            copies += part.blocked.len();
            for routing in self.exchange(id).publish(now, &part) {
                copies += (routing.matched + routing.catchers) as usize + routing.full.len();
                part.blocked.extend(routing.refusals().map(|full| full.queue.clone()));
                routings.push(routing);
            }
            part.blocked.sort_unstable();
            part.blocked.dedup();
            if self.plain == Some(id) {
                let routed = part.messages.iter().filter(|offer| offer.queue.is_none());
                routed.for_each(|publication| self.feed.append(&publication.message));
            }
        }
        if routings.is_empty() && !is_empty {
            return Err(hub_full(format!(
                "the hub has no room in its {} bytes for messages; consume or purge some, or give \
                 it more memory",
                self.max_memory
            )));
        }
        Ok(routings)
    }

    fn room(&self) -> u64 {
        let used = self.hosted.iter().map(|(_, hosted)| hosted.exchange.memory()).sum();
        self.max_memory.saturating_sub(used)
    }

    /// The messages and dead letters of all queues.
    pub(in crate::hub) fn messages(&mut self, now: Timestamp) -> u64 {
        let count =
            |(_, hosted): (_, &mut Hosted)| match hosted.exchange.inspect(now, &Query::Stats) {
                Ok(Answer::Stats(stats)) => stats.queues.iter().map(|q| q.depth() + q.dead).sum(),
                _ => 0,
            };
        self.hosted.iter_mut().map(count).sum()
    }
}
