//! The names, types and help of the metrics.

use std::{collections::BTreeMap, fmt};

use prometheus_client::{
    collector::Collector,
    encoding::{DescriptorEncoder, EncodeMetric, NoLabelSet},
    metrics::{MetricType, TypedMetric, counter::ConstCounter, gauge::ConstGauge},
};

use super::totals::{COUNTERS, HandlerRow, PublishRows, QueueRow};
use crate::{ShardStats, StoreStats};

type Gauge = (&'static str, &'static str, fn(&QueueRow) -> u64);

const GAUGES: [Gauge; 11] = [
    ("queue_ready_messages", "Messages that wait for a consumer.", |q| q.ready),
    ("queue_in_flight_messages", "Messages that consumers hold.", |q| q.in_flight),
    ("queue_scheduled_messages", "Messages that are not due yet.", |q| q.scheduled),
    ("queue_retrying_messages", "Scheduled messages that wait for a retry.", |q| q.retrying),
    ("queue_capacity_messages", "The most messages that the queue holds.", |q| q.capacity),
    ("queue_size_bytes", "The size of the ready, in-flight and scheduled messages.", |q| q.bytes),
    ("queue_capacity_bytes", "The most bytes that the queue holds.", |q| q.max_bytes),
    ("queue_dead_letters", "Dead letters kept now.", |q| q.dead),
    ("queue_consumers", "Consumers attached.", |q| q.consumers),
    ("queue_paused", "1 while the queue is paused.", |q| q.paused.into()),
    ("queue_bindings", "Patterns that the queue is bound by.", |q| q.bindings),
];

/// All that one scrape shows.
#[derive(Debug)]
pub(super) struct Exposition {
    /// `None` if the exchange did not answer.
    pub(super) publishes: Option<PublishRows>,
    pub(super) store: Option<StoreStats>,
    pub(super) shards: Vec<ShardStats>,
    pub(super) state_losses: u64,
    pub(super) late_replies: u64,
    pub(super) queues: BTreeMap<String, QueueRow>,
    pub(super) handlers: BTreeMap<String, HandlerRow>,
}

impl Collector for Exposition {
    fn encode(&self, mut out: DescriptorEncoder<'_>) -> fmt::Result {
        let up = ConstGauge::new(u32::from(self.publishes.is_some()));
        single(&mut out, "up", "Whether the exchange answered.", up)?;
        let losses = ConstCounter::new(self.state_losses);
        single(
            &mut out,
            "state_lost",
            "Times that the backend was found to have lost state.",
            losses,
        )?;
        let late = ConstCounter::new(self.late_replies);
        single(&mut out, "late_replies", "Replies that came when nobody waited for them.", late)?;
        if let Some(publishes) = &self.publishes {
            encode_publishes(&mut out, publishes)?;
        }
        if let Some(store) = &self.store {
            encode_store(&mut out, store)?;
        }
        let numbers = Vec::from_iter((0..self.shards.len()).map(|number| number.to_string()));
        let up = self.shards.iter().map(|shard| gauge(shard.down.is_none().into()));
        let shards = numbers.iter().map(String::as_str).zip(up);
        family(&mut out, "shard_up", "Whether the shard answered.", "shard", shards)?;
        self.encode_queues(&mut out)?;
        self.encode_handlers(&mut out)
    }
}

/// The totals are there from the start, so that an alert sees the very first unrouted message, and
/// they include the topics that are not counted by name.
fn encode_publishes(out: &mut DescriptorEncoder<'_>, rows: &PublishRows) -> fmt::Result {
    let (count, [published, unrouted]) =
        (ConstCounter::new, rows.get(&None).copied().unwrap_or_default());
    single(out, "published", "Publishes, unrouted ones included.", count(published))?;
    single(out, "unrouted", "Publishes that matched no queue.", count(unrouted))?;
    let topics =
        || rows.iter().filter_map(|(topic, &counts)| Some((topic.as_ref()?.as_str(), counts)));
    let published = topics().map(|(topic, [published, _])| (topic, count(published)));
    family(out, "topic_published", "Publishes by topic.", "topic", published)?;
    let unrouted = topics().filter(|(_, [_, unrouted])| *unrouted > 0);
    let unrouted = unrouted.map(|(topic, [_, unrouted])| (topic, count(unrouted)));
    family(out, "topic_unrouted", "Publishes that matched no queue, by topic.", "topic", unrouted)
}

fn encode_store(out: &mut DescriptorEncoder<'_>, store: &StoreStats) -> fmt::Result {
    let count = ConstCounter::new;
    single(out, "store_size_bytes", "The size of the store's files.", gauge(store.bytes))?;
    single(out, "store_room_bytes", "The messages that its disk has room for.", gauge(store.room))?;
    single(out, "store_commits", "Commits to the store.", count(store.commits))?;
    single(out, "store_failures", "Writes to the store that failed.", count(store.failures))
}

/// The encoder refuses a gauge above `i64::MAX`, and a capacity can be any `u64`.
fn gauge(value: u64) -> ConstGauge {
    ConstGauge::new(i64::try_from(value).unwrap_or(i64::MAX))
}

impl Exposition {
    fn encode_queues(&self, out: &mut DescriptorEncoder<'_>) -> fmt::Result {
        let rows = || self.queues.iter().map(|(label, row)| (label.as_str(), row));
        for (name, help, of) in GAUGES {
            family(out, name, help, "queue", rows().map(|(label, row)| (label, gauge(of(row)))))?;
        }
        let ages = rows().map(|(label, row)| (label, ConstGauge::new(row.oldest.as_secs_f64())));
        let help = "The age of the oldest ready or in-flight message, or 0.";
        family(out, "queue_oldest_age_seconds", help, "queue", ages)?;
        let ages = rows().map(|(label, row)| (label, ConstGauge::new(row.held_for.as_secs_f64())));
        let help = "How long a consumer has had the message that it has had longest, or 0.";
        family(out, "queue_longest_held_seconds", help, "queue", ages)?;
        let shards = rows().filter_map(|(label, row)| Some((label, gauge(row.shard? as u64))));
        family(out, "queue_shard", "The shard that the queue lives on.", "queue", shards)?;
        for (at, (name, help, _)) in COUNTERS.into_iter().enumerate() {
            let counts = rows().map(|(label, row)| (label, ConstCounter::new(row.counters[at])));
            family(out, name, help, "queue", counts)?;
        }
        Ok(())
    }

    fn encode_handlers(&self, out: &mut DescriptorEncoder<'_>) -> fmt::Result {
        if self.handlers.is_empty() {
            return Ok(());
        }
        let rows = self.handlers.iter();
        let failures = rows.map(|(label, row)| (label.as_str(), ConstCounter::new(row.failures)));
        family(out, "handler_failures", "Handler runs that failed.", "queue", failures)?;

        let (name, help) = ("handler_duration_seconds", "The time of each handler run.");
        let mut out = out.encode_descriptor(name, help, None, MetricType::Histogram)?;
        for (label, row) in &self.handlers {
            // The encoder wants the runs in each bucket, and adds them up again.
            let bounds = row.histogram.iter().map(|&(bound, runs)| (bound.as_secs_f64(), runs));
            let buckets: Vec<_> = (bounds.chain([(f64::INFINITY, row.runs)]))
                .scan(0, |below, (bound, runs)| {
                    Some((bound, runs.saturating_sub(std::mem::replace(below, runs))))
                })
                .collect();
            let (labels, sum) = ([("queue", label.as_str())], row.time.as_secs_f64());
            let mut out = out.encode_family(&labels)?;
            out.encode_histogram::<NoLabelSet>(sum, row.runs, &buckets, None)?;
        }
        Ok(())
    }
}

fn single(
    out: &mut DescriptorEncoder<'_>,
    name: &str,
    help: &str,
    metric: impl EncodeMetric,
) -> fmt::Result {
    metric.encode(out.encode_descriptor(name, help, None, metric.metric_type())?)
}

fn family<'a, M: EncodeMetric + TypedMetric>(
    out: &mut DescriptorEncoder<'_>,
    name: &str,
    help: &str,
    key: &str,
    rows: impl Iterator<Item = (&'a str, M)>,
) -> fmt::Result {
    let mut rows = rows.peekable();
    if rows.peek().is_none() {
        return Ok(());
    }
    let mut out = out.encode_descriptor(name, help, None, M::TYPE)?;
    rows.try_for_each(|(value, metric)| metric.encode(out.encode_family(&[(key, value)])?))
}
