//! Counts publishes by topic here, and reports them to Redis now and then.

use std::{collections::HashMap, time::Duration};

use dotroute_core::{
    Error, ErrorKind, Publishes, Result, Topic, TopicStats,
    exchange::TopicCounts,
    limits,
    transport::{Batch, Routing},
};
use parking_lot::Mutex;

use crate::{connection::Connection, lua};

const PERIOD: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(crate) struct TopicReporter {
    counted: Mutex<Counted>,
    reports: tokio::sync::Mutex<Reports>,
}

#[derive(Default)]
struct Counted {
    counts: TopicCounts,
    /// The sequences of the batches that could come again, each in the place of its remainder.
    recent: [u64; limits::BATCHES_IN_FLIGHT],
    batches: u64,
}

#[derive(Default)]
struct Reports {
    /// The counts when the last report was made.
    named: HashMap<Topic, Publishes>,
    other: Publishes,
    other_unrouted: Vec<Topic>,
    /// How many batches it covers, which is also its number.
    batches: u64,
    /// The last report, until Redis has confirmed it.
    unconfirmed: Option<(Publishes, Vec<TopicStats>)>,
}

impl TopicReporter {
    pub(crate) fn count(&self, batch: &Batch, routings: &[Routing]) {
        let mut counted = self.counted.lock();
        let place = batch.sequence as usize % limits::BATCHES_IN_FLIGHT;
        if std::mem::replace(&mut counted.recent[place], batch.sequence) == batch.sequence {
            return;
        }
        counted.batches += 1;
        for (publication, routing) in batch.messages.iter().zip(routings) {
            if publication.queue.is_none() {
                counted.counts.count(publication.message.topic(), routing.matched == 0);
            }
        }
    }

    /// Counts publishes, each with whether it was unrouted.
    pub(crate) fn count_each(&self, publishes: &[(Topic, bool)]) {
        let mut counted = self.counted.lock();
        counted.batches += 1;
        publishes.iter().for_each(|(topic, is_unrouted)| counted.counts.count(topic, *is_unrouted));
    }

    /// Returns once Redis has all that was counted before.
    pub(crate) async fn report(&self, connection: &Connection) -> Result<()> {
        let mut reports = self.reports.lock().await;
        let sent = async {
            reports.send(connection).await?;
            reports.prepare(&self.counted.lock());
            reports.send(connection).await
        };
        match sent.await {
            // They are kept until it takes writes again.
            Err(refusal) if refusal.kind() == ErrorKind::Unavailable => Ok(()),
            sent => sent,
        }
    }

    /// Reports until that fails, and returns the cause.
    pub(crate) async fn keep_reporting(&self, connection: &Connection) -> Error {
        loop {
            tokio::time::sleep(PERIOD).await;
            if let Err(cause) = self.report(connection).await {
                return cause;
            }
        }
    }
}

impl Reports {
    fn prepare(&mut self, counted: &Counted) {
        if std::mem::replace(&mut self.batches, counted.batches) == counted.batches {
            return;
        }
        let mut rows = counted.counts.named();
        rows.retain_mut(|row| {
            row.publishes =
                advance(self.named.entry(row.topic.clone()).or_default(), row.publishes);
            row.publishes.published > 0
        });
        self.other_unrouted = counted.counts.other_unrouted().to_vec();
        self.unconfirmed = Some((advance(&mut self.other, counted.counts.other()), rows));
    }

    async fn send(&mut self, connection: &Connection) -> Result<()> {
        if let Some((other, rows)) = &self.unconfirmed {
            let call = connection.call(&lua::COUNT_TOPICS).arg(self.batches);
            let row = |it: &'_ TopicStats| {
                (it.topic.clone(), it.publishes.published, it.publishes.unrouted)
            };
            let rows: Vec<_> = rows.iter().map(row).collect();
            let call = call.arg((other.published, other.unrouted)).json(&rows);
            call.json(&self.other_unrouted).run::<()>().await?;
            self.unconfirmed = None;
        }
        Ok(())
    }
}

/// Moves `reported` up to `now`, and returns the difference.
fn advance(reported: &mut Publishes, now: Publishes) -> Publishes {
    let before = std::mem::replace(reported, now);
    publishes(now.published - before.published, now.unrouted - before.unrouted)
}

pub(crate) fn publishes(published: u64, unrouted: u64) -> Publishes {
    let mut publishes = Publishes::default();
    (publishes.published, publishes.unrouted) = (published, unrouted);
    publishes
}
