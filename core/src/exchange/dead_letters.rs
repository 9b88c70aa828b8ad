//! The dead letters of one queue.

use std::collections::BTreeMap;

use crate::DeadLetter;

#[derive(Debug, Default)]
pub(super) struct DeadLetters {
    by_id: BTreeMap<u64, DeadLetter>,
    last_id: u64,
    bytes: u64,
    footprint: u64,
}

/// What a dead letter counts for in the byte limit.
pub(super) fn size(letter: &DeadLetter) -> u64 {
    letter.message.size() + letter.failure.reason.len() as u64
}

fn footprint(letter: &DeadLetter) -> u64 {
    letter.message.footprint() + letter.failure.reason.len() as u64
}

impl DeadLetters {
    /// Takes them all. Their ids are not used again.
    pub(super) fn take(&mut self) -> Self {
        std::mem::replace(self, Self { last_id: self.last_id, ..Self::default() })
    }

    pub(super) fn len(&self) -> u64 {
        self.by_id.len() as u64
    }

    pub(super) fn last_id(&self) -> u64 {
        self.last_id
    }

    pub(super) fn footprint(&self) -> u64 {
        self.footprint
    }

    /// No new letter gets an id up to `last`.
    pub(super) fn skip_ids(&mut self, last: u64) {
        self.last_id = self.last_id.max(last);
    }

    pub(super) fn insert(&mut self, letter: DeadLetter) {
        self.skip_ids(letter.id);
        self.bytes += size(&letter);
        self.footprint += footprint(&letter);
        self.by_id.insert(letter.id, letter);
    }

    /// The oldest, if they do not all fit and it is not the only one.
    pub(super) fn excess(&self, capacity: u64, max_bytes: u64) -> Option<u64> {
        let is_too_much = self.len() > 1 && (self.len() > capacity || self.bytes > max_bytes);
        self.by_id.keys().next().copied().filter(|_| is_too_much)
    }

    pub(super) fn get(&self, id: u64) -> Option<&DeadLetter> {
        self.by_id.get(&id)
    }

    pub(super) fn remove(&mut self, id: u64) -> Option<DeadLetter> {
        let letter = self.by_id.remove(&id)?;
        self.bytes -= size(&letter);
        self.footprint -= footprint(&letter);
        Some(letter)
    }

    pub(super) fn after(&self, id: u64) -> impl Iterator<Item = &DeadLetter> {
        self.by_id.range(id.saturating_add(1)..).map(|(_, letter)| letter)
    }

    /// The given ids, or else all, oldest first.
    pub(super) fn select(&self, ids: Option<&[u64]>) -> Vec<u64> {
        let mut ids = ids.map_or_else(|| self.by_id.keys().copied().collect(), <[u64]>::to_vec);
        ids.sort_unstable();
        ids
    }
}
