//! Pauses the fetching of a consumer that gets nothing done: a stream whose reader hands back the same
//! messages again and again, or a handler that fails on every one.

use std::time::{Duration, Instant};

use fastrand::Rng;

use crate::connection::pause_after;

/// So many rounds in a row cost nothing.
const FREE_ROUNDS: u32 = 2;
/// Nor do so many messages in a row that fail.
const FREE_FAILURES: u32 = 64;
const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(100);

#[derive(Debug, Default)]
pub(super) struct Throttling {
    /// How often the reader has handed messages back since it last settled one.
    rounds: u32,
    /// How many messages have begun to wait for a retry since the handler last succeeded.
    failures: u32,
    paused_until: Option<Instant>,
}

impl Throttling {
    pub(super) fn note_release(&mut self, now: Instant, jitter: &mut Rng) {
        self.rounds = self.rounds.saturating_add(1);
        if let Some(rounds) = self.excess_releases() {
            self.paused_until = Some(now + pause_after(rounds - FREE_ROUNDS, jitter));
        }
    }

    /// Says whether that makes it pause.
    pub(super) fn note_failure(&mut self, now: Instant) -> bool {
        self.failures = self.failures.saturating_add(1);
        if self.failures > FREE_FAILURES {
            self.paused_until = Some(now + PAUSE_AFTER_FAILURE);
        }
        self.failures > FREE_FAILURES
    }

    #[inline]
    pub(super) fn note_success(&mut self) {
        (self.rounds, self.failures) = (0, 0);
    }

    pub(super) fn note_settled(&mut self) {
        self.rounds = 0;
    }

    /// The rounds, if they are too many.
    pub(super) fn excess_releases(&self) -> Option<u32> {
        (self.rounds > FREE_ROUNDS).then_some(self.rounds)
    }

    pub(super) fn is_paused(&self) -> bool {
        self.paused_until.is_some()
    }

    /// Ends a pause that is over, and returns the end of one that is not.
    pub(super) fn advance(&mut self, now: Instant) -> Option<Instant> {
        self.paused_until.take_if(|until| *until <= now);
        self.paused_until
    }
}
