//! A queue's stats as JSON.

use std::collections::{BTreeMap, BTreeSet};

use dotroute::{
    ConsumerStats, Counters, OnExpiry, Overflow, PartitionBy, Pattern, QueueName, QueueStats,
};
use serde::Serialize;

#[derive(Serialize)]
pub(crate) struct QueueJson<'a> {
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
    pub(crate) fn new(queue: &'a QueueStats) -> Self {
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
