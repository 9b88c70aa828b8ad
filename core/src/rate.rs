//! How fast a queue may hand out messages.

use std::{fmt, time::Duration};

use serde::{Deserialize, Serialize};

use crate::{Error, Result, duration};

/// So many messages in a period, evenly spread. It is shown as `100/1s`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rate {
    messages: u64,
    period_micros: u64,
}

impl Rate {
    /// Stating this takes a queue's rate away.
    pub const UNLIMITED: Self = Self { messages: u64::MAX, period_micros: 1 };

    /// So many `messages` in each `period`.
    pub fn new(messages: u64, period: Duration) -> Self {
        Self { messages, period_micros: duration::micros(period) }
    }

    /// The messages in a period.
    pub fn messages(self) -> u64 {
        self.messages
    }

    /// The period.
    pub fn period(self) -> Duration {
        Duration::from_micros(self.period_micros)
    }

    pub(crate) fn check(self) -> Result<()> {
        if self.messages == 0 {
            return Err(Error::invalid(
                "a rate of 0 would deliver nothing; pause the queue instead",
            ));
        }
        duration::check_lifetime("a rate's period", self.period()).map(drop)
    }
}

impl fmt::Display for Rate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.messages, humantime::format_duration(self.period()))
    }
}
