//! Rows by `queue` label, with counters that never fall: not when a part of a row ends, and not when
//! the backend goes back to an earlier state.
//!
//! A private queue has a new name each time, so a label for each would grow Prometheus's index for
//! ever. They share one label. A plain sum would then fall whenever one of them went, and Prometheus
//! would take that for a reset and show a burst.

use std::{collections::BTreeMap, time::Duration};

use dotroute_core::internal::shard_of;

use crate::{Counters, HandlerStats, QueueName, QueueStats, Stats, Topic};

/// The label of all private queues. No named queue can start with it.
const PRIVATE: &str = "~";

/// A counter of a queue: its name, its help and its value.
type Counter = (&'static str, &'static str, fn(&Counters) -> u64);

pub(super) const COUNTERS: [Counter; 12] = [
    ("queue_enqueued", "Copies taken from publishers.", |c| c.enqueued),
    ("queue_acked", "Messages handled.", |c| c.acked),
    ("queue_dead_lettered", "Messages that became dead letters.", |c| c.dead_lettered),
    ("queue_redriven", "Dead letters put back.", |c| c.redriven),
    ("queue_dropped", "Messages dropped to make room, or on expiry.", |c| c.dropped),
    ("queue_purged", "Messages removed by a purge or a cancel.", |c| c.purged),
    ("queue_rejected", "Copies refused for lack of room.", |c| c.rejected),
    ("queue_dead_dropped", "Dead letters dropped to make room.", |c| c.dead_dropped),
    ("queue_released", "Deliveries handed back unhandled.", |c| c.released),
    ("queue_expired", "Messages that outlived their ttl.", |c| c.expired),
    ("queue_duplicates", "Copies skipped because their id was taken already.", |c| c.duplicates),
    ("queue_ids_forgotten", "Ids forgotten before their window was over.", |c| c.ids_forgotten),
];

#[derive(Debug, Default)]
pub(super) struct QueueRow {
    pub(super) ready: u64,
    pub(super) in_flight: u64,
    pub(super) scheduled: u64,
    pub(super) retrying: u64,
    pub(super) capacity: u64,
    pub(super) bytes: u64,
    pub(super) max_bytes: u64,
    pub(super) dead: u64,
    pub(super) consumers: u64,
    pub(super) bindings: u64,
    pub(super) oldest: Duration,
    pub(super) held_for: Duration,
    pub(super) paused: bool,
    /// `None` for private queues, which share a row.
    pub(super) shard: Option<usize>,
    /// In the order of [`COUNTERS`].
    pub(super) counters: Vec<u64>,
}

impl QueueRow {
    fn add(&mut self, queue: &QueueStats) {
        self.ready += queue.ready;
        self.in_flight += queue.in_flight;
        self.scheduled += queue.scheduled;
        self.retrying += queue.retrying;
        self.capacity = self.capacity.saturating_add(queue.spec.capacity());
        self.bytes += queue.bytes;
        self.max_bytes = self.max_bytes.saturating_add(queue.spec.max_bytes());
        self.dead += queue.dead;
        self.consumers += queue.consumers.len() as u64;
        self.bindings += queue.spec.bindings.len() as u64;
        self.oldest = self.oldest.max(queue.oldest.unwrap_or_default());
        self.held_for =
            queue.consumers.iter().filter_map(|it| it.held_for).fold(self.held_for, Duration::max);
        self.paused |= queue.spec.paused();
        self.shard = queue.shard.filter(|_| !queue.name.is_private());
    }
}

#[derive(Debug)]
pub(super) struct HandlerRow {
    pub(super) runs: u64,
    pub(super) failures: u64,
    pub(super) time: Duration,
    /// Each bound, with the runs that took that long at most.
    pub(super) histogram: Vec<(Duration, u64)>,
}

#[derive(Debug, Default)]
pub(super) struct Totals {
    queues: Accumulator,
    publishes: BTreeMap<Option<Topic>, [Rising; 2]>,
    handlers: Accumulator,
    bounds: Vec<Duration>,
}

/// A count that takes no part in the falls of another.
#[derive(Clone, Copy, Debug, Default)]
struct Rising {
    last: u64,
    total: u64,
}

impl Rising {
    fn follow(&mut self, count: u64) -> u64 {
        self.total += count.saturating_sub(std::mem::replace(&mut self.last, count));
        self.total
    }
}

/// The publishes and the unrouted publishes of each topic, and under `None` of all.
pub(super) type PublishRows = BTreeMap<Option<Topic>, [u64; 2]>;

impl Totals {
    pub(super) fn publishes(&mut self, stats: &Stats) -> PublishRows {
        if stats.shards.first().is_some_and(|keeper| keeper.down.is_some()) {
            let last = self.publishes.iter();
            return last
                .map(|(topic, counts)| (topic.clone(), counts.map(|it| it.total)))
                .collect();
        }
        let topics = stats
            .topics
            .iter()
            .map(|it| (Some(it.topic.clone()), [it.publishes.published, it.publishes.unrouted]));
        let mut rows: PublishRows =
            topics.chain([(None, [stats.published(), stats.unrouted()])]).collect();
        self.publishes.retain(|topic, _| rows.contains_key(topic));
        for (topic, [published, unrouted]) in &mut rows {
            let rising = self.publishes.entry(topic.clone()).or_default();
            (*published, *unrouted) = (rising[0].follow(*published), rising[1].follow(*unrouted));
        }
        rows
    }

    pub(super) fn queues(&mut self, stats: &Stats) -> BTreeMap<String, QueueRow> {
        let counts = |queue: &QueueStats| COUNTERS.map(|(.., of)| of(&queue.counters)).to_vec();
        let mut rows = BTreeMap::<_, QueueRow>::new();
        for queue in &stats.queues {
            rows.entry(label(&queue.name).to_owned()).or_default().add(queue);
        }
        // The queues of a shard that is down have not ended.
        let is_hidden = |name: &QueueName| {
            stats.shards.get(shard_of(name, stats.shards.len())).is_some_and(|it| it.down.is_some())
        };
        let hidden = self.queues.last.iter().filter(|(name, _)| is_hidden(name));
        let hidden = Vec::from_iter(hidden.map(|(name, counts)| (name.clone(), counts.clone())));
        let readings = stats.queues.iter().map(|queue| (&queue.name, counts(queue)));
        let readings = readings.chain(hidden.iter().map(|(name, counts)| (name, counts.clone())));
        for (label, totals) in self.queues.update(readings) {
            if label == PRIVATE || rows.contains_key(label) {
                rows.entry(label.clone()).or_default().counters.clone_from(totals);
            }
        }
        rows
    }

    pub(super) fn handlers(&mut self, handlers: &[HandlerStats]) -> BTreeMap<String, HandlerRow> {
        if let Some(handler) = handlers.first() {
            self.bounds = handler.histogram().map(|(bound, _)| bound).collect();
        }
        let totals = self.handlers.update(handlers.iter().map(|handler| {
            let micros = u64::try_from(handler.time().as_micros()).unwrap_or(u64::MAX);
            let mut counts = vec![handler.runs(), handler.failures(), micros];
            counts.extend(handler.histogram().map(|(_, runs)| runs));
            (handler.queue(), counts)
        }));
        let row = |(label, counts): (&String, &Vec<u64>)| {
            let (&[runs, failures, micros], buckets) = counts.split_first_chunk()?;
            let histogram = self.bounds.iter().copied().zip(buckets.iter().copied()).collect();
            let time = Duration::from_micros(micros);
            Some((label.clone(), HandlerRow { runs, failures, time, histogram }))
        };
        totals.iter().filter_map(row).collect()
    }
}

#[derive(Debug, Default)]
struct Accumulator {
    last: BTreeMap<QueueName, Vec<u64>>,
    totals: BTreeMap<String, Vec<u64>>,
}

impl Accumulator {
    /// Adds what the counts have gained since last time, and returns the totals by label.
    fn update<'a>(
        &mut self,
        readings: impl Iterator<Item = (&'a QueueName, Vec<u64>)>,
    ) -> &BTreeMap<String, Vec<u64>> {
        let mut now = BTreeMap::<QueueName, Vec<u64>>::new();
        for (name, counts) in readings {
            add(now.entry(name.clone()).or_default(), &counts);
        }
        self.totals.retain(|label, _| label == PRIVATE || now.contains_key(label.as_str()));
        for (name, counts) in &now {
            let gains = match self.last.get(name) {
                None => Some(counts.clone()),
                // If a count fell, a handler has ended or state was lost, and the gain is unknown.
                Some(last) => counts.iter().zip(last).map(|(a, &b)| a.checked_sub(b)).collect(),
            };
            if let Some(gains) = gains {
                add(self.totals.entry(label(name).to_owned()).or_default(), &gains);
            }
        }
        self.last = now;
        &self.totals
    }
}

fn label(name: &QueueName) -> &str {
    if name.is_private() { PRIVATE } else { name.as_str() }
}

fn add(sums: &mut Vec<u64>, counts: &[u64]) {
    sums.resize(counts.len(), 0);
    for (sum, &count) in sums.iter_mut().zip(counts) {
        *sum = sum.saturating_add(count);
    }
}
