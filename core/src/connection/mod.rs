//! A client's connection as a synchronous state machine: when to reconnect, what to declare again,
//! and when publishes may go on.

mod declared;
mod status;
#[cfg(test)]
mod tests;

use std::{
    collections::VecDeque,
    sync::Arc,
    time::{Duration, Instant},
};

use declared::Declared;
use fastrand::Rng;
pub use status::{Connected, Status};

use crate::{
    Error, ErrorKind, Event, QueueName, Result, Retry, limits,
    notice::Notice,
    throttle::Throttle,
    transport::{Capabilities, Capability, Declaration, Reconnection, Settings},
};

const FIRST_PAUSE: Duration = Duration::from_millis(10);
const SHORTEST_ATTEMPT: Duration = Duration::from_secs(1);
const LONGEST_ATTEMPT: Duration = Duration::from_secs(5);
const RESTORED_AT_ONCE: usize = 1_024;

/// The pause after so many failures in a row to reach the backend.
pub(crate) fn pause_after(failures: u32, jitter: &mut Rng) -> Duration {
    let pauses = Retry::forever().backoff(FIRST_PAUSE, limits::RECONNECT_PERIOD);
    pauses.seeded_pause_after(failures, jitter).unwrap_or(limits::RECONNECT_PERIOD)
}

/// What the driver of a [`Connection`] does next. It drops a call at its deadline, and reports that
/// as [`timed_out`](Connection::timed_out).
#[derive(Debug)]
pub enum ConnectionStep {
    /// Waits for the connection of this number to be [`lost`](Connection::lost).
    Watch(u64),
    Sleep(Instant),
    /// Calls `Transport::reconnect`, for [`reconnected`](Connection::reconnected).
    Reconnect {
        deadline: Instant,
    },
    /// Makes these calls all at once and in order, for [`restored`](Connection::restored).
    Restore {
        calls: Vec<RestoreCall>,
        deadline: Instant,
    },
    Stop,
}

/// A part of restoring.
#[derive(Clone, Debug)]
pub enum RestoreCall {
    Declare(Box<Declaration>),
    /// `Command::Restoring`
    Hold(bool),
}

#[derive(Debug)]
enum Stage {
    Up {
        since: Instant,
    },
    Pausing {
        until: Instant,
    },
    /// The calls of each round trip that is left.
    Restoring {
        rounds: VecDeque<Vec<RestoreCall>>,
    },
}

/// Decides when to reconnect, and what to restore.
#[derive(Debug)]
pub struct Connection {
    /// For its events.
    pub(crate) shard: usize,
    status: Status,
    stage: Stage,
    /// The current connection, or what is known so far of the next.
    connected: Connected,
    pub declared: Declared,
    /// The worst news of all attempts in this outage, since a transport tells it only once.
    found: Reconnection,
    failures: u32,
    timeout: Duration,
    first_attempt_limit: Duration,
    attempt_limit: Duration,
    jitter: Rng,
    log: Throttle,
    notices: Vec<Notice>,
}

impl Connection {
    /// A client that has just connected.
    pub fn new(now: Instant, settings: &Settings, capabilities: Capabilities, seed: u64) -> Self {
        let connected = Connected { capabilities, ..Connected::default() };
        // An attempt that meets silence must leave time for another before the session lapses.
        let attempt_limit = (settings.liveness() / 4).clamp(SHORTEST_ATTEMPT, LONGEST_ATTEMPT);
        Self {
            shard: 0,
            status: Status::Up(Arc::new(connected.clone())),
            stage: Stage::Up { since: now },
            connected,
            declared: Declared::default(),
            found: Reconnection::Resumed,
            failures: 0,
            timeout: settings.timeout(),
            first_attempt_limit: attempt_limit,
            attempt_limit,
            jitter: Rng::with_seed(seed),
            log: Throttle::default(),
            notices: Vec::new(),
        }
    }

    pub fn status(&self) -> &Status {
        &self.status
    }

    pub fn take_notices(&mut self) -> Vec<Notice> {
        std::mem::take(&mut self.notices)
    }

    pub fn next(&mut self, now: Instant) -> ConnectionStep {
        match &self.stage {
            _ if self.status.is_closed() => ConnectionStep::Stop,
            Stage::Up { .. } => ConnectionStep::Watch(self.connected.number),
            Stage::Pausing { until } if now < *until => ConnectionStep::Sleep(*until),
            Stage::Pausing { .. } => {
                ConnectionStep::Reconnect { deadline: now + self.attempt_limit }
            }
            Stage::Restoring { rounds } => match rounds.front().cloned() {
                Some(calls) => ConnectionStep::Restore { calls, deadline: now + self.timeout },
                None => {
                    self.come_up(now);
                    ConnectionStep::Watch(self.connected.number)
                }
            },
        }
    }

    /// Ends the connection of this number, if it still lasts.
    pub fn lost(&mut self, now: Instant, number: u64, cause: Error) {
        if !self.status.is_on(number) {
            return;
        }
        // A connection that breaks at once must not reset the backoff, or it would spin.
        if matches!(self.stage, Stage::Up { since } if now > since + limits::RECONNECT_PERIOD) {
            self.failures = 0;
        }
        self.attempt_limit = self.first_attempt_limit;
        self.notices
            .push(Notice::Event(Event::Disconnected { cause: cause.clone(), shard: self.shard }));
        self.pause(now, cause);
    }

    /// Takes the result of an attempt to reconnect, with what the new connection can do.
    pub fn reconnected(&mut self, now: Instant, result: Result<(Reconnection, Capabilities)>) {
        let (news, capabilities) = match result {
            Ok(found) => found,
            Err(cause) => return self.attempt_failed(now, cause),
        };
        self.connected.capabilities = capabilities;
        if self.found != Reconnection::StateLost && news != Reconnection::Resumed {
            self.found = news;
        }
        if self.found != Reconnection::Resumed {
            self.connected.refused.clear();
        }
        let is_lost = |queue: &QueueName| match self.found {
            Reconnection::Resumed => false,
            Reconnection::Lapsed => queue.is_private(),
            Reconnection::StateLost => true,
        };
        let mut calls = Vec::new();
        for declaration in Vec::from_iter(self.declared.declarations(is_lost)) {
            match capabilities.allow(declaration.spec.needs()) {
                Ok(()) => calls.push(RestoreCall::Declare(Box::new(declaration))),
                Err(cause) => self.cannot_restore(declaration.queue, cause),
            }
        }
        let reports =
            self.found == Reconnection::StateLost && capabilities.contains(Capability::Restoring);
        if reports && !calls.is_empty() {
            calls.insert(0, RestoreCall::Hold(true));
        }
        let mut rounds: VecDeque<_> = calls.chunks(RESTORED_AT_ONCE).map(<[_]>::to_vec).collect();
        rounds.extend(reports.then(|| vec![RestoreCall::Hold(false)]));
        self.stage = Stage::Restoring { rounds };
    }

    /// Takes the results of the calls of the last step.
    pub fn restored(&mut self, now: Instant, results: Vec<Result<()>>) {
        let Stage::Restoring { rounds } = &mut self.stage else { return };
        for (call, result) in rounds.pop_front().into_iter().flatten().zip(results) {
            match (call, result) {
                (_, Ok(())) => {}
                (RestoreCall::Declare(declaration), Err(cause)) if !cause.is_transient() => {
                    self.cannot_restore(declaration.queue, cause);
                }
                (_, Err(cause)) => return self.attempt_failed(now, cause),
            }
        }
    }

    fn cannot_restore(&mut self, queue: QueueName, cause: Error) {
        if matches!(cause.kind(), ErrorKind::Unsupported | ErrorKind::InvalidInput) {
            self.connected.refused.insert(queue.clone(), cause.clone());
        }
        self.notices.push(Notice::CannotRestore { queue, cause });
    }

    /// The call of the last step had no answer by its deadline.
    pub fn timed_out(&mut self, now: Instant) {
        let cause = if let Stage::Restoring { .. } = self.stage {
            Error::new(
                ErrorKind::Timeout,
                self.status.explain_timeout("declaring again", self.timeout),
            )
        } else {
            let limit = self.attempt_limit;
            // Later attempts get longer, or a slow link could be made once and never again.
            self.attempt_limit = (limit * 2).min(LONGEST_ATTEMPT);
            let cause = format!(
                "the backend gave no answer in {limit:?}; check that it runs and can be reached"
            );
            Error::new(ErrorKind::Disconnected, cause)
        };
        self.attempt_failed(now, cause);
    }

    fn attempt_failed(&mut self, now: Instant, cause: Error) {
        if self.status.is_closed() {
            return;
        }
        if let Some(skipped) = self.log.admit(now) {
            let (shard, cause) = (self.shard, cause.clone());
            self.notices.push(Notice::CannotReconnect { shard, cause, skipped });
        }
        self.pause(now, cause);
    }

    fn pause(&mut self, now: Instant, cause: Error) {
        self.failures = self.failures.saturating_add(1);
        self.stage = Stage::Pausing { until: now + pause_after(self.failures, &mut self.jitter) };
        self.status = Status::Down(cause);
    }

    fn come_up(&mut self, now: Instant) {
        let found = std::mem::replace(&mut self.found, Reconnection::Resumed);
        self.connected.number += 1;
        self.declared.note_change();
        self.connected.session += u64::from(found != Reconnection::Resumed);
        match found {
            Reconnection::Resumed => {}
            Reconnection::Lapsed => {
                self.notices.push(Notice::Event(Event::Lapsed { shard: self.shard }))
            }
            Reconnection::StateLost => {
                self.connected.epoch += 1;
                self.connected.state_lost = Some(now);
                self.connected.publishes_held_until = Some(now + limits::TIME_TO_RETURN);
                self.notices.push(Notice::Event(Event::StateLost { shard: self.shard }));
            }
        }
        self.notices.push(Notice::Event(Event::Reconnected { shard: self.shard }));
        self.stage = Stage::Up { since: now };
        self.status = Status::Up(Arc::new(self.connected.clone()));
    }

    /// Ends it for good. The first cause stands.
    pub fn close(&mut self, cause: Error) {
        if !self.status.is_closed() {
            self.status = Status::Closed(cause);
        }
    }
}
