//! What a caller can wait for, short of a subscription's end.

use super::{Phase, Subscriber};

/// The outcomes that there were at some moment, by the report that will have the last of them.
#[derive(Clone, Copy, Debug)]
pub(crate) struct FlushMark(u64);

impl Subscriber {
    pub(crate) fn mark_outcomes(&self) -> FlushMark {
        let open = [!self.unconfirmed.outcomes.is_empty(), self.worker.has_report()];
        FlushMark(self.reports + open.into_iter().map(u64::from).sum::<u64>())
    }

    /// Whether the backend has those outcomes. If they were the last that it had to wait for before it
    /// leaves, it must have left too.
    pub(crate) fn has_flushed(&self, mark: FlushMark) -> bool {
        let has_none = self.unconfirmed.outcomes.is_empty() && !self.worker.has_report();
        let is_leaving = self.stop.is_some() && self.is_resting();
        self.phase == Phase::Finished || (!is_leaving && (has_none || self.reports >= mark.0))
    }

    /// Whether the backend has had the chance to hand it a message.
    pub(crate) fn has_leased(&self) -> bool {
        self.has_leased
    }
}
