//! What a worker does about its queue's partitions and pauses.

use std::time::{Duration, Instant};

use super::{Intake, Worker};
use crate::{PartitionBy, Result, transport::Terms};

#[derive(Debug)]
pub(super) struct Partitioned {
    pub(super) by: PartitionBy,
    /// How many partitions share its window.
    pub(super) own: u32,
    /// When its session was last known to live.
    confirmed_at: Option<Instant>,
    /// Whether it has a message to start, and cannot be sure that its session lives.
    is_in_doubt: bool,
    /// How long the backend took, when it was last asked about that.
    round_trip: Duration,
}

impl Worker {
    /// It fails if its options cannot go with them.
    pub(crate) fn accept_terms(&mut self, terms: Terms) -> Result<()> {
        let Terms { partition_by, own_partitions: own, paused, .. } = terms;
        self.options.check(partition_by.is_some(), false)?;
        if partition_by.as_ref() != self.partitioned.as_ref().map(|it| &it.by) {
            let (confirmed_at, is_in_doubt, round_trip) = Default::default();
            self.partitioned = partition_by
                .map(|by| Box::new(Partitioned { by, own, confirmed_at, is_in_doubt, round_trip }));
        }
        let before =
            self.partitioned.as_mut().map_or(own, |it| std::mem::replace(&mut it.own, own));
        // What comes with these terms may have been pushed under a larger share.
        if before != own && (self.waiting() > 0 || (1..own).contains(&before)) {
            self.share_window_anew();
        }
        if paused && self.intake < Intake::Paused {
            (self.intake, self.is_stalled) = (Intake::Paused, false);
            self.hand_back();
        } else if !paused && self.intake == Intake::Paused {
            self.intake = Intake::Rewinding;
        }
        Ok(())
    }

    /// Hands back all that it has not started, so that partitions move soon, and the backlog of a stuck
    /// key leaves room for those that it gains.
    fn share_window_anew(&mut self) {
        if self.intake == Intake::Open {
            let pausing = self.schedule.take_pausing();
            self.rewind();
            for (job, due) in pausing {
                self.schedule.pause(job, due, self.partitioned.as_ref().map(|it| &it.by));
            }
        }
    }

    /// It fails if its options cannot go with such a queue.
    pub(crate) fn declared(&mut self, is_partitioned: bool, is_single_active: bool) -> Result<()> {
        self.is_single_active = is_single_active;
        self.options.check(is_partitioned, is_single_active)
    }

    #[inline]
    pub(crate) fn is_partitioned(&self) -> bool {
        self.partitioned.is_some()
    }

    /// Notes that the backend has answered a call that was made at this time.
    #[inline]
    pub(crate) fn confirm_session(&mut self, asked: Instant) {
        if let Some(it) = &mut self.partitioned {
            (it.confirmed_at, it.is_in_doubt) = (Some(asked), false);
        }
    }

    /// The same for a call that was made for that purpose. A link that is always slow is allowed for,
    /// or no answer would ever be fresh. One late answer may mean that this process stood still.
    pub(crate) fn confirm_session_after(&mut self, asked: Instant, took: Duration) {
        let earlier =
            self.partitioned.as_mut().map(|it| std::mem::replace(&mut it.round_trip, took));
        self.confirm_session(asked + took.min(earlier.unwrap_or_default()));
    }

    /// After a lapse another consumer has its partitions, so it starts nothing while there may have been
    /// one. A heartbeat can be half the liveness limit older than the last answer. Returns when to check
    /// again.
    #[inline]
    pub(super) fn check_session(&mut self, now: Instant) -> Option<Instant> {
        let partitioned = self.partitioned.as_mut()?;
        let stale_at = partitioned.confirmed_at.map(|at| at + self.options.liveness / 3);
        let stale_at = stale_at.filter(|&at| now < at);
        let has_ready = self.has_waiting_batch || self.schedule.has_ready(now);
        partitioned.is_in_doubt = has_ready && stale_at.is_none();
        stale_at.filter(|_| has_ready)
    }

    #[inline]
    pub(crate) fn is_in_doubt(&self) -> bool {
        self.partitioned.as_ref().is_some_and(|it| it.is_in_doubt)
    }
}
