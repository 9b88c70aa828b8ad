//! One queue: what comes in, who holds it, and how it leaves.

use std::collections::VecDeque;

use super::{
    backlog::Backlog,
    consumer::{Consumer, ConsumerKey},
    dead_letters::DeadLetters,
    load::Load,
};
use crate::{
    ConsumerStats, Counters, Envelope, Failure, Overflow, QueueName, QueueSpec, QueueStats, limits,
    notice::Notice,
    transport::{Outcomes, Run, Tag, TagRange, Timestamp, Verdict, Window},
};

/// The options in force, resolved once so that the hot paths need not.
#[derive(Debug, Default)]
struct Options {
    capacity: u64,
    max_bytes: u64,
    dead_capacity: u64,
    overflow: Overflow,
    single_active: bool,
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
    /// The session that a private queue goes with.
    pub(super) owner: Option<u64>,
    options: Options,
    pub(super) ready: Backlog,
    pub(super) dead: DeadLetters,
    /// Longest attached first.
    consumers: Vec<Consumer>,
    /// Indices of the consumers that wait for a message, longest waiting first.
    waiting: VecDeque<usize>,
    in_flight: Load,
    /// The last batch in which it refused a copy.
    pub(super) refused_in: u64,
    counters: Counters,
    /// For the exchange to collect after each change.
    pub(super) notices: Vec<Notice>,
}

impl Queue {
    pub(super) fn new(name: QueueName, owner: Option<u64>) -> Self {
        Self {
            name,
            owner,
            options: Options::default(),
            ready: Backlog::default(),
            dead: DeadLetters::default(),
            consumers: Vec::new(),
            waiting: VecDeque::new(),
            in_flight: Load::default(),
            refused_in: 0,
            counters: Counters::default(),
            notices: Vec::new(),
        }
    }

    pub(super) fn configure(&mut self, spec: &QueueSpec) {
        self.options = Options {
            capacity: spec.capacity(),
            max_bytes: spec.max_bytes(),
            dead_capacity: spec.dead_capacity(&self.name),
            overflow: spec.overflow(),
            single_active: spec.single_active(),
        };
    }

    #[inline]
    fn load(&self) -> Load {
        self.ready.load() + self.in_flight
    }

    pub(super) fn depth(&self) -> u64 {
        self.load().messages
    }

    #[inline]
    pub(super) fn memory(&self) -> u64 {
        self.load().footprint + self.dead.footprint()
    }

    #[inline]
    fn has_room(&self, size: u64) -> bool {
        let load = self.load();
        load.messages < self.options.capacity && load.bytes + size <= self.options.max_bytes
    }

    /// What it can take without being told of each message: nothing, if one would wake a consumer.
    pub(super) fn room_for_run(&self) -> Room {
        if self.waiting.iter().any(|&index| self.can_serve(index)) {
            return Room::default();
        }
        Room {
            messages: self.options.capacity.saturating_sub(self.load().messages),
            bytes: self.options.max_bytes.saturating_sub(self.load().bytes),
        }
    }

    /// Takes a copy. If the queue is full, returns the policy that it followed.
    #[inline]
    pub(super) fn offer(
        &mut self,
        now: Timestamp,
        batch: u64,
        message: &Envelope,
    ) -> Option<Overflow> {
        let overflow = self.options.overflow;
        if overflow == Overflow::Wait && message.size() > self.options.max_bytes {
            self.counters.rejected += 1;
            return Some(Overflow::Reject);
        }
        let refused_already = self.refused_in == batch && overflow != Overflow::DropOldest;
        if self.has_room(message.size()) && !refused_already {
            self.enqueue(now, message);
            return None;
        }
        if overflow == Overflow::DropOldest {
            self.displace_oldest(now, message);
        } else {
            self.refused_in = batch;
            self.counters.rejected += u64::from(overflow == Overflow::Reject);
        }
        Some(overflow)
    }

    /// Takes a message that it has room for.
    #[inline]
    pub(super) fn enqueue(&mut self, now: Timestamp, message: &Envelope) {
        self.counters.enqueued += 1;
        self.ready.push(now, message.clone());
    }

    /// Takes a run that it has room for.
    pub(super) fn enqueue_run(&mut self, run: &Run) {
        self.counters.enqueued += run.len();
        self.ready.push_run(run);
    }

    #[cold]
    fn displace_oldest(&mut self, now: Timestamp, message: &Envelope) {
        let size = message.size();
        if self.in_flight.messages >= self.options.capacity
            || self.in_flight.bytes + size > self.options.max_bytes
        {
            self.counters.enqueued += 1;
            self.counters.dropped += 1;
            return;
        }
        while !self.has_room(size) && self.ready.pop(|_| 1).is_some() {
            self.counters.dropped += 1;
        }
        self.enqueue(now, message);
    }

    pub(super) fn purge(&mut self) -> Backlog {
        let purged = self.ready.take();
        self.counters.purged += purged.load().messages;
        purged
    }

    pub(super) fn redrive(&mut self, now: Timestamp, ids: &[u64]) -> u64 {
        let before = self.counters.redriven;
        for &id in ids {
            if self.dead.get(id).is_some_and(|letter| !self.has_room(letter.message.size())) {
                break;
            }
            if let Some(letter) = self.dead.remove(id) {
                self.counters.redriven += 1;
                self.ready.push(now, letter.message);
            }
        }
        self.counters.redriven - before
    }

    pub(super) fn consumers(&self) -> impl ExactSizeIterator<Item = ConsumerKey> {
        self.consumers.iter().map(|consumer| consumer.key)
    }

    fn index_of(&self, key: ConsumerKey) -> Option<usize> {
        self.consumers().position(|other| other == key)
    }

    /// Adds the consumer, or else closes its window and releases all that it holds but `kept`.
    pub(super) fn attach(&mut self, key: ConsumerKey, name: &str, kept: &[Tag]) {
        let Some(index) = self.index_of(key) else {
            // Most queues never have a second.
            self.consumers.reserve_exact(1);
            self.consumers.push(Consumer::new(key, name.to_owned()));
            return;
        };
        self.consumers[index].window = Window::default();
        for run in self.consumers[index].give_up_all_but(kept) {
            self.in_flight -= Load::of_run(&run);
            self.release(run);
        }
    }

    pub(super) fn detach(&mut self, now: Timestamp, key: ConsumerKey) {
        let Some(index) = self.index_of(key) else {
            return;
        };
        self.waiting.retain(|&waiting| waiting != index);
        for waiting in &mut self.waiting {
            *waiting -= usize::from(*waiting > index);
        }
        for run in self.consumers.remove(index).give_up_all_but(&[]) {
            self.apply(now, run, &Verdict::Abandon);
        }
    }

    fn abandon(&mut self, now: Timestamp, run: Run) {
        if run.deliveries < limits::MAX_DELIVERIES {
            return self.ready.put_back(run);
        }
        for abandoned in run.to_deliveries() {
            let (queue, id) = (self.name.clone(), abandoned.message.id().clone());
            self.notices.push(Notice::Abandoned { queue, id });
        }
        self.dead_letter(now, &run, &Failure::abandoned());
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
                let run = self.consumers[index].give_up(rest);
                // A tag that it does not hold is skipped.
                let passed = run.as_ref().map_or(1, Run::len);
                rest = TagRange { first: rest.first.plus(passed), len: rest.len - passed };
                if let Some(run) = run {
                    self.apply(now, run, verdict);
                }
            }
        }
    }

    fn apply(&mut self, now: Timestamp, run: Run, verdict: &Verdict) {
        self.in_flight -= Load::of_run(&run);
        match verdict {
            Verdict::Ack => self.counters.acked += run.len(),
            Verdict::Release => self.release(run),
            Verdict::Abandon => self.abandon(now, run),
            Verdict::DeadLetter(failure) => self.dead_letter(now, &run, failure),
        }
    }

    fn release(&mut self, mut run: Run) {
        self.counters.released += run.len();
        run.deliveries -= 1;
        self.ready.put_back(run);
    }

    #[cold]
    fn dead_letter(&mut self, now: Timestamp, run: &Run, failure: &Failure) {
        let before = self.counters.dead_dropped;
        for delivery in run.to_deliveries() {
            self.counters.dead_lettered += 1;
            // Made anew, because one from a remote client may have skipped the length limit.
            self.dead.push(now, delivery.message, Failure::new(&failure.reason, failure.attempts));
            self.counters.dead_dropped +=
                self.dead.trim(self.options.dead_capacity, self.options.max_bytes);
        }
        self.notices.extend(Notice::dead_dropped(&self.name, before, self.counters.dead_dropped));
    }

    fn has_turn(&self, index: usize) -> bool {
        !self.options.single_active
            || (index == 0 && self.consumers[0].held() == self.in_flight.messages)
    }

    fn can_serve(&self, index: usize) -> bool {
        let can_take = |deliveries| self.consumers[index].can_take(deliveries);
        self.has_turn(index) && self.ready.head_deliveries().is_some_and(can_take)
    }

    /// Hands over what fits in the consumer's window. If it has room for more, it then waits.
    pub(super) fn lease(&mut self, key: ConsumerKey) -> Vec<Run> {
        let mut leased = Vec::new();
        let Some(index) = self.index_of(key) else {
            return leased;
        };
        while self.can_serve(index)
            && let Some(mut run) = self.ready.pop(|head| self.consumers[index].share_of(head))
        {
            run.compact();
            run.deliveries += 1;
            self.in_flight += Load::of_run(&run);
            self.consumers[index].hold(run.clone());
            leased.push(run);
        }
        let consumer = &mut self.consumers[index];
        if consumer.has_room() && !std::mem::replace(&mut consumer.waiting, true) {
            self.waiting.push_back(index);
        }
        leased
    }

    /// The longest-waiting consumer that can take the head now. When it has, the next gets its turn.
    #[inline]
    pub(super) fn next_to_wake(&mut self) -> Option<ConsumerKey> {
        if self.waiting.is_empty() || self.ready.load().messages == 0 {
            return None;
        }
        let place = self.waiting.iter().position(|&index| self.can_serve(index))?;
        self.wake(place)
    }

    /// The longest-waiting consumer, whether or not there is anything for it yet.
    pub(super) fn wake_any(&mut self) -> Option<ConsumerKey> {
        self.wake(0)
    }

    fn wake(&mut self, place: usize) -> Option<ConsumerKey> {
        let consumer = &mut self.consumers[self.waiting.remove(place)?];
        consumer.waiting = false;
        Some(consumer.key)
    }

    pub(super) fn stats(&self, now: Timestamp, spec: &QueueSpec) -> QueueStats {
        let leased = self.consumers.iter().flat_map(Consumer::leased);
        let oldest = leased.map(Run::stored_at).chain(self.ready.head_stored_at()).min();
        let describe = |consumer: &Consumer| ConsumerStats {
            name: consumer.name.clone(),
            held: consumer.held(),
        };
        QueueStats {
            name: self.name.clone(),
            spec: spec.clone(),
            consumers: self.consumers.iter().map(describe).collect(),
            ready: self.ready.load().messages,
            in_flight: self.in_flight.messages,
            bytes: self.load().bytes,
            oldest: oldest.map(|stored_at| now.since(stored_at)),
            dead: self.dead.len(),
            counters: self.counters,
        }
    }
}
