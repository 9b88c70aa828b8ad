//! The attempts that a worker has under way.

use slab::Slab;

use crate::transport::{Tag, TagRange};

#[derive(Debug)]
pub(super) struct Entry {
    /// The job, and its followers.
    pub(super) tags: TagRange,
    pub(super) key: Option<u64>,
    pub(super) bytes: u64,
    pub(super) is_suspect: bool,
    pub(super) state: State,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum State {
    Busy,
    /// It would not be blamed for a crash: its stream's reader has moved on, or it has run for long.
    Idle,
    /// The backend no longer counts it as ours, so its outcome is void.
    Disowned,
    /// Nor may its handler go on.
    Aborted,
}

impl Entry {
    pub(super) fn is_ours(&self) -> bool {
        self.state < State::Disowned
    }
}

/// Each is known by its slot.
#[derive(Debug, Default)]
pub(super) struct Running {
    entries: Slab<Entry>,
    bytes: u64,
    busy: u32,
    idle: u32,
}

impl Running {
    #[inline]
    pub(super) fn len(&self) -> usize {
        self.entries.len()
    }

    pub(super) fn bytes(&self) -> u64 {
        self.bytes
    }

    pub(super) fn is_any_busy(&self) -> bool {
        self.busy > 0
    }

    pub(super) fn idle(&self) -> usize {
        self.idle as usize
    }

    #[inline]
    pub(super) fn are_all_ours(&self) -> bool {
        (self.busy + self.idle) as usize == self.len()
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &Entry> {
        self.entries.iter().map(|(_, entry)| entry)
    }

    pub(super) fn get(&self, slot: usize) -> Option<&Entry> {
        self.entries.get(slot)
    }

    /// Leaves an entry its first message alone.
    pub(super) fn narrow(&mut self, slot: usize, tag: Tag) {
        if let Some(entry) = self.entries.get_mut(slot) {
            entry.tags = tag.into();
        }
    }

    /// Its state and bytes must stay as they are.
    pub(super) fn get_mut(&mut self, slot: usize) -> Option<&mut Entry> {
        self.entries.get_mut(slot)
    }

    /// Takes in one that is not idle.
    #[inline]
    pub(super) fn insert(&mut self, entry: Entry) -> usize {
        self.bytes += entry.bytes;
        self.busy += u32::from(entry.state == State::Busy);
        self.entries.insert(entry)
    }

    #[inline]
    pub(super) fn remove(&mut self, slot: usize) -> Option<Entry> {
        let entry = self.entries.try_remove(slot)?;
        self.bytes -= entry.bytes;
        self.busy -= u32::from(entry.state == State::Busy);
        self.idle -= u32::from(entry.state == State::Idle);
        Some(entry)
    }

    pub(super) fn slots(&self, chosen: impl Fn(&Entry) -> bool) -> Vec<usize> {
        self.entries.iter().filter(|(_, entry)| chosen(entry)).map(|(slot, _)| slot).collect()
    }

    pub(super) fn make_idle(&mut self, slot: usize) {
        if let Some(entry) = self.entries.get_mut(slot).filter(|entry| entry.state == State::Busy) {
            (entry.state, self.busy, self.idle) = (State::Idle, self.busy - 1, self.idle + 1);
        }
    }

    /// Moves all on to `state`, which is [`State::Disowned`] or later.
    pub(super) fn disown(&mut self, state: State) {
        self.entries.iter_mut().for_each(|(_, entry)| entry.state = entry.state.max(state));
        (self.busy, self.idle) = (0, 0);
    }
}
