//! The order in which a worker's messages may run.

use std::{
    collections::{BTreeMap, VecDeque},
    time::Instant,
};

use hashbrown::HashMap;

use crate::{
    Failure, PartitionBy,
    transport::{RawDelivery, Run, Tag, TagRange},
};

pub(super) const UNSTARTED: u64 = u64::MAX;

/// A delivery in a worker.
#[derive(Debug)]
pub(crate) struct Job {
    pub(super) delivery: RawDelivery,
    /// Jobs with the same key run one at a time, in order.
    pub(super) key: Option<u64>,
    /// The attempts that it has spent, here or before it came.
    pub(super) attempts: u32,
    /// How many messages were started here before it first was, or [`UNSTARTED`].
    pub(super) place: u64,
}

impl Job {
    #[inline]
    pub(super) fn new(delivery: RawDelivery) -> Self {
        let mut job = Self { delivery, key: None, attempts: 0, place: UNSTARTED };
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
    /// Messages as they were leased. One becomes a job only when its turn has come.
    runs: VecDeque<Run>,
    in_runs: usize,
    /// Boxed, because most subscriptions never need it, and an idle one pays for its size.
    apart: Option<Box<Apart>>,
}

/// The jobs that have a key or have failed.
#[derive(Debug, Default)]
struct Apart {
    /// Jobs whose key is free.
    keyed: VecDeque<Job>,
    /// For each key with a job that is runnable, running or pausing: the jobs behind that one.
    behind_key: HashMap<u64, VecDeque<Job>>,
    behind_keys: usize,
    /// Failed jobs, by when they are tried again and then by their place.
    pausing: BTreeMap<(Instant, u64, Tag), Job>,
    /// The same for those that are behind a key. A stream's reader can defer several of one.
    due_behind_key: HashMap<Tag, Instant>,
    blocked_bytes: u64,
}

impl Apart {
    /// Puts a job in line if its key is taken, and otherwise gives it back.
    fn line_up(&mut self, mut job: Job, key: u64) -> Option<Job> {
        let Some(behind) = self.behind_key.get_mut(&key) else { return Some(job) };
        job.key = Some(key);
        (self.behind_keys, self.blocked_bytes) =
            (self.behind_keys + 1, self.blocked_bytes + job.delivery.message.size());
        behind.push_back(job);
        None
    }

    fn take_key(&mut self, job: Job, key: u64) -> Job {
        self.behind_key.insert(key, VecDeque::new());
        Job { key: Some(key), ..job }
    }

    fn pause(&mut self, job: Job, due: Instant) {
        self.blocked_bytes += job.delivery.message.size();
        self.pausing.insert((due, job.place, job.delivery.tag), job);
    }

    /// Pauses a job at its place among those of its key, which it may have let go of.
    fn pause_in_order(&mut self, job: Job, due: Instant, key: u64) {
        let may_advance = job.key.is_some() || !self.behind_key.contains_key(&key);
        let displaced = if may_advance { None } else { self.take_first_of(key) };
        let may_advance = may_advance || displaced.is_some();
        for (job, due) in displaced.into_iter().chain([(job, Some(due))]) {
            let (tag, behind) = (job.delivery.tag, self.behind_key.entry(key).or_default());
            self.due_behind_key.extend(due.map(|due| (tag, due)));
            self.behind_keys += 1;
            self.blocked_bytes += job.delivery.message.size();
            let place = behind.partition_point(|other| other.place < job.place);
            behind.insert(place, Job { key: Some(key), ..job });
        }
        if may_advance {
            self.advance(key);
        }
    }

    /// Takes out the job that has this key, with when it is due, unless that one is running.
    fn take_first_of(&mut self, key: u64) -> Option<(Job, Option<Instant>)> {
        if let Some(place) = self.keyed.iter().position(|job| job.key == Some(key)) {
            return self.keyed.remove(place).map(|job| (job, None));
        }
        let ((due, ..), job) = self.pausing.extract_if(.., |_, job| job.key == Some(key)).next()?;
        self.blocked_bytes -= job.delivery.message.size();
        Some((job, Some(due)))
    }

    fn advance(&mut self, key: u64) {
        let Some(job) = self.behind_key.get_mut(&key).and_then(VecDeque::pop_front) else {
            self.behind_key.remove(&key);
            return;
        };
        self.behind_keys -= 1;
        self.blocked_bytes -= job.delivery.message.size();
        match self.due_behind_key.remove(&job.delivery.tag) {
            Some(due) => self.pause(job, due),
            None => self.keyed.push_back(job),
        }
    }

    /// A retry that is due, or else a job whose key is free.
    fn pop(&mut self, now: Instant) -> Option<Job> {
        let due = self
            .pausing
            .first_entry()
            .filter(|first| first.key().0 <= now)
            .map(|first| first.remove());
        due.inspect(|job| self.blocked_bytes -= job.delivery.message.size())
            .or_else(|| self.keyed.pop_front())
    }
}

impl Schedule {
    /// With partitions, some of these may yet turn out to be blocked.
    #[inline]
    pub(super) fn runnable(&self) -> usize {
        self.in_runs + self.apart.as_ref().map_or(0, |apart| apart.keyed.len())
    }

    pub(super) fn has_ready(&self, now: Instant) -> bool {
        self.runnable() > 0 || self.next_due().is_some_and(|due| due <= now)
    }

    /// The jobs that could not run now even with a free slot.
    pub(super) fn blocked(&self) -> usize {
        self.apart.as_ref().map_or(0, |apart| apart.behind_keys + apart.pausing.len())
    }

    pub(super) fn blocked_bytes(&self) -> u64 {
        self.apart.as_ref().map_or(0, |apart| apart.blocked_bytes)
    }

    /// Whether any key is taken.
    #[inline]
    pub(super) fn has_keys(&self) -> bool {
        self.apart.as_ref().is_some_and(|apart| !apart.behind_key.is_empty())
    }

    pub(super) fn push_run(&mut self, run: Run) {
        self.in_runs += run.len() as usize;
        self.runs.push_back(run);
    }

    pub(super) fn push_keyed(&mut self, delivery: RawDelivery, key: u64) {
        let apart = self.apart.get_or_insert_default();
        if let Some(job) = apart.line_up(Job::new(delivery), key) {
            let job = apart.take_key(job, key);
            apart.keyed.push_back(job);
        }
    }

    /// Holds a failed job until `due`, and with it its key. With partitions it may have none yet.
    pub(super) fn pause(&mut self, job: Job, due: Instant, by: Option<&PartitionBy>) {
        let apart = self.apart.get_or_insert_default();
        match by.map(|by| job.key.unwrap_or_else(|| by.hash(&job.delivery.message).into())) {
            Some(key) => apart.pause_in_order(job, due, key),
            None => apart.pause(job, due),
        }
    }

    /// Takes out the jobs that pause at the head of their key. It is to be cleared next.
    pub(super) fn take_pausing(&mut self) -> Vec<(Job, Instant)> {
        let pausing = self.apart.iter_mut().flat_map(|apart| std::mem::take(&mut apart.pausing));
        pausing.map(|((due, ..), job)| (Job { key: None, ..job }, due)).collect()
    }

    #[inline]
    pub(super) fn next_due(&self) -> Option<Instant> {
        self.apart.as_ref()?.pausing.first_key_value().map(|(&(due, ..), _)| due)
    }

    /// The next job: a retry that is due, or else, if they may `overtake` retries, the oldest.
    #[inline]
    pub(super) fn pop(&mut self, now: Instant, overtake: bool) -> Option<Job> {
        if let Some(apart) = &mut self.apart {
            let job = apart.pop(now);
            if job.is_some() || !(overtake || apart.pausing.is_empty()) {
                return job;
            }
        }
        let run = self.runs.front_mut()?;
        let delivery = run.split_first().or_else(|| self.runs.pop_front().map(Run::into_first))?;
        self.in_runs -= 1;
        Some(Job::new(delivery))
    }

    /// The same with partitions. Unless jobs `overlap`, only one that has to wait takes its key, so
    /// that no key is looked at while all goes well.
    pub(super) fn pop_in_order(
        &mut self,
        now: Instant,
        by: &PartitionBy,
        overlap: bool,
    ) -> Option<Job> {
        loop {
            let job = self.pop(now, true)?;
            if job.key.is_some() || !(overlap || self.has_keys()) {
                return Some(job);
            }
            let (key, apart) =
                (by.hash(&job.delivery.message).into(), self.apart.get_or_insert_default());
            if let Some(job) = apart.line_up(job, key) {
                return Some(if overlap { apart.take_key(job, key) } else { job });
            }
        }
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
        self.apart.get_or_insert_default().advance(key);
    }

    pub(super) fn tags(&self) -> impl Iterator<Item = TagRange> {
        let jobs = self.apart.iter().flat_map(|it| {
            it.keyed.iter().chain(it.behind_key.values().flatten()).chain(it.pausing.values())
        });
        self.runs.iter().map(Run::tags).chain(jobs.map(|job| job.delivery.tag.into()))
    }

    /// Forgets every job. The keys of those that still run stay taken.
    pub(super) fn clear(&mut self, running_keys: impl Iterator<Item = u64>) {
        *self = Self::default();
        for key in running_keys {
            self.apart.get_or_insert_default().behind_key.insert(key, VecDeque::new());
        }
    }
}
