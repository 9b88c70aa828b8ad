//! An operator's queries and commands. Long ones go a page at a time, to keep the server free.

use std::{
    collections::{BTreeMap, HashMap},
    time::Duration,
};

use dotroute_core::{
    ConsumerStats, DeadLetter, Failure, QueueName, QueueStats, Result, Stats, Topic, TopicStats,
    limits,
    transport::{RawDelivery, Tag},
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
type QueueRow = (String, String, Vec<(String, u64)>, Option<u64>, Figures);
/// A row of `list_dead.lua`.
type LetterRow = (String, Vec<u8>, String, u32, u64);

pub(crate) async fn stats(connection: &Connection) -> Result<Stats> {
    let (other, other_unrouted, published, unrouted): (u64, u64, BTreeMap<String, u64>, Figures) =
        connection.call(&lua::TOPIC_STATS).run().await?;
    let mut stats = Stats::default();
    stats.other_topics = publishes(other, other_unrouted);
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

fn describe((name, spec, consumers, age, figures): QueueRow) -> Result<QueueStats> {
    let name = QueueName::new(&name)?;
    let spec = spec::read(&name, &spec)?.unwrap_or_default();
    let figure = |name: &str| figures.get(name).copied().unwrap_or_default();
    let mut queue = QueueStats::new(name, spec);
    for (name, held) in consumers {
        let mut consumer = ConsumerStats::default();
        (consumer.name, consumer.held) = (name, held);
        queue.consumers.push(consumer);
    }
    queue.ready = figure("ready");
    queue.in_flight = figure("held");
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
    entry::each_record(rows, |slot, deliveries, record| {
        page.push(RawDelivery::new(slot.into(), record::salvage(record)?, deliveries));
        Ok(())
    })?;
    Ok(page)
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
