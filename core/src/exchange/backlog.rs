//! The ready messages of a queue, in stored order.

use std::collections::{BTreeMap, VecDeque};

use crate::{
    Envelope,
    transport::{RawDelivery, Tag, Timestamp},
};

/// An emptied backlog gives back the room for more entries than this.
const KEPT_CAPACITY: usize = 4_096;

/// One queue's copy of a message.
#[derive(Debug)]
pub(super) struct Entry {
    /// Its place in the stored order.
    pub(super) place: u64,
    pub(super) message: Envelope,
    pub(super) stored_at: Timestamp,
    pub(super) deliveries: u32,
}

impl Entry {
    pub(super) fn tag(&self) -> Tag {
        Tag(self.place, 0)
    }

    pub(super) fn to_delivery(&self) -> RawDelivery {
        RawDelivery::new(self.tag(), self.message.clone(), self.deliveries)
    }
}

#[derive(Debug, Default)]
pub(super) struct Backlog {
    /// Entries that came back from a consumer. Each was once the head, so all precede `fresh`.
    returned: BTreeMap<u64, Entry>,
    fresh: VecDeque<Entry>,
    bytes: u64,
    footprint: u64,
}

impl Backlog {
    pub(super) fn len(&self) -> u64 {
        (self.returned.len() + self.fresh.len()) as u64
    }

    pub(super) fn bytes(&self) -> u64 {
        self.bytes
    }

    pub(super) fn footprint(&self) -> u64 {
        self.footprint
    }

    #[inline]
    pub(super) fn push(&mut self, entry: Entry) {
        self.bytes += entry.message.size();
        self.footprint += entry.message.footprint();
        self.fresh.push_back(entry);
    }

    pub(super) fn put_back(&mut self, entry: Entry) {
        self.bytes += entry.message.size();
        self.footprint += entry.message.footprint();
        self.returned.insert(entry.place, entry);
    }

    pub(super) fn head(&self) -> Option<&Entry> {
        self.returned.first_key_value().map(|(_, entry)| entry).or(self.fresh.front())
    }

    #[inline]
    pub(super) fn pop_if(&mut self, wanted: impl FnOnce(&Entry) -> bool) -> Option<Entry> {
        let entry = if self.returned.is_empty() {
            self.fresh.pop_front_if(|head| wanted(head))?
        } else {
            self.returned.first_entry().filter(|head| wanted(head.get()))?.remove()
        };
        self.bytes -= entry.message.size();
        self.footprint -= entry.message.footprint();
        if self.fresh.is_empty() {
            self.fresh.shrink_to(KEPT_CAPACITY);
        }
        Some(entry)
    }

    /// The entries behind the one at `place`.
    pub(super) fn after(&self, place: u64) -> impl Iterator<Item = &Entry> {
        let first_fresh = self.fresh.partition_point(|entry| entry.place <= place);
        let returned = self.returned.range(place.saturating_add(1)..).map(|(_, entry)| entry);
        returned.chain(self.fresh.range(first_fresh..))
    }
}
