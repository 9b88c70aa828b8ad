//! A client's connection as a synchronous state machine: when to reconnect, what to declare again,
//! and when publishes may go on.

mod status;
#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
    time::{Duration, Instant},
};

use fastrand::Rng;
pub use status::{Connected, Status};

use crate::{
    Error, ErrorKind, Event, Pattern, QueueName, QueueSpec, Result, Retry, limits,
    notice::Notice,
    throttle::Throttle,
    transport::{Capabilities, Declaration, Reconnection, Settings},
};

const FIRST_PAUSE: Duration = Duration::from_millis(10);
const SHORTEST_ATTEMPT: Duration = Duration::from_secs(1);
const LONGEST_ATTEMPT: Duration = Duration::from_secs(5);
/// After lost state, other clients need this long to come back and bind their queues again.
const HOLD: Duration = limits::RECONNECT_PERIOD.saturating_mul(2);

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
    /// Calls `Transport::declare`, for [`restored`](Connection::restored).
    Restore {
        declaration: Declaration,
        deadline: Instant,
    },
    Stop,
}

#[derive(Debug)]
enum Stage {
    Up { since: Instant },
    Pausing { until: Instant },
    Restoring { queues: VecDeque<Declaration> },
}

/// Decides when to reconnect, and what to restore.
#[derive(Debug)]
pub struct Connection {
    status: Status,
    stage: Stage,
    /// The current connection, or what is known so far of the next.
    connected: Connected,
    /// The queues that this client uses, as it last saw them, to declare again if they are lost.
    declared: BTreeMap<QueueName, QueueSpec>,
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
            status: Status::Up(Arc::new(connected.clone())),
            stage: Stage::Up { since: now },
            connected,
            declared: BTreeMap::new(),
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
            Stage::Restoring { queues } => match queues.front().cloned() {
                Some(declaration) => {
                    ConnectionStep::Restore { declaration, deadline: now + self.timeout }
                }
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
        self.notices.push(Notice::Event(Event::Disconnected { cause: cause.clone() }));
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
            self.connected.unsupported.clear();
        }
        let is_lost = |(queue, _): &(&QueueName, _)| match self.found {
            Reconnection::Resumed => false,
            Reconnection::Lapsed => queue.is_private(),
            Reconnection::StateLost => true,
        };
        let queues = self.declared.iter().filter(is_lost).map(redeclaration).collect();
        self.stage = Stage::Restoring { queues };
    }

    /// Takes the result of declaring a queue again.
    pub fn restored(&mut self, now: Instant, result: Result<QueueSpec>) {
        let Stage::Restoring { queues } = &mut self.stage else { return };
        match (queues.pop_front(), result) {
            (_, Err(cause)) if cause.is_transient() => self.attempt_failed(now, cause),
            (Some(Declaration { queue, .. }), Err(cause)) => {
                if cause.kind() == ErrorKind::Unsupported {
                    self.connected.unsupported.insert(queue.clone(), cause.clone());
                }
                self.notices.push(Notice::CannotRestore { queue, cause });
            }
            _ => {}
        }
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
            self.notices.push(Notice::CannotReconnect { cause: cause.clone(), skipped });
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
        self.connected.session += u64::from(found != Reconnection::Resumed);
        match found {
            Reconnection::Resumed => {}
            Reconnection::Lapsed => self.notices.push(Notice::Event(Event::Lapsed)),
            Reconnection::StateLost => {
                self.connected.epoch += 1;
                self.connected.publishes_held_until = Some(now + HOLD);
                self.notices.push(Notice::Event(Event::StateLost));
            }
        }
        self.notices.push(Notice::Event(Event::Reconnected));
        self.stage = Stage::Up { since: now };
        self.status = Status::Up(Arc::new(self.connected.clone()));
    }

    /// Ends it for good.
    pub fn close(&mut self) {
        self.status = Status::Closed;
    }

    /// Notes what a queue was when this client declared it.
    pub fn remember(&mut self, queue: QueueName, spec: QueueSpec) {
        self.declared.insert(queue, spec);
    }

    /// Notes that a queue is not to be restored.
    pub fn forget(&mut self, queue: &QueueName) {
        self.declared.remove(queue);
    }

    /// Notes that a binding is not to be restored.
    pub fn forget_binding(&mut self, queue: &QueueName, pattern: &Pattern) {
        if let Some(spec) = self.declared.get_mut(queue) {
            spec.bindings.remove(pattern);
        }
    }
}

fn redeclaration((queue, spec): (&QueueName, &QueueSpec)) -> Declaration {
    let mut spec = spec.clone();
    if spec == QueueSpec::default() {
        // Stating nothing creates nothing, and `exact` could remove what others have restored.
        spec.observer = Some(false);
    }
    Declaration::new(queue.clone(), spec)
}
