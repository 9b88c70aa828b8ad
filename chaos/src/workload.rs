//! What is published, and which queues must get it. All of it follows from a message's key, so
//! the checker needs neither the payloads nor the product's matcher.

use std::fmt;

use dotroute_core::{Bus, Overflow, QueueBuilder};
use serde::{Deserialize, Serialize};

use crate::history::ProcessId;

/// A message: its publisher, and its number there. It is also the message's id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Key(pub(crate) ProcessId, pub(crate) u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Queue {
    /// Gets everything, and all consumers work on it side by side.
    Shared,
    /// Single-active, with two bindings that overlap.
    Ordered,
    /// So small that publishers wait for room after an outage.
    Narrow,
    /// A consumer's private queue, and its number there.
    Private(ProcessId, u32),
}

/// What the handler of a named queue does with a message.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Nature {
    Plain,
    Slow,
    FailsOnce,
    Poison,
}

pub(crate) const NAMED: [Queue; 3] = [Queue::Shared, Queue::Ordered, Queue::Narrow];
pub(crate) const PRIVATE_PATTERN: &str = "#.us";

const TOPICS: [&str; 8] = [
    "work",
    "work.new.eu",
    "work.paid.eu",
    "work.paid.us",
    "work.new.us",
    "work.sent.asia.jp",
    "work.sent.eu.de",
    "work.new.uk",
];

impl Key {
    pub(crate) fn parse(id: &str) -> Option<Self> {
        let (process, number) = id.split_once('-')?;
        Some(Self(process.parse().ok()?, number.parse().ok()?))
    }

    pub(crate) fn topic(self) -> &'static str {
        TOPICS[self.1 as usize % TOPICS.len()]
    }

    pub(crate) fn payload(self) -> Vec<u8> {
        format!("{self};").repeat(1 + self.1 as usize % 23).into_bytes()
    }

    /// The periods are prime, so that each nature meets each topic.
    pub(crate) fn nature(self) -> Nature {
        match self.1 + 1 {
            number if number.is_multiple_of(97) => Nature::Poison,
            number if number.is_multiple_of(41) => Nature::FailsOnce,
            number if number.is_multiple_of(13) => Nature::Slow,
            _ => Nature::Plain,
        }
    }

    pub(crate) fn is_for(self, queue: Queue) -> bool {
        let topic = self.topic();
        match queue {
            Queue::Shared => true,
            Queue::Ordered => ["work.new.eu", "work.paid.eu", "work.paid.us"].contains(&topic),
            Queue::Narrow => topic == "work.sent.asia.jp",
            Queue::Private(..) => ["work.paid.us", "work.new.us"].contains(&topic),
        }
    }
}

impl Queue {
    pub(crate) fn is_private(self) -> bool {
        matches!(self, Self::Private(..))
    }

    pub(crate) fn describe(self, bus: &Bus) -> QueueBuilder {
        let named = || bus.queue(self.to_string());
        match self {
            Self::Shared => named().bind("work.#"),
            Self::Ordered => named().bind("work.*.eu").bind("work.paid.*").single_active(true),
            Self::Narrow => named().bind("*.*.asia.#").capacity(24).overflow(Overflow::Wait),
            Self::Private(..) => bus.subscribe(PRIVATE_PATTERN),
        }
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.0, self.1)
    }
}

impl fmt::Display for Queue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Shared => f.write_str("shared"),
            Self::Ordered => f.write_str("ordered"),
            Self::Narrow => f.write_str("narrow"),
            Self::Private(process, number) => write!(f, "private {process}/{number}"),
        }
    }
}
