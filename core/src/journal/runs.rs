//! The rows of a queue's ready and held messages: one for each run with one count of deliveries.

use std::collections::BTreeMap;

use super::{
    messages::{Messages, Reference},
    record::{Record, to_differences},
    rows::Rows,
};
use crate::{
    exchange::lifetimes::Lifetime,
    timestamp::Timestamp,
    transport::{Run, Tag, TagRange},
};

/// A row is written again with each change, so it must stay short.
const ROW_MESSAGES: usize = 256;

/// A lane, and a place in it.
pub(super) type Position = (u32, u64);

fn position(Tag(place, lane): Tag) -> Position {
    (lane as u32, place)
}

#[derive(Debug)]
pub(super) struct SavedRun {
    /// `None` until it is first written.
    pub(super) row: Option<u64>,
    pub(super) deliveries: u32,
    pub(super) lifetime: Option<Box<Lifetime>>,
    pub(super) messages: Vec<(Reference, Timestamp)>,
}

#[derive(Debug, Default)]
pub(super) struct Runs {
    pub(super) by_first: BTreeMap<Position, SavedRun>,
    /// The runs to write, among others that have gone since.
    changed: Vec<Position>,
}

impl Runs {
    pub(super) fn add(
        &mut self,
        run: &Run,
        lifetime: Option<Box<Lifetime>>,
        messages: &mut Messages,
    ) {
        let (first, deliveries) = (position(run.tags().first), run.deliveries);
        let added = run.messages().map(|(message, stored_at)| (messages.refer(message), stored_at));
        match self.joinable(first, deliveries, run.len() as usize).filter(|_| lifetime.is_none()) {
            Some((earlier, saved)) => {
                saved.messages.extend(added);
                self.note_change(earlier);
            }
            None => {
                let saved = SavedRun { row: None, deliveries, lifetime, messages: added.collect() };
                self.by_first.insert(first, saved);
                self.note_change(first);
            }
        }
    }

    /// The run that ends just before `next`, if it can take so many messages from there on.
    fn joinable(
        &mut self,
        next: Position,
        deliveries: u32,
        count: usize,
    ) -> Option<(Position, &mut SavedRun)> {
        let (&(lane, place), run) = self.by_first.range_mut(..next).next_back()?;
        let fits = (lane, place + run.messages.len() as u64) == next
            && run.deliveries == deliveries
            && run.lifetime.is_none()
            && run.messages.len() + count <= ROW_MESSAGES;
        fits.then_some(((lane, place), run))
    }

    fn note_change(&mut self, first: Position) {
        if self.changed.last() != Some(&first) {
            self.changed.push(first);
        }
    }

    /// Has a run begin at `at`, if there is a message there.
    fn split(&mut self, at: Position) {
        if let Some((&(lane, place), run)) = self.by_first.range_mut(..at).next_back()
            && lane == at.0
            && at.1 - place < run.messages.len() as u64
        {
            let messages = run.messages.split_off((at.1 - place) as usize);
            run.messages.shrink_to_fit();
            let rest = SavedRun { row: None, deliveries: run.deliveries, lifetime: None, messages };
            self.by_first.insert(at, rest);
            self.changed.extend([(lane, place), at]);
        }
    }

    /// Takes out the runs that have exactly these tags.
    fn take(&mut self, tags: TagRange) -> Vec<(Position, SavedRun)> {
        let (first, behind) = (position(tags.first), position(tags.first.plus(tags.len)));
        self.split(first);
        self.split(behind);
        self.by_first.extract_if(first..behind, |_, _| true).collect()
    }

    pub(super) fn set_deliveries(&mut self, tags: TagRange, deliveries: u32, rows: &mut Rows) {
        for (first, mut run) in self.take(tags) {
            let is_plain = run.lifetime.is_none();
            match self.joinable(first, deliveries, run.messages.len()).filter(|_| is_plain) {
                Some((earlier, saved)) => {
                    saved.messages.append(&mut run.messages);
                    rows.delete(run.row);
                    self.note_change(earlier);
                }
                None => {
                    self.by_first.insert(first, SavedRun { deliveries, ..run });
                    self.note_change(first);
                }
            }
        }
    }

    pub(super) fn remove(&mut self, tags: TagRange, rows: &mut Rows, messages: &mut Messages) {
        self.take(tags).into_iter().for_each(|(_, run)| run.delete(rows, messages));
    }

    pub(super) fn clear(&mut self, rows: &mut Rows, messages: &mut Messages) {
        std::mem::take(self).by_first.into_values().for_each(|run| run.delete(rows, messages));
    }

    pub(super) fn flush(&mut self, queue: u64, rows: &mut Rows) {
        let mut changed = std::mem::take(&mut self.changed);
        changed.sort_unstable();
        changed.dedup();
        for (lane, place) in changed {
            let Some(run) = self.by_first.get_mut(&(lane, place)) else { continue };
            let messages = to_differences(run.messages.iter().map(|(it, time)| (it.id, *time)));
            let (deliveries, lifetime) = (run.deliveries, run.lifetime.clone());
            let row = *run.row.get_or_insert_with(|| rows.next_id());
            rows.put(row, Record::Run { queue, lane, place, deliveries, lifetime, messages });
        }
    }
}

impl SavedRun {
    fn delete(self, rows: &mut Rows, messages: &mut Messages) {
        rows.delete(self.row);
        self.messages.into_iter().for_each(|(reference, _)| messages.release(reference));
    }
}
