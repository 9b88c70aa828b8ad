//! The dead letters of one queue.

use std::{collections::BTreeMap, time::Duration};

use crate::{DeadLetter, Envelope, Failure, transport::Timestamp};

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

    pub(super) fn push(
        &mut self,
        now: Timestamp,
        message: Envelope,
        failure: Failure,
        ttl: Option<Duration>,
    ) {
        self.last_id += 1;
        let mut letter = DeadLetter::new(self.last_id, message, failure, now);
        letter.ttl = ttl;
        self.bytes += size(&letter);
        self.footprint += footprint(&letter);
        self.by_id.insert(letter.id, letter);
    }

    /// Drops the oldest, but never the newest, until the rest fit. Returns how many went.
    pub(super) fn trim(&mut self, capacity: u64, max_bytes: u64) -> u64 {
        let before = self.len();
        while self.len() > 1
            && (self.len() > capacity || self.bytes > max_bytes)
            && let Some(&oldest) = self.by_id.keys().next()
        {
            self.remove(oldest);
        }
        before - self.len()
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
