//! The sessions that are declaring their queues again, and what that means for publishes.

use std::collections::{BTreeMap, BTreeSet};

use crate::{
    QueueName, Result, limits,
    transport::{Timestamp, held_for_restoring},
};

#[derive(Debug, Default)]
pub(super) struct Restoring {
    /// Since when each has been at it.
    sessions: BTreeMap<u64, Timestamp>,
    /// When the first of them said that state was lost.
    state_lost: Option<Timestamp>,
    awaited: Option<Awaited>,
}

/// The private queues from before a restart that have yet to be declared again.
#[derive(Debug, Default)]
struct Awaited {
    queues: BTreeSet<QueueName>,
    /// When clients could first have come, which is not while the broker is loaded.
    since: Option<Timestamp>,
    last_declared: Timestamp,
}

impl Awaited {
    fn holds(&mut self, now: Timestamp) -> bool {
        let since = *self.since.get_or_insert(now);
        !self.queues.is_empty()
            && (since..since.plus(limits::RESTORE_HOLD)).contains(&now)
            && now.since(self.last_declared.max(since)) < limits::TIME_TO_RETURN
    }
}

impl Restoring {
    /// One that has to begin again gets no more time.
    pub(super) fn begin(&mut self, now: Timestamp, session: u64) {
        self.sessions.entry(session).or_insert(now);
    }

    pub(super) fn end(&mut self, session: u64) {
        self.sessions.remove(&session);
    }

    pub(super) fn await_queue(&mut self, queue: QueueName) {
        self.awaited.get_or_insert_default().queues.insert(queue);
    }

    /// The queues that are waited for no longer.
    pub(super) fn take_overdue(&mut self, now: Timestamp) -> BTreeSet<QueueName> {
        self.awaited.take_if(|awaited| !awaited.holds(now)).unwrap_or_default().queues
    }

    pub(super) fn note_declared(&mut self, now: Timestamp, queue: &QueueName) {
        if let Some(awaited) = &mut self.awaited
            && awaited.queues.remove(queue)
        {
            awaited.last_declared = now;
        }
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

    pub(super) fn check_hold(&mut self, now: Timestamp) -> Result<()> {
        let awaits = self.awaited.as_mut().is_some_and(|awaited| awaited.holds(now));
        let holds = |&since: &Timestamp| now.since(since) < limits::RESTORE_HOLD;
        if awaits || self.sessions.values().any(holds) { Err(held_for_restoring()) } else { Ok(()) }
    }
}
