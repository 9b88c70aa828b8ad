//! What a queue knows of those ready and held messages that have a ttl of their own, or were deferred.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use serde::{Deserialize, Serialize};

use crate::{Failure, duration, timestamp::Timestamp, transport::Tag};

/// Roughly what the two trees, and the backlog's, take for each message.
const ENTRY_BYTES: u64 = 300;

/// Stores have it in this form.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Lifetime {
    pub(super) first_due: Timestamp,
    #[serde(with = "duration")]
    pub(super) ttl: Option<Duration>,
    pub(super) failure: Option<Failure>,
    pub(super) undecodable_since: Option<Timestamp>,
}

impl Lifetime {
    pub(super) fn new(first_due: Timestamp, ttl: Option<Duration>) -> Self {
        Self { first_due, ttl, failure: None, undecodable_since: None }
    }

    /// When it expires in a queue with this ttl.
    pub(super) fn end(&self, queue_ttl: Option<Duration>) -> Option<Timestamp> {
        self.ttl.into_iter().chain(queue_ttl).min().map(|ttl| self.first_due.plus(ttl))
    }

    fn footprint(&self) -> u64 {
        ENTRY_BYTES + self.failure.as_ref().map_or(0, |failure| failure.reason.len() as u64)
    }
}

/// Each by its message's tag.
#[derive(Debug, Default)]
pub(super) struct Lifetimes {
    /// With when it is to be looked at, if at all.
    by_tag: BTreeMap<Tag, (Lifetime, Option<Timestamp>)>,
    by_end: BTreeSet<(Timestamp, Tag)>,
    footprint: u64,
}

impl Lifetimes {
    #[inline]
    pub(super) fn footprint(&self) -> u64 {
        self.footprint
    }

    pub(super) fn get(&self, tag: Tag) -> Option<&Lifetime> {
        self.by_tag.get(&tag).map(|(lifetime, _)| lifetime)
    }

    pub(super) fn insert(&mut self, tag: Tag, lifetime: Lifetime, end: Option<Timestamp>) {
        self.footprint += lifetime.footprint();
        self.by_end.extend(end.map(|end| (end, tag)));
        self.by_tag.insert(tag, (lifetime, end));
    }

    pub(super) fn remove(&mut self, tag: Tag) -> Option<Lifetime> {
        let (lifetime, end) = self.by_tag.remove(&tag)?;
        self.footprint -= lifetime.footprint();
        end.map(|end| self.by_end.remove(&(end, tag)));
        Some(lifetime)
    }

    /// The first to be looked at, and when.
    pub(super) fn first_end(&self) -> Option<(Timestamp, Tag)> {
        self.by_end.first().copied()
    }
}
