//! How a durable queue reports its changes, and takes back what was saved.

use super::Queue;
use crate::{
    Counters, Error, ErrorKind, QueueSpec, Result,
    exchange::{
        changes::{Change, Item, QueueChanges, Totals},
        ready::lane_of,
    },
    timestamp::Timestamp,
};

/// What has happened since its changes were last taken.
#[derive(Debug, Default)]
pub(super) struct QueueLog {
    changes: Vec<Change>,
    has_new_spec: bool,
    counters_then: Counters,
    /// Whether its exchange knows that there is something to take.
    is_listed: bool,
}

impl Queue {
    pub(in crate::exchange) fn make_durable(&mut self) {
        self.log = Some(Box::default());
    }

    #[inline]
    pub(in crate::exchange) fn is_durable(&self) -> bool {
        self.log.is_some()
    }

    #[inline]
    pub(super) fn record(&mut self, change: impl FnOnce() -> Change) {
        if let Some(log) = &mut self.log {
            log.changes.push(change());
        }
    }

    pub(in crate::exchange) fn record_new_spec(&mut self) {
        self.log.iter_mut().for_each(|log| log.has_new_spec = true);
    }

    /// Says yes once for all the changes until they are taken.
    pub(in crate::exchange) fn list_as_changed(&mut self) -> bool {
        let Some(log) = self.log.as_mut().filter(|log| !log.is_listed) else { return false };
        log.is_listed =
            !log.changes.is_empty() || log.has_new_spec || log.counters_then != self.counters;
        log.is_listed
    }

    pub(in crate::exchange) fn take_changes(&mut self, spec: &QueueSpec) -> Option<QueueChanges> {
        let next = QueueLog { counters_then: self.counters, ..QueueLog::default() };
        let log = std::mem::replace(self.log.as_deref_mut().filter(|log| log.is_listed)?, next);
        Some(QueueChanges {
            name: self.name.clone(),
            spec: log.has_new_spec.then(|| spec.clone()),
            totals: Totals { counters: self.counters, last_dead_letter: self.dead.last_id() },
            changes: log.changes,
        })
    }

    /// Fills a new queue. Whoever held any of its messages is gone, and has abandoned them.
    pub(in crate::exchange) fn load(
        &mut self,
        now: Timestamp,
        totals: Totals,
        items: Vec<Item>,
    ) -> Result<()> {
        let saved = QueueLog { counters_then: totals.counters, ..QueueLog::default() };
        (self.counters, self.log) = (totals.counters, Some(Box::new(saved)));
        self.dead.skip_ids(totals.last_dead_letter);
        let mut exhausted = Vec::new();
        for item in items {
            match item {
                Item::Queued(run, lifetime) => {
                    if !self.ready.has_lane(lane_of(run.tags().first)) {
                        return Err(self.inconsistent("a message in a lane that it lacks"));
                    }
                    let is_alone = lifetime.is_some();
                    lifetime.into_iter().for_each(|it| self.timed().watch(run.tags().first, *it));
                    if self.may_deliver_again(&run) {
                        self.ready.restore(run, is_alone);
                    } else {
                        exhausted.push(run);
                    }
                }
                Item::Scheduled(slot, entry) => self.timed().schedule.insert_at(slot, entry),
                Item::Dead(letter) => self.dead.insert(*letter),
                Item::Remembered(id, until) => self.timed().ids.insert(id, until),
            }
        }
        exhausted.into_iter().for_each(|run| self.abandon(now, run));
        if !self.counters.add_up_to(self.occupancy().messages) {
            return Err(self.inconsistent("not the messages that its counters say"));
        }
        Ok(())
    }

    fn inconsistent(&self, what: &str) -> Error {
        Error::new(ErrorKind::Backend, format!("the queue {:?} has {what}", self.name))
    }
}
