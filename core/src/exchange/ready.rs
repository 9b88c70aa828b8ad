//! The ready messages of a queue: one backlog, or one for each lane.

use std::time::Duration;

use super::{backlog::Backlog, load::Load};
use crate::{
    Envelope,
    lanes::LaneRule,
    timestamp::Timestamp,
    transport::{RawDelivery, Run, Tag},
};

#[derive(Debug)]
pub(super) enum Ready {
    Plain(Backlog),
    Lanes(Box<Lanes>),
}

#[derive(Debug)]
pub(super) struct Lanes {
    rule: LaneRule,
    backlogs: Vec<Backlog>,
    load: Load,
    /// Times of storing never repeat, so that they order the messages of different partitions.
    last_stored: Timestamp,
    /// The partitions whose first message has changed, other than by a lease.
    changed: Vec<u32>,
}

impl Lanes {
    /// The lane of a new message, and the time to store it with.
    fn admit(&mut self, now: Timestamp, message: &Envelope) -> (&mut Backlog, Timestamp) {
        let lane = self.rule.lane_of(message);
        self.load += Load::of_message(message);
        if self.backlogs[lane as usize].load().messages == 0 {
            self.note_change(lane);
        }
        self.last_stored = match self.rule {
            LaneRule::Partitions(..) => now.max(self.last_stored.plus(Duration::from_micros(1))),
            LaneRule::Priorities(_) => now,
        };
        (&mut self.backlogs[lane as usize], self.last_stored)
    }

    fn note_change(&mut self, lane: u32) {
        if matches!(self.rule, LaneRule::Partitions(..)) {
            self.changed.push(lane);
        }
    }
}

pub(super) fn lane_of(tag: Tag) -> u32 {
    tag.1 as u32
}

impl Ready {
    /// No tag that was in use before comes again, since an outcome may be repeated.
    fn new(rule: Option<&LaneRule>, before: &[Backlog]) -> Self {
        let last_place = before.iter().map(Backlog::last_place).max().unwrap_or(0);
        let Some(rule) = rule.cloned() else { return Self::Plain(Backlog::new(0, last_place)) };
        let backlogs = (0..rule.count()).map(|lane| Backlog::new(lane, last_place)).collect();
        let (load, last_stored, changed) = Default::default();
        Self::Lanes(Box::new(Lanes { rule, backlogs, load, last_stored, changed }))
    }

    pub(super) fn rule(&self) -> Option<&LaneRule> {
        match self {
            Self::Plain(_) => None,
            Self::Lanes(lanes) => Some(&lanes.rule),
        }
    }

    /// Takes every message, and goes on with this rule.
    pub(super) fn replace(&mut self, rule: Option<&LaneRule>) -> Self {
        std::mem::replace(self, Self::new(rule, self.backlogs()))
    }

    #[inline]
    fn backlogs(&self) -> &[Backlog] {
        match self {
            Self::Plain(backlog) => std::slice::from_ref(backlog),
            Self::Lanes(lanes) => &lanes.backlogs,
        }
    }

    #[inline]
    pub(super) fn lane(&self, lane: u32) -> &Backlog {
        &self.backlogs()[lane as usize]
    }

    #[inline]
    pub(super) fn load(&self) -> Load {
        match self {
            Self::Plain(backlog) => backlog.load(),
            Self::Lanes(lanes) => lanes.load,
        }
    }

    /// Returns the message's tag, and the time that it was stored with.
    #[inline]
    pub(super) fn push(&mut self, now: Timestamp, message: Envelope) -> (Tag, Timestamp) {
        let (backlog, now) = match self {
            Self::Plain(backlog) => (backlog, now),
            Self::Lanes(lanes) => lanes.admit(now, &message),
        };
        (backlog.push(now, message), now)
    }

    /// See [`Backlog::push_run`]. With lanes it takes nothing, since the messages go their own ways.
    pub(super) fn push_run(&mut self, run: &Run) -> Option<Tag> {
        match self {
            Self::Plain(backlog) => Some(backlog.push_run(run)),
            Self::Lanes(_) => None,
        }
    }

    /// See [`Backlog::push_alone`].
    pub(super) fn push_alone(&mut self, run: Run) -> Run {
        match self {
            Self::Plain(backlog) => backlog.push_alone(&run),
            Self::Lanes(lanes) => {
                let (backlog, now) = lanes.admit(run.stored_at(), run.message(0));
                backlog.push_alone(&Run::of_one(now, run.message(0).clone(), run.deliveries))
            }
        }
    }

    pub(super) fn has_lane(&self, lane: u32) -> bool {
        (lane as usize) < self.backlogs().len()
    }

    /// Takes a run that was saved: see [`Backlog::append`].
    pub(super) fn restore(&mut self, run: Run, is_alone: bool) {
        match self {
            Self::Plain(backlog) => backlog.append(run, is_alone),
            Self::Lanes(lanes) => {
                lanes.load += Load::of_run(&run);
                lanes.last_stored =
                    run.messages().fold(lanes.last_stored, |last, it| last.max(it.1));
                lanes.backlogs[lane_of(run.tags().first) as usize].append(run, is_alone);
            }
        }
    }

    pub(super) fn put_back(&mut self, run: Run) {
        match self {
            Self::Plain(backlog) => backlog.put_back(run),
            Self::Lanes(lanes) => {
                let lane = lane_of(run.tags().first);
                lanes.load += Load::of_run(&run);
                lanes.note_change(lane);
                lanes.backlogs[lane as usize].put_back(run);
            }
        }
    }

    #[inline]
    fn take(&mut self, lane: u32, take: impl FnOnce(&mut Backlog) -> Option<Run>) -> Option<Run> {
        match self {
            Self::Plain(backlog) => take(backlog),
            Self::Lanes(lanes) => {
                let backlog = &mut lanes.backlogs[lane as usize];
                lanes.load -= backlog.load();
                let run = take(backlog);
                lanes.load += backlog.load();
                run
            }
        }
    }

    /// For a lease: see [`Backlog::pop`].
    #[inline]
    pub(super) fn pop(&mut self, lane: u32, count: impl FnOnce(&Run) -> u64) -> Option<Run> {
        self.take(lane, |backlog| backlog.pop(count))
    }

    /// Takes out a message that is the first of its lane, or was [pushed alone](Self::push_alone).
    pub(super) fn remove(&mut self, tag: Tag) -> Option<Run> {
        self.note_change(lane_of(tag));
        self.take(lane_of(tag), |backlog| match backlog.head() {
            Some((first, _)) if first == tag => backlog.pop(|_| 1),
            _ => backlog.remove_alone(tag),
        })
    }

    pub(super) fn note_change(&mut self, lane: u32) {
        if let Self::Lanes(lanes) = self {
            lanes.note_change(lane);
        }
    }

    pub(super) fn pop_changed(&mut self) -> Option<u32> {
        match self {
            Self::Plain(_) => None,
            Self::Lanes(lanes) => lanes.changed.pop(),
        }
    }

    /// The first lane that has a message.
    #[inline]
    pub(super) fn first_lane(&self) -> Option<u32> {
        self.backlogs().iter().position(|it| it.load().messages > 0).map(|lane| lane as u32)
    }

    /// The first message of each lane, and when it was stored.
    pub(super) fn heads(&self) -> impl DoubleEndedIterator<Item = (Tag, Timestamp)> {
        self.backlogs().iter().filter_map(Backlog::head)
    }

    /// The oldest message, or with priorities the oldest of the lowest.
    pub(super) fn first_to_drop(&self) -> Option<Tag> {
        let first = match self.rule() {
            Some(LaneRule::Partitions(..)) => self.heads().min_by_key(|&(_, stored_at)| stored_at),
            _ => self.heads().next_back(),
        };
        first.map(|(tag, _)| tag)
    }

    /// Up to `limit` of the messages behind `after`: in stored order, but by priority first.
    pub(super) fn peek(&mut self, after: Option<Tag>, limit: usize) -> Vec<RawDelivery> {
        let Tag(place, lane) = after.unwrap_or(Tag(0, 0));
        let lanes = match self {
            Self::Plain(backlog) => {
                return backlog.after(place).take(limit).map(Run::into_first).collect();
            }
            Self::Lanes(lanes) => lanes,
        };
        if matches!(lanes.rule, LaneRule::Priorities(_)) {
            let later = (0..).zip(&mut lanes.backlogs).skip(lane as usize);
            let runs = later.flat_map(|(number, backlog)| {
                backlog.after(if number == lane { place } else { 0 })
            });
            return runs.take(limit).map(Run::into_first).collect();
        }
        // If that message has left since, its place in the order is not known, and all comes again.
        let last = after.and_then(|_| {
            lanes.backlogs.get_mut(lane as usize)?.after(place.checked_sub(1)?).next()
        });
        let since = last.filter(|run| Some(run.tags().first) == after).map(|run| run.stored_at());
        let each = lanes.backlogs.iter_mut().map(|backlog| {
            let place = since.map_or(0, |time| backlog.last_place_by(time));
            backlog.after(place)
        });
        let merged = itertools::kmerge_by(each, |a: &Run, b: &Run| a.stored_at() < b.stored_at());
        merged
            .skip_while(|run| Some(run.stored_at()) <= since)
            .take(limit)
            .map(Run::into_first)
            .collect()
    }
}
