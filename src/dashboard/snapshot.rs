//! All that the page draws, as it is sent. Matching is done here, so the page knows no routing rule.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    time::Duration,
};

use serde::Serialize;

use super::reasons::{self, Reason};
use crate::{
    ConsumerStats, Counters, OnExpiry, Overflow, PartitionBy, Pattern, Publishes, QueueName,
    QueueStats, ShardStats, Stats, StoreStats, Topic,
    diagnosis::{Note, Trouble, TroubleKind},
    exchange::Matcher,
};

#[derive(Serialize)]
pub(super) struct Snapshot<'a> {
    /// Seconds on the server's own clock, to work out rates by.
    time: f64,
    url: Option<&'a str>,
    /// The seconds since then.
    state_lost: Option<f64>,
    store: Option<&'a StoreStats>,
    shards: &'a [ShardStats],
    published: u64,
    unrouted: u64,
    other_topics: Publishes,
    /// Topics and queues refer to these by index.
    patterns: Vec<&'a Pattern>,
    topics: Vec<TopicView<'a>>,
    queues: Vec<QueueView<'a>>,
    troubles: Vec<TroubleView<'a>>,
    notes: Vec<NoteView<'a>>,
}

#[derive(Serialize)]
struct TopicView<'a> {
    name: &'a Topic,
    #[serde(flatten)]
    publishes: Publishes,
    patterns: Vec<usize>,
}

#[derive(Serialize)]
struct QueueView<'a> {
    name: &'a QueueName,
    shard: Option<usize>,
    private: bool,
    observer: bool,
    catcher: bool,
    single_active: bool,
    capacity: u64,
    overflow: Overflow,
    patterns: Vec<usize>,
    partitions: Option<u32>,
    partition_by: Option<PartitionBy>,
    priorities: Option<u32>,
    rate: Option<String>,
    paused: bool,
    exclusive: bool,
    auto_delete: bool,
    delivery_limit: Option<u32>,
    labels: &'a BTreeMap<String, String>,
    consumers: Vec<ConsumerView<'a>>,
    ready: u64,
    in_flight: u64,
    scheduled: u64,
    retrying: u64,
    retry_reason: Option<String>,
    next_due: Option<f64>,
    bytes: u64,
    oldest: Option<f64>,
    dead: u64,
    dropped_on_expiry: u64,
    #[serde(flatten)]
    counters: Counters,
}

#[derive(Serialize)]
struct ConsumerView<'a> {
    name: &'a str,
    id: &'a str,
    held: u64,
    held_for: Option<f64>,
    partitions: usize,
}

impl<'a> ConsumerView<'a> {
    fn new(ConsumerStats { name, id, held, held_for, partitions, .. }: &'a ConsumerStats) -> Self {
        let held_for = held_for.map(|it| it.as_secs_f64());
        Self { name, id, held: *held, held_for, partitions: partitions.len() }
    }
}

#[derive(Serialize)]
struct TroubleView<'a> {
    kind: &'static str,
    topic: Option<&'a Topic>,
    queue: Option<&'a QueueName>,
    /// Sentences are sent as their parts: our own text and a name, in turn.
    problem: Vec<&'a str>,
    remedy: Vec<&'a str>,
    command: Option<&'a str>,
    inspect: Option<&'a str>,
    reason: Option<&'a Reason>,
}

#[derive(Serialize)]
struct NoteView<'a> {
    kind: &'a str,
    queue: Option<&'a QueueName>,
    text: Vec<&'a str>,
    command: Option<&'a str>,
}

impl<'a> NoteView<'a> {
    fn new(note: &'a Note) -> Self {
        Self {
            kind: note.kind(),
            queue: note.queue(),
            text: note.text.parts(),
            command: note.command(),
        }
    }
}

impl<'a> Snapshot<'a> {
    pub(super) fn new(
        time: Duration,
        stats: &'a Stats,
        troubles: &'a [Trouble],
        notes: &'a [Note],
        reasons: &'a HashMap<QueueName, Reason>,
    ) -> Self {
        let patterns: BTreeSet<_> = stats.queues.iter().flat_map(|q| &q.spec.bindings).collect();
        let patterns = Vec::from_iter(patterns);
        let mut matcher = Matcher::default();
        for (index, pattern) in patterns.iter().enumerate() {
            matcher.insert(pattern, index);
        }
        let topics = stats.topics.iter().map(|row| {
            let mut patterns = Vec::new();
            matcher.for_each_match(&row.topic, |&index| patterns.push(index));
            TopicView { name: &row.topic, publishes: row.publishes, patterns }
        });
        Self {
            time: time.as_secs_f64(),
            url: stats.url.as_deref(),
            state_lost: stats.state_lost.map(|ago| ago.as_secs_f64()),
            store: stats.store.as_ref(),
            shards: &stats.shards,
            notes: notes.iter().map(NoteView::new).collect(),
            published: stats.published(),
            unrouted: stats.unrouted(),
            other_topics: stats.other_topics,
            topics: topics.collect(),
            queues: stats.queues.iter().map(|queue| QueueView::new(queue, &patterns)).collect(),
            troubles: troubles.iter().map(|trouble| TroubleView::new(trouble, reasons)).collect(),
            patterns,
        }
    }
}

impl<'a> QueueView<'a> {
    fn new(queue: &'a QueueStats, patterns: &[&Pattern]) -> Self {
        let spec = &queue.spec;
        let index = |pattern| patterns.binary_search(&pattern).ok();
        Self {
            name: &queue.name,
            shard: queue.shard,
            private: queue.name.is_private(),
            observer: spec.observer(),
            catcher: spec.catch_unrouted(),
            single_active: spec.single_active(),
            capacity: spec.capacity(),
            overflow: spec.overflow(),
            patterns: spec.bindings.iter().filter_map(index).collect(),
            partitions: spec.partitions,
            partition_by: spec.partition_by(),
            priorities: spec.priorities,
            rate: spec.rate.map(|rate| rate.to_string()),
            paused: spec.paused(),
            exclusive: spec.exclusive(),
            auto_delete: spec.auto_delete(),
            delivery_limit: spec.delivery_limit,
            labels: &spec.labels,
            consumers: queue.consumers.iter().map(ConsumerView::new).collect(),
            ready: queue.ready,
            in_flight: queue.in_flight,
            scheduled: queue.scheduled,
            retrying: queue.retrying,
            retry_reason: queue.retry_reason.as_deref().map(reasons::short),
            next_due: queue.next_due.map(|left| left.as_secs_f64()),
            bytes: queue.bytes,
            oldest: queue.oldest.map(|age| age.as_secs_f64()),
            dead: queue.dead,
            dropped_on_expiry: if spec.on_expiry() == OnExpiry::Drop {
                queue.counters.expired
            } else {
                0
            },
            counters: queue.counters,
        }
    }
}

impl<'a> TroubleView<'a> {
    fn new(trouble: &'a Trouble, reasons: &'a HashMap<QueueName, Reason>) -> Self {
        let failing = trouble.queue().filter(|_| trouble.kind() == TroubleKind::DeadLetters);
        Self {
            kind: trouble.kind().as_str(),
            topic: trouble.topic(),
            queue: trouble.queue(),
            problem: trouble.problem.parts(),
            remedy: trouble.remedy.parts(),
            command: trouble.command(),
            inspect: trouble.inspect(),
            reason: failing.and_then(|queue| reasons.get(queue)),
        }
    }
}
