//! The order in which a worker's messages may run.

use std::{
    collections::{BTreeMap, VecDeque},
    time::Instant,
};

use hashbrown::{HashMap, hash_map::Entry};

use crate::{
    Failure,
    transport::{RawDelivery, Run, Tag, TagRange},
};

/// A delivery in a worker.
#[derive(Debug)]
pub(crate) struct Job {
    pub(super) delivery: RawDelivery,
    /// Jobs with the same key run one at a time, in order.
    pub(super) key: Option<u64>,
    /// The attempts that it has spent, here or before it came.
    pub(super) attempts: u32,
    /// Whether it has been started here.
    pub(super) has_run: bool,
}

impl Job {
    #[inline]
    fn new(delivery: RawDelivery, key: Option<u64>) -> Self {
        let mut job = Self { delivery, key, attempts: 0, has_run: false };
        job.attempts = job.failure().map_or(0, |failure| failure.attempts);
        job
    }

    #[inline]
    pub(super) fn failure(&self) -> Option<&Failure> {
        self.delivery.history.as_ref()?.failure.as_ref()
    }

    #[inline]
    pub(super) fn expires(&self) -> Option<Instant> {
        self.delivery.history.as_ref()?.expires
    }
}

/// The jobs that are not running.
#[derive(Debug, Default)]
pub(super) struct Schedule {
    /// Messages with no key, as they were leased. One becomes a job only when it starts.
    runs: VecDeque<Run>,
    in_runs: usize,
    /// Jobs whose key is free.
    keyed: VecDeque<Job>,
    /// For each key with a job that is runnable, running or pausing: the jobs behind that one.
    behind_key: HashMap<u64, VecDeque<Job>>,
    behind_keys: usize,
    /// Failed jobs, by when they are tried again.
    pausing: BTreeMap<(Instant, Tag), Job>,
    blocked_bytes: u64,
}

impl Schedule {
    #[inline]
    pub(super) fn runnable(&self) -> usize {
        self.in_runs + self.keyed.len()
    }

    /// The jobs that could not run now even with a free slot.
    pub(super) fn blocked(&self) -> usize {
        self.behind_keys + self.pausing.len()
    }

    pub(super) fn blocked_bytes(&self) -> u64 {
        self.blocked_bytes
    }

    pub(super) fn push_run(&mut self, run: Run) {
        self.in_runs += run.len() as usize;
        self.runs.push_back(run);
    }

    pub(super) fn push_keyed(&mut self, delivery: RawDelivery, key: u64) {
        let job = Job::new(delivery, Some(key));
        match self.behind_key.entry(key) {
            Entry::Occupied(mut behind) => {
                self.blocked_bytes += job.delivery.message.size();
                behind.get_mut().push_back(job);
                self.behind_keys += 1;
            }
            Entry::Vacant(behind) => {
                behind.insert(VecDeque::new());
                self.keyed.push_back(job);
            }
        }
    }

    /// Holds a failed job, and with it its key, until `due`.
    pub(super) fn pause(&mut self, job: Job, due: Instant) {
        self.blocked_bytes += job.delivery.message.size();
        self.pausing.insert((due, job.delivery.tag), job);
    }

    pub(super) fn next_due(&self) -> Option<Instant> {
        self.pausing.first_key_value().map(|(&(due, _), _)| due)
    }

    /// The next job: a retry that is due, or else, if they may `overtake` retries, the oldest.
    #[inline]
    pub(super) fn pop(&mut self, now: Instant, overtake: bool) -> Option<Job> {
        if !self.pausing.is_empty() {
            match self.pausing.first_entry() {
                Some(first) if first.key().0 <= now => {
                    self.blocked_bytes -= first.get().delivery.message.size();
                    return Some(first.remove());
                }
                _ if !overtake => return None,
                _ => {}
            }
        }
        let Some(run) = self.runs.front_mut() else { return self.keyed.pop_front() };
        let delivery = run.split_first().or_else(|| self.runs.pop_front().map(Run::into_first))?;
        self.in_runs -= 1;
        Some(Job::new(delivery, None))
    }

    /// Up to `most` messages that directly follow `job` in its run.
    pub(super) fn pop_followers(&mut self, job: &Job, most: u64) -> Option<Run> {
        let RawDelivery { tag, deliveries, .. } = job.delivery;
        let follows = |run: &&mut Run| {
            run.tags().first == tag.plus(1) && run.deliveries == deliveries && run.history.is_none()
        };
        let may_lead = most > 0 && job.delivery.history.is_none();
        let next = self.runs.front_mut().filter(follows).filter(|_| may_lead)?;
        let followers = next.split_front(most).or_else(|| self.runs.pop_front())?;
        self.in_runs -= followers.len() as usize;
        Some(followers)
    }

    /// Takes the messages with no key that were never started.
    pub(super) fn take_runs(&mut self) -> VecDeque<Run> {
        self.in_runs = 0;
        std::mem::take(&mut self.runs)
    }

    /// Takes back followers that were not started.
    pub(super) fn put_back(&mut self, run: Run) {
        self.in_runs += run.len() as usize;
        self.runs.push_front(run);
    }

    /// Lets the next job of this key run.
    pub(super) fn advance(&mut self, key: u64) {
        match self.behind_key.get_mut(&key).and_then(VecDeque::pop_front) {
            Some(job) => {
                self.behind_keys -= 1;
                self.blocked_bytes -= job.delivery.message.size();
                self.keyed.push_back(job);
            }
            None => drop(self.behind_key.remove(&key)),
        }
    }

    pub(super) fn tags(&self) -> impl Iterator<Item = TagRange> {
        let behind = self.behind_key.values().flatten();
        let jobs = self.keyed.iter().chain(behind).chain(self.pausing.values());
        self.runs.iter().map(Run::tags).chain(jobs.map(|job| job.delivery.tag.into()))
    }

    /// Forgets every job. The keys of those that still run stay taken.
    pub(super) fn clear(&mut self, running_keys: impl Iterator<Item = u64>) {
        *self = Self {
            behind_key: running_keys.map(|key| (key, VecDeque::new())).collect(),
            ..Self::default()
        };
    }
}
