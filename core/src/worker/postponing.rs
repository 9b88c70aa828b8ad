//! What becomes of a message that failed or was put off, or that expires in the worker.

use std::time::{Duration, Instant};

use fastrand::Rng;

use super::{Attempt, Intake, Note, Report, Worker, WorkerOptions, running::Entry, schedule::Job};
use crate::{
    Failure, HandlerError,
    handler_error::Pause,
    transport::{Deferral, Verdict},
};

const LONGEST_FIRST_PAUSE: Duration = Duration::from_millis(250);

/// The pause before the next attempt, if there is to be one.
fn retry_pause(
    options: &WorkerOptions,
    attempts: u32,
    error: &HandlerError,
    jitter: &mut Rng,
) -> Option<Duration> {
    let usual = options.retry.pause_after(attempts, jitter).filter(|_| !error.is_permanent)?;
    Some(if let Some(Pause::RetryAfter(named)) = error.pause { named } else { usual })
}

/// Where a job went that is to run again, and for how long.
#[derive(Clone, Copy, Debug)]
pub(super) enum Waits {
    Here(Duration),
    InQueue(Duration),
}

impl Worker {
    /// Whether this failure would make the attempt's message a dead letter.
    pub(crate) fn is_final(&self, attempt: &Attempt, error: &HandlerError) -> bool {
        let is_put_off = match error.pause {
            Some(Pause::Undecodable) => self.options.defers_undecodable.is_some(),
            pause => matches!(pause, Some(Pause::Snooze(_))),
        };
        let jitter = &mut Rng::with_seed(0);
        self.running.get(attempt.slot).is_some_and(Entry::is_ours)
            && !is_put_off
            && retry_pause(&self.options, attempt.number(), error, jitter).is_none()
    }

    #[cold]
    pub(super) fn fail(
        &mut self,
        now: Instant,
        mut job: Job,
        error: &HandlerError,
    ) -> Option<Waits> {
        if matches!(error.pause, Some(Pause::Undecodable))
            && let Some(pause) = self.pause_for_others(&job)
        {
            let failure = Failure::new(&error.reason, job.attempts - 1);
            let deferral = Deferral::undecodable(pause, &failure);
            return self.defer_as(now, job, deferral);
        }
        let failure = Failure::new(&error.reason, job.attempts);
        let Some(pause) = retry_pause(&self.options, job.attempts, error, &mut self.jitter) else {
            self.dead_letter(job.delivery, failure);
            return None;
        };
        job.delivery.history.get_or_insert_default().failure = Some(failure);
        if self.options.retry.is_stored {
            return self.defer(now, job, pause);
        }
        // What waits here for its retry is kept from other consumers.
        let gathers = self.is_shared() && self.options.prefetch.is_none() && job.attempts == 1;
        if gathers && self.throttling.note_failure(now) {
            self.pace.forget_lookahead();
        }
        self.keep(job, now + pause).then_some(Waits::Here(pause))
    }

    /// The pause of a job that it cannot decode, unless the others have had their time. Pauses grow
    /// slowly, so that the others get many chances.
    fn pause_for_others(&mut self, job: &Job) -> Option<Duration> {
        let time = self.options.defers_undecodable?;
        let passed =
            job.delivery.history.as_ref().and_then(|it| it.undecodable_for).unwrap_or_default();
        let pause =
            (time / 256).min(LONGEST_FIRST_PAUSE).max(passed / 16).mul_f64(0.5 + self.jitter.f64());
        time.checked_sub(passed).filter(|left| !left.is_zero()).map(|left| pause.min(left))
    }

    #[cold]
    pub(super) fn snooze(&mut self, now: Instant, mut job: Job, pause: Duration) -> Option<Waits> {
        job.attempts -= 1;
        let is_declined = pause.is_zero() && self.intake >= Intake::Closed;
        if is_declined
            || self.options.keyed
            || self.is_partitioned()
            || (self.is_single_active && !self.options.retry.is_stored)
        {
            return self.keep(job, now + pause).then_some(Waits::Here(pause));
        }
        self.defer(now, job, pause)
    }

    fn defer(&mut self, now: Instant, job: Job, pause: Duration) -> Option<Waits> {
        let deferral = Deferral::new(pause, job.failure());
        self.defer_as(now, job, deferral)
    }

    fn defer_as(&mut self, now: Instant, job: Job, deferral: Deferral) -> Option<Waits> {
        let pause = deferral.pause();
        self.tell(job.delivery.tag, Verdict::Defer(Box::new(deferral)));
        self.report.notes.push(Note::Deferred(job, now + pause));
        Some(Waits::InQueue(pause))
    }

    /// Has the job wait here. Says whether it can, or went back because the worker is paused or closed.
    pub(super) fn keep(&mut self, job: Job, due: Instant) -> bool {
        if self.intake >= Intake::Paused {
            self.tell(job.delivery.tag, Verdict::Release);
            return false;
        }
        let due = job.expires().map_or(due, |expires| due.min(expires));
        self.schedule.pause(job, due, self.partitioned.as_ref().map(|it| &it.by));
        true
    }

    /// Takes back the jobs that `report` defers, since the backend cannot keep them. Says whether
    /// there were any.
    pub(crate) fn keep_deferred(&mut self, report: &mut Report) -> bool {
        let is_deferred = |note: &mut Note| matches!(note, Note::Deferred(..));
        let deferred = Vec::from_iter(report.notes.extract_if(.., is_deferred));
        let has_any = !deferred.is_empty();
        for note in deferred {
            if let Note::Deferred(job, due) = note {
                self.keep(job, due);
            }
        }
        report.outcomes.remove_deferrals();
        has_any
    }

    #[cold]
    pub(super) fn expire(&mut self, job: &Job) {
        self.tell(job.delivery.tag, Verdict::Expire(job.failure().cloned().map(Box::new)));
        job.key.into_iter().for_each(|key| self.schedule.advance(key));
        (self.is_stalled, self.waiting_since) = (false, None);
    }
}
