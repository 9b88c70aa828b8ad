//! What an exchange reports about itself.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{Error, ErrorKind, Pattern, QueueName, QueueSpec, Result, Topic};

/// The whole exchange, as any of its clients sees it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Stats {
    /// The topics that are counted by name, in order: the first 1,024 routed and the first 1,024
    /// unrouted.
    pub topics: Vec<TopicStats>,
    /// All other topics together.
    pub other_topics: Publishes,
    /// Every queue, in order of name.
    pub queues: Vec<QueueStats>,
    /// The last 16 of those other topics that matched no queue, the latest last.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub other_unrouted_topics: Vec<Topic>,
    /// How long ago a client found that the backend had [lost state](crate::Event::StateLost).
    #[serde(skip_serializing_if = "Option::is_none")]
    pub state_lost: Option<Duration>,
    /// The store on disk, if dotroute keeps one for this exchange and its neighbours.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub store: Option<StoreStats>,
    /// The shards in order, if there are several. The queues of one that is down are left out, and with
    /// shard 0 the topics.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub shards: Vec<ShardStats>,
    /// The exchange's URL [without secrets](crate::transport::Address::without_secrets), if the bus
    /// was given one.
    #[serde(skip)]
    pub url: Option<String>,
    /// The [late replies](crate::Bus::late_replies) of the bus that asked. No other knows of them.
    #[serde(skip)]
    pub late_replies: u64,
}

impl Stats {
    /// All publishes to a topic, unrouted ones included.
    pub fn published(&self) -> u64 {
        self.topics.iter().map(|row| row.publishes.published).sum::<u64>()
            + self.other_topics.published
    }

    /// The publishes that matched no queue.
    pub fn unrouted(&self) -> u64 {
        self.topics.iter().map(|row| row.publishes.unrouted).sum::<u64>()
            + self.other_topics.unrouted
    }

    /// Fails with [`ErrorKind::Unavailable`] if a shard is down, and so queues may be missing.
    pub fn complete(self) -> Result<Self> {
        let down = self.shards.iter().enumerate().find_map(|(n, it)| Some((n, it.down.as_ref()?)));
        match down {
            Some((shard, cause)) => {
                Err(Error::new(ErrorKind::Unavailable, format!("shard {shard} is down: {cause}")))
            }
            None => Ok(self),
        }
    }

    /// Joins what each shard has said, or failed to.
    pub(crate) fn of_shards(readings: impl Iterator<Item = (ShardStats, Result<Self>)>) -> Self {
        let (mut all, mut queues, mut shards) = (Self::default(), Vec::new(), Vec::new());
        for (number, (mut shard, reading)) in readings.enumerate() {
            shard.down = reading.as_ref().err().map(ToString::to_string);
            shards.push(shard);
            let Ok(mut stats) = reading else { continue };
            queues
                .extend(stats.queues.drain(..).map(|it| QueueStats { shard: Some(number), ..it }));
            let state_lost = all.state_lost.into_iter().chain(stats.state_lost).min();
            all = Self { state_lost, ..if number == 0 { stats } else { all } };
        }
        queues.sort_by(|a, b| a.name.cmp(&b.name));
        Self { queues, shards, ..all }
    }

    /// The queue of this name.
    pub fn queue(&self, name: impl AsRef<str>) -> Option<&QueueStats> {
        self.queues.iter().find(|queue| queue.name == name.as_ref())
    }

    /// The counts for this topic, if it is counted by name.
    pub fn topic(&self, topic: impl AsRef<str>) -> Option<Publishes> {
        let row = self.topics.iter().find(|row| row.topic == topic.as_ref());
        row.map(|row| row.publishes)
    }
}

/// One of the shards that an exchange is spread over.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct ShardStats {
    /// Its hash slot.
    pub slot: u16,
    /// The server that it was last found on, or nothing.
    pub server: String,
    /// Why it cannot be reached, if it cannot.
    pub down: Option<String>,
}

/// The store of a `file://` URL, or of a hub with a data directory.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct StoreStats {
    /// The size of its files.
    pub bytes: u64,
    /// Roughly the bytes of further messages that its disk has room for.
    pub room: u64,
    /// Whether a commit survives a power cut, and not only the process.
    pub is_synced: bool,
    /// The commits that it has ever made.
    pub commits: u64,
    /// The writes that have failed since it was opened.
    pub failures: u64,
    /// The error of the last of those.
    pub last_failure: Option<String>,
}

/// A count of publishes. Offers to one queue alone are not counted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Publishes {
    /// All of them.
    pub published: u64,
    /// Those that matched no queue.
    pub unrouted: u64,
}

/// The publishes to one topic.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct TopicStats {
    /// The topic.
    pub topic: Topic,
    /// Its counts.
    pub publishes: Publishes,
}

impl TopicStats {
    /// Makes a row.
    pub fn new(topic: Topic, publishes: Publishes) -> Self {
        Self { topic, publishes }
    }
}

/// One queue.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct QueueStats {
    /// Its name.
    pub name: QueueName,
    /// Where it lives, if the exchange has several [shards](Stats::shards).
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub shard: Option<usize>,
    /// Its bindings and options.
    pub spec: QueueSpec,
    /// Its consumers, longest attached first.
    pub consumers: Vec<ConsumerStats>,
    /// Messages that wait for a consumer.
    pub ready: u64,
    /// Messages that consumers hold.
    pub in_flight: u64,
    /// Messages that are not due yet.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub scheduled: u64,
    /// How many of those wait for a retry.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub retrying: u64,
    /// How long until the first of them is due.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub next_due: Option<Duration>,
    /// While any waits for a retry: the error of the last one that began to.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub retry_reason: Option<String>,
    /// The partition with the most ready messages, and how many. Redis estimates it from a sample.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub largest_partition: Option<(u32, u64)>,
    /// The size of the ready, in-flight and scheduled messages.
    pub bytes: u64,
    /// How long the oldest ready or in-flight message has been due.
    pub oldest: Option<Duration>,
    /// The dead letters that it keeps now.
    pub dead: u64,
    /// What has happened since it was created.
    #[serde(serialize_with = "without_unused")]
    pub counters: Counters,
}

impl QueueStats {
    /// An empty queue, for a transport to fill in.
    pub fn new(name: QueueName, spec: QueueSpec) -> Self {
        Self {
            name,
            shard: None,
            spec,
            consumers: Vec::new(),
            ready: 0,
            in_flight: 0,
            scheduled: 0,
            retrying: 0,
            next_due: None,
            retry_reason: None,
            largest_partition: None,
            bytes: 0,
            oldest: None,
            dead: 0,
            counters: Counters::default(),
        }
    }

    /// The messages that are due: ready and in flight.
    pub fn depth(&self) -> u64 {
        self.ready + self.in_flight
    }

    /// Fills in each consumer's [`partitions`](ConsumerStats::partitions), for a transport.
    #[doc(hidden)]
    pub fn assign_partitions(&mut self) {
        let (count, step) = (self.spec.partitions.unwrap_or(0), self.consumers.len());
        for (first, consumer) in (0..).zip(&mut self.consumers) {
            consumer.partitions = (first..count).step_by(step).collect();
        }
    }

    /// Whether every message that came in is accounted for, as it always should be:
    /// `enqueued + redriven = acked + dead_lettered + dropped + purged + ready + in_flight + scheduled`.
    pub fn adds_up(&self) -> bool {
        self.counters.add_up_to(self.depth() + self.scheduled)
    }
}

/// What has happened in a queue since it was created.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Counters {
    /// Copies that it took from publishers.
    pub enqueued: u64,
    /// Dead letters that were put back.
    pub redriven: u64,
    /// Messages that were handled.
    pub acked: u64,
    /// Messages that became dead letters.
    pub dead_lettered: u64,
    /// Messages dropped by [`Overflow::DropOldest`](crate::Overflow::DropOldest) or
    /// [`OnExpiry::Drop`](crate::OnExpiry::Drop), or found deleted from the backend.
    pub dropped: u64,
    /// Messages removed by a purge or a cancel.
    pub purged: u64,
    /// Copies refused by [`Overflow::Reject`](crate::Overflow::Reject). They never came in.
    pub rejected: u64,
    /// Dead letters dropped to make room for newer ones.
    pub dead_dropped: u64,
    /// Deliveries that consumers handed back unhandled. They stay in the queue.
    pub released: u64,
    /// Messages that outlived their time to live. Each is also dead-lettered or dropped.
    pub expired: u64,
    /// Copies skipped by [`once`](crate::Outgoing::once). They never came in.
    pub duplicates: u64,
    /// Ids forgotten before their window was over, to make room for newer ones.
    pub ids_forgotten: u64,
}

impl Counters {
    /// Whether so many messages are left by them.
    pub(crate) fn add_up_to(&self, messages: u64) -> bool {
        let Self { enqueued, redriven, acked, dead_lettered, dropped, purged, .. } = *self;
        let sum = |counts: &[u64]| counts.iter().copied().map(u128::from).sum::<u128>();
        sum(&[enqueued, redriven]) == sum(&[acked, dead_lettered, dropped, purged, messages])
    }
}

fn without_unused<S: serde::Serializer>(counters: &Counters, to: S) -> Result<S::Ok, S::Error> {
    let Counters {
        enqueued,
        redriven,
        acked,
        dead_lettered,
        dropped,
        purged,
        rejected,
        dead_dropped,
        released,
        expired,
        duplicates,
        ids_forgotten,
    } = *counters;
    let first = [
        ("enqueued", enqueued),
        ("redriven", redriven),
        ("acked", acked),
        ("dead_lettered", dead_lettered),
        ("dropped", dropped),
        ("purged", purged),
        ("rejected", rejected),
        ("dead_dropped", dead_dropped),
    ];
    let later = [
        ("released", released),
        ("expired", expired),
        ("duplicates", duplicates),
        ("ids_forgotten", ids_forgotten),
    ];
    to.collect_map(Vec::from_iter(
        first.into_iter().chain(later.into_iter().filter(|(_, it)| !is_zero(it))),
    ))
}

/// What the first release lacks is left out while it is unused, so that its frames keep their bytes.
pub(crate) fn is_zero<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// One consumer of a queue.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct ConsumerStats {
    /// Its name.
    pub name: String,
    /// The messages that it holds.
    pub held: u64,
    /// What tells it from all others, if the backend can [evict](crate::Bus::evict).
    #[serde(skip_serializing_if = "String::is_empty")]
    pub id: String,
    /// How long it has had the message that it has had longest.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub held_for: Option<Duration>,
    /// How much of that time it was not merely working through a prefetch: it settled nothing, or
    /// else messages that it got so much later.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stalled_for: Option<Duration>,
    /// The partition of that message.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub held_partition: Option<u32>,
    /// The partitions that are its own, or will be once another consumer is done with them.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub partitions: Vec<u32>,
}

/// A queue that a publish would reach.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Route {
    /// The queue.
    pub queue: QueueName,
    /// Its bindings that match.
    pub bindings: Vec<Pattern>,
    /// Why it gets a copy.
    pub role: Role,
    /// Where the queue lives, if the exchange has several shards.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub shard: Option<usize>,
}

/// Why a queue gets a copy of a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Role {
    /// A binding matches, so the message is routed.
    Bound,
    /// A binding matches, but the queue only watches.
    Observer,
    /// The message is unrouted, and the queue catches those.
    Catcher,
}
