//! Limits on how often something is logged or announced.

use std::{collections::BTreeSet, time::Duration};

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::QueueName;

const PERIOD: Duration = Duration::from_secs(10);
const LINES_PER_PERIOD: u32 = 10;

#[derive(Default)]
pub(super) struct Throttle(Mutex<State>);

#[derive(Default)]
struct State {
    period_began: Option<Instant>,
    lines: u32,
    skipped: u64,
}

impl Throttle {
    /// If a line may be logged now: how many were skipped since the last.
    pub(super) fn admit(&self) -> Option<u64> {
        let now = Instant::now();
        let mut state = self.0.lock();
        if state.period_began.is_none_or(|began| now >= began + PERIOD) {
            (state.period_began, state.lines) = (Some(now), 0);
        }
        if state.lines == LINES_PER_PERIOD {
            state.skipped += 1;
            return None;
        }
        state.lines += 1;
        Some(std::mem::take(&mut state.skipped))
    }
}

/// Lets each queue through once a second.
#[derive(Default)]
pub(super) struct QueueThrottle(Mutex<(Option<Instant>, BTreeSet<QueueName>)>);

impl QueueThrottle {
    pub(super) fn admit(&self, queue: &QueueName) -> bool {
        let now = Instant::now();
        let (period_began, admitted) = &mut *self.0.lock();
        if period_began.is_none_or(|began| now >= began + Duration::from_secs(1)) {
            *period_began = Some(now);
            admitted.clear();
        }
        !admitted.contains(queue) && admitted.insert(queue.clone())
    }
}
