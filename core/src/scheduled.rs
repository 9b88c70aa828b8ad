//! Messages that wait for their time.

use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use crate::{Envelope, Failure, timestamp::Timestamp};

/// One queue's copy of a message that is not due yet, from [`Bus::scheduled`](crate::Bus::scheduled).
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Scheduled {
    /// The message.
    pub message: Envelope,
    /// Its attempts so far and the last error, if it waits for a retry.
    pub failure: Option<Failure>,
    pub(crate) due: Timestamp,
    /// Orders those with the same due time.
    pub(crate) serial: u64,
}

impl Scheduled {
    /// Puts one together. `serial` rises with each message that its queue schedules.
    pub fn new(due: Timestamp, serial: u64, message: Envelope, failure: Option<Failure>) -> Self {
        Self { message, failure, due, serial }
    }

    /// When it joins its queue's tail, by the backend's clock.
    pub fn due(&self) -> SystemTime {
        self.due.into()
    }
}
