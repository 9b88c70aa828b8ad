//! Slows down a stream whose reader hands back the same messages again and again.

use std::time::Instant;

use fastrand::Rng;

use crate::connection::pause_after;

/// So many rounds in a row cost nothing.
const FREE_ROUNDS: u32 = 2;

#[derive(Debug, Default)]
pub(super) struct Releases {
    /// How often the reader has handed messages back since it last settled one.
    rounds: u32,
    paused_until: Option<Instant>,
}

impl Releases {
    pub(super) fn note(&mut self, now: Instant, jitter: &mut Rng) {
        self.rounds = self.rounds.saturating_add(1);
        if let Some(rounds) = self.excess() {
            self.paused_until = Some(now + pause_after(rounds - FREE_ROUNDS, jitter));
        }
    }

    #[inline]
    pub(super) fn settled(&mut self) {
        self.rounds = 0;
    }

    /// The rounds, if they are too many.
    pub(super) fn excess(&self) -> Option<u32> {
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
