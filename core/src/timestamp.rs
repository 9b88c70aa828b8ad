//! Wall-clock time as every transport stores it.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde::{Deserialize, Serialize};

use crate::duration::micros;

/// The end of the year 9999: later times overflow some platforms and date formatters.
const LATEST: u64 = 253_402_300_799_999_999;

/// Microseconds since the Unix epoch.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(from = "u64", into = "u64")]
pub struct Timestamp(u64);

impl Timestamp {
    /// Reads the system clock.
    #[inline]
    pub fn now() -> Self {
        let elapsed = UNIX_EPOCH.elapsed().unwrap_or_default();
        Self::from(elapsed.as_secs().saturating_mul(1_000_000) + u64::from(elapsed.subsec_micros()))
    }

    /// The time so much later.
    #[must_use]
    pub fn plus(self, duration: Duration) -> Self {
        Self::from(self.0.saturating_add(micros(duration)))
    }

    /// How long after `earlier` this is; zero if the clock stepped back.
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_micros(self.0.saturating_sub(earlier.0))
    }
}

impl From<u64> for Timestamp {
    fn from(micros: u64) -> Self {
        Self(micros.min(LATEST))
    }
}

impl From<Timestamp> for u64 {
    fn from(time: Timestamp) -> Self {
        time.0
    }
}

impl From<Timestamp> for SystemTime {
    fn from(time: Timestamp) -> Self {
        UNIX_EPOCH + Duration::from_micros(time.0)
    }
}

impl From<SystemTime> for Timestamp {
    fn from(time: SystemTime) -> Self {
        Self(0).plus(time.duration_since(UNIX_EPOCH).unwrap_or_default())
    }
}
