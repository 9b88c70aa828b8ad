//! A broker's exchanges, and the limits that they share.

use std::borrow::Cow;

use slab::Slab;

use super::{
    limits::{BrokerLimits, full},
    restoring::Restoring,
    routings::Routings,
};
use crate::{
    Envelope, Error, ErrorKind, Pattern, QueueName, QueueSpec, Result,
    exchange::{
        ConsumerKey, Exchange, Leased,
        changes::{ExchangeChanges, SavedQueue},
    },
    limits,
    message::Meter,
    name::check_name,
    transport::{ConsumerSpec, Declaration, Outcomes, Publication, Timestamp, Verdict, Window},
};

/// A batch is answered in part once it has taken this much [work](Exchange::work), so that no client
/// keeps the others waiting.
const STEP_WORK: u64 = 262_144;
/// What a refusal counts for there, since it lengthens the answer too.
const REFUSAL_WORK: u64 = 3;
/// Counting a smaller payload once would cost more than each further copy of it does.
const LEAST_METERED_BYTES: usize = 256;
/// A queue finds its consumers by scanning.
const QUEUE_CONSUMERS: usize = 4_096;
/// What is kept of a failure's reason while memory or the disk is nearly full.
const SHORT_REASON_BYTES: usize = 128;
/// Such reasons may take it past its memory by this part. After that they are cut to a few words.
const OVERDRAFT_SHARE: u64 = 16;
const SHORTEST_REASON_BYTES: usize = 16;

// Estimates, in bytes, of what the exchange keeps.
const QUEUE_OVERHEAD: u64 = 1_024;
const CONSUMER_BYTES: u64 = 1_024;
const RECORD_BYTES: u64 = 640;
const LABEL_OVERHEAD: u64 = 64;
const LANE_BYTES: u64 = 256;
const WORD_BYTES: u64 = 96;

/// An exchange's place in the broker. It is valid until the next `make_room_for` after
/// its last user has left.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ExchangeId(usize);

#[derive(Debug)]
pub(super) struct Exchanges {
    hosted: Slab<Hosted>,
    limits: Option<BrokerLimits>,
    /// No less than what queues, bindings and consumers take. Removing one does not lower it;
    /// reaching the limit has it counted again.
    topology_bytes: u64,
    payloads: Meter,
    is_durable: bool,
    /// When a store was found to have lost state, which goes for every exchange.
    state_lost: Option<Timestamp>,
}

#[derive(Debug)]
struct Hosted {
    name: String,
    exchange: Exchange,
    users: usize,
    restoring: Restoring,
}

fn queue_footprint(spec: &QueueSpec) -> u64 {
    let binding = |pattern: &Pattern| {
        WORD_BYTES * (1 + pattern.words().count() as u64) + 2 * pattern.as_str().len() as u64
    };
    let lanes = spec.lanes().map_or(0, |rule| LANE_BYTES * u64::from(rule.count()));
    let labels = LABEL_OVERHEAD * spec.labels.len() as u64 + spec.label_bytes() as u64;
    QUEUE_OVERHEAD + lanes + labels + spec.bindings.iter().map(binding).sum::<u64>()
}

/// The message with its payload on `meter`, if that is worth it.
fn metered(message: &Envelope, meter: Option<&Meter>) -> Option<Envelope> {
    meter.filter(|_| message.payload().len() >= LEAST_METERED_BYTES).map(|it| message.metered(it))
}

impl Exchanges {
    pub(super) fn new(limits: Option<BrokerLimits>) -> Self {
        let (hosted, topology_bytes, payloads, is_durable, state_lost) = Default::default();
        Self { hosted, limits, topology_bytes, payloads, is_durable, state_lost }
    }

    /// Checks that the exchange exists or can be made. One that has neither users nor queues keeps
    /// its topic counts until its place is needed.
    pub(super) fn make_room_for(&mut self, name: &str) -> Result<()> {
        check_name("exchange name", name)?;
        let limit = self.limits.map_or(usize::MAX, |limits| limits.exchanges);
        if self.hosted.len() >= limit && self.find(|hosted| hosted.name == name).is_none() {
            let unused = self.find(|Hosted { users, exchange, .. }| {
                users + exchange.queues().len() + exchange.record_count() == 0
                    && !exchange.has_changes()
            });
            self.hosted.remove(unused.ok_or_else(|| {
                full(format!(
                    "the hub has its limit of {limit} exchanges; use one of them, delete the \
                     queues of one, or raise the limit"
                ))
            })?);
        }
        Ok(())
    }

    /// Counts a user of the exchange, which is made if need be.
    pub(super) fn enter(&mut self, name: &str) -> ExchangeId {
        let place = self.find(|hosted| hosted.name == name).unwrap_or_else(|| {
            let exchange = if self.is_durable { Exchange::durable() } else { Exchange::default() };
            let mut restoring = Restoring::default();
            self.state_lost.into_iter().for_each(|time| restoring.note_lost_state(time));
            self.hosted.insert(Hosted { name: name.to_owned(), exchange, users: 0, restoring })
        });
        self.hosted[place].users += 1;
        ExchangeId(place)
    }

    pub(super) fn leave(&mut self, id: ExchangeId) {
        self.hosted[id.0].users -= 1;
    }

    fn find(&self, wanted: impl Fn(&Hosted) -> bool) -> Option<usize> {
        self.hosted.iter().find(|(_, hosted)| wanted(hosted)).map(|(place, _)| place)
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &Exchange> {
        self.hosted.iter().map(|(_, hosted)| &hosted.exchange)
    }

    pub(super) fn ids(&self) -> Vec<ExchangeId> {
        self.hosted.iter().map(|(place, _)| ExchangeId(place)).collect()
    }

    pub(super) fn name(&self, id: ExchangeId) -> &str {
        &self.hosted[id.0].name
    }

    /// The exchanges that have something to do by `now`.
    pub(super) fn due(&self, now: Timestamp) -> Vec<ExchangeId> {
        let is_due = |hosted: &Hosted| hosted.exchange.next_deadline().is_some_and(|it| it <= now);
        self.hosted
            .iter()
            .filter(|(_, it)| is_due(it))
            .map(|(place, _)| ExchangeId(place))
            .collect()
    }

    /// For the calls that can make nothing grow.
    #[inline]
    pub(super) fn get(&mut self, id: ExchangeId) -> &mut Exchange {
        &mut self.hosted[id.0].exchange
    }

    pub(super) fn restoring(&mut self, id: ExchangeId) -> &mut Restoring {
        &mut self.hosted[id.0].restoring
    }

    /// For any call, if there is nothing to check.
    #[inline]
    pub(super) fn unlimited(&mut self, id: ExchangeId) -> Option<&mut Exchange> {
        let Hosted { exchange, restoring, .. } = &mut self.hosted[id.0];
        (self.limits.is_none() && restoring.is_empty()).then_some(exchange)
    }

    pub(super) fn declare(
        &mut self,
        id: ExchangeId,
        session: u64,
        declaration: &Declaration,
    ) -> Result<QueueSpec> {
        if let Some(limits) = self.limits {
            let current = self.get(id).spec_for(session, &declaration.queue)?;
            let after = queue_footprint(&declaration.apply(current)?);
            let growth = after.saturating_sub(current.map_or(0, queue_footprint));
            self.grow_topology(limits, growth)?;
        }
        let Hosted { exchange, restoring, .. } = &mut self.hosted[id.0];
        restoring.note_declared(exchange.now(), &declaration.queue);
        exchange.declare(session, declaration)
    }

    pub(super) fn make_room_for_record(&mut self) -> Result<()> {
        self.limits.map_or(Ok(()), |limits| self.grow_topology(limits, RECORD_BYTES))
    }

    fn count_topology(&mut self) {
        let count = |exchange: &Exchange| {
            let queues = exchange.queues().map(|(_, spec)| queue_footprint(spec));
            queues.sum::<u64>()
                + CONSUMER_BYTES * exchange.consumer_count() as u64
                + RECORD_BYTES * exchange.record_count() as u64
        };
        self.topology_bytes = self.iter().map(count).sum();
    }

    fn grow_topology(&mut self, limits: BrokerLimits, bytes: u64) -> Result<()> {
        let limit = limits.topology_bytes();
        if self.topology_bytes + bytes > limit {
            self.count_topology();
        }
        if self.topology_bytes + bytes > limit {
            return Err(full(format!(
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
    ) -> Result<ConsumerKey> {
        if let Some(limits) = self.limits
            && !self.get(id).has_consumer(ConsumerKey { session, id: spec.id })
        {
            if self.get(id).consumer_count_of(&spec.queue) >= QUEUE_CONSUMERS {
                return Err(full(format!(
                    "the queue {:?} has its limit of {QUEUE_CONSUMERS} consumers; use fewer, \
                     each with more concurrency",
                    spec.queue
                )));
            }
            self.grow_topology(limits, CONSUMER_BYTES)?;
        }
        self.get(id).consume(session, spec)
    }

    pub(super) fn lease(
        &mut self,
        now: Timestamp,
        id: ExchangeId,
        consumer: ConsumerKey,
        outcomes: &Outcomes,
        mut window: Window,
    ) -> Option<Leased> {
        window.messages = window.messages.min(limits::MAX_PREFETCH);
        window.bytes = window.bytes.min(limits::PREFETCH_BYTES);
        self.get(id).lease(now, consumer, outcomes, window)
    }

    /// No outcome is refused for lack of memory, yet a reason can be far larger than its message.
    pub(super) fn with_reasons_that_fit<'a>(
        &self,
        outcomes: &'a Outcomes,
        is_disk_tight: bool,
    ) -> Cow<'a, Outcomes> {
        let has_reason = |(_, verdict): &(_, Verdict)| verdict.failure().is_some();
        if !outcomes.ranges().iter().any(has_reason) {
            return Cow::Borrowed(outcomes);
        }
        let (mut each, mut used, limit) = (outcomes.to_vec(), self.memory(), self.max_memory());
        for outcome in &mut each {
            if let Some(why) = outcome.verdict.failure_mut() {
                let most = match (used + why.reason.len() as u64).checked_sub(limit) {
                    None if is_disk_tight => SHORT_REASON_BYTES,
                    None => usize::MAX,
                    Some(_) if used < limit + limit / OVERDRAFT_SHARE => SHORT_REASON_BYTES,
                    Some(_) => SHORTEST_REASON_BYTES,
                };
                *why = why.cut(most);
                used += why.reason.len() as u64;
            }
        }
        Cow::Owned(each.into_iter().collect())
    }

    /// Stores the start of a batch: as much as there is room for and as one step allows.
    pub(super) fn publish(
        &mut self,
        now: Timestamp,
        id: ExchangeId,
        messages: &[Publication],
        blocked: &[QueueName],
    ) -> Result<Routings> {
        self.get(id).begin_batch(now, blocked);
        let (limit, room) = (self.max_memory(), self.room());
        let meter = self.limits.map(|_| &self.payloads);
        let Hosted { exchange, restoring, .. } = &mut self.hosted[id.0];
        let used = |exchange: &Exchange| exchange.memory() + self.payloads.bytes();
        let (most, mut work_ends) =
            (used(exchange).saturating_add(room), exchange.work() + STEP_WORK);
        let mut routings = Routings::default();
        for publication in messages.iter().take(limits::BATCH_MESSAGES) {
            let message = &publication.message;
            if exchange.work() >= work_ends || used(exchange) + message.footprint() > most {
                break;
            }
            let metered = metered(message, meter)
                .map(|message| Publication { message, ..publication.clone() });
            let mut routing = exchange.store(now, metered.as_ref().unwrap_or(publication));
            work_ends = work_ends.saturating_sub(REFUSAL_WORK * routing.full.len() as u64);
            routing.incomplete = !restoring.is_empty();
            routings.push(routing);
        }
        match messages.first().filter(|_| routings.len() == 0) {
            None => Ok(routings),
            Some(first) if first.message.footprint() > limit => Err(Error::new(
                ErrorKind::TooLarge,
                format!(
                    "the message is larger than the hub's {limit} bytes for messages; give it more memory"
                ),
            )),
            Some(_) => Err(full(format!(
                "the hub has no room in its {limit} bytes for messages and the ids of `once`; consume or \
                 purge some, or give it more memory"
            ))),
        }
    }

    pub(super) fn memory(&self) -> u64 {
        self.iter().map(Exchange::memory).sum::<u64>() + self.payloads.bytes()
    }

    fn max_memory(&self) -> u64 {
        self.limits.map_or(u64::MAX, |limits| limits.memory)
    }

    fn room(&self) -> u64 {
        self.max_memory().saturating_sub(self.memory())
    }
}

/// For a store.
impl Exchanges {
    pub(super) fn metered(&self, message: &Envelope) -> Option<Envelope> {
        metered(message, self.limits.map(|_| &self.payloads))
    }

    /// No limit applies, since all of it was confirmed.
    pub(super) fn load(
        &mut self,
        now: Timestamp,
        queues: Vec<(String, SavedQueue)>,
        awaited: Vec<(String, QueueName)>,
        records: Vec<(String, String, String)>,
    ) -> Result<()> {
        self.is_durable = true;
        for (exchange, queue) in queues {
            let id = self.enter(&exchange);
            self.leave(id);
            self.get(id).load(now, queue)?;
        }
        for (exchange, queue) in awaited {
            let id = self.enter(&exchange);
            self.leave(id);
            self.restoring(id).await_queue(queue);
        }
        for (exchange, key, value) in records {
            let id = self.enter(&exchange);
            self.leave(id);
            self.get(id).load_record(key, value);
        }
        self.count_topology();
        Ok(())
    }

    pub(super) fn take_changes(&mut self) -> Vec<(String, ExchangeChanges)> {
        let take = |(_, hosted): (_, &mut Hosted)| {
            hosted.exchange.take_changes().map(|changes| (hosted.name.clone(), changes))
        };
        self.hosted.iter_mut().filter_map(take).collect()
    }

    pub(super) fn set_expiry_room(&mut self, room: u64) {
        let each = room / self.hosted.len().max(1) as u64;
        self.hosted.iter_mut().for_each(|(_, hosted)| hosted.exchange.set_expiry_room(each));
    }

    /// Gives up the private queues that have not come back in time.
    pub(super) fn stop_awaiting(&mut self, now: Timestamp) {
        for (_, Hosted { exchange, restoring, .. }) in &mut self.hosted {
            restoring
                .take_overdue(now)
                .into_iter()
                .for_each(|queue| exchange.forget_private(queue));
        }
    }

    pub(super) fn note_lost_state(&mut self, now: Timestamp) {
        self.state_lost = Some(now);
        self.hosted.iter_mut().for_each(|(_, hosted)| hosted.restoring.note_lost_state(now));
    }
}
