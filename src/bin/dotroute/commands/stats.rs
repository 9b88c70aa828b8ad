//! `dotroute stats`

use std::cmp::Reverse;

use anyhow::Result;
use bytesize::ByteSize;
use dotroute::{
    Bus, Publishes, QueueStats, ShardStats, StoreStats, Topic, TopicStats,
    diagnosis::{error_line, notes, troubles},
};
use serde::Serialize;

use super::findings;
use crate::{
    format::{
        queue_json::QueueJson,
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
        if stats.shards.first().is_some_and(|keeper| keeper.down.is_some()) {
            out.line(format_args!("{queues}; publishes are counted on shard 0, which is down"));
        } else {
            out.line(format_args!("{published} published, {unrouted} unrouted, {queues}"));
        }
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
