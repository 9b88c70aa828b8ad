//! The part of the workload that uses time. It has a queue and numbers of its own.

use std::time::Duration;

use crate::workload::Key;

/// The queue's name, and the topic that it is bound by.
pub const QUEUE: &str = "timed";
/// The pauses of its consumers' stored retries.
pub const LADDER: [Duration; 2] = [Duration::from_millis(150), Duration::from_millis(600)];

/// What is done with a timed message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    /// It waits for its delay.
    Delayed,
    /// So does this, and it is cancelled about when that ends.
    Cancelled,
    /// It succeeds at its last attempt.
    Retried,
    /// It fails at every attempt.
    Exhausted,
    /// It is published twice, with `once`.
    Repeated,
}

impl Purpose {
    /// That of the timed message with this key.
    pub fn of(key: Key) -> Self {
        [Self::Delayed, Self::Cancelled, Self::Retried, Self::Exhausted, Self::Repeated]
            [key.1 as usize % 5]
    }

    /// The attempt after which it is acknowledged or dead.
    pub fn last_attempt(self) -> u32 {
        if matches!(self, Self::Retried | Self::Exhausted) { LADDER.len() as u32 + 1 } else { 1 }
    }
}

/// How long after it is stored a timed message falls due.
pub fn delay(key: Key) -> Duration {
    let is_delayed = matches!(Purpose::of(key), Purpose::Delayed | Purpose::Cancelled);
    Duration::from_millis(if is_delayed { 300 + 100 * u64::from(key.1 % 13) } else { 0 })
}
