//! How far ahead of its handler a worker fetches.

use crate::limits;

/// A worker fetches ahead what it can handle in this time.
const HORIZON_NANOS: u64 = 50_000_000;
/// More work than this is too much to sit on.
const HOARD_NANOS: u64 = 1_000_000_000;

#[derive(Debug, Default)]
pub(super) struct Pace {
    /// How long one run takes, as a moving average.
    nanos_each: Option<u64>,
    lookahead: usize,
}

impl Pace {
    /// Notes that a message took `sample` nanoseconds, in one of `slots` that run side by side.
    #[inline]
    pub(super) fn observe(&mut self, sample: u64, slots: usize) {
        let average = self.nanos_each.map_or(sample, |average| average - average / 8 + sample / 8);
        self.nanos_each = Some(average);
        // One more for each message doubles the window each round, so one lucky message earns little.
        self.lookahead = (self.lookahead + 1).min(limits::PACED_PREFETCH);
        if self.takes_longer(self.lookahead, slots, HORIZON_NANOS) {
            self.lookahead = (HORIZON_NANOS * slots as u64 / average) as usize;
        }
    }

    fn takes_longer(&self, messages: usize, slots: usize, nanos: u64) -> bool {
        self.nanos_each.unwrap_or(0).saturating_mul(messages as u64) > nanos * slots as u64
    }

    pub(super) fn lookahead(&self) -> usize {
        self.lookahead
    }

    pub(super) fn is_too_many(&self, messages: usize, slots: usize) -> bool {
        self.takes_longer(messages, slots, HOARD_NANOS)
    }
}
