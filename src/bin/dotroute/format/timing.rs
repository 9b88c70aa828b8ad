//! When a message is due and how long it lives, as flags say it, and as a line's `options` do.

use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, ensure};
use dotroute::{Outgoing, limits::LONGEST_DELAY};
use serde::{Deserialize, Deserializer, de::Error};

#[derive(Clone, Copy, Default, clap::Args, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct TimingOptions {
    /// Make it due after so long, such as 90s or 1h30m
    #[arg(long, value_name = "DURATION", value_parser = delay, conflicts_with = "at")]
    #[serde(deserialize_with = "delay_in_file")]
    delay: Option<Duration>,
    /// Make it due at this time, such as 2030-01-31T09:00:00+01:00
    #[arg(long, value_name = "TIME", value_parser = time)]
    #[serde(deserialize_with = "time_in_file")]
    at: Option<SystemTime>,
    /// Have it expire so long after it is due
    #[arg(long, value_name = "DURATION", value_parser = lifetime)]
    #[serde(deserialize_with = "lifetime_in_file")]
    ttl: Option<Duration>,
    /// Have each queue take its id only once, until so long after it is due
    #[arg(long, value_name = "WINDOW", value_parser = lifetime)]
    #[serde(deserialize_with = "lifetime_in_file")]
    pub(crate) once: Option<Duration>,
}

impl TimingOptions {
    /// These, with `defaults` for what they leave out.
    pub(crate) fn or(self, defaults: Self) -> Result<Self> {
        ensure!(self.delay.is_none() || self.at.is_none(), "state `delay` or `at`, not both");
        let Self { delay, at, .. } =
            if self.delay.is_some() || self.at.is_some() { self } else { defaults };
        Ok(Self { delay, at, ttl: self.ttl.or(defaults.ttl), once: self.once.or(defaults.once) })
    }

    pub(crate) fn apply(self, mut message: Outgoing) -> Outgoing {
        message = self.delay.into_iter().fold(message, Outgoing::delay);
        message = self.at.into_iter().fold(message, Outgoing::at);
        message = self.ttl.into_iter().fold(message, Outgoing::ttl);
        self.once.into_iter().fold(message, Outgoing::once)
    }

    /// `, due in 1h`, or nothing if it is due at once.
    pub(crate) fn describe(self) -> String {
        let left = self.delay.or_else(|| self.at?.duration_since(SystemTime::now()).ok());
        let left = left.filter(|left| !left.is_zero()).map(|left| left.max(Duration::from_secs(1)));
        left.map(|left| format!(", due in {}", super::text::age(left))).unwrap_or_default()
    }
}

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

fn time(text: &str) -> Result<SystemTime> {
    let example =
        "write a time with its offset, like 2030-01-31T09:00:00Z or 2030-01-31T09:00:00+01:00";
    let time = SystemTime::try_from(text.trim().parse::<jiff::Timestamp>().ok().context(example)?)?;
    within_limit(time.duration_since(SystemTime::now()).unwrap_or_default()).map(|_| time)
}

fn in_file<'de, D: Deserializer<'de>, T>(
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

fn delay_in_file<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Duration>, D::Error> {
    in_file(from, delay)
}

fn time_in_file<'de, D: Deserializer<'de>>(from: D) -> Result<Option<SystemTime>, D::Error> {
    in_file(from, time)
}

pub(crate) fn lifetime_in_file<'de, D: Deserializer<'de>>(
    from: D,
) -> Result<Option<Duration>, D::Error> {
    in_file(from, lifetime)
}
