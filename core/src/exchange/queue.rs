//! One queue: what comes in, who holds it, and how it leaves.

use std::collections::VecDeque;

use super::{
    ConsumerKey,
    backlog::{Backlog, Entry},
    consumer::Consumer,
    dead_letters::DeadLetters,
};
use crate::{
    ConsumerStats, Counters, Envelope, Failure, Overflow, QueueName, QueueSpec, QueueStats, limits,
    transport::{Outcome, RawDelivery, Tag, Timestamp, Verdict, Window},
};

/// The options in force, resolved once so that the hot paths need not.
#[derive(Debug, Default)]
struct Rules {
    capacity: u64,
    max_bytes: u64,
    dead_capacity: u64,
    overflow: Overflow,
    single_active: bool,
}

#[derive(Debug)]
pub(super) struct Queue {
    name: QueueName,
    /// The session that a private queue goes with.
    pub(super) owner: Option<u64>,
    rules: Rules,
    pub(super) ready: Backlog,
    pub(super) dead: DeadLetters,
    /// Longest attached first.
    consumers: Vec<Consumer>,
    /// Indices of the consumers that wait for a message, longest waiting first.
    line: VecDeque<usize>,
    in_flight: u64,
    in_flight_bytes: u64,
    in_flight_footprint: u64,
    last_place: u64,
    /// The last batch in which it refused a copy.
    pub(super) refused_in: u64,
    counters: Counters,
}

impl Queue {
    pub(super) fn new(name: QueueName, owner: Option<u64>) -> Self {
        Self {
            name,
            owner,
            rules: Rules::default(),
            ready: Backlog::default(),
            dead: DeadLetters::default(),
            consumers: Vec::new(),
            line: VecDeque::new(),
            in_flight: 0,
            in_flight_bytes: 0,
            in_flight_footprint: 0,
            last_place: 0,
            refused_in: 0,
            counters: Counters::default(),
        }
    }

    pub(super) fn configure(&mut self, spec: &QueueSpec) {
        self.rules = Rules {
            capacity: spec.capacity(),
            max_bytes: spec.max_bytes(),
            dead_capacity: spec.dead_capacity(&self.name),
            overflow: spec.overflow(),
            single_active: spec.single_active(),
        };
    }

    pub(super) fn depth(&self) -> u64 {
        self.ready.len() + self.in_flight
    }

    fn bytes(&self) -> u64 {
        self.ready.bytes() + self.in_flight_bytes
    }

    pub(super) fn memory(&self) -> u64 {
        self.ready.footprint() + self.in_flight_footprint + self.dead.footprint()
    }

    fn has_room(&self, size: u64) -> bool {
        self.depth() < self.rules.capacity && self.bytes() + size <= self.rules.max_bytes
    }

    /// Takes a copy. If the queue is full, returns the policy that it followed.
    #[inline]
    pub(super) fn offer(
        &mut self,
        now: Timestamp,
        batch: u64,
        message: &Envelope,
    ) -> Option<Overflow> {
        let overflow = self.rules.overflow;
        if overflow == Overflow::Wait && message.size() > self.rules.max_bytes {
            self.counters.rejected += 1;
            return Some(Overflow::Reject);
        }
        let refused_already = self.refused_in == batch && overflow != Overflow::DropOldest;
        if self.has_room(message.size()) && !refused_already {
            self.counters.enqueued += 1;
            self.append(now, message.clone());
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

    #[cold]
    fn displace_oldest(&mut self, now: Timestamp, message: &Envelope) {
        self.counters.enqueued += 1;
        let size = message.size();
        if self.in_flight >= self.rules.capacity
            || self.in_flight_bytes + size > self.rules.max_bytes
        {
            self.counters.dropped += 1;
            return;
        }
        while !self.has_room(size) && self.ready.pop_if(|_| true).is_some() {
            self.counters.dropped += 1;
        }
        self.append(now, message.clone());
    }

    fn append(&mut self, now: Timestamp, message: Envelope) {
        self.last_place += 1;
        self.ready.push(Entry { place: self.last_place, message, stored_at: now, deliveries: 0 });
    }

    pub(super) fn purge(&mut self) -> u64 {
        let purged = std::mem::take(&mut self.ready).len();
        self.counters.purged += purged;
        purged
    }

    pub(super) fn redrive(&mut self, now: Timestamp, ids: Option<&[u64]>) -> u64 {
        let before = self.counters.redriven;
        for id in self.dead.select(ids) {
            if self.dead.get(id).is_some_and(|letter| !self.has_room(letter.message.size())) {
                break;
            }
            if let Some(letter) = self.dead.remove(id) {
                self.counters.redriven += 1;
                self.append(now, letter.message);
            }
        }
        self.counters.redriven - before
    }

    pub(super) fn consumers(&self) -> impl Iterator<Item = ConsumerKey> {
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
        for entry in self.consumers[index].let_go_of_all_but(kept) {
            self.land(&entry);
            self.release(entry);
        }
    }

    pub(super) fn detach(&mut self, now: Timestamp, key: ConsumerKey) {
        let Some(index) = self.index_of(key) else {
            return;
        };
        self.line.retain(|&waiting| waiting != index);
        for waiting in &mut self.line {
            *waiting -= usize::from(*waiting > index);
        }
        for entry in self.consumers.remove(index).let_go_of_all_but(&[]) {
            self.land(&entry);
            if entry.deliveries < limits::MAX_DELIVERIES {
                self.ready.put_back(entry);
            } else {
                let failure = Failure::abandoned();
                tracing::error!(queue = ?self.name, id = ?entry.message.id(), "dead letter: {}", failure.reason);
                self.bury(now, entry, failure);
            }
        }
    }

    pub(super) fn settle(
        &mut self,
        now: Timestamp,
        key: ConsumerKey,
        outcomes: &[Outcome],
        window: Window,
    ) {
        let Some(index) = self.index_of(key) else {
            return;
        };
        self.consumers[index].window = window;
        for outcome in outcomes {
            let Some(entry) = self.consumers[index].let_go(outcome.tag) else {
                continue;
            };
            self.land(&entry);
            match &outcome.verdict {
                Verdict::Ack => self.counters.acked += 1,
                Verdict::Release => self.release(entry),
                // Made anew, because one from a remote client may have skipped the length limit.
                Verdict::DeadLetter(why) => {
                    self.bury(now, entry, Failure::new(&why.reason, why.attempts))
                }
            }
        }
    }

    fn land(&mut self, entry: &Entry) {
        self.in_flight -= 1;
        self.in_flight_bytes -= entry.message.size();
        self.in_flight_footprint -= entry.message.footprint();
    }

    fn release(&mut self, mut entry: Entry) {
        entry.deliveries -= 1;
        self.ready.put_back(entry);
    }

    #[cold]
    fn bury(&mut self, now: Timestamp, entry: Entry, failure: Failure) {
        self.counters.dead_lettered += 1;
        self.dead.push(now, entry.message, failure);
        let before = self.counters.dead_dropped;
        self.counters.dead_dropped +=
            self.dead.trim(self.rules.dead_capacity, self.rules.max_bytes);
        super::log_dropped_dead_letters(&self.name, before, self.counters.dead_dropped);
    }

    fn has_turn(&self, index: usize) -> bool {
        !self.rules.single_active
            || (index == 0 && self.consumers[0].held().len() as u64 == self.in_flight)
    }

    fn can_serve(&self, index: usize) -> bool {
        self.has_turn(index)
            && self.ready.head().is_some_and(|head| self.consumers[index].can_take(head))
    }

    /// Hands over what fits in the consumer's window, and puts it in line if it has room for more.
    pub(super) fn take(&mut self, key: ConsumerKey) -> Vec<RawDelivery> {
        let Some(index) = self.index_of(key) else {
            return Vec::new();
        };
        // Taking cannot cost it the turn.
        let has_turn = self.has_turn(index);
        let consumer = &mut self.consumers[index];
        let room = consumer.window.messages.saturating_sub(consumer.held().len());
        let mut deliveries = Vec::with_capacity(room.min(self.ready.len() as usize));
        while has_turn && let Some(mut entry) = self.ready.pop_if(|head| consumer.can_take(head)) {
            entry.deliveries += 1;
            self.in_flight += 1;
            self.in_flight_bytes += entry.message.size();
            self.in_flight_footprint += entry.message.footprint();
            deliveries.push(entry.to_delivery());
            consumer.hold(entry);
        }
        if consumer.has_room() && !std::mem::replace(&mut consumer.waiting, true) {
            self.line.push_back(index);
        }
        deliveries
    }

    /// The longest-waiting consumer that can take the head now. When it has, the next gets its turn.
    #[inline]
    pub(super) fn next_to_wake(&mut self) -> Option<ConsumerKey> {
        if self.line.is_empty() || self.ready.len() == 0 {
            return None;
        }
        let place = self.line.iter().position(|&index| self.can_serve(index))?;
        let consumer = &mut self.consumers[self.line.remove(place)?];
        consumer.waiting = false;
        Some(consumer.key)
    }

    pub(super) fn stats(&self, now: Timestamp, spec: &QueueSpec) -> QueueStats {
        let held = self.consumers.iter().flat_map(Consumer::held);
        let oldest = held.chain(self.ready.head()).map(|entry| entry.stored_at).min();
        let describe = |consumer: &Consumer| ConsumerStats {
            name: consumer.name.clone(),
            held: consumer.held().len() as u64,
        };
        QueueStats {
            name: self.name.clone(),
            spec: spec.clone(),
            consumers: self.consumers.iter().map(describe).collect(),
            ready: self.ready.len(),
            in_flight: self.in_flight,
            bytes: self.bytes(),
            oldest: oldest.map(|stored_at| now.since(stored_at)),
            dead: self.dead.len(),
            counters: self.counters,
        }
    }
}
