//! How fast a handler is, and so how far ahead of it a worker fetches.

use std::time::Duration;

use crate::handler_stats::nanos;

/// A worker fetches ahead what it can handle in this time and two round trips: one to report, and one to fetch.
const HORIZON_NANOS: u64 = 50_000_000;
/// A longer round trip counts as this long.
const LONGEST_ROUND_TRIP_NANOS: u64 = 250_000_000;
/// Across a network it may fetch this many times as much, and once more for each such part of a round trip.
const REMOTE_WIDENING: usize = 4;
const WIDENING_NANOS: u32 = 4_000_000;
/// More work than this is too much to sit on.
const HOARD_NANOS: u64 = 1_000_000_000;
/// Messages that are likely to take this long together are started and timed as one.
const TOGETHER_NANOS: u64 = 100_000;
const MOST_TOGETHER: u64 = 256;

#[derive(Debug, Default)]
pub(super) struct Pace {
    /// How long one attempt takes, as a moving average.
    nanos_each: Option<u64>,
    lookahead: usize,
    /// Only across a network.
    round_trip_nanos: Option<u32>,
}

impl Pace {
    pub(super) fn set_remote(&mut self) {
        self.round_trip_nanos = Some(0);
    }

    pub(super) fn set_round_trip(&mut self, time: Duration) {
        if let Some(round_trip) = &mut self.round_trip_nanos {
            *round_trip = nanos(time).min(LONGEST_ROUND_TRIP_NANOS) as u32;
        }
    }

    /// How many times its usual limit a window may be.
    pub(super) fn widening(&self) -> usize {
        self.round_trip_nanos.map_or(1, |it| REMOTE_WIDENING + (it / WIDENING_NANOS) as usize)
    }

    /// How many more messages may be started with the next.
    pub(super) fn followers(&self) -> u64 {
        let together = self.nanos_each.map_or(0, |each| TOGETHER_NANOS / each.max(1));
        together.min(MOST_TOGETHER).saturating_sub(1)
    }

    /// Notes that so many `messages` took `elapsed` in one of `slots` that run side by side. It looks
    /// ahead by at `most` so many.
    pub(super) fn observe(&mut self, elapsed: Duration, messages: u64, slots: usize, most: usize) {
        // What is far more than was expected of them was probably all spent on one.
        let elapsed = nanos(elapsed);
        let sample = (elapsed / messages).max(elapsed.saturating_sub(10 * TOGETHER_NANOS));
        self.take_sample(sample, messages, slots, most);
    }

    /// The same for one call of a batch handler.
    pub(super) fn observe_batch(&mut self, elapsed: Duration, messages: u64, most: usize) {
        self.take_sample(nanos(elapsed) / messages, messages, 1, most);
    }

    fn take_sample(&mut self, sample: u64, messages: u64, slots: usize, most: usize) {
        let average = self.nanos_each.map_or(sample, |average| average - average / 8 + sample / 8);
        self.nanos_each = Some(average);
        // One more for each message doubles the window each round, so one lucky message earns little.
        self.lookahead = (self.lookahead + messages as usize).min(most);
        let horizon = HORIZON_NANOS + 2 * u64::from(self.round_trip_nanos.unwrap_or(0));
        if self.takes_longer(self.lookahead, slots, horizon) {
            self.lookahead = (horizon * slots as u64 / average) as usize;
        }
    }

    fn takes_longer(&self, messages: usize, slots: usize, nanos: u64) -> bool {
        self.nanos_each.unwrap_or(0).saturating_mul(messages as u64) > nanos * slots as u64
    }

    pub(super) fn forget_lookahead(&mut self) {
        self.lookahead = 0;
    }

    pub(super) fn lookahead(&self) -> usize {
        self.lookahead
    }

    pub(super) fn is_too_many(&self, messages: usize, slots: usize) -> bool {
        self.takes_longer(messages, slots, HOARD_NANOS)
    }
}
