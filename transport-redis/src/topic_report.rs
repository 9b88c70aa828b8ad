//! Counts publishes by topic here, and reports them to Redis now and then.

use std::{collections::HashMap, time::Duration};

use dotroute_core::{
    Error, Publishes, Result, Topic, TopicStats,
    exchange::TopicCounts,
    transport::{Batch, Routing},
};
use parking_lot::Mutex;

use crate::{link::Link, script};

const PERIOD: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(crate) struct TopicReporter {
    tally: Mutex<Tally>,
    reports: tokio::sync::Mutex<Reports>,
}

#[derive(Default)]
struct Tally {
    counts: TopicCounts,
    /// Of the last batch counted.
    sequence: u64,
}

#[derive(Default)]
struct Reports {
    /// The counts when the last report was made.
    named: HashMap<Topic, Publishes>,
    other: Publishes,
    /// The last batch that it covers, which is also its number.
    sequence: u64,
    /// The last report, until Redis has confirmed it.
    unconfirmed: Option<(Publishes, Vec<TopicStats>)>,
}

impl TopicReporter {
    pub(crate) fn count(&self, batch: &Batch, routings: &[Routing]) {
        let mut tally = self.tally.lock();
        if std::mem::replace(&mut tally.sequence, batch.sequence) == batch.sequence {
            return;
        }
        for (publication, routing) in batch.messages.iter().zip(routings) {
            if publication.queue.is_none() {
                tally.counts.count(publication.message.topic(), routing.matched == 0);
            }
        }
    }

    /// Returns once Redis has all that was counted before.
    pub(crate) async fn report(&self, link: &Link) -> Result<()> {
        let mut reports = self.reports.lock().await;
        reports.send(link).await?;
        reports.prepare(&self.tally.lock());
        reports.send(link).await
    }

    /// Reports until that fails, and returns the cause.
    pub(crate) async fn keep_reporting(&self, link: &Link) -> Error {
        loop {
            tokio::time::sleep(PERIOD).await;
            if let Err(cause) = self.report(link).await {
                return cause;
            }
        }
    }
}

impl Reports {
    fn prepare(&mut self, tally: &Tally) {
        if std::mem::replace(&mut self.sequence, tally.sequence) == tally.sequence {
            return;
        }
        let mut rows = tally.counts.named();
        rows.retain_mut(|row| {
            row.publishes =
                advance(self.named.entry(row.topic.clone()).or_default(), row.publishes);
            row.publishes.published > 0
        });
        self.unconfirmed = Some((advance(&mut self.other, tally.counts.other()), rows));
    }

    async fn send(&mut self, link: &Link) -> Result<()> {
        if let Some((other, rows)) = &self.unconfirmed {
            let call = link.call(&script::COUNT_TOPICS).arg(self.sequence);
            let call = call.arg((other.published, other.unrouted)).args(|command| {
                for TopicStats { topic, publishes, .. } in rows {
                    command.arg((topic.as_str(), publishes.published, publishes.unrouted));
                }
            });
            call.run::<()>().await?;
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
