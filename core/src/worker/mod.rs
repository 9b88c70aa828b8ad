//! A subscription's worker as a synchronous state machine: what to run next, when to retry, how
//! much to fetch, and what to tell the backend.

mod attempt;
mod batching;
mod options;
mod pace;
mod postponing;
mod running;
mod schedule;
mod terms;
#[cfg(test)]
mod tests;
mod throttling;
mod window;

use std::time::{Duration, Instant};

pub use attempt::Attempt;
pub use batching::Gathered;
use fastrand::Rng;
pub use options::WorkerOptions;
pub(crate) use options::check_count;
use pace::Pace;
use postponing::Waits;
use running::{Running, State};
use schedule::{Job, Schedule, UNSTARTED};
use terms::Partitioned;
use throttling::Throttling;

use crate::{
    Envelope, Failure, HandlerError, HandlerResult,
    allowance::Allowance,
    handler_error::Pause,
    limits,
    transport::{Outcomes, RawDelivery, Run, Tag, TagRange, Verdict},
};

/// How an [`Attempt`] ended.
#[derive(Debug)]
pub enum Ending {
    Done,
    Released,
    /// Its stream's reader panicked.
    Abandoned,
    /// It goes back with its delivery counted, on purpose.
    Requeued,
    Failed(HandlerError),
    /// It is to run again after this pause, with no attempt spent.
    Snoozed(Duration),
}

impl From<HandlerResult> for Ending {
    #[inline]
    fn from(result: HandlerResult) -> Self {
        match result {
            Ok(()) => Self::Done,
            Err(HandlerError { pause: Some(Pause::Snooze(pause)), .. }) => Self::Snoozed(pause),
            Err(error) => Self::Failed(error),
        }
    }
}

/// What the backend has to be told.
#[derive(Debug, Default)]
pub(crate) struct Report {
    pub(crate) outcomes: Outcomes,
    pub(crate) notes: Vec<Note>,
}

/// The message behind an outcome, which is needed until the backend has confirmed that.
#[derive(Debug)]
pub(crate) enum Note {
    Dead(Envelope, Failure),
    /// With when it is due.
    Deferred(Job, Instant),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Intake {
    Open,
    /// Everything goes back until the backend has it all, so that it comes again in order.
    Rewinding,
    /// Everything goes back, until the queue is resumed.
    Paused,
    /// Everything goes back, for good.
    Closed,
    /// Closed, and handlers are dropped when they next wait.
    Aborted,
}

#[derive(Debug)]
pub(crate) struct Worker {
    options: WorkerOptions,
    intake: Intake,
    schedule: Schedule,
    running: Running,
    /// Counts the messages that it has started.
    started: u64,
    /// The slot of the message that a stream's reader got last, until it asks for the next.
    yielded: Option<u32>,
    partitioned: Option<Box<Partitioned>>,
    /// Since when nothing has been started.
    quiet_since: Option<Instant>,
    pace: Pace,
    allowance: Allowance,
    throttling: Throttling,
    /// Since when messages have waited with none of them started.
    waiting_since: Option<Instant>,
    /// Whether it handed those back, and has finished nothing since.
    is_stalled: bool,
    /// Whether a stream's reader asked for a message and got none.
    hungry: bool,
    /// Whether a batch is to start as soon as its session is confirmed.
    has_waiting_batch: bool,
    is_single_active: bool,
    report: Report,
    jitter: Rng,
}

impl Worker {
    pub(crate) fn new(options: WorkerOptions, seed: u64) -> Self {
        Self {
            options,
            intake: Intake::Open,
            schedule: Schedule::default(),
            running: Running::default(),
            started: 0,
            yielded: None,
            partitioned: None,
            quiet_since: None,
            pace: Pace::default(),
            allowance: Allowance::new(limits::PREFETCH_BYTES, limits::PREFETCH_BYTES),
            throttling: Throttling::default(),
            waiting_since: None,
            is_stalled: false,
            hungry: false,
            has_waiting_batch: false,
            is_single_active: false,
            report: Report::default(),
            jitter: Rng::with_seed(seed),
        }
    }

    /// One at a time with no keys: nothing passes a message that waits for its retry.
    fn is_serial(&self) -> bool {
        self.is_one_by_one() && !self.is_partitioned()
    }

    /// Whether it runs messages as they came, one at a time, for as long as none has to wait.
    fn is_one_by_one(&self) -> bool {
        self.options.concurrency == Some(1) && !self.options.keyed
    }

    fn is_shared(&self) -> bool {
        self.options.shared && !self.is_partitioned()
    }

    /// Whether nothing may pass a message that waits here.
    fn keeps_line(&self) -> bool {
        let is_in_order =
            self.is_single_active || (self.options.batch.is_some() && !self.is_partitioned());
        self.is_serial() || (self.options.concurrency.is_none() && is_in_order)
    }

    /// Takes in messages that have no keys.
    pub(crate) fn accept(&mut self, run: Run) {
        if self.intake == Intake::Open {
            self.schedule.push_run(run);
        } else {
            self.report.outcomes.push(run.tags(), Verdict::Release);
        }
    }

    /// Takes a delivery in, with its key or the reason why that could not be found.
    pub(crate) fn accept_keyed(&mut self, delivery: RawDelivery, key: Result<u64, HandlerError>) {
        match key {
            _ if self.intake != Intake::Open => self.tell(delivery.tag, Verdict::Release),
            Ok(key) => self.schedule.push_keyed(delivery, key),
            Err(error) => self.dead_letter(delivery, Failure::new(&error.reason, 1)),
        }
    }

    #[inline]
    pub(crate) fn start(&mut self, now: Instant) -> Option<Attempt> {
        self.start_with(now, if self.is_one_by_one() { self.pace.followers() } else { 0 })
    }

    /// Starts a job, and up to so many followers.
    fn start_with(&mut self, now: Instant, followers: u64) -> Option<Attempt> {
        if let Some(slot) = self.yielded.take() {
            // No handler has seen the members of a batch yet, so they clear no suspicion.
            if self.options.batch.is_none() {
                self.running.make_idle(slot as usize);
            }
            let key = self.running.get_mut(slot as usize).and_then(|running| running.key.take());
            key.into_iter().for_each(|key| self.schedule.advance(key));
        }
        self.check_session(now);
        if !self.has_free_slot() {
            return None;
        }
        let mut job = self.pop(now);
        while let Some(expired) = job.take_if(|job| job.expires().is_some_and(|it| it <= now)) {
            self.expire(&expired);
            job = self.pop(now);
        }
        self.hungry = job.is_none();
        self.is_stalled &= self.options.concurrency.is_some();
        let mut job = job?;
        if job.place == UNSTARTED {
            (job.place, self.waiting_since) = (self.started, None);
        }
        let bytes = job.delivery.message.size();
        self.quiet_since = None;
        job.attempts = job.attempts.saturating_add(1);
        let most = if self.schedule.has_keys() { 0 } else { followers };
        let followers = self.schedule.pop_followers(&job, most);
        let tags =
            TagRange { first: job.delivery.tag, len: 1 + followers.as_ref().map_or(0, Run::len) };
        self.started += tags.len;
        let is_suspect = limits::is_suspect(job.delivery.deliveries);
        let slot = self.running.insert(running::Entry {
            tags,
            key: job.key,
            bytes,
            is_suspect,
            state: State::Busy,
        });
        self.yielded = self.options.concurrency.is_none().then_some(slot as u32);
        Some(Attempt { job, slot, followers, passed: 0, is_partitioned: self.is_partitioned() })
    }

    #[inline]
    fn pop(&mut self, now: Instant) -> Option<Job> {
        match &self.partitioned {
            None => self.schedule.pop(now, !self.keeps_line()),
            Some(it) => self.schedule.pop_in_order(now, &it.by, self.options.concurrency > Some(1)),
        }
    }

    /// Narrows an attempt to its message at hand. Those that it passed are acknowledged, and counted.
    pub(crate) fn narrow(&mut self, attempt: &mut Attempt) -> u64 {
        if !attempt.has_followers() {
            return 0;
        }
        let passed = TagRange { first: attempt.job.delivery.tag, len: attempt.passed as u64 };
        let unstarted = attempt.take_unstarted();
        if self.running.get(attempt.slot).is_some_and(running::Entry::is_ours) {
            self.running.narrow(attempt.slot, attempt.job.delivery.tag);
            if passed.len > 0 {
                self.report.outcomes.push(passed, Verdict::Ack);
            }
            match unstarted {
                Some(run) if self.intake == Intake::Open => self.schedule.put_back(run),
                Some(run) => self.report.outcomes.push(run.tags(), Verdict::Release),
                None => {}
            }
        }
        if self.intake == Intake::Aborted {
            self.running.remove(attempt.slot);
        }
        passed.len
    }

    /// Whether an attempt that has begun may still go on to its followers.
    pub(crate) fn may_go_on(&self) -> bool {
        self.is_one_by_one() && self.intake == Intake::Open && self.running.are_all_ours()
    }

    pub(crate) fn is_aborted(&self, attempt: &Attempt) -> bool {
        self.running.get(attempt.slot).is_some_and(|running| running.state == State::Aborted)
    }

    /// Whether `start` has a message, retries aside.
    pub(crate) fn can_start(&self) -> bool {
        let is_held_up = self.keeps_line() && self.schedule.next_due().is_some();
        self.has_free_slot() && self.schedule.runnable() > 0 && !is_held_up
    }

    fn has_free_slot(&self) -> bool {
        self.options.concurrency.is_none_or(|slots| self.running.len() < slots)
            && !self.is_in_doubt()
    }

    /// When `start` will next have something, with no other call in between.
    pub(crate) fn next_due(&self) -> Option<Instant> {
        self.schedule.next_due().filter(|_| self.has_free_slot())
    }

    /// Ends an attempt. If it will be retried, returns the pause until then.
    pub(crate) fn finish(
        &mut self,
        now: Instant,
        mut attempt: Attempt,
        ending: Ending,
    ) -> Option<Duration> {
        self.narrow(&mut attempt);
        let Attempt { mut job, slot, .. } = attempt;
        let running = self.leave_slot(slot)?;
        job.key = running.key;
        let mut waits = None;
        match ending {
            _ if !running.is_ours() => {}
            Ending::Done => {
                self.throttling.note_success();
                self.tell(job.delivery.tag, Verdict::Ack);
            }
            Ending::Released => self.give_back(now, job.delivery.tag, Verdict::Release),
            Ending::Abandoned => self.give_back(now, job.delivery.tag, Verdict::Abandon),
            Ending::Requeued => {
                self.tell(job.delivery.tag, Verdict::Abandon);
                self.rewind();
            }
            Ending::Failed(error) => {
                self.throttling.note_settled();
                waits = self.fail(now, job, &error);
            }
            Ending::Snoozed(pause) => {
                self.throttling.note_settled();
                waits = self.snooze(now, job, pause.min(limits::LONGEST_DELAY));
            }
        }
        if let Some(Waits::Here(_)) = waits {
            // Its slot is free for others meanwhile, unless nothing may pass it.
            self.is_stalled &= self.is_serial();
        } else {
            running.key.into_iter().for_each(|key| self.schedule.advance(key));
            self.is_stalled = false;
        }
        waits.map(|(Waits::Here(pause) | Waits::InQueue(pause))| pause)
    }

    #[inline]
    fn leave_slot(&mut self, slot: usize) -> Option<running::Entry> {
        self.yielded.take_if(|yielded| *yielded as usize == slot);
        self.running.remove(slot)
    }

    fn give_back(&mut self, now: Instant, tag: Tag, verdict: Verdict) {
        if self.intake == Intake::Open {
            self.throttling.note_release(now, &mut self.jitter);
        }
        self.tell(tag, verdict);
        self.rewind();
    }

    /// How often in a row a stream's reader has handed messages back, if that is too often.
    pub(crate) fn excess_releases(&self) -> Option<u32> {
        self.throttling.excess_releases()
    }

    #[inline]
    fn tell(&mut self, tag: Tag, verdict: Verdict) {
        self.report.outcomes.push(tag.into(), verdict);
    }

    fn dead_letter(&mut self, delivery: RawDelivery, failure: Failure) {
        self.tell(delivery.tag, Verdict::DeadLetter(Box::new(failure.clone())));
        self.report.notes.push(Note::Dead(delivery.message, failure));
    }

    #[inline]
    pub(crate) fn has_report(&self) -> bool {
        !self.report.outcomes.is_empty()
    }

    /// Whether that report has no other verdict.
    pub(crate) fn only_acknowledges(&self) -> bool {
        self.report.outcomes.ranges().iter().all(|(_, verdict)| *verdict == Verdict::Ack)
    }

    /// Adds what is new to `report`.
    pub(crate) fn take_report(&mut self, report: &mut Report) {
        report.outcomes.append(&mut self.report.outcomes);
        report.notes.append(&mut self.report.notes);
    }

    /// The deliveries that it has, unreported outcomes included.
    pub(crate) fn held(&self) -> impl Iterator<Item = Tag> {
        let running = self.running.iter().filter(|it| it.is_ours()).map(|it| it.tags);
        self.schedule
            .tags()
            .chain(running)
            .flat_map(TagRange::iter)
            .chain(self.report.outcomes.tags())
    }

    pub(crate) fn running(&self) -> usize {
        self.running.len()
    }

    /// The same in messages.
    pub(crate) fn running_messages(&self) -> usize {
        self.running.iter().map(|it| it.tags.len as usize).sum()
    }

    /// The jobs that are yet to run, or to run again.
    pub(crate) fn waiting(&self) -> usize {
        self.schedule.runnable() + self.schedule.blocked()
    }

    /// Whether it has nothing to run, to retry or to report.
    pub(crate) fn is_resting(&self) -> bool {
        self.running() + self.waiting() == 0 && !self.has_report()
    }

    /// Whether it serves a stream, whose reader waits for a message that it does not have.
    pub(crate) fn is_starved_stream(&self) -> bool {
        self.options.concurrency.is_none() && self.hungry && self.waiting() == 0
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
        self.intake = self.intake.max(Intake::Closed);
        self.hand_back();
    }

    /// Closes, and gives up on what runs. Returns how many that is.
    pub(crate) fn abort(&mut self) -> usize {
        self.intake = Intake::Aborted;
        self.hand_back();
        let is_batch = self.options.batch.is_some();
        let aborted = if is_batch { self.running_messages() } else { self.running.len() };
        // Only the attempt itself knows which of its followers it has passed, and it does not wait.
        for slot in self.running.slots(|running| running.tags.len == 1 || is_batch) {
            self.running.remove(slot);
        }
        aborted
    }

    fn hand_back(&mut self) {
        self.schedule.tags().for_each(|tags| self.report.outcomes.push(tags, Verdict::Release));
        self.schedule.clear(self.running.iter().filter_map(|running| running.key));
    }

    /// Forgets every delivery, because the backend has. Attempts keep their slots and keys to the end.
    /// They are aborted if it says so, or else if they could break the order of partitions.
    pub(crate) fn disown(&mut self, aborts: bool) {
        self.hand_back();
        self.report = Report::default();
        self.is_stalled = false;
        self.running.disown(if aborts || self.is_partitioned() {
            State::Aborted
        } else {
            State::Disowned
        });
    }
}
