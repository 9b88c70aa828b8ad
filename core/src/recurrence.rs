//! One replica's part in a recurring message, as a synchronous state machine.
//!
//! Every replica publishes every tick, with the same id and `once`, so each queue takes it from the
//! first. All times are the backend's, so the replicas' own clocks do not matter.

use std::{fmt, time::Duration};

use crate::{
    Envelope, Error, ErrorKind, MessageId, Result, limits,
    notice::Notice,
    transport::{Command, Publication, Timestamp, Timing},
};

/// A tick is given up so long after it was due.
const GRACE: Duration = Duration::from_secs(60);
/// How long queues remember a tick. No replica's offer of it comes later.
const WINDOW: Duration = limits::SHORT_WINDOW;
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(1);
/// What follows the name in a tick's id: `@2027-01-01T03:00:00.000Z`.
const SUFFIX_BYTES: usize = 25;

/// Gives the first tick after a time, if there is any.
pub type Ticks = Box<dyn Fn(Timestamp) -> Option<Timestamp> + Send + Sync>;

/// What the driver of a [`Recurrence`] does before it reads the backend's clock, and asks again.
#[derive(Debug)]
pub enum RecurrenceStep {
    /// Gives the command, for [`answered`](Recurrence::answered).
    Manage(Command),
    /// Publishes this, likewise.
    Publish(Publication),
    Sleep(Duration),
    /// There are no more ticks.
    Stop,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Stage {
    /// To cancel the tick that another schedule has left.
    Replacing,
    Scheduling,
    /// To offer it again when it is due, for queues that were bound or lost meanwhile.
    Offering,
}

/// Decides which tick to publish, and when.
pub struct Recurrence {
    name: MessageId,
    ticks: Ticks,
    template: Publication,
    tick: Option<Timestamp>,
    stage: Stage,
    has_failed: bool,
    notices: Vec<Notice>,
}

impl Recurrence {
    /// Each tick is `template` with an id and a time of its own.
    pub fn new(now: Timestamp, name: &str, ticks: Ticks, template: Publication) -> Result<Self> {
        let most = limits::NAME_BYTES - SUFFIX_BYTES;
        if name.is_empty() || name.len() > most {
            return Err(Error::invalid(format!(
                "a recurring message needs a name of 1 to {most} bytes"
            )));
        }
        let never = || Error::invalid(format!("{name:?} would never be due; check its dates"));
        let (name, tick) = (MessageId::new(name)?, Some(ticks(now).ok_or_else(never)?));
        Ok(Self {
            name,
            ticks,
            template,
            tick,
            stage: Stage::Replacing,
            has_failed: false,
            notices: Vec::new(),
        })
    }

    /// Whether the next tick is with the backend.
    pub fn is_scheduled(&self) -> bool {
        self.stage == Stage::Offering
    }

    pub fn take_notices(&mut self) -> Vec<Notice> {
        std::mem::take(&mut self.notices)
    }

    pub fn next(&mut self, now: Timestamp) -> Result<RecurrenceStep> {
        if self.tick.is_some_and(|tick| now.since(tick) > GRACE) {
            (self.tick, self.stage) = ((self.ticks)(now), Stage::Scheduling);
        }
        let Some(tick) = self.tick else { return Ok(RecurrenceStep::Stop) };
        if std::mem::take(&mut self.has_failed) {
            return Ok(RecurrenceStep::Sleep(PAUSE_AFTER_FAILURE));
        }
        Ok(match self.stage {
            Stage::Replacing => {
                // If this has taken long, other replicas have scheduled a later one than its own.
                let pending = (self.ticks)(now).unwrap_or(tick);
                let (series, keep) = (self.name.clone(), self.id(pending)?);
                RecurrenceStep::Manage(Command::CancelOthers { series, keep })
            }
            Stage::Offering if now < tick => RecurrenceStep::Sleep(sleep_towards(now, tick)),
            Stage::Scheduling | Stage::Offering => RecurrenceStep::Publish(self.publication(tick)?),
        })
    }

    /// Takes the result of the last step.
    pub fn answered(&mut self, result: Result<()>) {
        if let Err(cause) = result {
            // A full queue has counted its refusal, and must not keep later ticks from the others.
            self.has_failed = cause.is_transient()
                && cause.kind() != ErrorKind::QueueFull
                && cause.receipt().is_none();
            self.notices.push(Notice::CannotTick { name: self.name.clone(), cause });
        }
        self.stage = match self.stage {
            stage if self.has_failed => stage,
            Stage::Replacing => Stage::Scheduling,
            Stage::Scheduling => Stage::Offering,
            Stage::Offering => {
                self.tick = self.tick.and_then(&self.ticks);
                Stage::Scheduling
            }
        };
    }

    fn id(&self, tick: Timestamp) -> Result<MessageId> {
        MessageId::new(&format!("{}@{}", self.name, humantime::format_rfc3339_millis(tick.into())))
    }

    fn publication(&self, tick: Timestamp) -> Result<Publication> {
        let Publication { message, queue, timing } = self.template.clone();
        let (topic, content_type) = (message.topic().clone(), message.content_type().clone());
        let (headers, payload) = (message.headers().clone(), message.payload().clone());
        let message = Envelope::new(self.id(tick)?, topic, tick, content_type, headers, payload)?;
        let (at, once, series) = (Some(tick), Some(WINDOW), Some(self.name.clone()));
        let timing = Timing { at, once, series, ..*timing.unwrap_or_default() };
        Ok(Publication { message, queue, timing: Some(Box::new(timing)) })
    }
}

/// How long to sleep before looking at a wall clock again, which may step, or run on while the
/// machine is suspended.
pub fn sleep_towards(now: Timestamp, then: Timestamp) -> Duration {
    let left = then.since(now);
    left.min((left / 16).max(Duration::from_secs(30)))
}

impl fmt::Debug for Recurrence {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { name, tick, stage, .. } = self;
        f.debug_tuple("Recurrence").field(name).field(tick).field(stage).finish()
    }
}
