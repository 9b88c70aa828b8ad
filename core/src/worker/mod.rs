//! A subscription's worker as a synchronous state machine: what to run next, when to retry, how
//! much to fetch, and what to tell the backend.

mod handler_stats;
mod pace;
mod schedule;
#[cfg(test)]
mod tests;

use std::time::{Duration, Instant};

pub use handler_stats::HandlerStats;
use pace::Pace;
pub(crate) use schedule::Job;
use schedule::Schedule;
use slab::Slab;

use crate::{
    Envelope, Failure, HandlerError, Retry, limits,
    transport::{Outcome, RawDelivery, Tag, Verdict, Window},
};

#[derive(Clone, Copy, Debug)]
pub(crate) struct Rules {
    /// `None` for a stream, whose reader takes as many as it likes.
    pub(crate) concurrency: Option<usize>,
    pub(crate) prefetch: Option<usize>,
    pub(crate) retry: Retry,
    pub(crate) keyed: bool,
    /// Whether other consumers could use what this one has prefetched.
    pub(crate) shared: bool,
}

/// A job that has been started, to be given back to [`Worker::finish`].
#[derive(Debug)]
pub(crate) struct Run {
    pub(crate) job: Job,
    slot: usize,
}

#[derive(Debug)]
struct Running {
    tag: Tag,
    key: Option<u64>,
    /// Whether the backend no longer counts it as ours, so that its outcome is void.
    disowned: bool,
}

#[derive(Debug)]
pub(crate) enum Ending {
    Done,
    Released,
    Failed(HandlerError),
}

/// What the backend has to be told.
#[derive(Debug, Default)]
pub(crate) struct Report {
    pub(crate) outcomes: Vec<Outcome>,
    /// The messages behind the outcomes that make dead letters.
    pub(crate) dead: Vec<(Envelope, Failure)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Intake {
    Open,
    /// Everything goes back until the backend has it all, so that it comes again in order.
    Rewinding,
    /// Everything goes back, for good.
    Closed,
}

#[derive(Debug)]
pub(crate) struct Worker {
    rules: Rules,
    intake: Intake,
    schedule: Schedule,
    running: Slab<Running>,
    pace: Pace,
    /// Whether a stream's reader asked for a message and got none.
    hungry: bool,
    report: Report,
}

/// Spares the work on every message the 128 bits of [`Duration::as_nanos`].
#[inline]
fn nanos(elapsed: Duration) -> u64 {
    elapsed.as_secs().saturating_mul(1_000_000_000).saturating_add(elapsed.subsec_nanos().into())
}

impl Worker {
    pub(crate) fn new(rules: Rules) -> Self {
        Self {
            rules,
            intake: Intake::Open,
            schedule: Schedule::default(),
            running: Slab::new(),
            pace: Pace::default(),
            hungry: false,
            report: Report::default(),
        }
    }

    /// One at a time with no keys: nothing passes a message that waits for its retry.
    fn is_serial(&self) -> bool {
        self.rules.concurrency == Some(1) && !self.rules.keyed
    }

    pub(crate) fn window(&self) -> Window {
        let paced = || {
            let slots =
                self.rules.concurrency.unwrap_or(self.running.len() + usize::from(self.hungry));
            let blocked = if self.is_serial() { 0 } else { self.schedule.blocked() };
            let most = limits::PACED_PREFETCH.max(self.rules.concurrency.unwrap_or(0));
            (slots + blocked + self.pace.lookahead()).min(most)
        };
        Window::of(match self.intake {
            Intake::Open => self.rules.prefetch.unwrap_or_else(paced),
            Intake::Rewinding | Intake::Closed => 0,
        })
    }

    /// Takes a delivery in, with its key or the reason why that could not be found.
    #[inline]
    pub(crate) fn accept(&mut self, delivery: RawDelivery, key: Result<Option<u64>, HandlerError>) {
        match key {
            _ if self.intake != Intake::Open => self.tell(delivery.tag, Verdict::Release),
            Ok(key) => self.schedule.push(Job { delivery, key, attempts: 0 }),
            Err(error) => self.bury(delivery, Failure::new(&error.reason, 1)),
        }
    }

    /// Notes that the backend has had the last report with `window`, and its answer was accepted.
    pub(crate) fn traded(&mut self, window: Window) {
        let is_release = |outcome: &Outcome| outcome.verdict == Verdict::Release;
        if self.intake == Intake::Rewinding
            && window.messages == 0
            && !self.report.outcomes.iter().any(is_release)
        {
            self.intake = Intake::Open;
        }
    }

    #[inline(always)]
    pub(crate) fn start(&mut self, now: Instant) -> Option<Run> {
        if !self.has_free_slot() {
            return None;
        }
        let job = self.schedule.pop(now, !self.is_serial());
        self.hungry = job.is_none();
        let mut job = job?;
        job.attempts = job.attempts.saturating_add(1);
        let slot =
            self.running.insert(Running { tag: job.delivery.tag, key: job.key, disowned: false });
        Some(Run { job, slot })
    }

    fn has_free_slot(&self) -> bool {
        self.rules.concurrency.is_none_or(|slots| self.running.len() < slots)
    }

    /// When `start` will next have something, with no other call in between.
    pub(crate) fn next_due(&self) -> Option<Instant> {
        self.schedule.next_due().filter(|_| self.has_free_slot())
    }

    /// Notes how long the handler, or a stream's reader, took over a message.
    #[inline]
    pub(crate) fn observe(&mut self, elapsed: Duration) {
        let slots = self.rules.concurrency.unwrap_or(1);
        self.pace.observe(nanos(elapsed), slots);
        // Messages fetched while the work was quick should not sit here now that it is slow.
        let waiting = self.schedule.runnable();
        if self.pace.is_too_many(waiting, slots)
            && self.rules.shared
            && self.schedule.blocked() == 0
            && waiting > self.window().messages
        {
            self.rewind();
        }
    }

    /// Ends a run. If it will be retried, returns the pause until then.
    #[inline(always)]
    pub(crate) fn finish(&mut self, now: Instant, run: Run, ending: Ending) -> Option<Duration> {
        let Run { job, slot } = run;
        let running = self.running.try_remove(slot)?;
        match ending {
            _ if running.disowned => {}
            Ending::Done => self.tell(running.tag, Verdict::Ack),
            Ending::Released => {
                self.tell(running.tag, Verdict::Release);
                self.rewind();
            }
            Ending::Failed(error) => {
                if let Some(pause) = self.fail(now, job, &error) {
                    return Some(pause);
                }
            }
        }
        if let Some(key) = running.key {
            self.schedule.advance(key);
        }
        None
    }

    /// Returns the pause until the job's retry, if it has one here.
    #[cold]
    fn fail(&mut self, now: Instant, job: Job, error: &HandlerError) -> Option<Duration> {
        match self.rules.retry.pause_after(job.attempts).filter(|_| !error.is_permanent) {
            Some(_) if self.intake == Intake::Closed => {
                self.tell(job.delivery.tag, Verdict::Release)
            }
            Some(pause) => {
                self.schedule.pause(job, now + pause);
                return Some(pause);
            }
            None => self.bury(job.delivery, Failure::new(&error.reason, job.attempts)),
        }
        None
    }

    #[inline]
    fn tell(&mut self, tag: Tag, verdict: Verdict) {
        self.report.outcomes.push(Outcome::new(tag, verdict));
    }

    fn bury(&mut self, delivery: RawDelivery, failure: Failure) {
        self.tell(delivery.tag, Verdict::DeadLetter(Box::new(failure.clone())));
        self.report.dead.push((delivery.message, failure));
    }

    pub(crate) fn has_report(&self) -> bool {
        !self.report.outcomes.is_empty()
    }

    /// Adds what is new to `report`.
    pub(crate) fn take_report(&mut self, report: &mut Report) {
        report.outcomes.append(&mut self.report.outcomes);
        report.dead.append(&mut self.report.dead);
    }

    /// The deliveries that it has, unreported outcomes included.
    pub(crate) fn held(&self) -> impl Iterator<Item = Tag> {
        let running = self.running.iter().filter(|(_, run)| !run.disowned).map(|(_, run)| run.tag);
        let settled = self.report.outcomes.iter().map(|outcome| outcome.tag);
        self.schedule.tags().chain(running).chain(settled)
    }

    pub(crate) fn running(&self) -> usize {
        self.running.len()
    }

    /// The jobs that are yet to run, or to run again.
    fn waiting(&self) -> usize {
        self.schedule.runnable() + self.schedule.blocked()
    }

    /// Whether it has nothing to run, to retry or to report.
    pub(crate) fn is_resting(&self) -> bool {
        self.running() + self.waiting() == 0 && !self.has_report()
    }

    /// Whether it serves a stream, whose reader waits for a message that it does not have.
    pub(crate) fn is_starved_stream(&self) -> bool {
        self.rules.concurrency.is_none() && self.hungry && self.waiting() == 0
    }

    #[cold]
    fn rewind(&mut self) {
        if self.intake == Intake::Open {
            self.intake = Intake::Rewinding;
            self.hand_back();
        }
    }

    /// Hands back all that is not running, and all that comes later.
    pub(crate) fn close(&mut self) {
        self.intake = Intake::Closed;
        self.hand_back();
    }

    /// Closes, and gives up on what runs. Returns how many that is.
    pub(crate) fn abort(&mut self) -> usize {
        self.close();
        self.running.drain().count()
    }

    fn hand_back(&mut self) {
        let releases = self.schedule.tags().map(|tag| Outcome::new(tag, Verdict::Release));
        self.report.outcomes.extend(releases);
        self.schedule.clear(self.running.iter().filter_map(|(_, run)| run.key));
    }

    /// Forgets every delivery, because the backend has. Runs keep their slots and keys to the end.
    pub(crate) fn disown(&mut self) {
        self.hand_back();
        self.report = Report::default();
        for (_, run) in &mut self.running {
            run.disowned = true;
        }
    }
}
