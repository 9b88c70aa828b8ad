//! What a bus and a transport say to each other about time. All of it needs
//! [`Scheduling`](super::Capability::Scheduling), and goes by the backend's clock.

use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use crate::{Failure, MessageId, duration, limits, timestamp::Timestamp};

/// When a publication is due, how long it lives, and whether it is taken only once.
///
/// A copy that is not due waits in its queue's *schedule*. It counts towards the queue's bounds, and
/// no overflow drops it. When it is due it joins the tail, by due time and then in stored order.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Timing {
    /// It is not due before this.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub at: Option<Timestamp>,
    /// Nor until so long after it is stored.
    #[serde(with = "duration", skip_serializing_if = "Option::is_none")]
    pub delay: Option<Duration>,
    /// It expires so long after it is first due, unless its queue's time is shorter.
    #[serde(with = "duration", skip_serializing_if = "Option::is_none")]
    pub ttl: Option<Duration>,
    /// If its `ttl` is to end at this time by the publisher's clock, whenever it is sent.
    #[serde(skip)]
    pub(crate) expires: Option<Instant>,
    /// A queue skips it if it has a scheduled copy with its id, or remembers that id. One that takes it
    /// remembers the id for so long after it is due.
    #[serde(with = "duration", skip_serializing_if = "Option::is_none")]
    pub once: Option<Duration>,
    /// Until it is first due, it is [cancelled](super::Command::Cancel) by this name and not by its id.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub series: Option<MessageId>,
}

impl Timing {
    /// Gives it a `ttl` that counts from `now`, however long it then takes to store.
    #[doc(hidden)]
    pub fn expire_in(&mut self, now: Instant, ttl: Duration) {
        (self.ttl, self.expires) = (Some(ttl), Some(now + ttl));
    }

    pub(crate) fn due(&self, now: Timestamp) -> Timestamp {
        now.plus(self.delay.unwrap_or_default()).max(self.at.unwrap_or_default())
    }
}

/// What a queue knows of a message beyond its deliveries.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct History {
    /// Its attempts so far, and the last error.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failure: Option<Failure>,
    /// How long until it expires, from when the trade returns.
    #[serde(with = "duration", skip_serializing_if = "Option::is_none")]
    pub time_left: Option<Duration>,
    /// The same by the consumer's clock.
    #[serde(skip)]
    pub(crate) expires: Option<Instant>,
    /// How long since the first of its last deferrals in a row that were [undecodable](field@Deferral::undecodable).
    #[serde(with = "duration", skip_serializing_if = "Option::is_none")]
    pub undecodable_for: Option<Duration>,
}

impl History {
    /// Takes off the time that its delivery has spent in the transport.
    pub fn elapse(&mut self, time: Duration) {
        self.time_left = self.time_left.map(|left| left.saturating_sub(time));
    }

    pub(crate) fn arrive(&mut self, now: Instant) {
        self.expires = self.time_left.map(|left| now + left.min(limits::LONGEST_WAIT));
    }
}

/// How a message goes back to its queue's schedule: see [`Verdict::Defer`](super::Verdict::Defer).
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Deferral {
    #[serde(with = "duration")]
    pause: Option<Duration>,
    /// Its attempts so far and the last error, in place of any that it had.
    pub failure: Option<Failure>,
    /// Whether it is put off because its consumer could not decode it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub undecodable: bool,
}

impl Deferral {
    /// Cuts the pause and the reason to their [`limits`].
    pub fn new(pause: Duration, failure: Option<&Failure>) -> Self {
        let failure = failure.map(|it| it.abridged(limits::RETRY_REASON_BYTES));
        Self { pause: Some(pause.min(limits::LONGEST_DELAY)), failure, undecodable: false }
    }

    pub(crate) fn undecodable(pause: Duration, failure: &Failure) -> Self {
        Self { undecodable: true, ..Self::new(pause, Some(failure)) }
    }

    /// How long until it is due again.
    pub fn pause(&self) -> Duration {
        self.pause.unwrap_or_default()
    }
}
