//! Attempts that one call of a handler makes together, and what its result means for each.

use std::time::{Duration, Instant};

use super::{Attempt, Ending, Intake, Worker, running, schedule::Job};
use crate::{HandlerError, HandlerResult, handler_error::Pause, limits, transport::Verdict};

/// How far a batch has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Gathered {
    Nothing,
    Part,
    /// It is full, or has suspects, which nothing follows until it has run.
    All,
}

impl Worker {
    /// Adds to a batch what there is for it.
    pub(crate) fn gather(&mut self, now: Instant, batch: &mut Vec<Attempt>) -> Gathered {
        if self.intake == Intake::Paused {
            self.drop_stale(now, batch);
        }
        let size = self.options.batch.map_or(1, usize::from);
        let mut count = batch.iter().map(Attempt::count).sum::<usize>();
        while count < size
            && let Some(attempt) = self.start_with(now, (size - count - 1) as u64)
        {
            count += attempt.count();
            batch.push(attempt);
        }
        let is_suspect = |it: &Attempt| limits::is_suspect(it.deliveries());
        match count {
            0 => Gathered::Nothing,
            _ if count < size && !batch.iter().any(is_suspect) => Gathered::Part,
            _ => Gathered::All,
        }
    }

    /// Says whether what is left of a batch may start now. If not, it is to be asked again when it
    /// [has news](Self::has_news_for_batch).
    pub(crate) fn may_start_batch(&mut self, now: Instant, batch: &mut Vec<Attempt>) -> bool {
        self.drop_stale(now, batch);
        self.has_waiting_batch = !batch.is_empty();
        self.check_session(now);
        self.has_waiting_batch &= self.is_in_doubt();
        !self.has_waiting_batch
    }

    /// Whether a batch that has not started has to go back, or need wait no longer.
    #[inline]
    pub(crate) fn has_news_for_batch(&self) -> bool {
        self.options.batch.is_some()
            && ((self.intake == Intake::Paused && self.running() > 0)
                || (self.has_waiting_batch && !(self.is_in_doubt() && self.running.are_all_ours())))
    }

    pub(crate) fn has_waiting_batch(&self) -> bool {
        self.has_waiting_batch
    }

    /// Takes out of a batch what has expired or was taken back while it waited, and all in a pause.
    fn drop_stale(&mut self, now: Instant, batch: &mut Vec<Attempt>) {
        batch.retain_mut(|attempt| {
            let is_ours = self.running.get(attempt.slot).is_some_and(running::Entry::is_ours);
            let has_expired = attempt.job.expires().is_some_and(|it| it <= now);
            let stays = is_ours && !has_expired && self.intake != Intake::Paused;
            let Some(entry) = (!stays).then(|| self.leave_slot(attempt.slot)).flatten() else {
                return stays;
            };
            attempt.job.key = entry.key;
            if is_ours && has_expired {
                self.expire(&attempt.job);
                return false;
            } else if is_ours {
                self.report.outcomes.push(entry.tags, Verdict::Release);
            }
            entry.key.into_iter().for_each(|key| self.schedule.advance(key));
            false
        });
    }

    /// Gives each message of a batch an attempt of its own.
    pub(crate) fn separate(&mut self, batch: Vec<Attempt>) -> Vec<Attempt> {
        let mut singles = Vec::new();
        for mut attempt in batch {
            let (followers, is_partitioned) = (attempt.followers.take(), attempt.is_partitioned);
            let like = self.running.get(attempt.slot).map(|it| (it.state, it.is_suspect));
            self.running.narrow(attempt.slot, attempt.job.delivery.tag);
            let places = attempt.job.place + 1..;
            singles.push(attempt);
            let Some((state, is_suspect)) = like else { continue };
            for (place, delivery) in
                places.zip(followers.iter().flat_map(|run| run.to_deliveries()))
            {
                let entry = running::Entry {
                    tags: delivery.tag.into(),
                    key: None,
                    bytes: 0,
                    is_suspect,
                    state,
                };
                let job = Job { attempts: 1, place, ..Job::new(delivery) };
                singles.push(Attempt {
                    job,
                    slot: self.running.insert(entry),
                    followers: None,
                    passed: 0,
                    is_partitioned,
                });
            }
        }
        singles
    }

    /// Ends a batch's attempts. Those with no attempt left go onto the stack of `parts` that are to run
    /// again now, in halves, to find which of them deserve to be dead letters.
    pub(crate) fn finish_batch(
        &mut self,
        now: Instant,
        batch: Vec<Attempt>,
        result: HandlerResult,
        parts: &mut Vec<Vec<Attempt>>,
    ) {
        let Err(mut error) = result else {
            for mut attempt in batch {
                attempt.passed = attempt.count() - 1;
                self.finish(now, attempt, Ending::Done);
            }
            return;
        };
        let singles = self.separate(batch);
        let count = singles.len();
        if error.members.as_ref().is_some_and(|members| members.keys().any(|&place| place >= count))
        {
            error = format!("{error}, at a place beyond its {count} messages").into();
        }
        let (mut last_tries, mut retries) = (Vec::new(), Vec::new());
        for (place, attempt) in singles.into_iter().enumerate() {
            match error.members.as_ref().map_or(Some(&error), |members| members.get(&place)) {
                Some(own) if !self.is_final(&attempt, own) => retries.push((attempt, own)),
                Some(_) if error.members.is_none() && count > 1 => last_tries.push(attempt),
                own => drop(self.finish(now, attempt, own.cloned().map_or(Ok(()), Err).into())),
            }
        }
        if let Some(pause) = self.retry_together(now, retries) {
            // What follows them must not pass them.
            parts.drain(..).rev().flatten().for_each(|attempt| self.put_back(attempt, now + pause));
        }
        let second_half = last_tries.split_off(last_tries.len() / 2);
        parts.extend([second_half, last_tries].into_iter().filter(|part| !part.is_empty()));
    }

    /// Unless retries are stored, all get one pause, so that they come again together and in order.
    /// Returns that, or the longest that one of them named.
    fn retry_together(
        &mut self,
        now: Instant,
        retries: Vec<(Attempt, &HandlerError)>,
    ) -> Option<Duration> {
        let most = retries
            .iter()
            .map(|(attempt, _)| attempt.number())
            .max()
            .filter(|_| !self.options.retry.is_stored);
        let common = most.and_then(|most| self.options.retry.pause_after(most, &mut self.jitter));
        let pauses = retries.into_iter().filter_map(|(attempt, error)| {
            let pause = error.pause.or(common.map(Pause::RetryAfter));
            self.finish(now, attempt, Err(HandlerError { pause, ..error.clone() }).into())
        });
        let longest = pauses.max().unwrap_or_default();
        most.map(|_| longest)
    }

    /// Has a message make the same attempt later.
    fn put_back(&mut self, Attempt { job, slot, .. }: Attempt, due: Instant) {
        let Some(entry) = self.leave_slot(slot) else { return };
        let job = Job { key: entry.key, attempts: job.attempts - 1, ..job };
        if !(entry.is_ours() && self.keep(job, due)) {
            entry.key.into_iter().for_each(|key| self.schedule.advance(key));
        }
    }
}
