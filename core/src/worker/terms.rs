//! What a worker does about its queue's partitions and pauses.

use std::time::Instant;

use super::{Intake, Worker};
use crate::{PartitionBy, Result, transport::Terms};

#[derive(Debug)]
pub(super) struct Partitioned {
    pub(super) by: PartitionBy,
    /// Whether it has a message to start, and cannot be sure that its session lives.
    is_in_doubt: bool,
}

impl Worker {
    /// It fails if its options cannot go with them.
    pub(crate) fn accept_terms(&mut self, Terms { partition_by, paused, .. }: Terms) -> Result<()> {
        self.options.check(partition_by.is_some(), false)?;
        if partition_by.as_ref() != self.partitioned.as_ref().map(|it| &it.by) {
            self.partitioned =
                partition_by.map(|by| Box::new(Partitioned { by, is_in_doubt: false }));
        }
        if paused && self.intake < Intake::Paused {
            self.intake = Intake::Paused;
            self.hand_back();
        } else if !paused && self.intake == Intake::Paused {
            self.intake = Intake::Rewinding;
        }
        Ok(())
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
        self.confirmed_at = Some(asked);
        self.partitioned.iter_mut().for_each(|it| it.is_in_doubt = false);
    }

    /// After a lapse another consumer has its partitions, so it starts nothing while there may have been
    /// one. A heartbeat can be half the liveness limit older than the last answer.
    #[inline]
    pub(super) fn check_session(&mut self, now: Instant) {
        if let Some(partitioned) = &mut self.partitioned {
            let is_fresh = self.confirmed_at.is_some_and(|at| now < at + self.options.liveness / 3);
            partitioned.is_in_doubt = !is_fresh && self.schedule.has_ready(now);
        }
    }

    #[inline]
    pub(crate) fn is_in_doubt(&self) -> bool {
        self.partitioned.as_ref().is_some_and(|it| it.is_in_doubt)
    }
}
