//! The order in which a worker's messages may run.

use std::{
    collections::{BTreeMap, VecDeque},
    panic::{AssertUnwindSafe, catch_unwind},
    time::Instant,
};

use hashbrown::{HashMap, hash_map::Entry};

use crate::{
    FromPayload, HandlerError, Message, permanent,
    transport::{RawDelivery, Tag},
};

/// A delivery in a worker.
#[derive(Debug)]
pub(crate) struct Job {
    pub(crate) delivery: RawDelivery,
    /// Jobs with the same key run one at a time, in order.
    pub(crate) key: Option<u64>,
    /// How often it has been started.
    pub(crate) attempts: u32,
}

impl Job {
    /// Decodes the message. Trying again could not mend a failure here.
    pub(crate) fn open<T: FromPayload>(&self) -> Result<Message<T>, HandlerError> {
        let RawDelivery { message, deliveries, .. } = &self.delivery;
        let open = || Message::open(message.clone(), *deliveries, self.attempts);
        match catch_unwind(AssertUnwindSafe(open)) {
            Ok(opened) => Ok(opened.map_err(permanent)?),
            Err(panic) => {
                Err(permanent(format!("decoding {}", HandlerError::from_panic(&*panic))).into())
            }
        }
    }
}

/// The jobs that are not running.
#[derive(Debug, Default)]
pub(super) struct Schedule {
    runnable: VecDeque<Job>,
    /// For each key with a job that is runnable, running or pausing: the jobs behind that one.
    lanes: HashMap<u64, VecDeque<Job>>,
    in_lanes: usize,
    /// Failed jobs, by when they are tried again.
    pausing: BTreeMap<(Instant, Tag), Job>,
}

impl Schedule {
    pub(super) fn runnable(&self) -> usize {
        self.runnable.len()
    }

    /// The jobs that could not run now even with a free slot.
    pub(super) fn blocked(&self) -> usize {
        self.in_lanes + self.pausing.len()
    }

    #[inline]
    pub(super) fn push(&mut self, job: Job) {
        match job.key.map(|key| self.lanes.entry(key)) {
            Some(Entry::Occupied(mut lane)) => {
                lane.get_mut().push_back(job);
                self.in_lanes += 1;
                return;
            }
            Some(Entry::Vacant(lane)) => drop(lane.insert(VecDeque::new())),
            None => {}
        }
        self.runnable.push_back(job);
    }

    /// Holds a failed job, and with it its key, until `due`.
    pub(super) fn pause(&mut self, job: Job, due: Instant) {
        self.pausing.insert((due, job.delivery.tag), job);
    }

    pub(super) fn next_due(&self) -> Option<Instant> {
        self.pausing.first_key_value().map(|(&(due, _), _)| due)
    }

    /// The next job: a retry that is due, or else, if they may `overtake` retries, the oldest.
    #[inline]
    pub(super) fn pop(&mut self, now: Instant, overtake: bool) -> Option<Job> {
        if self.pausing.is_empty() {
            return self.runnable.pop_front();
        }
        match self.pausing.first_entry() {
            Some(first) if first.key().0 <= now => Some(first.remove()),
            Some(_) if !overtake => None,
            _ => self.runnable.pop_front(),
        }
    }

    /// Lets the next job of this key run.
    pub(super) fn advance(&mut self, key: u64) {
        match self.lanes.get_mut(&key).and_then(VecDeque::pop_front) {
            Some(job) => {
                self.in_lanes -= 1;
                self.runnable.push_back(job);
            }
            None => drop(self.lanes.remove(&key)),
        }
    }

    pub(super) fn tags(&self) -> impl Iterator<Item = Tag> {
        let jobs =
            self.runnable.iter().chain(self.lanes.values().flatten()).chain(self.pausing.values());
        jobs.map(|job| job.delivery.tag)
    }

    /// Forgets every job. The keys of those that still run stay taken.
    pub(super) fn clear(&mut self, running_keys: impl Iterator<Item = u64>) {
        *self = Self {
            lanes: running_keys.map(|key| (key, VecDeque::new())).collect(),
            ..Self::default()
        };
    }
}
