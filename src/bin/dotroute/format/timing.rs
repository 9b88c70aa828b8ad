//! Durations and times, as flags and files say them.

use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, ensure};
use dotroute::limits::LONGEST_DELAY;
use serde::{Deserialize, Deserializer, de::Error};

fn within_limit(duration: Duration) -> Result<Duration> {
    let days = LONGEST_DELAY.as_secs() / 86_400;
    ensure!(duration <= LONGEST_DELAY, "it is over the limit of {days} days");
    Ok(duration)
}

/// Reads `1h30m`, or a number of seconds.
pub(crate) fn delay(text: &str) -> Result<Duration> {
    let duration = match text.trim().parse() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => humantime::parse_duration(text).ok(),
    };
    within_limit(duration.context("write a duration like 90s or 1h30m")?)
}

/// The same for one that cannot be zero.
pub(crate) fn lifetime(text: &str) -> Result<Duration> {
    let lifetime = delay(text)?;
    ensure!(!lifetime.is_zero(), "it must be more than 0");
    Ok(lifetime)
}

pub(super) fn time(text: &str) -> Result<SystemTime> {
    let example =
        "write a time with its offset, like 2030-01-31T09:00:00Z or 2030-01-31T09:00:00+01:00";
    let time = SystemTime::try_from(text.trim().parse::<jiff::Timestamp>().ok().context(example)?)?;
    within_limit(time.duration_since(SystemTime::now()).unwrap_or_default()).map(|_| time)
}

pub(crate) fn in_file<'de, D: Deserializer<'de>, T>(
    from: D,
    parse: fn(&str) -> Result<T>,
) -> Result<Option<T>, D::Error> {
    let text = match serde_json::Value::deserialize(from)? {
        serde_json::Value::Null => return Ok(None),
        serde_json::Value::String(text) => text,
        other => other.to_string(),
    };
    parse(&text).map(Some).map_err(|cause| D::Error::custom(format!("{text:?}: {cause}")))
}

pub(super) fn delay_in_file<'de, D: Deserializer<'de>>(
    from: D,
) -> Result<Option<Duration>, D::Error> {
    in_file(from, delay)
}

pub(super) fn time_in_file<'de, D: Deserializer<'de>>(
    from: D,
) -> Result<Option<SystemTime>, D::Error> {
    in_file(from, time)
}

pub(crate) fn lifetime_in_file<'de, D: Deserializer<'de>>(
    from: D,
) -> Result<Option<Duration>, D::Error> {
    in_file(from, lifetime)
}
