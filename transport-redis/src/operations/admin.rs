//! An operator's queries and commands. Long ones go a page at a time, to keep the server free.

use std::{
    collections::{BTreeMap, HashMap},
    time::Duration,
};

use dotroute_core::{
    ConsumerStats, DeadLetter, ErrorKind, Failure, MessageId, QueueName, QueueStats, Result,
    Scheduled, Stats, Topic, TopicStats, limits,
    transport::{RawDelivery, Tag, Timestamp},
};

use super::topic_report::publishes;
use crate::{
    connection::Connection,
    format::{
        entry::{self, EntryId, Slot},
        record, spec, unreadable,
    },
    lua,
};

type Figures = HashMap<String, u64>;
/// A row of `queue_stats.lua`.
type QueueRow = (String, String, Vec<ConsumerRow>, Option<u64>, Figures, String);
/// Its name, what it holds and its id. Then, of the oldest that it holds: for how many microseconds it
/// has, for how many it has stalled, and the partition.
type ConsumerRow = (String, u64, String, Option<u64>, Option<u64>, Option<u32>);
/// What `topic_stats.lua` returns.
type TopicFigures = (u64, u64, BTreeMap<String, u64>, Figures, Vec<String>, Option<u64>);
/// A row of `list_dead.lua`.
type LetterRow = (String, Vec<u8>, String, u32, u64);
/// A row of `list_scheduled.lua`.
type ScheduledRow = (u64, u64, Vec<u8>, Option<u32>, Option<String>);

/// Redis moves nothing by itself, so this comes before a look at the queues.
pub(crate) async fn advance(connection: &Connection) -> Result<()> {
    if connection.number() == 0 {
        return Ok(());
    }
    match connection.call(&lua::ADVANCE).run().await {
        // It takes no writes, and can still be read.
        Err(refusal) if refusal.kind() == ErrorKind::Unavailable => Ok(()),
        advanced => advanced,
    }
}

pub(crate) async fn stats(connection: &Connection) -> Result<Stats> {
    let (other, other_unrouted, published, unrouted, other_topics, state_lost): TopicFigures =
        connection.call(&lua::TOPIC_STATS).run().await?;
    let mut stats = Stats::default();
    stats.other_topics = publishes(other, other_unrouted);
    stats.other_unrouted_topics =
        other_topics.iter().map(|it| Topic::new(it)).collect::<Result<_>>()?;
    stats.state_lost = state_lost.map(Duration::from_millis);
    for (topic, published) in published {
        let unrouted = unrouted.get(&topic).copied().unwrap_or_default();
        stats.topics.push(TopicStats::new(Topic::new(&topic)?, publishes(published, unrouted)));
    }

    // A queue that is declared again during the scan comes twice, and its later row stands.
    let (mut queues, mut after) = (BTreeMap::new(), 0);
    loop {
        let rows: Vec<QueueRow>;
        (after, rows) = connection.call(&lua::QUEUE_STATS).arg(after).run::<(u64, _)>().await?;
        for row in rows {
            let queue = describe(row)?;
            queues.insert(queue.name.clone(), queue);
        }
        if after == 0 {
            stats.queues = queues.into_values().collect();
            return Ok(stats);
        }
    }
}

pub(crate) async fn queue_stats(connection: &Connection, queue: &QueueName) -> Result<QueueStats> {
    let call = connection.call(&lua::QUEUE_STATS).arg(0).queue(queue);
    let (_, mut rows): (u64, Vec<QueueRow>) = call.run().await?;
    describe(rows.pop().ok_or_else(|| unreadable("a queue's stats"))?)
}

fn describe((name, spec, consumers, age, figures, retry_reason): QueueRow) -> Result<QueueStats> {
    let name = QueueName::new(&name)?;
    let spec = spec::read(&name, &spec)?.unwrap_or_default();
    let figure = |name: &str| figures.get(name).copied().unwrap_or_default();
    let mut queue = QueueStats::new(name, spec);
    for (name, held, id, held_for, stalled_for, partition) in consumers {
        let mut consumer = ConsumerStats::default();
        (consumer.name, consumer.held, consumer.id) = (name, held, id);
        consumer.held_for = held_for.map(Duration::from_micros);
        consumer.stalled_for = stalled_for.map(Duration::from_micros);
        consumer.held_partition = partition;
        queue.consumers.push(consumer);
    }
    queue.assign_partitions();
    queue.ready = figure("ready");
    queue.in_flight = figure("held");
    queue.scheduled = figure("scheduled");
    queue.retrying = figure("retrying");
    queue.next_due = figures.get("due_in").copied().map(Duration::from_micros);
    queue.retry_reason = (queue.retrying > 0).then_some(retry_reason);
    let largest = figures.get("largest_partition_ready").filter(|&&ready| ready > 0);
    queue.largest_partition = largest.map(|&ready| (figure("largest_partition") as u32, ready));
    queue.bytes = figure("bytes");
    queue.dead = figure("dead");
    queue.oldest = age.map(Duration::from_micros);
    // The scripts name the counters as `Counters` does.
    queue.counters = serde_json::from_value(serde_json::json!(figures))
        .map_err(|_| unreadable("a queue's counters"))?;
    Ok(queue)
}

pub(crate) async fn depth(connection: &Connection, queues: &[QueueName]) -> Result<u64> {
    connection.call(&lua::DEPTH).json(&queues).run().await
}

pub(crate) async fn peek(
    connection: &Connection,
    queue: &QueueName,
    after: Option<Tag>,
    limit: usize,
) -> Result<Vec<RawDelivery>> {
    let call = connection.call(&lua::PEEK).queue(queue).arg(Slot::from(after.unwrap_or(Tag(0, 0))));
    let rows = call.arg(limit.min(limits::BATCH_MESSAGES)).run().await?;
    let mut page = Vec::new();
    entry::each_record(rows, |slot, deliveries, _, record| {
        page.push(RawDelivery::new(slot.into(), record::salvage(record)?, deliveries));
        Ok(())
    })?;
    Ok(page)
}

pub(crate) async fn scheduled(
    connection: &Connection,
    queue: &QueueName,
    after: Option<(Timestamp, u64)>,
    limit: usize,
) -> Result<Vec<Scheduled>> {
    let (due, serial) = after.unwrap_or_default();
    let call = connection.call(&lua::LIST_SCHEDULED).queue(queue).arg((u64::from(due), serial));
    let rows: Vec<ScheduledRow> = call.arg(limit.min(limits::BATCH_MESSAGES)).run().await?;
    let scheduled = |(due, serial, record, attempts, reason): ScheduledRow| {
        Ok(Scheduled::new(
            due.into(),
            serial,
            record::salvage(&record)?,
            entry::failure(attempts, reason),
        ))
    };
    rows.into_iter().map(scheduled).collect()
}

pub(crate) async fn cancel(
    connection: &Connection,
    name: &MessageId,
    keep: Option<&MessageId>,
) -> Result<u64> {
    let (mut total, mut from) = (0, Some("-".to_owned()));
    while let Some(bound) = from {
        let call = connection.call(&lua::CANCEL).arg(name.to_string()).arg(bound);
        let count: u64;
        (count, from) = call.arg(keep.map(MessageId::to_string)).run().await?;
        total += count;
    }
    Ok(total)
}

pub(crate) async fn dead_letters(
    connection: &Connection,
    queue: &QueueName,
    after: u64,
    limit: usize,
) -> Result<Vec<DeadLetter>> {
    let call = connection.call(&lua::LIST_DEAD).queue(queue).arg(after);
    let rows: Vec<LetterRow> = call.arg(limit.min(limits::BATCH_MESSAGES)).run().await?;
    let letter = |(id, record, reason, attempts, time): LetterRow| {
        let (number, message) = (EntryId::parse(&id)?.time, record::salvage(&record)?);
        Ok(DeadLetter::new(number, message, Failure::new(&reason, attempts), time.into()))
    };
    rows.into_iter().map(letter).collect()
}

/// Does `action`, which is `purge` or `redrive`, to these dead letters or to all, and counts them.
pub(crate) async fn clear_dead(
    connection: &Connection,
    queue: &QueueName,
    action: &str,
    ids: Option<&[u64]>,
) -> Result<u64> {
    let mut chosen = ids.unwrap_or_default().to_vec();
    chosen.sort_unstable();
    let mut pages = chosen.chunks(limits::BATCH_MESSAGES);
    let mut page = pages.next().unwrap_or_default();
    // Letters that die again while all are being redriven stay where they are.
    let (mut total, mut last) = (0, None);
    loop {
        let call = connection.call(&lua::CLEAR_DEAD).queue(queue).arg(action);
        let call = match ids {
            Some(_) => call.arg("chosen").arg(page),
            None => call.arg("all").arg(last),
        };
        let (count, newest, state): (u64, u64, String) = call.run().await?;
        total += count;
        last.get_or_insert(newest);
        if state != "more" {
            match pages.next() {
                Some(next) if state == "done" => page = next,
                _ => return Ok(total),
            }
        }
    }
}
