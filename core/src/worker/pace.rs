//! How fast a handler is, and so how far ahead of it a worker fetches.

use std::time::Duration;

use crate::{handler_stats::nanos, limits};

/// A worker fetches ahead what it can handle in this time.
const HORIZON_NANOS: u64 = 50_000_000;
/// More work than this is too much to sit on.
const HOARD_NANOS: u64 = 1_000_000_000;
/// Reading the clock would be a good share of the work on a message that takes less than this.
const QUICK_NANOS: u64 = 2_000;
/// So many quick messages are timed together.
const TIMED_TOGETHER: u64 = 16;

#[derive(Debug, Default)]
pub(super) struct Pace {
    /// How long one attempt takes, as a moving average.
    nanos_each: Option<u64>,
    lookahead: usize,
    /// The messages since the last look at the clock, and how many of them there may be.
    untimed: u64,
    most_untimed: u64,
}

impl Pace {
    #[inline]
    pub(super) fn may_skip_timing(&self) -> bool {
        self.untimed < self.most_untimed
    }

    /// Notes a message whose time will be part of the next observation.
    #[inline]
    pub(super) fn skip_timing(&mut self) {
        self.untimed += 1;
    }

    /// Notes that a message, with the untimed ones before it, took `elapsed` in one of `slots` that
    /// run side by side.
    pub(super) fn observe(&mut self, elapsed: Duration, slots: usize) {
        let (elapsed, untimed) = (nanos(elapsed), std::mem::take(&mut self.untimed));
        let sample = (elapsed / (untimed + 1)).max(elapsed.saturating_sub(untimed * QUICK_NANOS));
        let average = self.nanos_each.map_or(sample, |average| average - average / 8 + sample / 8);
        self.nanos_each = Some(average);
        self.most_untimed = if average < QUICK_NANOS { TIMED_TOGETHER - 1 } else { 0 };
        // One more for each message doubles the window each round, so one lucky message earns little.
        self.lookahead = (self.lookahead + untimed as usize + 1).min(limits::PACED_PREFETCH);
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
