//! The sessions that are declaring their queues again, and what that means for publishes.

use std::collections::BTreeMap;

use crate::{
    Result, limits,
    transport::{Timestamp, held_for_restoring},
};

/// Since when each has been at it.
#[derive(Debug, Default)]
pub(super) struct Restoring(BTreeMap<u64, Timestamp>);

impl Restoring {
    /// One that has to begin again gets no more time.
    pub(super) fn begin(&mut self, now: Timestamp, session: u64) {
        self.0.entry(session).or_insert(now);
    }

    pub(super) fn end(&mut self, session: u64) {
        self.0.remove(&session);
    }

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn check_hold(&self, now: Timestamp) -> Result<()> {
        let holds = |&since: &Timestamp| now.since(since) < limits::RESTORE_HOLD;
        if self.0.values().any(holds) { Err(held_for_restoring()) } else { Ok(()) }
    }
}
