//! The ready messages of a queue, or of one of its lanes, in stored order.

use std::collections::{BTreeMap, VecDeque};

use super::load::Load;
use crate::{
    Envelope,
    timestamp::Timestamp,
    transport::{Run, Tag, run::OpenRun},
};

/// An emptied backlog gives back the room for more runs than this.
const KEPT_CAPACITY: usize = 64;

/// A message's tag is its place in the stored order, from 1, and its lane.
#[derive(Debug, Default)]
pub(super) struct Backlog {
    /// Runs that came back from a consumer, and single messages that may have to leave out of turn.
    apart: BTreeMap<Tag, Run>,
    fresh: VecDeque<Run>,
    /// The newest messages that came one by one.
    tail: OpenRun,
    /// The last place before `tail`.
    last_place: u64,
    lane: u32,
    load: Load,
}

impl Backlog {
    /// One whose places begin behind `last_place`.
    pub(super) fn new(lane: u32, last_place: u64) -> Self {
        Self { lane, last_place, ..Self::default() }
    }

    pub(super) fn last_place(&self) -> u64 {
        self.last_place + self.tail.len()
    }

    pub(super) fn load(&self) -> Load {
        self.load
    }

    #[inline]
    pub(super) fn push(&mut self, now: Timestamp, message: Envelope) -> Tag {
        if self.tail.is_full() {
            self.seal_tail();
        }
        self.load += Load::of_message(&message);
        self.tail.push(now, message);
        Tag(self.last_place(), self.lane.into())
    }

    /// Appends the messages of `run`, and shares their allocation. Returns the first tag.
    pub(super) fn push_run(&mut self, run: &Run) -> Tag {
        self.seal_tail();
        let first = self.next_tag();
        self.append(run.at(first), false);
        first
    }

    /// Takes a run whose places are behind all others. One that `is_alone` can be
    /// [removed](Self::remove_alone).
    pub(super) fn append(&mut self, run: Run, is_alone: bool) {
        self.last_place = run.tags().first.0 + run.len() - 1;
        if is_alone {
            return self.put_back(run);
        }
        self.load += Load::of_run(&run);
        self.fresh.push_back(run);
    }

    /// Appends a run of one message alone, and returns it in its place.
    pub(super) fn push_alone(&mut self, run: &Run) -> Run {
        self.seal_tail();
        let placed = run.at(self.next_tag());
        self.append(placed.clone(), true);
        placed
    }

    pub(super) fn remove_alone(&mut self, tag: Tag) -> Option<Run> {
        self.apart.remove(&tag).inspect(|run| self.load -= Load::of_run(run))
    }

    fn next_tag(&self) -> Tag {
        Tag(self.last_place + 1, self.lane.into())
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
        self.apart.insert(run.tags().first, run);
    }

    /// The first run that is kept apart, if no other comes before it.
    fn first_apart(&self) -> Option<&Run> {
        let (&first, run) = self.apart.first_key_value()?;
        self.fresh.front().is_none_or(|fresh| first < fresh.tags().first).then_some(run)
    }

    fn first_run(&self) -> Option<&Run> {
        self.first_apart().or(self.fresh.front())
    }

    /// How often the next message has been delivered.
    pub(super) fn head_deliveries(&self) -> Option<u32> {
        (self.load.messages > 0).then(|| self.first_run().map_or(0, |run| run.deliveries))
    }

    /// The next message's tag, and when it was stored.
    pub(super) fn head(&self) -> Option<(Tag, Timestamp)> {
        let of_tail = || self.tail.messages().next().map(|(_, at)| (self.next_tag(), at));
        self.first_run().map(|run| (run.tags().first, run.stored_at())).or_else(of_tail)
    }

    /// Takes as many messages off the first run as `count` says, if that is any.
    pub(super) fn pop(&mut self, count: impl FnOnce(&Run) -> u64) -> Option<Run> {
        if self.first_run().is_none() {
            self.seal_tail();
        }
        let count = Some(count(self.first_run()?)).filter(|&count| count > 0)?;
        let is_apart = self.first_apart().is_some();
        let mut run = if is_apart { self.apart.pop_first()?.1 } else { self.fresh.pop_front()? };
        if let Some(front) = run.split_front(count) {
            let mut rest = std::mem::replace(&mut run, front);
            rest.compact();
            if is_apart {
                self.apart.insert(rest.tags().first, rest);
            } else {
                self.fresh.push_front(rest);
            }
        } else if self.fresh.is_empty() {
            self.fresh.shrink_to(KEPT_CAPACITY);
        }
        self.load -= Load::of_run(&run);
        Some(run)
    }

    /// A place up to which every message was stored by `time`, and behind which few were.
    pub(super) fn last_place_by(&self, time: Timestamp) -> u64 {
        let earlier = self.fresh.partition_point(|run| run.stored_at() <= time);
        earlier.checked_sub(1).map_or(0, |last| self.fresh[last].tags().first.0)
    }

    /// The messages behind the one at `place`, each as a run.
    pub(super) fn after(&mut self, place: u64) -> impl Iterator<Item = Run> {
        self.seal_tail();
        let is_passed = move |run: &Run| run.tags().first.0 + run.len() - 1 <= place;
        let straddling = self.apart.range(..=Tag(place, u64::MAX)).next_back();
        let apart = self.apart.range(straddling.map_or(Tag(0, 0), |(&first, _)| first)..);
        let fresh = self.fresh.range(self.fresh.partition_point(is_passed)..);
        let (mut apart, mut fresh) = (apart.map(|(_, run)| run).peekable(), fresh.peekable());
        let merged = std::iter::from_fn(move || {
            let is_first =
                |run: &&Run| fresh.peek().is_none_or(|it| run.tags().first < it.tags().first);
            apart.next_if(is_first).or_else(|| fresh.next())
        });
        merged.flat_map(Run::singles).skip_while(is_passed)
    }
}
