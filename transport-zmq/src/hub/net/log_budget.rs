//! How many warnings the peers of one port can cause. A ZeroMQ socket that is turned away comes back
//! ten times a second.

use std::time::{Duration, Instant};

const BURST: u32 = 30;
/// After a burst, one more warning is earned in this time.
const PACE: Duration = Duration::from_secs(1);

pub(super) struct LogBudget {
    /// When all the warnings so far will have been earned.
    paid_at: Instant,
    skipped: u64,
}

impl LogBudget {
    pub(super) fn new(now: Instant) -> Self {
        Self { paid_at: now, skipped: 0 }
    }

    /// If a warning may be logged: how many were skipped before it.
    pub(super) fn spend(&mut self, now: Instant) -> Option<u64> {
        let paid_at = self.paid_at.max(now) + PACE;
        if paid_at > now + PACE * BURST {
            self.skipped += 1;
            return None;
        }
        self.paid_at = paid_at;
        Some(std::mem::take(&mut self.skipped))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_is_cut_short_and_counted_in_the_next_warning() {
        let start = Instant::now();
        let mut budget = LogBudget::new(start);
        let flood = start + 1_000 * PACE;
        assert_eq!((0..100).filter_map(|_| budget.spend(flood)).count(), 30);
        assert_eq!(budget.spend(flood + PACE), Some(70));
        assert_eq!(budget.spend(flood + PACE), None);
    }
}
