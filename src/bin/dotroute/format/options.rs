//! How a message is published, as flags say it, and as a line's `options` do.

use std::time::{Duration, SystemTime};

use anyhow::{Result, ensure};
use dotroute::{Envelope, Outgoing};
use serde::{Deserialize, Deserializer};

use super::timing::{
    delay, delay_in_file, in_file, lifetime, lifetime_in_file, time, time_in_file,
};

#[derive(Clone, Default, clap::Args, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct MessageOptions {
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
    /// Keep it in order with the others of this key, in a queue with partitions
    #[arg(long, value_name = "TEXT", allow_negative_numbers = true)]
    #[serde(deserialize_with = "key_in_file")]
    key: Option<String>,
    /// Have it pass those of a lower priority, in a queue with priorities [default: 0]
    #[arg(long, value_name = "N")]
    priority: Option<u8>,
}

impl MessageOptions {
    /// These, with `defaults` for what they leave out.
    pub(crate) fn or(self, defaults: &Self) -> Result<Self> {
        ensure!(self.delay.is_none() || self.at.is_none(), "state `delay` or `at`, not both");
        let &Self { delay, at, .. } =
            if self.delay.is_some() || self.at.is_some() { &self } else { defaults };
        let (ttl, once) = (self.ttl.or(defaults.ttl), self.once.or(defaults.once));
        let (key, priority) =
            (self.key.or_else(|| defaults.key.clone()), self.priority.or(defaults.priority));
        Ok(Self { delay, at, ttl, once, key, priority })
    }

    /// Gives the message its key and priority, which stay with it.
    pub(crate) fn label(&self, message: Envelope) -> dotroute::Result<Envelope> {
        let message = message.with_priority(self.priority.unwrap_or(0));
        self.key.iter().try_fold(message, |message, key| message.with_key(key))
    }

    /// Applies the rest, which are about time.
    pub(crate) fn apply(&self, mut message: Outgoing) -> Outgoing {
        message = self.delay.into_iter().fold(message, Outgoing::delay);
        message = self.at.into_iter().fold(message, Outgoing::at);
        message = self.ttl.into_iter().fold(message, Outgoing::ttl);
        self.once.into_iter().fold(message, Outgoing::once)
    }

    /// `, due in 1h`, or nothing if it is due at once.
    pub(crate) fn describe(&self) -> String {
        let left = self.delay.or_else(|| self.at?.duration_since(SystemTime::now()).ok());
        let left = left.filter(|left| !left.is_zero()).map(|left| left.max(Duration::from_secs(1)));
        left.map(|left| format!(", due in {}", super::text::age(left))).unwrap_or_default()
    }
}

fn key_in_file<'de, D: Deserializer<'de>>(from: D) -> Result<Option<String>, D::Error> {
    in_file(from, |key| Ok(key.to_owned()))
}
