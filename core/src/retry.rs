//! How often, and how far apart, a failing handler is run.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use fastrand::Rng;

use crate::{Error, Result, duration::check_delay, limits};

/// How often a message is tried before it becomes a dead letter, and where it waits in between.
///
/// The pause starts at 200 ms and doubles up to 30 s, and chance makes each up to twice as long.
///
/// ```
/// # use std::time::Duration;
/// # use dotroute_core::Retry;
/// let (second, hour) = (Duration::from_secs(1), Duration::from_secs(3_600));
/// let patient = Retry::attempts(8).backoff(second, 60 * second);
/// let over_a_day = Retry::ladder([60 * second, hour, 24 * hour]);
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Retry {
    backoff: Backoff,
    is_stored: bool,
    ladder: [Duration; limits::LADDER_STEPS],
    /// How many the ladder was given, which may be too many.
    steps: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Backoff {
    attempts: Option<u32>,
    first: Duration,
    longest: Duration,
}

/// A [`Retry`] as a worker keeps it, which pays for a ladder only if there is one.
#[derive(Clone, Debug)]
pub struct RetryPolicy {
    backoff: Backoff,
    pub(crate) is_stored: bool,
    ladder: Option<Box<[Duration; limits::LADDER_STEPS]>>,
}

impl Retry {
    /// Tries so many times in all. A message is always tried once, so 0 means the same as 1.
    pub fn attempts(attempts: u32) -> Self {
        let mut retry = Self::forever();
        retry.backoff.attempts = Some(attempts);
        retry
    }

    /// Tries until the handler succeeds or returns a [`permanent`](crate::permanent) error.
    pub fn forever() -> Self {
        let (first, longest) = (Duration::from_millis(200), Duration::from_secs(30));
        let backoff = Backoff { attempts: None, first, longest };
        Self { backoff, is_stored: false, ladder: Default::default(), steps: 0 }
    }

    /// Tries again after each of these pauses, of which there may be 16. It is [`stored`](Self::stored).
    pub fn ladder(pauses: impl IntoIterator<Item = Duration>) -> Self {
        let mut retry = Self::forever().stored();
        for pause in pauses.into_iter().take(limits::LADDER_STEPS + 1) {
            if let Some(step) = retry.ladder.get_mut(retry.steps) {
                *step = pause;
            }
            retry.steps += 1;
        }
        retry.backoff.attempts = Some(retry.steps as u32 + 1);
        retry
    }

    /// Has a failed message wait in its queue, not in the worker. It then takes none of the prefetch,
    /// and keeps its attempts across consumers and restarts. When it is due it joins the tail, so this
    /// cannot go with [`order_by`](crate::QueueBuilder::order_by) or
    /// [`partitions`](crate::QueueBuilder::partitions).
    #[must_use]
    pub fn stored(self) -> Self {
        Self { is_stored: true, ..self }
    }

    /// Sets the first pause and the longest, in place of any ladder's.
    #[must_use]
    pub fn backoff(self, first: Duration, longest: Duration) -> Self {
        let longest = longest.min(limits::LONGEST_WAIT);
        let backoff = Backoff { first: first.min(longest), longest, ..self.backoff };
        Self { backoff, ladder: Default::default(), steps: 0, ..self }
    }

    pub(crate) fn check(&self) -> Result<()> {
        let most = limits::LADDER_STEPS;
        if self.steps > most {
            return Err(Error::invalid(format!(
                "a ladder has at most {most} steps; for more, use `Retry::attempts(..).backoff(..).stored()`"
            )));
        }
        self.ladder.iter().try_for_each(|&step| check_delay("a ladder's step", step).map(drop))
    }

    /// The growing pause after so many failed attempts, or `None` when they are used up.
    pub(crate) fn pause_after(&self, failures: u32) -> Option<Duration> {
        self.seeded_pause_after(failures, &mut Rng::new())
    }

    /// The same for a state machine, which must replay exactly.
    pub(crate) fn seeded_pause_after(&self, failures: u32, jitter: &mut Rng) -> Option<Duration> {
        self.backoff.pause_after(failures, jitter)
    }
}

impl From<Retry> for RetryPolicy {
    fn from(Retry { backoff, is_stored, ladder, steps }: Retry) -> Self {
        Self { backoff, is_stored, ladder: (steps > 0).then(|| Box::new(ladder)) }
    }
}

impl RetryPolicy {
    /// The pause after so many failed attempts, or `None` when they are used up.
    pub(crate) fn pause_after(&self, failures: u32, jitter: &mut Rng) -> Option<Duration> {
        let growing = self.backoff.pause_after(failures, jitter)?;
        let step = |ladder: &[Duration]| ladder.get(failures.saturating_sub(1) as usize).copied();
        self.ladder.as_deref().map_or(Some(growing), |ladder| step(ladder))
    }
}

impl Backoff {
    fn pause_after(&self, failures: u32, jitter: &mut Rng) -> Option<Duration> {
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
    fn a_ladder_has_exactly_its_steps() {
        let seconds = |steps| Retry::ladder((1..=steps).map(Duration::from_secs));
        let policy = RetryPolicy::from(seconds(16));
        let pauses = (1..).map_while(|failures| policy.pause_after(failures, &mut Rng::new()));
        assert_eq!(Vec::from_iter(pauses.map(|pause| pause.as_secs())), Vec::from_iter(1..=16));
        assert!(seconds(16).check().is_ok() && seconds(u64::MAX).check().is_err());
        assert_eq!(RetryPolicy::from(seconds(0)).pause_after(1, &mut Rng::new()), None);
    }

    #[test]
    fn absurd_pauses_do_not_overflow() {
        let retry = Retry::forever().backoff(Duration::MAX, Duration::MAX);
        assert_eq!(retry.pause_after(99), Some(limits::LONGEST_WAIT));
    }
}
