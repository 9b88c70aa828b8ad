//! Limits on how often something is logged or announced.

use std::{
    collections::BTreeSet,
    time::{Duration, Instant},
};

use crate::QueueName;

const PERIOD: Duration = Duration::from_secs(10);
const LINES_PER_PERIOD: u32 = 10;

/// Lets ten lines through in ten seconds.
#[derive(Debug, Default)]
pub struct Throttle {
    period_began: Option<Instant>,
    lines: u32,
    skipped: u64,
}

impl Throttle {
    /// If a line may be logged now: how many were skipped since the last.
    pub fn admit(&mut self, now: Instant) -> Option<u64> {
        if self.period_began.is_none_or(|began| now >= began + PERIOD) {
            (self.period_began, self.lines) = (Some(now), 0);
        }
        if self.lines == LINES_PER_PERIOD {
            self.skipped += 1;
            return None;
        }
        self.lines += 1;
        Some(std::mem::take(&mut self.skipped))
    }
}

/// Lets each queue through once a second.
#[derive(Debug, Default)]
pub(crate) struct QueueThrottle {
    period_began: Option<Instant>,
    admitted: BTreeSet<QueueName>,
}

impl QueueThrottle {
    pub(crate) fn admit(&mut self, now: Instant, queue: &QueueName) -> bool {
        if self.period_began.is_none_or(|began| now >= began + Duration::from_secs(1)) {
            self.period_began = Some(now);
            self.admitted.clear();
        }
        !self.admitted.contains(queue) && self.admitted.insert(queue.clone())
    }
}
