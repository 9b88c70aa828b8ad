//! How often, and how far apart, a failing handler is run.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use fastrand::Rng;

use crate::limits;

/// How often a message is tried before it becomes a dead letter.
///
/// The pause starts at 200 ms and doubles up to 30 s, and chance makes each up to twice as long.
///
/// ```
/// # use std::time::Duration;
/// # use dotroute_core::Retry;
/// let patient = Retry::attempts(8).backoff(Duration::from_secs(1), Duration::from_secs(60));
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Retry {
    attempts: Option<u32>,
    first: Duration,
    longest: Duration,
}

impl Retry {
    /// Tries so many times in all. A message is always tried once, so 0 means the same as 1.
    pub fn attempts(attempts: u32) -> Self {
        Self { attempts: Some(attempts), ..Self::forever() }
    }

    /// Tries until the handler succeeds or returns a [`permanent`](crate::permanent) error.
    pub fn forever() -> Self {
        Self { attempts: None, first: Duration::from_millis(200), longest: Duration::from_secs(30) }
    }

    /// Sets the first pause and the longest.
    #[must_use]
    pub fn backoff(self, first: Duration, longest: Duration) -> Self {
        let longest = longest.min(limits::LONGEST_WAIT);
        Self { first: first.min(longest), longest, ..self }
    }

    /// The pause after so many failed attempts, or `None` when they are used up.
    pub(crate) fn pause_after(&self, failures: u32) -> Option<Duration> {
        self.seeded_pause_after(failures, &mut Rng::new())
    }

    /// The same for a state machine, which must replay exactly.
    pub(crate) fn seeded_pause_after(&self, failures: u32, jitter: &mut Rng) -> Option<Duration> {
        if self.attempts.is_some_and(|attempts| failures >= attempts) {
            return None;
        }
        // Jitter can double a pause, so growth stops at half the longest.
        let mut pauses = ExponentialBuilder::new()
            .with_min_delay(self.first)
            .with_max_delay(self.first.max(self.longest / 2))
            .with_jitter()
            .with_jitter_seed(jitter.u64(..))
            .without_max_times()
            .build();
        let doublings = failures.saturating_sub(1).min(64);
        pauses.nth(doublings as usize).map(|pause| pause.min(self.longest))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pauses_double_with_jitter_and_stay_under_the_longest() {
        let retry = Retry::forever();
        for (failures, least) in [(1, 200), (2, 400), (3, 800), (u32::MAX, 15_000)] {
            let pauses: Vec<_> =
                (0..20).map(|_| retry.pause_after(failures).unwrap().as_millis()).collect();
            assert!(
                pauses.iter().all(|pause| (least - 1..=2 * least).contains(pause)),
                "{pauses:?}"
            );
            assert!(pauses.iter().any(|pause| *pause != pauses[0]), "{pauses:?}");
        }
    }

    #[test]
    fn absurd_pauses_do_not_overflow() {
        let retry = Retry::forever().backoff(Duration::MAX, Duration::MAX);
        assert_eq!(retry.pause_after(99), Some(limits::LONGEST_WAIT));
    }
}
