//! The tables of a store, and the records that are yet to be written to one.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::RangeInclusive,
};

use itertools::Itertools;

use super::record::Record;
use crate::{Error, ErrorKind, Result};

pub(super) const HEAD: u64 = 1;
pub(super) const EARLIER_EPOCHS: u64 = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Table {
    /// Each message once, however many queues have it.
    Messages,
    /// All else.
    Records,
}

/// A store's transaction.
pub trait Tables {
    /// Adds or replaces a row.
    fn put(&mut self, table: Table, id: u64, body: &[u8]) -> Result<()>;
    fn delete(&mut self, table: Table, ids: RangeInclusive<u64>) -> Result<()>;
}

/// Tables for tests and the simulation, in the order in which they are loaded.
pub type MemoryTables = BTreeMap<(Table, u64), Vec<u8>>;

impl Tables for MemoryTables {
    fn put(&mut self, table: Table, id: u64, body: &[u8]) -> Result<()> {
        self.insert((table, id), body.to_vec());
        Ok(())
    }

    fn delete(&mut self, table: Table, ids: RangeInclusive<u64>) -> Result<()> {
        self.extract_if((table, *ids.start())..=(table, *ids.end()), |_, _| true).for_each(drop);
        Ok(())
    }
}

/// Joins rising ids into ranges.
pub(super) fn ranges(
    ids: impl IntoIterator<Item = u64>,
) -> impl Iterator<Item = RangeInclusive<u64>> {
    ids.into_iter().map(|id| id..=id).coalesce(|a, b| {
        if a.end() + 1 == *b.start() { Ok(*a.start()..=*b.end()) } else { Err((a, b)) }
    })
}

pub(super) fn encode(value: &impl serde::Serialize, body: &mut Vec<u8>) -> Result<()> {
    body.clear();
    rmp_serde::encode::write_named(body, value).map_err(|cause| {
        Error::new(ErrorKind::Codec, format!("cannot encode a row: {cause}")).with_source(cause)
    })
}

#[derive(Debug)]
pub(super) struct Rows {
    last_id: u64,
    unwritten: BTreeMap<u64, Record>,
    deleted: BTreeSet<u64>,
}

impl Default for Rows {
    fn default() -> Self {
        Self { last_id: EARLIER_EPOCHS, unwritten: BTreeMap::new(), deleted: BTreeSet::new() }
    }
}

impl Rows {
    /// No new row gets an id up to `last`.
    pub(super) fn skip_ids(&mut self, last: u64) {
        self.last_id = self.last_id.max(last);
    }

    pub(super) fn next_id(&mut self) -> u64 {
        self.last_id += 1;
        self.last_id
    }

    pub(super) fn put(&mut self, id: u64, record: Record) {
        self.unwritten.insert(id, record);
    }

    pub(super) fn insert(&mut self, record: Record) -> u64 {
        let id = self.next_id();
        self.put(id, record);
        id
    }

    pub(super) fn delete(&mut self, ids: impl IntoIterator<Item = u64>) {
        for id in ids {
            self.unwritten.remove(&id);
            self.deleted.insert(id);
        }
    }

    pub(super) fn write(&mut self, tables: &mut impl Tables) -> Result<()> {
        ranges(std::mem::take(&mut self.deleted))
            .try_for_each(|ids| tables.delete(Table::Records, ids))?;
        let mut body = Vec::new();
        for (id, record) in std::mem::take(&mut self.unwritten) {
            encode(&record, &mut body)?;
            tables.put(Table::Records, id, &body)?;
        }
        Ok(())
    }
}
