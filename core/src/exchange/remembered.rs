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

    pub(super) fn insert(&mut self, id: Arc<str>, until: Timestamp) {
        self.remove(&id);
        self.footprint += ENTRY_BYTES + id.len() as u64;
        self.until.insert(Arc::clone(&id), until);
        self.by_end.insert((until, id));
    }

    pub(super) fn remove(&mut self, id: &str) -> Option<Arc<str>> {
        let (id, until) = self.until.remove_entry(id)?;
        self.footprint -= ENTRY_BYTES + id.len() as u64;
        self.by_end.take(&(until, id)).map(|(_, id)| id)
    }

    /// When the first window is over.
    pub(super) fn first_end(&self) -> Option<Timestamp> {
        self.by_end.first().map(|&(until, _)| until)
    }

    /// The id of that window, if it is over.
    pub(super) fn first_ended(&self, now: Timestamp) -> Option<Arc<str>> {
        self.by_end.first().filter(|(end, _)| *end <= now).map(|(_, id)| Arc::clone(id))
    }

    /// The id that makes room for another, with its end. Many long windows must not crowd out a short one.
    pub(super) fn first_to_forget(&self, now: Timestamp) -> Option<(Timestamp, Arc<str>)> {
        let first = self.by_end.first()?;
        let beyond_short = now.plus(limits::SHORT_WINDOW + Duration::from_micros(1));
        let long = self.by_end.range((beyond_short, Arc::default())..).next();
        Some(long.filter(|_| first.0 > now).unwrap_or(first).clone())
    }
}
