//! How a handler in this process has been doing.

use std::time::Duration;

use crate::QueueName;

const BOUNDS_IN_MICROS: [u64; 12] = [
    100, 500, 1_000, 5_000, 10_000, 50_000, 100_000, 500_000, 1_000_000, 5_000_000, 10_000_000,
    60_000_000,
];

/// Spares the work on every message the 128 bits of [`Duration::as_nanos`].
#[inline]
pub(crate) fn nanos(elapsed: Duration) -> u64 {
    elapsed.as_secs().saturating_mul(1_000_000_000).saturating_add(elapsed.subsec_nanos().into())
}

/// The runs of one subscription's handler since it began. For a stream, each time that its reader
/// was slowed down for handing the same messages back is a failed run.
#[derive(Clone, Debug)]
pub struct HandlerStats {
    queue: QueueName,
    /// The runs in each span between two bounds, and last those past them all.
    runs: [u64; BOUNDS_IN_MICROS.len() + 1],
    failures: u64,
    nanos: u128,
}

impl HandlerStats {
    pub(crate) fn new(queue: QueueName) -> Self {
        Self { queue, runs: Default::default(), failures: 0, nanos: 0 }
    }

    #[inline]
    pub(crate) fn record(&mut self, elapsed: Duration, failed: bool) {
        let nanos = nanos(elapsed);
        let exceeded = BOUNDS_IN_MICROS.iter().take_while(|&&bound| nanos > bound * 1_000);
        self.runs[exceeded.count()] += 1;
        self.failures += u64::from(failed);
        self.nanos += u128::from(nanos);
    }

    /// Counts successes that were too quick to time. Their time is part of the next that is recorded.
    pub(crate) fn record_untimed(&mut self, runs: u64) {
        self.runs[0] += runs;
    }

    /// The queue that it consumes.
    pub fn queue(&self) -> &QueueName {
        &self.queue
    }

    /// The runs that have ended, retries included.
    pub fn runs(&self) -> u64 {
        self.runs.iter().sum()
    }

    /// The runs that ended in an error, a panic, a timeout or an undecodable payload.
    pub fn failures(&self) -> u64 {
        self.failures
    }

    /// The time that all runs took together.
    pub fn time(&self) -> Duration {
        Duration::from_nanos_u128(self.nanos.min(Duration::MAX.as_nanos()))
    }

    /// A cumulative histogram: for rising durations, how many runs took that long at most.
    ///
    /// While runs are quick and never wait, about 100 µs of them are timed as one, and the last of
    /// those is given the time of all.
    pub fn histogram(&self) -> impl Iterator<Item = (Duration, u64)> {
        BOUNDS_IN_MICROS.iter().zip(&self.runs).scan(0, |so_far, (&bound, runs)| {
            *so_far += runs;
            Some((Duration::from_micros(bound), *so_far))
        })
    }
}
