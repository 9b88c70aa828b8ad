//! `dotroute stats`

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
};

use anyhow::Result;
use bytesize::ByteSize;
use dotroute::{
    Bus, ConsumerStats, Counters, OnExpiry, Overflow, PartitionBy, Pattern, Publishes, QueueName,
    QueueStats, ShardStats, StoreStats, Topic, TopicStats,
    diagnosis::{error_line, notes, troubles},
};
use serde::Serialize;

use super::findings;
use crate::{
    format::{
        table::{Table, or_blank},
        text::{self, printable, sources},
    },
    output::Output,
};

/// How many topics of each table, and how many troubles, are shown without `--all`.
const SHOWN: usize = 20;

/// Show the queues and topics, and what is wrong with them
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  dotroute stats
  dotroute stats --json | jq '.queues[] | select(.dead > 0) | .name'")]
pub(crate) struct Stats {
    /// Show every topic and trouble, not only the first 20
    #[arg(long)]
    all: bool,
}

#[derive(Serialize)]
struct StatsJson<'a> {
    url: Option<&'a str>,
    state_lost_seconds: Option<f64>,
    store: Option<&'a StoreStats>,
    shards: &'a [ShardStats],
    published: u64,
    unrouted: u64,
    topics: Vec<TopicJson<'a>>,
    other_topics: Publishes,
    queues: Vec<QueueJson<'a>>,
    troubles: Vec<serde_json::Value>,
    notes: Vec<serde_json::Value>,
}

#[derive(Serialize)]
struct TopicJson<'a> {
    topic: &'a Topic,
    #[serde(flatten)]
    publishes: Publishes,
}

#[derive(Serialize)]
pub(super) struct QueueJson<'a> {
    name: &'a QueueName,
    shard: Option<usize>,
    bindings: &'a BTreeSet<Pattern>,
    consumers: usize,
    attached: Vec<ConsumerJson<'a>>,
    ready: u64,
    in_flight: u64,
    scheduled: u64,
    retrying: u64,
    retry_reason: Option<&'a str>,
    next_due_seconds: Option<f64>,
    bytes: u64,
    oldest_seconds: Option<f64>,
    dead: u64,
    #[serde(flatten)]
    counters: Counters,
    capacity: u64,
    max_bytes: u64,
    overflow: Overflow,
    single_active: bool,
    observer: bool,
    catch_unrouted: bool,
    ttl_seconds: Option<f64>,
    on_expiry: OnExpiry,
    partitions: Option<u32>,
    partition_by: Option<PartitionBy>,
    priorities: Option<u32>,
    rate: Option<String>,
    paused: bool,
    exclusive: bool,
    auto_delete: bool,
    delivery_limit: Option<u32>,
    labels: &'a BTreeMap<String, String>,
}

#[derive(Serialize)]
struct ConsumerJson<'a> {
    name: &'a str,
    held: u64,
    id: &'a str,
    held_seconds: Option<f64>,
    stalled_seconds: Option<f64>,
    partitions: &'a [u32],
}

impl<'a> ConsumerJson<'a> {
    fn new(
        ConsumerStats { name, held, id, held_for, stalled_for, partitions, .. }: &'a ConsumerStats,
    ) -> Self {
        Self {
            name,
            held: *held,
            id,
            held_seconds: held_for.map(|it| it.as_secs_f64()),
            stalled_seconds: stalled_for.map(|it| it.as_secs_f64()),
            partitions,
        }
    }
}

impl<'a> QueueJson<'a> {
    pub(super) fn new(queue: &'a QueueStats) -> Self {
        let spec = &queue.spec;
        Self {
            name: &queue.name,
            shard: queue.shard,
            bindings: &spec.bindings,
            consumers: queue.consumers.len(),
            attached: queue.consumers.iter().map(ConsumerJson::new).collect(),
            ready: queue.ready,
            in_flight: queue.in_flight,
            scheduled: queue.scheduled,
            retrying: queue.retrying,
            retry_reason: queue.retry_reason.as_deref(),
            next_due_seconds: queue.next_due.map(|left| left.as_secs_f64()),
            bytes: queue.bytes,
            oldest_seconds: queue.oldest.map(|age| age.as_secs_f64()),
            dead: queue.dead,
            counters: queue.counters,
            capacity: spec.capacity(),
            max_bytes: spec.max_bytes(),
            overflow: spec.overflow(),
            single_active: spec.single_active(),
            observer: spec.observer(),
            catch_unrouted: spec.catch_unrouted(),
            ttl_seconds: spec.ttl.map(|ttl| ttl.as_secs_f64()),
            on_expiry: spec.on_expiry(),
            partitions: spec.partitions,
            partition_by: spec.partition_by(),
            priorities: spec.priorities,
            rate: spec.rate.map(|rate| rate.to_string()),
            paused: spec.paused(),
            exclusive: spec.exclusive(),
            auto_delete: spec.auto_delete(),
            delivery_limit: spec.delivery_limit,
            labels: &spec.labels,
        }
    }
}

impl Stats {
    pub(super) async fn run(self, bus: &Bus, out: &mut Output) -> Result<()> {
        let stats = bus.stats().await?;
        let url = stats.url.as_deref();
        let (troubles, notes) = (troubles(&stats), notes(&stats));
        if out.is_json() {
            let topics = stats.topics.iter();
            let topics =
                topics.map(|row| TopicJson { topic: &row.topic, publishes: row.publishes });
            return out.object(&StatsJson {
                url,
                state_lost_seconds: stats.state_lost.map(|ago| ago.as_secs_f64()),
                store: stats.store.as_ref(),
                shards: &stats.shards,
                published: stats.published(),
                unrouted: stats.unrouted(),
                topics: topics.collect(),
                other_topics: stats.other_topics,
                queues: stats.queues.iter().map(QueueJson::new).collect(),
                troubles: troubles.iter().map(findings::trouble_as_json).collect(),
                notes: notes.iter().map(findings::note_as_json).collect(),
            });
        }

        let shown = if self.all { usize::MAX } else { SHOWN };
        let queues = text::counted(stats.queues.len() as u64, "queue");
        let (published, unrouted) = (stats.published(), stats.unrouted());
        out.line(format_args!("{published} published, {unrouted} unrouted, {queues}"));
        url.iter().for_each(|url| out.line(format_args!("in {}", printable(url))));
        if let Some(StoreStats { bytes, room, is_synced, .. }) = stats.store {
            let (bytes, room, sync) =
                (ByteSize(bytes), ByteSize(room), if is_synced { "full" } else { "normal" });
            out.line(format_args!("{bytes} on disk, with room for {room} more; sync {sync}"));
        }
        let sections = [
            shard_table(&stats),
            queue_table(&stats.queues),
            time_table(&stats.queues),
            delivery_table(&stats.queues),
            consumer_table(&stats.queues),
            topic_table(&stats, ["TOPIC", ">PUBLISHED"], |count| count.published, shown),
            topic_table(&stats, ["UNROUTED TOPIC", ">UNROUTED"], |count| count.unrouted, shown),
            findings::note_list(&notes, shown),
            // Last, where it is still on the screen after a long table.
            findings::trouble_list(&troubles, shown),
        ];
        sections.iter().for_each(|section| out.section(section));
        Ok(())
    }
}

fn shard_table(stats: &dotroute::Stats) -> String {
    let mut table = Table::new(&[">SHARD", ">SLOT", "SERVER", ">QUEUES"]);
    for (number, ShardStats { slot, server, down, .. }) in stats.shards.iter().enumerate() {
        let queues = stats.queues.iter().filter(|queue| queue.shard == Some(number)).count();
        let queues = if down.is_some() { "down".to_owned() } else { queues.to_string() };
        table.row(&[&number, slot, server, &queues]);
    }
    table.render()
}

fn queue_table(queues: &[QueueStats]) -> String {
    let mut table = Table::new(&[
        "QUEUE",
        ">SHARD",
        ">CONSUMERS",
        ">READY",
        ">IN FLIGHT",
        ">OLDEST",
        ">ACKED",
        ">DEAD",
        "RECEIVES",
    ]);
    for queue in queues {
        let QueueStats { name, spec, consumers, ready, in_flight, dead, counters, .. } = queue;
        let oldest = queue.oldest.map_or("-".to_owned(), text::age);
        let receives = sources(spec) + if spec.observer() { " (observer)" } else { "" };
        let (consumers, acked) = (consumers.len(), counters.acked);
        table.row(&[
            name,
            &or_blank(queue.shard),
            &consumers,
            ready,
            in_flight,
            &oldest,
            &acked,
            dead,
            &receives,
        ]);
    }
    table.render()
}

/// It has the queues that use time.
fn time_table(queues: &[QueueStats]) -> String {
    let mut table = Table::new(&[
        "QUEUE",
        ">SCHEDULED",
        ">NEXT IN",
        ">TTL",
        ">EXPIRED",
        ">DUPLICATES",
        ">RETRYING",
        "LAST ERROR",
    ]);
    for queue in queues {
        let QueueStats { name, spec, scheduled, retrying, counters, .. } = queue;
        if scheduled + counters.expired + counters.duplicates > 0 || spec.ttl.is_some() {
            let next = queue.next_due.map_or("-".to_owned(), text::age);
            let ttl =
                spec.ttl.map_or("-".to_owned(), |ttl| humantime::format_duration(ttl).to_string());
            let reason =
                format!("{:.60}", error_line(queue.retry_reason.as_deref().unwrap_or("-")));
            table.row(&[
                name,
                scheduled,
                &next,
                &ttl,
                &counters.expired,
                &counters.duplicates,
                retrying,
                &reason,
            ]);
        }
    }
    table.render()
}

/// It has the queues that do not simply hand out all in order.
fn delivery_table(queues: &[QueueStats]) -> String {
    let mut table = Table::new(&["QUEUE", "DELIVERY"]);
    for QueueStats { name, spec, .. } in queues {
        let rules = [
            spec.paused().then(|| "paused".to_owned()),
            spec.partitions
                .zip(spec.partition_by())
                .map(|(count, by)| format!("{} by {by}", text::counted(count.into(), "partition"))),
            spec.priorities.map(|count| format!("priorities 0 to {}", count.saturating_sub(1))),
            spec.rate.map(|rate| format!("at most {rate}")),
        ];
        if rules.iter().any(Option::is_some) {
            table.row(&[name, &text::listed(rules.iter().flatten())]);
        }
    }
    table.render()
}

fn consumer_table(queues: &[QueueStats]) -> String {
    let mut table = Table::new(&["CONSUMER", "OF", ">HOLDS", ">FOR", ">PARTITIONS", "ID"]);
    for queue in queues {
        for consumer in &queue.consumers {
            let held_for = consumer.held_for.map_or("-".to_owned(), text::age);
            let partitions = queue
                .spec
                .partitions
                .map_or("-".to_owned(), |_| consumer.partitions.len().to_string());
            table.row(&[
                &consumer.name,
                &queue.name,
                &consumer.held,
                &held_for,
                &partitions,
                &consumer.id,
            ]);
        }
    }
    table.render()
}

/// The topics with the highest `count`, and one row for the rest.
fn topic_table(
    stats: &dotroute::Stats,
    headings: [&str; 2],
    count: fn(Publishes) -> u64,
    shown: usize,
) -> String {
    let count_of = |row: &&TopicStats| count(row.publishes);
    let mut rows: Vec<_> = stats.topics.iter().filter(|row| count_of(row) > 0).collect();
    rows.sort_by_key(|row| Reverse(count_of(row)));
    let (listed, rest) = rows.split_at(shown.min(rows.len()));
    let mut table = Table::new(&headings);
    for row in listed {
        table.row(&[&text::listed([&row.topic]), &count_of(row)]);
    }
    let others = rest.iter().map(count_of).sum::<u64>() + count(stats.other_topics);
    if others > 0 {
        table.row(&[&"(other topics)", &others]);
    }
    table.render()
}
