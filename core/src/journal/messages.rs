//! The table of messages: each is written when its first copy comes, and deleted after its last.

use std::{collections::VecDeque, ops::RangeInclusive};

use hashbrown::HashMap;

use super::rows::{Table, Tables, encode, ranges};
use crate::{Envelope, Result};

/// What one transaction deletes beyond what it adds. That bounds the room that it needs on a full disk.
const DELETED_MESSAGES: u64 = 4_096;
/// What a range counts for beyond its length, since it may have a page to itself.
const RANGE_COST: u64 = 32;

/// One queue's hold on a message. It is given back with [`Messages::release`].
#[derive(Debug)]
pub(super) struct Reference {
    pub(super) id: u64,
    /// Keeps the address from being another message's.
    pub(super) message: Envelope,
}

#[derive(Debug, Default)]
pub(super) struct Messages {
    last_id: u64,
    /// By address: the id, and how many references there are.
    known: HashMap<usize, (u64, u64)>,
    unwritten: Vec<Reference>,
    /// Those that lost their last reference since the last write. They may have got another.
    released: Vec<Reference>,
    garbage: VecDeque<RangeInclusive<u64>>,
}

impl Messages {
    /// Takes what was loaded, by rising id, each with its count of references.
    pub(super) fn load(&mut self, all: &[(Reference, u64)]) {
        self.last_id = all.last().map_or(0, |(last, _)| last.id);
        self.known.reserve(all.len());
        let used = all.iter().filter(|(_, count)| *count > 0);
        self.known.extend(used.map(|(it, count)| (it.message.address(), (it.id, *count))));
        self.garbage.extend(ranges(all.iter().filter(|it| it.1 == 0).map(|(it, _)| it.id)));
    }

    pub(super) fn refer(&mut self, message: &Envelope) -> Reference {
        let (id, count) = self.known.entry(message.address()).or_insert_with(|| {
            self.last_id += 1;
            self.unwritten.push(Reference { id: self.last_id, message: message.clone() });
            (self.last_id, 0)
        });
        *count += 1;
        Reference { id: *id, message: message.clone() }
    }

    pub(super) fn release(&mut self, reference: Reference) {
        if let Some((_, count)) = self.known.get_mut(&reference.message.address()) {
            *count -= 1;
            self.released.extend((*count == 0).then_some(reference));
        }
    }

    pub(super) fn has_garbage(&self) -> bool {
        !self.garbage.is_empty()
    }

    pub(super) fn write(&mut self, tables: &mut impl Tables) -> Result<()> {
        let mut unused = Vec::new();
        for Reference { id, message } in std::mem::take(&mut self.released) {
            if self.known.get(&message.address()) == Some(&(id, 0)) {
                self.known.remove(&message.address());
                unused.push(id);
            }
        }
        unused.sort_unstable();
        let mut unwritten = std::mem::take(&mut self.unwritten);
        unwritten.retain(|it| unused.binary_search(&it.id).is_err());
        self.garbage.extend(ranges(unused));
        if self.known.len() < self.known.capacity() / 8 {
            self.known.shrink_to(2 * self.known.len().max(DELETED_MESSAGES as usize));
        }

        // First, so that the new rows can have their pages.
        self.delete_garbage(DELETED_MESSAGES + (1 + RANGE_COST) * unwritten.len() as u64, tables)?;
        let mut body = Vec::new();
        for Reference { id, message } in unwritten {
            encode(&message, &mut body)?;
            tables.put(Table::Messages, id, &body)?;
        }
        Ok(())
    }

    fn delete_garbage(&mut self, mut budget: u64, tables: &mut impl Tables) -> Result<()> {
        while budget > 0
            && let Some((first, last)) = self.garbage.pop_front().map(RangeInclusive::into_inner)
        {
            let end = last.min(first + budget);
            if end < last {
                self.garbage.push_front(end + 1..=last);
            }
            tables.delete(Table::Messages, first..=end)?;
            budget = budget.saturating_sub(RANGE_COST + end - first + 1);
        }
        Ok(())
    }
}
