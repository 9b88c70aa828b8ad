//! Messages that could not be handled.

use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

use crate::{Envelope, limits, timestamp::Timestamp};

/// A message that could not be handled, kept beside its queue.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct DeadLetter {
    /// Counts up from 1 in each queue, and is never used again there.
    pub id: u64,
    /// The message, byte for byte.
    pub message: Envelope,
    /// Why it failed.
    pub failure: Failure,
    time: Timestamp,
    /// The message's own, which a redrive starts again.
    #[serde(skip)]
    pub(crate) ttl: Option<Duration>,
}

impl DeadLetter {
    /// Puts a dead letter together.
    pub fn new(id: u64, message: Envelope, failure: Failure, time: Timestamp) -> Self {
        Self { id, message, failure, time, ttl: None }
    }

    /// When it became a dead letter.
    pub fn time(&self) -> SystemTime {
        self.time.into()
    }
}

/// Why a message became a dead letter, or waits for a retry.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Failure {
    /// The last error, followed by its causes.
    pub reason: String,
    /// How often it was tried.
    pub attempts: u32,
}

impl Failure {
    /// Makes a failure, cutting a reason that is longer than [`limits::REASON_BYTES`].
    pub fn new(reason: &str, attempts: u32) -> Self {
        let kept = &reason[..reason.floor_char_boundary(limits::REASON_BYTES)];
        Self { reason: kept.to_owned(), attempts }
    }

    /// The same failure, with no more than `bytes` of its reason.
    pub(crate) fn cut(&self, bytes: usize) -> Self {
        Self::new(&self.reason[..self.reason.floor_char_boundary(bytes)], self.attempts)
    }

    /// The same, but it keeps both ends, since a traceback ends with its error.
    pub(crate) fn abridged(&self, bytes: usize) -> Self {
        const GAP: &str = " … ";
        let (reason, half) = (&self.reason, (bytes - GAP.len()) / 2);
        if reason.len() <= bytes {
            return self.clone();
        }
        let start = &reason[..reason.floor_char_boundary(half)];
        let end = &reason[reason.ceil_char_boundary(reason.len() - half)..];
        Self::new(&[start, GAP, end].concat(), self.attempts)
    }

    /// The failure of a message that expired, with the `last` that it had before.
    pub fn expired(last: Option<&Self>) -> Self {
        const EXPIRED: &str = "expired: it could not be handled within its ttl";
        match last {
            Some(Self { reason, attempts }) => {
                Self::new(&format!("{EXPIRED}; the last error: {reason}"), *attempts)
            }
            None => Self::new(EXPIRED, 0),
        }
    }

    /// The failure of a message that was abandoned on its last allowed delivery.
    pub fn abandoned() -> Self {
        let times = limits::MAX_DELIVERIES;
        let reason =
            format!("delivered {times} times, and each consumer vanished while holding it");
        Self { reason, attempts: times }
    }

    /// The same in a queue with a [`delivery_limit`](crate::QueueSpec::delivery_limit).
    pub fn exhausted(deliveries: u32) -> Self {
        Self::new("delivered as often as its queue allows, and never settled", deliveries)
    }
}
