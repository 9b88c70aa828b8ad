//! Turns a [`Broker`](crate::broker::Broker)'s changes into rows, and rows into a broker.
//!
//! A store has two [tables](Table) of numbered rows, and knows nothing of what they mean. The journal
//! keeps an index of those rows, so it never reads one while it writes.

mod loading;
mod messages;
mod queue;
mod record;
mod rows;
mod runs;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

pub use loading::{Loader, Opening};
use messages::Messages;
use queue::QueueRows;
use record::Record;
use rows::Rows;
pub use rows::{MemoryTables, Table, Tables};

use crate::{QueueName, Result, broker::Changes, exchange::changes::ExchangeChanges};

/// A queue's exchange, and its name.
type QueueKey = (String, QueueName);

#[derive(Debug, Default)]
pub struct Journal {
    epoch: String,
    is_hub: bool,
    /// What the first commit is to save of the epochs before this.
    earlier_epochs: Option<Vec<(String, u64)>>,
    rows: Rows,
    messages: Messages,
    queues: BTreeMap<QueueKey, QueueRows>,
    private_queues: BTreeMap<QueueKey, u64>,
    clients: BTreeMap<String, u64>,
    /// By exchange and key.
    shared_records: BTreeMap<(String, String), u64>,
}

impl Journal {
    /// Writes one commit, which the store must make whole or not at all. If it does not, this journal
    /// and its broker are of no further use.
    pub fn write(&mut self, changes: Changes, tables: &mut impl Tables) -> Result<()> {
        let Changes { number, last_session, exchanges, clients, .. } = changes;
        let head = Record::Head { commit: number, last_session, epoch: self.epoch.clone() };
        self.rows.put(rows::HEAD, head);
        if let Some(epochs) = self.earlier_epochs.take() {
            self.rows.put(rows::EARLIER_EPOCHS, Record::EarlierEpochs(epochs));
        }
        for (exchange, changes) in exchanges {
            self.apply(&exchange, changes);
        }
        for (id, client) in clients {
            self.rows.delete(self.clients.remove(&id));
            if let Some(client) = client {
                let row = self.rows.insert(Record::Client { id: id.clone(), client });
                self.clients.insert(id, row);
            }
        }
        self.rows.write(tables)?;
        self.messages.write(tables)
    }

    fn apply(&mut self, exchange: &str, changes: ExchangeChanges) {
        let (rows, messages) = (&mut self.rows, &mut self.messages);
        let key = |name: &QueueName| (exchange.to_owned(), name.clone());
        for name in &changes.deleted {
            self.queues.remove(&key(name)).into_iter().for_each(|it| it.delete(rows, messages));
        }
        for queue in changes.queues {
            let saved = self.queues.entry(key(&queue.name));
            let saved = saved.or_insert_with(|| QueueRows::new(rows.next_id()));
            saved.apply(exchange, queue, rows, messages);
        }
        for (key, value) in changes.records {
            let place = (exchange.to_owned(), key);
            rows.delete(self.shared_records.remove(&place));
            if let Some(value) = value {
                let (exchange, key) = place.clone();
                let row = rows.insert(Record::Shared { exchange, key, value });
                self.shared_records.insert(place, row);
            }
        }
        for (name, exists) in changes.private {
            rows.delete(self.private_queues.remove(&key(&name)));
            if exists {
                let record = Record::Private {
                    exchange: exchange.to_owned(),
                    name: name.clone(),
                    of_hub: self.is_hub,
                };
                self.private_queues.insert(key(&name), rows.insert(record));
            }
        }
    }

    /// Whether there are messages that no queue has, and that are still to be deleted.
    pub fn has_garbage(&self) -> bool {
        self.messages.has_garbage()
    }

    /// Deletes some of them. It needs no commit of the broker's.
    pub fn collect_garbage(&mut self, tables: &mut impl Tables) -> Result<()> {
        self.messages.write(tables)
    }
}
