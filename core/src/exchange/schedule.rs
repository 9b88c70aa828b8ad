//! The messages of one queue that are not due yet.

use std::{
    collections::{BTreeMap, BTreeSet},
    hash::{BuildHasher, RandomState},
    ops::Bound::{Excluded, Unbounded},
    time::Duration,
};

use serde::{Deserialize, Serialize};

use super::{lifetimes::Lifetime, load::Load};
use crate::{Envelope, Failure, MessageId, Scheduled, duration, timestamp::Timestamp};

/// Roughly what the two trees take for each message.
const ENTRY_BYTES: u64 = 100;

/// A due time, and a serial that keeps stored order among equal ones.
pub(crate) type Slot = (Timestamp, u64);

#[derive(Clone, Debug)]
pub(crate) struct Entry {
    pub(crate) message: Envelope,
    /// Boxed, because a message that is only delayed has none.
    pub(crate) origin: Option<Box<Origin>>,
}

/// How a message came to be scheduled. Stores have it in this form.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Origin {
    Published {
        #[serde(with = "duration")]
        ttl: Option<Duration>,
        #[serde(with = "duration")]
        once: Option<Duration>,
        series: Option<MessageId>,
    },
    Deferred {
        lifetime: Lifetime,
        deliveries: u32,
    },
}

impl Entry {
    pub(super) fn series(&self) -> Option<&MessageId> {
        match self.origin.as_deref()? {
            Origin::Published { series, .. } => series.as_ref(),
            Origin::Deferred { .. } => None,
        }
    }

    /// What it is cancelled by.
    fn name(&self) -> &MessageId {
        self.series().unwrap_or(self.message.id())
    }

    fn failure(&self) -> Option<&Failure> {
        match self.origin.as_deref()? {
            Origin::Published { .. } => None,
            Origin::Deferred { lifetime, .. } => lifetime.failure.as_ref(),
        }
    }

    fn load(&self) -> Load {
        let origin = self.origin.as_ref().map_or(0, |_| size_of::<Origin>());
        let texts = self.failure().map_or(0, |it| it.reason.len())
            + self.series().map_or(0, MessageId::len);
        let mut load = Load::of_message(&self.message);
        load.footprint += ENTRY_BYTES + (origin + texts) as u64;
        load
    }
}

/// It has trees and no hash table, which would stop the exchange each time that it grew.
#[derive(Debug, Default)]
pub(super) struct Schedule {
    entries: BTreeMap<Slot, Entry>,
    by_name: BTreeSet<(u64, Slot)>,
    hasher: RandomState,
    last_serial: u64,
    load: Load,
    retrying: u64,
    last_reason: String,
}

impl Schedule {
    #[inline]
    pub(super) fn load(&self) -> Load {
        self.load
    }

    /// How many wait for a retry, and the error of the last that began to.
    pub(super) fn retrying(&self) -> (u64, Option<&str>) {
        (self.retrying, (self.retrying > 0).then_some(&self.last_reason))
    }

    pub(super) fn next_due(&self) -> Option<Timestamp> {
        self.entries.first_key_value().map(|(&(due, _), _)| due)
    }

    pub(super) fn next_slot(&self, due: Timestamp) -> Slot {
        (due, self.last_serial + 1)
    }

    pub(super) fn insert_at(&mut self, slot: Slot, entry: Entry) {
        self.last_serial = self.last_serial.max(slot.1);
        self.load += entry.load();
        if let Some(failure) = entry.failure() {
            self.retrying += 1;
            self.last_reason.clone_from(&failure.reason);
        }
        self.by_name.insert((self.hasher.hash_one(entry.name()), slot));
        self.entries.insert(slot, entry);
    }

    pub(super) fn remove(&mut self, slot: Slot) -> Option<Entry> {
        let entry = self.entries.remove(&slot)?;
        self.by_name.remove(&(self.hasher.hash_one(entry.name()), slot));
        self.load -= entry.load();
        self.retrying -= u64::from(entry.failure().is_some());
        Some(entry)
    }

    /// The first slot, if that is due.
    pub(super) fn first_due(&self, now: Timestamp) -> Option<Slot> {
        self.entries.keys().next().copied().filter(|&(due, _)| due <= now)
    }

    /// Those that are cancelled by this name.
    pub(super) fn named(&self, name: &MessageId) -> impl Iterator<Item = (Slot, &Entry)> {
        let hash = self.hasher.hash_one(name);
        let from = self.by_name.range((hash, Slot::default())..);
        let found = from.take_while(move |(other, _)| *other == hash);
        found
            .filter_map(|(_, slot)| Some((*slot, self.entries.get(slot)?)))
            .filter(move |(_, entry)| entry.name() == name)
    }

    pub(super) fn after(&self, slot: Option<Slot>) -> impl Iterator<Item = Scheduled> {
        self.entries.range((slot.map_or(Unbounded, Excluded), Unbounded)).map(
            |(&(due, serial), entry)| {
                Scheduled::new(due, serial, entry.message.clone(), entry.failure().cloned())
            },
        )
    }
}
