//! The ids that a queue has taken with `once`, each until its window is over.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use crate::{MessageId, limits, timestamp::Timestamp};

/// Roughly what an id takes beyond its text.
const ENTRY_BYTES: u64 = 120;

#[derive(Debug, Default)]
pub(super) struct RememberedIds {
    until: BTreeMap<Arc<str>, Timestamp>,
    by_end: BTreeSet<(Timestamp, Arc<str>)>,
    footprint: u64,
}

impl RememberedIds {
    pub(super) fn len(&self) -> u64 {
        self.until.len() as u64
    }

    #[inline]
    pub(super) fn footprint(&self) -> u64 {
        self.footprint
    }

    pub(super) fn contains(&self, now: Timestamp, id: &MessageId) -> bool {
        id.with_str(|id| self.until.get(id)).is_some_and(|&until| until > now)
    }

    pub(super) fn insert(&mut self, id: &MessageId, until: Timestamp) {
        let id: Arc<str> = id.with_str(|id| id.into());
        self.remove_text(&id);
        self.footprint += ENTRY_BYTES + id.len() as u64;
        self.until.insert(Arc::clone(&id), until);
        self.by_end.insert((until, id));
    }

    pub(super) fn remove(&mut self, id: &MessageId) {
        id.with_str(|id| self.remove_text(id));
    }

    fn remove_text(&mut self, id: &str) {
        if let Some((id, until)) = self.until.remove_entry(id) {
            self.footprint -= ENTRY_BYTES + id.len() as u64;
            self.by_end.remove(&(until, id));
        }
    }

    /// When the first window is over.
    pub(super) fn first_end(&self) -> Option<Timestamp> {
        self.by_end.first().map(|&(until, _)| until)
    }

    /// Forgets the id of that window.
    pub(super) fn pop_first(&mut self) {
        self.by_end.first().cloned().into_iter().for_each(|(_, id)| self.remove_text(&id));
    }

    /// Forgets one id, and says whether that was early. Many long windows must not crowd out a short one.
    pub(super) fn make_room(&mut self, now: Timestamp) -> bool {
        let is_early = self.first_end().is_some_and(|end| end > now);
        let beyond_short = now.plus(limits::SHORT_WINDOW + Duration::from_micros(1));
        let long = self.by_end.range((beyond_short, Arc::default())..).next();
        match long.filter(|_| is_early).cloned() {
            Some((_, id)) => self.remove_text(&id),
            None => self.pop_first(),
        }
        is_early
    }
}
