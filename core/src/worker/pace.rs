//! How far ahead of its handler a worker fetches.

use std::time::Duration;

use crate::limits;

/// A worker fetches ahead what it can handle in this time.
const HORIZON: Duration = Duration::from_millis(50);

#[derive(Debug, Default)]
pub(super) struct Pace {
    /// The seconds that the worker needs for each message, as a moving average.
    seconds_each: Option<f32>,
    lookahead: usize,
}

impl Pace {
    /// Notes that a message took `elapsed`, in one of `slots` that run side by side.
    pub(super) fn observe(&mut self, elapsed: Duration, slots: usize) {
        let sample = elapsed.as_secs_f32() / slots as f32;
        let average =
            self.seconds_each.map_or(sample, |average| average + (sample - average) / 8.0);
        self.seconds_each = Some(average);
        let affordable = (HORIZON.as_secs_f32() / average) as usize;
        // One more for each message doubles the window each round, so one lucky message earns little.
        self.lookahead = (self.lookahead + 1).min(affordable).min(limits::PACED_PREFETCH);
    }

    pub(super) fn lookahead(&self) -> usize {
        self.lookahead
    }

    /// Whether so many messages are more than a second of work.
    pub(super) fn is_too_many(&self, messages: usize) -> bool {
        self.seconds_each.is_some_and(|seconds| seconds * messages as f32 > 1.0)
    }
}
