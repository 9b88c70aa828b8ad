//! How messages become a queue's dead letters, and stop being so.

use super::Queue;
use crate::{
    DeadLetter, Failure,
    exchange::{
        changes::{Change, Item},
        dead_letters::DeadLetters,
    },
    limits,
    notice::Notice,
    transport::{Run, Timestamp},
};

impl Queue {
    pub(super) fn may_deliver_again(&self, run: &Run) -> bool {
        run.deliveries < self.options.delivery_limit.unwrap_or(limits::MAX_DELIVERIES)
    }

    pub(super) fn abandon(&mut self, now: Timestamp, run: Run) {
        if self.may_deliver_again(&run) {
            return self.put_back(run);
        }
        if self.options.delivery_limit.is_some() {
            return self.dead_letter(now, &run, &Failure::exhausted(run.deliveries));
        }
        for abandoned in run.to_deliveries() {
            let (queue, id) = (self.name.clone(), abandoned.message.id().clone());
            self.notices.push(Notice::Abandoned { queue, id });
        }
        self.dead_letter(now, &run, &Failure::abandoned());
    }

    #[cold]
    pub(super) fn dead_letter(&mut self, now: Timestamp, run: &Run, failure: &Failure) {
        let (before, ttl) = (self.counters.dead_dropped, self.dequeue(run).and_then(|it| it.ttl));
        for delivery in run.to_deliveries() {
            // Made anew, because one from a remote client may have skipped the length limit.
            let failure = Failure::new(&failure.reason, failure.attempts);
            let mut letter =
                DeadLetter::new(self.dead.last_id() + 1, delivery.message, failure, now);
            letter.ttl = ttl;
            self.record(|| Change::Added(Item::Dead(Box::new(letter.clone()))));
            self.dead.insert(letter);
            self.counters.dead_lettered += 1;
            while let Some(oldest) =
                self.dead.excess(self.options.dead_capacity, self.options.dead_max_bytes)
            {
                self.remove_dead(oldest);
                self.counters.dead_dropped += 1;
            }
        }
        self.notices.extend(Notice::dead_dropped(&self.name, before, self.counters.dead_dropped));
    }

    pub(in crate::exchange) fn dead_lettered(&self) -> u64 {
        self.counters.dead_lettered
    }

    pub(in crate::exchange) fn redrive(&mut self, now: Timestamp, ids: &[u64]) -> u64 {
        let before = self.counters.redriven;
        for &id in ids {
            if self.dead.get(id).is_some_and(|letter| !self.has_room(letter.message.size())) {
                break;
            }
            if let Some(letter) = self.remove_dead(id) {
                self.counters.redriven += 1;
                self.push_with_ttl(now, letter.message, letter.ttl);
            }
        }
        self.counters.redriven - before
    }

    pub(in crate::exchange) fn remove_dead(&mut self, id: u64) -> Option<DeadLetter> {
        self.dead.remove(id).inspect(|_| self.record(|| Change::DeadRemoved(id, id)))
    }

    pub(in crate::exchange) fn take_dead(&mut self) -> DeadLetters {
        let all = self.dead.take();
        self.record(|| Change::DeadRemoved(0, all.last_id()));
        all
    }
}
