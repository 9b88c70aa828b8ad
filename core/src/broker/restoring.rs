//! The sessions that are declaring their queues again, and what that means for publishes.

use std::collections::BTreeMap;

use crate::{
    Result, limits,
    transport::{Timestamp, held_for_restoring},
};

#[derive(Debug, Default)]
pub(super) struct Restoring {
    /// Since when each has been at it.
    sessions: BTreeMap<u64, Timestamp>,
    /// When the first of them said that state was lost.
    state_lost: Option<Timestamp>,
}

impl Restoring {
    /// One that has to begin again gets no more time.
    pub(super) fn begin(&mut self, now: Timestamp, session: u64) {
        self.sessions.entry(session).or_insert(now);
    }

    pub(super) fn end(&mut self, session: u64) {
        self.sessions.remove(&session);
    }

    pub(super) fn note_lost_state(&mut self, now: Timestamp) {
        self.state_lost.get_or_insert(now);
    }

    pub(super) fn state_lost(&self) -> Option<Timestamp> {
        self.state_lost
    }

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.sessions.is_empty()
    }

    pub(super) fn check_hold(&self, now: Timestamp) -> Result<()> {
        let holds = |&since: &Timestamp| now.since(since) < limits::RESTORE_HOLD;
        if self.sessions.values().any(holds) { Err(held_for_restoring()) } else { Ok(()) }
    }
}
