//! The ready messages of a queue, in stored order.

use std::collections::{BTreeMap, VecDeque};

use super::load::Load;
use crate::{
    Envelope,
    timestamp::Timestamp,
    transport::{RawDelivery, Run, Tag, run::OpenRun},
};

/// An emptied backlog gives back the room for more runs than this.
const KEPT_CAPACITY: usize = 64;

/// A message's tag is its place in the stored order, from 1.
#[derive(Debug, Default)]
pub(super) struct Backlog {
    /// Runs that came back from a consumer. Each was once the head, so all precede `fresh`.
    returned: BTreeMap<Tag, Run>,
    fresh: VecDeque<Run>,
    /// The newest messages that came one by one.
    tail: OpenRun,
    /// The last place before `tail`.
    last_place: u64,
    load: Load,
}

impl Backlog {
    pub(super) fn load(&self) -> Load {
        self.load
    }

    #[inline]
    pub(super) fn push(&mut self, now: Timestamp, message: Envelope) {
        if self.tail.is_full() {
            self.seal_tail();
        }
        self.load += Load::of_message(&message);
        self.tail.push(now, message);
    }

    /// Appends the messages of `run`, and shares their allocation.
    pub(super) fn push_run(&mut self, run: &Run) {
        self.seal_tail();
        self.load += Load::of_run(run);
        self.fresh.push_back(run.at(self.next_tag()));
        self.last_place += run.len();
    }

    fn next_tag(&self) -> Tag {
        Tag(self.last_place + 1, 0)
    }

    fn seal_tail(&mut self) {
        if let Some(run) = self.tail.seal(self.next_tag()) {
            self.last_place += run.len();
            self.fresh.push_back(run);
        }
    }

    pub(super) fn put_back(&mut self, mut run: Run) {
        run.compact();
        self.load += Load::of_run(&run);
        self.returned.insert(run.tags().first, run);
    }

    fn first_run(&self) -> Option<&Run> {
        self.returned.first_key_value().map(|(_, run)| run).or(self.fresh.front())
    }

    /// How often the next message has been delivered.
    pub(super) fn head_deliveries(&self) -> Option<u32> {
        (self.load.messages > 0).then(|| self.first_run().map_or(0, |run| run.deliveries))
    }

    /// When the next message was stored.
    pub(super) fn head_stored_at(&self) -> Option<Timestamp> {
        let of_tail = || self.tail.messages().next().map(|(_, stored_at)| stored_at);
        self.first_run().map(Run::stored_at).or_else(of_tail)
    }

    /// Takes as many messages off the first run as `count` says, if that is any.
    pub(super) fn pop(&mut self, count: impl FnOnce(&Run) -> u64) -> Option<Run> {
        if self.first_run().is_none() {
            self.seal_tail();
        }
        let count = Some(count(self.first_run()?)).filter(|&count| count > 0)?;
        let was_returned = !self.returned.is_empty();
        let mut run =
            if was_returned { self.returned.pop_first()?.1 } else { self.fresh.pop_front()? };
        if let Some(front) = run.split_front(count) {
            let mut rest = std::mem::replace(&mut run, front);
            rest.compact();
            if was_returned {
                self.returned.insert(rest.tags().first, rest);
            } else {
                self.fresh.push_front(rest);
            }
        } else if self.fresh.is_empty() {
            self.fresh.shrink_to(KEPT_CAPACITY);
        }
        self.load -= Load::of_run(&run);
        Some(run)
    }

    /// Takes every message. Their places are not used again.
    pub(super) fn take(&mut self) -> Self {
        let emptied = Self { last_place: self.last_place + self.tail.len(), ..Self::default() };
        std::mem::replace(self, emptied)
    }

    /// The messages behind the one at `place`.
    pub(super) fn after(&mut self, place: u64) -> impl Iterator<Item = RawDelivery> {
        self.seal_tail();
        let is_passed = move |run: &Run| run.tags().first.0 + run.len() - 1 <= place;
        let straddling = self.returned.range(..=Tag(place, 0)).next_back();
        let returned = self.returned.range(straddling.map_or(Tag(0, 0), |(&first, _)| first)..);
        let fresh = self.fresh.range(self.fresh.partition_point(is_passed)..);
        let deliveries = returned.map(|(_, run)| run).chain(fresh).flat_map(Run::to_deliveries);
        deliveries.skip_while(move |delivery| delivery.tag.0 <= place)
    }
}
