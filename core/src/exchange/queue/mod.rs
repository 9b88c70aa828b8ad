//! One queue: what comes in, who holds it, and how it leaves.

mod dead_lettering;
mod saving;
mod serving;
mod timing;

use std::collections::VecDeque;

use saving::QueueLog;
pub use serving::Leased;
use serving::Partition;
pub(super) use timing::Timed;

use super::{
    backlog::Backlog,
    changes::{Change, Item},
    consumer::{Consumer, ConsumerKey},
    dead_letters::DeadLetters,
    load::Load,
    ready::{Ready, lane_of},
};
use crate::{
    Counters, Envelope, Error, ErrorKind, OnExpiry, Overflow, QueueName, QueueSpec, QueueStats,
    Result,
    notice::Notice,
    transport::{Capabilities, queue_not_empty},
    transport::{
        Capability, ConsumerSpec, Outcomes, Publication, Run, Tag, TagRange, Timestamp, Verdict,
        Window,
    },
};

/// The options in force, resolved once so that the hot paths need not.
#[derive(Debug, Default)]
struct Options {
    capacity: u64,
    max_bytes: u64,
    dead_capacity: u64,
    dead_max_bytes: u64,
    id_capacity: u64,
    overflow: Overflow,
    on_expiry: OnExpiry,
    single_active: bool,
    paused: bool,
    auto_delete: bool,
    delivery_limit: Option<u32>,
}

/// What a queue did with a copy.
pub(super) enum Offered {
    Taken,
    Duplicate,
    /// It had no room, and followed this policy.
    Full(Overflow),
}

/// How much more a queue can take.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Room {
    pub(super) messages: u64,
    pub(super) bytes: u64,
}

#[derive(Debug)]
pub(super) struct Queue {
    name: QueueName,
    /// The session that a private or exclusive queue goes with.
    pub(super) owner: Option<u64>,
    options: Options,
    pub(super) ready: Ready,
    pub(super) dead: DeadLetters,
    /// Longest attached first.
    consumers: Vec<Consumer>,
    /// Indices of the consumers that wait for a message, longest waiting first.
    waiting: VecDeque<usize>,
    in_flight: Load,
    /// Empty unless it has partitions.
    partitions: Box<[Partition]>,
    /// Rises with each change to its terms.
    terms: u32,
    timed: Option<Box<Timed>>,
    /// The last batch in which it refused a copy.
    pub(super) refused_in: u64,
    counters: Counters,
    /// Only a durable queue has one.
    log: Option<Box<QueueLog>>,
    /// For the exchange to collect after each change.
    pub(super) notices: Vec<Notice>,
}

impl Queue {
    pub(super) fn new(name: QueueName, owner: Option<u64>) -> Self {
        Self {
            name,
            owner,
            options: Options::default(),
            ready: Ready::Plain(Backlog::default()),
            dead: DeadLetters::default(),
            consumers: Vec::new(),
            waiting: VecDeque::new(),
            in_flight: Load::default(),
            partitions: Box::default(),
            terms: 0,
            timed: None,
            refused_in: 0,
            counters: Counters::default(),
            log: None,
            notices: Vec::new(),
        }
    }

    /// Refuses options that its messages or consumers rule out.
    pub(super) fn check(&self, spec: &QueueSpec) -> Result<()> {
        if spec.lanes().as_ref() != self.ready.rule() && self.occupancy().messages > 0 {
            return Err(queue_not_empty(&self.name));
        }
        self.consumers
            .iter()
            .try_for_each(|it| check_consumer(&self.name, spec, &it.name, it.lacks))
    }

    pub(super) fn configure(&mut self, spec: &QueueSpec) {
        let (before, rule) = ((self.current_terms(None), self.partitions.len()), spec.lanes());
        if rule.as_ref() != self.ready.rule() {
            self.ready.replace(rule.as_ref());
            self.partitions =
                (0..spec.partitions.unwrap_or(0)).map(|_| Partition::default()).collect();
        }
        self.options = Options {
            capacity: spec.capacity(),
            max_bytes: spec.max_bytes(),
            dead_capacity: spec.dead_capacity(&self.name),
            dead_max_bytes: spec.dead_max_bytes(),
            id_capacity: spec.id_capacity(),
            overflow: spec.overflow(),
            on_expiry: spec.on_expiry(),
            single_active: spec.single_active(),
            paused: spec.paused(),
            auto_delete: spec.auto_delete(),
            delivery_limit: spec.delivery_limit,
        };
        self.set_ttl(spec.ttl);
        self.set_rate(spec.rate);
        let has_changed = (self.current_terms(None), self.partitions.len()) != before;
        self.terms = self.terms.wrapping_add(has_changed.into());
    }

    pub(super) fn name(&self) -> &QueueName {
        &self.name
    }

    /// What no overflow can drop.
    #[inline]
    fn held_and_scheduled(&self) -> Load {
        self.timed.as_ref().map_or(self.in_flight, |timed| self.in_flight + timed.scheduled())
    }

    /// What counts towards its bounds.
    #[inline]
    pub(super) fn occupancy(&self) -> Load {
        self.ready.load() + self.held_and_scheduled()
    }

    /// The messages that are due.
    pub(super) fn depth(&self) -> u64 {
        self.ready.load().messages + self.in_flight.messages
    }

    #[inline]
    pub(super) fn memory(&self) -> u64 {
        let timed = self.timed.as_ref().map_or(0, |timed| timed.footprint());
        self.ready.load().footprint + self.in_flight.footprint + self.dead.footprint() + timed
    }

    #[inline]
    fn has_room(&self, size: u64) -> bool {
        let load = self.occupancy();
        load.messages < self.options.capacity && load.bytes + size <= self.options.max_bytes
    }

    /// What it can take without being told of each message: nothing, if one could wake a consumer,
    /// need a timer or pass another.
    pub(super) fn room_for_run(&self, now: Timestamp) -> Room {
        let is_plain =
            self.ttl().is_none() && self.pacing().is_none() && self.ready.rule().is_none();
        if !is_plain || self.waiting.iter().any(|&index| self.can_serve(now, index)) {
            return Room::default();
        }
        Room {
            messages: self.options.capacity.saturating_sub(self.occupancy().messages),
            bytes: self.options.max_bytes.saturating_sub(self.occupancy().bytes),
        }
    }

    #[inline]
    pub(super) fn offer(&mut self, now: Timestamp, batch: u64, copy: &Publication) -> Offered {
        let (overflow, size) = (self.options.overflow, copy.message.size());
        if copy.timing.as_ref().is_some_and(|it| self.is_duplicate(now, copy.message.id(), it)) {
            self.counters.duplicates += 1;
            return Offered::Duplicate;
        }
        if overflow == Overflow::Wait && size > self.options.max_bytes {
            self.counters.rejected += 1;
            return Offered::Full(Overflow::Reject);
        }
        let refused_already = self.refused_in == batch && overflow != Overflow::DropOldest;
        if self.has_room(size) && !refused_already {
            self.take(now, copy);
            return Offered::Taken;
        }
        if overflow == Overflow::DropOldest {
            self.displace_oldest(now, copy);
        } else {
            self.refused_in = batch;
            self.counters.rejected += u64::from(overflow == Overflow::Reject);
        }
        Offered::Full(overflow)
    }

    #[inline]
    fn take(&mut self, now: Timestamp, copy: &Publication) {
        match &copy.timing {
            None => self.enqueue(now, &copy.message),
            Some(timing) => self.enqueue_timed(now, &copy.message, timing),
        }
    }

    /// Takes a message that it has room for.
    #[inline]
    pub(super) fn enqueue(&mut self, now: Timestamp, message: &Envelope) {
        self.counters.enqueued += 1;
        self.push(now, message);
    }

    #[inline]
    fn push(&mut self, now: Timestamp, message: &Envelope) {
        let (tag, stored_at) = self.ready.push(now, message.clone());
        self.record(|| {
            Change::Added(Item::Queued(Run::of_one(stored_at, message.clone(), 0).at(tag), None))
        });
    }

    /// Takes a run that it has room for.
    pub(super) fn enqueue_run(&mut self, run: &Run) {
        self.counters.enqueued += run.len();
        match self.ready.push_run(run) {
            Some(first) => self.record(|| Change::Added(Item::Queued(run.at(first), None))),
            None => run.messages().for_each(|(message, stored_at)| self.push(stored_at, message)),
        }
    }

    #[cold]
    fn displace_oldest(&mut self, now: Timestamp, copy: &Publication) {
        let (size, kept) = (copy.message.size(), self.held_and_scheduled());
        // A tick is offered again when it is due, and must not push out the last one before that.
        let is_early_tick =
            copy.timing.as_ref().is_some_and(|it| it.series.is_some() && it.due(now) > now);
        if is_early_tick
            || kept.messages >= self.options.capacity
            || kept.bytes + size > self.options.max_bytes
        {
            self.counters.enqueued += 1;
            self.counters.dropped += 1;
            return;
        }
        // First, since it may have the lowest priority itself.
        self.take(now, copy);
        while (self.occupancy().messages > self.options.capacity
            || self.occupancy().bytes > self.options.max_bytes)
            && let Some(oldest) = self.ready.first_to_drop().and_then(|tag| self.ready.remove(tag))
        {
            self.dequeue(&oldest);
            self.counters.dropped += 1;
        }
    }

    /// Returns how many messages that took out, and the parts that have them.
    pub(super) fn purge(&mut self) -> (u64, Ready, Option<Box<Timed>>) {
        let count = self.ready.load().messages + self.scheduled();
        self.counters.purged += count;
        self.record(|| Change::Purged);
        (count, self.ready.replace(self.ready.rule().cloned().as_ref()), self.purge_timed())
    }

    pub(super) fn consumers(&self) -> impl ExactSizeIterator<Item = ConsumerKey> {
        self.consumers.iter().map(|consumer| consumer.key)
    }

    /// The consumers that are there for more than one message.
    pub(super) fn users(&self) -> impl Iterator<Item = ConsumerKey> {
        self.consumers.iter().filter(|it| !it.takes_one).map(|consumer| consumer.key)
    }

    /// Whether it is to be deleted when this consumer leaves.
    pub(super) fn goes_with(&self, consumer: ConsumerKey) -> bool {
        self.options.auto_delete && self.users().eq([consumer])
    }

    fn index_of(&self, key: ConsumerKey) -> Option<usize> {
        self.consumers().position(|other| other == key)
    }

    /// Adds the consumer, or else closes its window and releases all that it does not keep.
    pub(super) fn attach(&mut self, now: Timestamp, key: ConsumerKey, spec: &ConsumerSpec) {
        let kept: &[Tag] = spec.resume.as_deref().unwrap_or_default();
        let Some(index) = self.index_of(key) else {
            // Most queues never have a second.
            self.consumers.reserve_exact(1);
            self.consumers.push(Consumer::new(key, spec));
            return self.reassign_partitions();
        };
        (self.consumers[index].window, self.consumers[index].terms) = (Window::default(), 0);
        for run in self.consumers[index].give_up_all_but(kept) {
            self.apply(now, run, &Verdict::Release);
        }
    }

    /// Returns how many messages it held.
    pub(super) fn detach(&mut self, now: Timestamp, key: ConsumerKey) -> u64 {
        let Some(index) = self.index_of(key) else {
            return 0;
        };
        let held = self.consumers[index].held();
        self.waiting.retain(|&waiting| waiting != index);
        for waiting in &mut self.waiting {
            *waiting -= usize::from(*waiting > index);
        }
        for run in self.consumers.remove(index).give_up_all_but(&[]) {
            self.apply(now, run, &Verdict::Abandon);
        }
        self.reassign_partitions();
        held
    }

    pub(super) fn settle(
        &mut self,
        now: Timestamp,
        key: ConsumerKey,
        outcomes: &Outcomes,
        window: Window,
    ) {
        let Some(index) = self.index_of(key) else {
            return;
        };
        self.consumers[index].window = window;
        for (tags, verdict) in outcomes.ranges() {
            let mut rest = *tags;
            while rest.len > 0 {
                let run = self.consumers[index].give_up(now, rest);
                // A tag that it does not hold is skipped.
                let passed = run.as_ref().map_or(1, Run::len);
                rest = TagRange { first: rest.first.plus(passed), len: rest.len - passed };
                if let Some(run) = run {
                    self.apply(now, run, verdict);
                }
            }
        }
        self.consumers[index].clear_suspects();
    }

    fn apply(&mut self, now: Timestamp, run: Run, verdict: &Verdict) {
        let load = Load::of_run(&run);
        self.in_flight -= load;
        let lane = lane_of(run.tags().first);
        if let Some(partition) = self.partitions.get_mut(lane as usize) {
            partition.held -= load;
            self.ready.note_change(lane);
        }
        match verdict {
            Verdict::Ack => {
                self.dequeue(&run);
                self.counters.acked += run.len();
            }
            Verdict::Defer(deferral) => self.defer(now, &run, deferral),
            Verdict::Expire(last) => self.expire_held(now, run, last.as_deref()),
            Verdict::Release => self.release(run),
            Verdict::Abandon => self.abandon(now, run),
            Verdict::DeadLetter(failure) => self.dead_letter(now, &run, failure),
        }
    }

    fn release(&mut self, mut run: Run) {
        self.counters.released += run.len();
        run.deliveries -= 1;
        self.record(|| Change::Delivered(run.tags(), run.deliveries));
        self.put_back(run);
    }

    pub(super) fn stats(&self, now: Timestamp, spec: &QueueSpec) -> QueueStats {
        let leased = self.consumers.iter().flat_map(Consumer::leased);
        let oldest = leased.map(Run::stored_at).chain(self.ready.heads().map(|(_, at)| at)).min();
        let mut stats = QueueStats {
            consumers: self
                .consumers
                .iter()
                .map(|it| it.stats(now, spec.partitions.is_some()))
                .collect(),
            largest_partition: self.largest_partition(),
            ready: self.ready.load().messages,
            in_flight: self.in_flight.messages,
            bytes: self.occupancy().bytes,
            oldest: oldest.map(|stored_at| now.since(stored_at)),
            dead: self.dead.len(),
            counters: self.counters,
            ..QueueStats::new(self.name.clone(), spec.clone())
        };
        self.describe_schedule(now, &mut stats);
        stats.assign_partitions();
        stats
    }
}

/// Refuses a queue together with a consumer whose client would not keep its promises.
pub(super) fn check_consumer(
    queue: &QueueName,
    spec: &QueueSpec,
    name: &str,
    lacks: Capabilities,
) -> Result<()> {
    let (option, subject) = if spec.ttl.is_some() && lacks.contains(Capability::Scheduling) {
        ("a ttl", "expiry")
    } else if spec.partitions.is_some() && lacks.contains(Capability::Lanes) {
        ("partitions", "them")
    } else {
        return Ok(());
    };
    let message = format!(
        "the queue {queue:?} cannot have both {option} and the consumer {name:?}, whose client is \
         too old to know of {subject}; upgrade that client"
    );
    Err(Error::new(ErrorKind::Unsupported, message))
}
