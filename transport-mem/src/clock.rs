//! The time of an exchange in memory.

use std::time::{Duration, Instant};

use dotroute_core::transport::Timestamp;

/// A smaller difference between the two clocks may be only the time between two readings.
const LEAST_STEP: Duration = Duration::from_secs(1);

/// It is the system's until the exchange first uses time. From then on it follows tokio's clock, which
/// a test can pause, and takes over the system clock's steps.
#[derive(Debug, Default)]
pub(crate) struct Clock(Option<Start>);

#[derive(Debug)]
struct Start {
    time: Timestamp,
    real: Instant,
    tokio: tokio::time::Instant,
}

impl Clock {
    /// `system` is a recent reading of the system's clock.
    #[inline]
    pub(crate) fn now(&mut self, system: Timestamp) -> Timestamp {
        self.0.as_mut().map_or(system, Start::now)
    }

    pub(crate) fn follow_tokio(&mut self, now: Timestamp) {
        let start =
            || Start { time: now, real: Instant::now(), tokio: tokio::time::Instant::now() };
        self.0.get_or_insert_with(start);
    }
}

impl Start {
    fn now(&mut self) -> Timestamp {
        let (expected, system) = (self.time.plus(self.real.elapsed()), Timestamp::now());
        if system.since(expected).max(expected.since(system)) >= LEAST_STEP {
            self.time =
                (u64::from(self.time) + u64::from(system)).saturating_sub(expected.into()).into();
        }
        // Rounded down, so that nothing comes early.
        self.time.plus(Duration::from_micros(self.tokio.elapsed().as_micros() as u64))
    }
}
