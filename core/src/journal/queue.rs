//! The rows of one named queue.

use std::{collections::BTreeMap, sync::Arc};

use super::{
    messages::{Messages, Reference},
    record::Record,
    rows::Rows,
    runs::Runs,
};
use crate::{
    DeadLetter,
    exchange::{
        changes::{Change, Item, QueueChanges, Totals},
        schedule::Entry,
    },
};

/// A record's id, and the message that it names.
type MessageRow = (u64, Reference);

#[derive(Debug, Default)]
pub(super) struct QueueRows {
    id: u64,
    pub(super) totals: Option<u64>,
    pub(super) runs: Runs,
    /// By serial.
    pub(super) scheduled: BTreeMap<u64, MessageRow>,
    pub(super) dead: BTreeMap<u64, MessageRow>,
    pub(super) remembered: BTreeMap<Arc<str>, u64>,
}

fn delete_all(all: impl IntoIterator<Item = MessageRow>, rows: &mut Rows, messages: &mut Messages) {
    for (row, reference) in all {
        rows.delete([row]);
        messages.release(reference);
    }
}

impl QueueRows {
    pub(super) fn new(id: u64) -> Self {
        Self { id, ..Self::default() }
    }

    pub(super) fn apply(
        &mut self,
        exchange: &str,
        QueueChanges { name, spec, totals, changes }: QueueChanges,
        rows: &mut Rows,
        messages: &mut Messages,
    ) {
        let (queue, Totals { counters, last_dead_letter }) = (self.id, totals);
        if let Some(spec) = spec.map(Box::new) {
            rows.put(queue, Record::Queue { exchange: exchange.to_owned(), name, spec });
        }
        // Each time in a new row, where it shares a page with the rest of the commit.
        let totals =
            rows.insert(Record::Totals { queue, counters: counters.into(), last_dead_letter });
        rows.delete(self.totals.replace(totals));
        for change in changes {
            match change {
                Change::Added(item) => self.add(item, rows, messages),
                Change::Delivered(tags, count) => self.runs.set_deliveries(tags, count, rows),
                Change::Dequeued(tags) => self.runs.remove(tags, rows, messages),
                Change::Unscheduled(serial) => {
                    delete_all(self.scheduled.remove(&serial), rows, messages)
                }
                Change::DeadRemoved(first, last) => {
                    let removed = self.dead.extract_if(first..=last, |_, _| true);
                    delete_all(removed.map(|(_, row)| row), rows, messages);
                }
                Change::Forgotten(id) => rows.delete(self.remembered.remove(&id)),
                Change::Purged => self.purge(rows, messages),
            }
        }
        self.runs.flush(queue, rows);
    }

    fn add(&mut self, item: Item, rows: &mut Rows, messages: &mut Messages) {
        let queue = self.id;
        match item {
            Item::Queued(run, lifetime) => self.runs.add(&run, lifetime, messages),
            Item::Scheduled((due, serial), Entry { message, origin }) => {
                let reference = messages.refer(&message);
                let record =
                    Record::Scheduled { queue, due, serial, message: reference.id, origin };
                self.scheduled.insert(serial, (rows.insert(record), reference));
            }
            Item::Dead(letter) => {
                let (time, reference) = (letter.time().into(), messages.refer(&letter.message));
                let DeadLetter { id, failure, ttl, .. } = *letter;
                let record = Record::Dead { queue, id, message: reference.id, failure, time, ttl };
                self.dead.insert(id, (rows.insert(record), reference));
            }
            Item::Remembered(id, until) => {
                let row = rows.insert(Record::Remembered { queue, id: id.to_string(), until });
                self.remembered.insert(id, row);
            }
        }
    }

    fn purge(&mut self, rows: &mut Rows, messages: &mut Messages) {
        self.runs.clear(rows, messages);
        delete_all(std::mem::take(&mut self.scheduled).into_values(), rows, messages);
        rows.delete(std::mem::take(&mut self.remembered).into_values());
    }

    pub(super) fn delete(mut self, rows: &mut Rows, messages: &mut Messages) {
        self.purge(rows, messages);
        delete_all(self.dead.into_values(), rows, messages);
        rows.delete(self.totals.into_iter().chain([self.id]));
    }
}
