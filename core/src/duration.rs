//! Lengths of time as users state them, and as transports store them: in whole microseconds.

use std::time::Duration;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::{Error, Result, limits};

/// Rounded up, so that nothing comes early.
pub(crate) fn micros(duration: Duration) -> u64 {
    duration.as_nanos().div_ceil(1_000).try_into().unwrap_or(u64::MAX)
}

pub(crate) fn check_delay(what: &str, delay: Duration) -> Result<Duration> {
    if delay > limits::LONGEST_DELAY {
        let (days, most) = (delay.as_secs() / 86_400, limits::LONGEST_DELAY.as_secs() / 86_400);
        return Err(Error::invalid(format!(
            "{what} of {days} days is over the limit of {most} days; check its unit"
        )));
    }
    Ok(delay)
}

/// The same for one that makes no sense if it is zero.
pub(crate) fn check_lifetime(what: &str, lifetime: Duration) -> Result<Duration> {
    if lifetime.is_zero() {
        return Err(Error::invalid(format!(
            "{what} of zero would be over at once; make it longer, or leave it out"
        )));
    }
    check_delay(what, lifetime)
}

/// For `#[serde(with)]` on an `Option<Duration>`.
pub(crate) fn serialize<S: Serializer>(it: &Option<Duration>, to: S) -> Result<S::Ok, S::Error> {
    it.map(micros).serialize(to)
}

pub(crate) fn deserialize<'de, D: Deserializer<'de>>(
    from: D,
) -> Result<Option<Duration>, D::Error> {
    Ok(Option::deserialize(from)?.map(Duration::from_micros))
}
