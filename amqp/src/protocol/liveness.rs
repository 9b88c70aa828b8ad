//! When a client has had its time, and when it is due a heartbeat.

use std::time::{Duration, Instant};

use crate::limits;

pub(super) struct Liveness {
    /// For the handshake, or for the close.
    pub(super) deadline: Option<Instant>,
    pub(super) heartbeat: Option<Duration>,
    pub(super) last_heard: Instant,
    last_sent: Instant,
    unread_since: Option<Instant>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Timer {
    Deadline,
    Silence,
    Unread,
    Heartbeat,
}

impl Liveness {
    pub(super) fn new(now: Instant) -> Self {
        let deadline = Some(now + limits::HANDSHAKE);
        Self { deadline, heartbeat: None, last_heard: now, last_sent: now, unread_since: None }
    }

    pub(super) fn sent(&mut self, now: Instant) {
        (self.last_sent, self.unread_since) = (now, None);
    }

    pub(super) fn next(&mut self, now: Instant, has_output: bool) -> Option<(Instant, Timer)> {
        self.unread_since = has_output.then(|| self.unread_since.unwrap_or(now));
        let beat = self.heartbeat.filter(|_| !has_output).map(|period| self.last_sent + period / 2);
        let timers = [
            (self.deadline, Timer::Deadline),
            (self.heartbeat.map(|period| self.last_heard + 2 * period), Timer::Silence),
            (self.unread_since.map(|since| since + limits::UNREAD), Timer::Unread),
            (beat, Timer::Heartbeat),
        ];
        timers.into_iter().filter_map(|(due, timer)| Some((due?, timer))).min()
    }
}
