//! From the rows of a store to a broker and its journal.

use std::{collections::BTreeMap, sync::Arc};

use super::{
    Journal, QueueKey,
    messages::Reference,
    queue::QueueRows,
    record::{Record, from_differences},
    rows::Table,
    runs::{Position, SavedRun},
};
use crate::{
    DeadLetter, Error, ErrorKind, QueueSpec, Result,
    broker::{Broker, BrokerLimits, Now, Saved},
    exchange::{
        changes::{Item, SavedQueue, Totals},
        schedule::Entry,
    },
    transport::{Tag, run::OpenRun},
};

/// A client from further back than so many restarts is told that state was lost.
const REMEMBERED_EPOCHS: usize = 256;

/// Who loads a store, which decides whose private queues may come back.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Opening {
    Hub,
    Program,
    /// The program that had it until a commit failed.
    SameProgram,
}

/// Takes the messages and then the records, each by rising id. Its errors say what is damaged.
#[derive(Debug)]
pub struct Loader {
    broker: Broker,
    journal: Journal,
    saved: Saved,
    opening: Opening,
    last_epoch: Option<String>,
    /// Each with its count of references.
    messages: Vec<(Reference, u64)>,
    queues: BTreeMap<u64, LoadedQueue>,
}

#[derive(Debug)]
struct LoadedQueue {
    key: QueueKey,
    spec: QueueSpec,
    totals: Totals,
    rows: QueueRows,
    items: Vec<Item>,
}

fn damage(what: String) -> Error {
    Error::new(ErrorKind::Backend, what)
}

impl Loader {
    pub fn new(limits: Option<BrokerLimits>, opening: Opening) -> Self {
        let (journal, saved, last_epoch, messages, queues) = Default::default();
        Self { broker: Broker::new(limits), journal, saved, opening, last_epoch, messages, queues }
    }

    pub fn add(&mut self, table: Table, id: u64, body: &[u8]) -> Result<()> {
        let unreadable = |cause| damage(format!("row {id} of {table:?} is unreadable: {cause}"));
        match table {
            Table::Messages => {
                let message = self.broker.adopt(rmp_serde::from_slice(body).map_err(unreadable)?);
                self.messages.push((Reference { id, message }, 0));
                Ok(())
            }
            Table::Records => self.add_record(id, rmp_serde::from_slice(body).map_err(unreadable)?),
        }
    }

    fn add_record(&mut self, row: u64, record: Record) -> Result<()> {
        self.journal.rows.skip_ids(row);
        match record {
            Record::Head { commit, last_session, epoch } => {
                (self.saved.commit, self.saved.last_session) = (commit, last_session);
                self.last_epoch = Some(epoch);
            }
            Record::EarlierEpochs(epochs) => self.saved.earlier_epochs = epochs,
            Record::Client { id, client } => {
                self.journal.clients.insert(id.clone(), row);
                self.saved.clients.push((id, client));
            }
            Record::Private { exchange, name, of_hub } => match (self.opening, of_hub) {
                (Opening::Hub, true) | (Opening::SameProgram, false) => {
                    self.saved.awaited.push((exchange.clone(), name.clone()));
                    self.journal.private_queues.insert((exchange, name), row);
                }
                // The hub may start again.
                (_, true) => {}
                (_, false) => self.journal.rows.delete([row]),
            },
            Record::Queue { exchange, name, spec } => {
                let (rows, totals, items) = (QueueRows::new(row), Totals::default(), Vec::new());
                self.queues.insert(
                    row,
                    LoadedQueue { key: (exchange, name), spec: *spec, totals, rows, items },
                );
            }
            Record::Shared { exchange, key, value } => {
                self.journal.shared_records.insert((exchange.clone(), key.clone()), row);
                self.saved.records.push((exchange, key, value));
            }
            Record::Totals { queue, counters, last_dead_letter } => {
                let queue = self.queue(queue)?;
                queue.totals = Totals { counters: *counters, last_dead_letter };
                queue.rows.totals = Some(row);
            }
            Record::Run { queue, lane, place, deliveries, lifetime, messages } => {
                let messages =
                    from_differences(&messages).map(|(id, time)| Ok((self.refer(id)?, time)));
                let messages = messages.collect::<Result<_>>()?;
                let run = SavedRun { row: Some(row), deliveries, lifetime, messages };
                self.queue(queue)?.rows.runs.by_first.insert((lane, place), run);
            }
            Record::Scheduled { queue, due, serial, message, origin } => {
                let (reference, queue) = (self.refer(message)?, self.queue(queue)?);
                let entry = Entry { message: reference.message.clone(), origin };
                queue.items.push(Item::Scheduled((due, serial), entry));
                queue.rows.scheduled.insert(serial, (row, reference));
            }
            Record::Dead { queue, id, message, failure, time, ttl } => {
                let (reference, queue) = (self.refer(message)?, self.queue(queue)?);
                let mut letter = DeadLetter::new(id, reference.message.clone(), failure, time);
                letter.ttl = ttl;
                queue.items.push(Item::Dead(Box::new(letter)));
                queue.rows.dead.insert(id, (row, reference));
            }
            Record::Remembered { queue, id, until } => {
                let (id, queue) = (Arc::<str>::from(id), self.queue(queue)?);
                queue.items.push(Item::Remembered(Arc::clone(&id), until));
                queue.rows.remembered.insert(id, row);
            }
        }
        Ok(())
    }

    /// A queue's own record is older than all that name it.
    fn queue(&mut self, id: u64) -> Result<&mut LoadedQueue> {
        self.queues.get_mut(&id).ok_or_else(|| damage(format!("the queue of row {id} is missing")))
    }

    fn refer(&mut self, id: u64) -> Result<Reference> {
        let place = self.messages.binary_search_by_key(&id, |(it, _)| it.id);
        let (found, count) =
            &mut self.messages[place.map_err(|_| damage(format!("message {id} is missing")))?];
        *count += 1;
        Ok(Reference { id, message: found.message.clone() })
    }

    /// `epoch` is new and random.
    pub fn finish(self, now: Now, epoch: String) -> Result<(Broker, Journal)> {
        let Self { mut broker, mut journal, mut saved, opening, last_epoch, messages, queues } =
            self;
        if last_epoch.is_none() && !(queues.is_empty() && messages.is_empty()) {
            return Err(damage("its head is missing".to_owned()));
        }
        let earlier = &mut saved.earlier_epochs;
        earlier.extend(last_epoch.map(|epoch| (epoch, saved.commit)));
        earlier.drain(..earlier.len().saturating_sub(REMEMBERED_EPOCHS));
        (journal.epoch, journal.earlier_epochs) = (epoch, Some(earlier.clone()));
        journal.messages.load(&messages);
        journal.is_hub = opening == Opening::Hub;

        for LoadedQueue { key, spec, totals, rows, mut items } in queues.into_values() {
            rows.runs.by_first.iter().for_each(|(&first, run)| add_run(first, run, &mut items));
            saved
                .queues
                .push((key.0.clone(), SavedQueue { name: key.1.clone(), spec, totals, items }));
            journal.queues.insert(key, rows);
        }
        broker.load(now, saved)?;
        Ok((broker, journal))
    }
}

fn add_run((lane, mut place): Position, saved: &SavedRun, items: &mut Vec<Item>) {
    let mut open = OpenRun::default();
    let mut seal = |open: &mut OpenRun| {
        if let Some(mut run) = open.seal(Tag(place, lane.into())) {
            (run.deliveries, place) = (saved.deliveries, place + run.len());
            items.push(Item::Queued(run, saved.lifetime.clone()));
        }
    };
    for (reference, stored_at) in &saved.messages {
        if open.is_full() {
            seal(&mut open);
        }
        open.push(*stored_at, reference.message.clone());
    }
    seal(&mut open);
}
