//! What a queue knows of those ready and held messages that have a ttl of their own, or were deferred.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use crate::{Failure, timestamp::Timestamp};

/// Roughly what the two trees, and the backlog's, take for each message.
const ENTRY_BYTES: u64 = 300;

#[derive(Clone, Debug)]
pub(super) struct Lifetime {
    pub(super) first_due: Timestamp,
    pub(super) ttl: Option<Duration>,
    pub(super) failure: Option<Failure>,
}

impl Lifetime {
    pub(super) fn new(first_due: Timestamp, ttl: Option<Duration>) -> Self {
        Self { first_due, ttl, failure: None }
    }

    /// When it expires in a queue with this ttl.
    pub(super) fn end(&self, queue_ttl: Option<Duration>) -> Option<Timestamp> {
        self.ttl.into_iter().chain(queue_ttl).min().map(|ttl| self.first_due.plus(ttl))
    }

    fn footprint(&self) -> u64 {
        ENTRY_BYTES + self.failure.as_ref().map_or(0, |failure| failure.reason.len() as u64)
    }
}

/// Each by its message's place in the backlog.
#[derive(Debug, Default)]
pub(super) struct Lifetimes {
    /// With when it is to be looked at, if at all.
    by_place: BTreeMap<u64, (Lifetime, Option<Timestamp>)>,
    by_end: BTreeSet<(Timestamp, u64)>,
    footprint: u64,
}

impl Lifetimes {
    #[inline]
    pub(super) fn footprint(&self) -> u64 {
        self.footprint
    }

    pub(super) fn get(&self, place: u64) -> Option<&Lifetime> {
        self.by_place.get(&place).map(|(lifetime, _)| lifetime)
    }

    pub(super) fn insert(&mut self, place: u64, lifetime: Lifetime, end: Option<Timestamp>) {
        self.footprint += lifetime.footprint();
        self.by_end.extend(end.map(|end| (end, place)));
        self.by_place.insert(place, (lifetime, end));
    }

    pub(super) fn remove(&mut self, place: u64) -> Option<Lifetime> {
        let (lifetime, end) = self.by_place.remove(&place)?;
        self.footprint -= lifetime.footprint();
        end.map(|end| self.by_end.remove(&(end, place)));
        Some(lifetime)
    }

    /// The first to be looked at, and when.
    pub(super) fn first_end(&self) -> Option<(Timestamp, u64)> {
        self.by_end.first().copied()
    }
}
