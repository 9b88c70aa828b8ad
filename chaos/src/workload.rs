//! What is published, and which queues must get it. All of it follows from a message's key, so
//! the checker needs neither the payloads nor the product's matcher.

use std::fmt;

use dotroute_core::{Bus, Overflow, PartitionBy, QueueBuilder};
use serde::{Deserialize, Serialize};

/// One life of a publisher, a consumer or the hub. A replacement has a new one.
pub type ProcessId = u32;

/// A message: its publisher, and its number there. It is also the message's id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Key(pub ProcessId, pub u32);

/// The queues of the workload.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Queue {
    /// Gets everything, and all consumers work on it side by side.
    Shared,
    /// Single-active, with two bindings that overlap.
    Ordered,
    /// So small that publishers wait for room after an outage.
    Narrow,
    /// Keeps each [account](Key::account) in order, across all consumers.
    Partitioned,
    /// Only at full speed: single-active, with every other burst of the flood.
    OrderedFlood,
    /// The same with the other bursts, for all consumers.
    SharedFlood,
    /// A consumer's private queue, and its number there.
    Private(ProcessId, u32),
}

/// What the handler of a named queue does with a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Behavior {
    /// It succeeds at once.
    Plain,
    /// It succeeds after a while.
    Slow,
    /// It succeeds at the second attempt.
    FailsOnce,
    /// It fails for good, so the message becomes a dead letter.
    Poison,
}

/// The queues that last for the whole run.
pub const NAMED: [Queue; 4] = [Queue::Shared, Queue::Ordered, Queue::Narrow, Queue::Partitioned];
/// Those that a run at full speed adds.
pub const FLOOD: [Queue; 2] = [Queue::OrderedFlood, Queue::SharedFlood];
/// The first number of a publisher's messages to those, and how many it sends in one call.
pub(crate) const FLOOD_START: u32 = 1 << 30;
pub(crate) const FLOOD_BURST: u32 = 512;
/// How many partitions the partitioned queue has.
pub const PARTITIONS: u32 = 8;
/// What every private queue is bound by.
pub const PRIVATE_PATTERN: &str = "#.us";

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

/// The named queues of a run.
pub fn named_queues(full_speed: bool) -> impl Iterator<Item = Queue> {
    NAMED.into_iter().chain(FLOOD.into_iter().filter(move |_| full_speed))
}

impl Key {
    /// Reads a message's id.
    pub fn parse(id: &str) -> Option<Self> {
        let (process, number) = id.split_once('-')?;
        Some(Self(process.parse().ok()?, number.parse().ok()?))
    }

    pub(crate) fn is_flood(self) -> bool {
        self.1 >= FLOOD_START
    }

    /// The topic that it is published on.
    pub fn topic(self) -> &'static str {
        if self.is_flood() {
            return ["flood.ordered", "flood.shared"][(self.1 / FLOOD_BURST % 2) as usize];
        }
        TOPICS[self.1 as usize % TOPICS.len()]
    }

    /// The key that it is published with.
    pub fn account(self) -> u32 {
        self.1 % 11
    }

    /// The payload that it is published with. A few have over 8 KiB, which Redis hands out differently.
    pub fn payload(self) -> Vec<u8> {
        let repeats = if self.1 % 59 == 58 { 2_500 } else { 1 + self.1 as usize % 23 };
        format!("{self};").repeat(repeats).into_bytes()
    }

    /// What its handler does. The periods are prime, so that each behavior meets each topic.
    pub fn behavior(self) -> Behavior {
        match self.1 + 1 {
            _ if self.is_flood() => Behavior::Plain,
            number if number.is_multiple_of(97) => Behavior::Poison,
            number if number.is_multiple_of(41) => Behavior::FailsOnce,
            number if number.is_multiple_of(13) => Behavior::Slow,
            _ => Behavior::Plain,
        }
    }

    /// Whether its topic matches a binding of `queue`.
    pub fn is_for(self, queue: Queue) -> bool {
        let topic = self.topic();
        match queue {
            Queue::Shared => !self.is_flood(),
            Queue::OrderedFlood => topic == "flood.ordered",
            Queue::SharedFlood => topic == "flood.shared",
            Queue::Ordered => ["work.new.eu", "work.paid.eu", "work.paid.us"].contains(&topic),
            Queue::Narrow => topic == "work.sent.asia.jp",
            Queue::Partitioned => topic.starts_with("work.new."),
            Queue::Private(..) => ["work.paid.us", "work.new.us"].contains(&topic),
        }
    }
}

impl Queue {
    /// Whether it ends with its consumer's session.
    pub fn is_private(self) -> bool {
        matches!(self, Self::Private(..))
    }

    /// The queue with its bindings and options, ready to be declared or consumed.
    pub fn describe(self, bus: &Bus) -> QueueBuilder {
        let named = || bus.queue(self.to_string());
        let flood = |topic| {
            named().bind(topic).capacity(16 * u64::from(FLOOD_BURST)).overflow(Overflow::Wait)
        };
        match self {
            Self::Shared => named().bind("work.#"),
            Self::Ordered => named().bind("work.*.eu").bind("work.paid.*").single_active(true),
            Self::Narrow => named().bind("*.*.asia.#").capacity(24).overflow(Overflow::Wait),
            Self::Partitioned => {
                named().bind("work.new.*").partitions(PARTITIONS, PartitionBy::Key)
            }
            Self::OrderedFlood => flood("flood.ordered").single_active(true),
            Self::SharedFlood => flood("flood.shared"),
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
            Self::Partitioned => f.write_str("partitioned"),
            Self::OrderedFlood => f.write_str("ordered-flood"),
            Self::SharedFlood => f.write_str("shared-flood"),
            Self::Private(process, number) => write!(f, "private {process}/{number}"),
        }
    }
}
