//! The director's own client, which does what an operator would.

use std::{sync::Arc, time::Duration};

use anyhow::{Result, bail};
use dotroute_core::{Bus, ErrorKind, QueueStats, Stats};
use tokio::{
    runtime::Handle,
    sync::Mutex,
    task::JoinHandle,
    time::{Instant, sleep},
};

use crate::{
    history::{History, Record, SECOND},
    roles::{HUB_MEMORY, insist, join, recognize},
    schedule::TIMEOUT,
    workload::{NAMED, PRIVATE_PATTERN},
};

const BETWEEN_AUDITS: Duration = Duration::from_millis(500);
const BETWEEN_LOOKS: Duration = Duration::from_millis(100);
const PATIENCE: Duration = Duration::from_secs(30);
/// Redis tells a message's age in whole milliseconds, and by another clock.
const AGE_ERROR: u64 = SECOND / 100;
const BALLAST: &str = "ballast";
const LARGEST_BALLAST: usize = HUB_MEMORY as usize / 4;

#[derive(Clone)]
struct Books {
    bus: Bus,
    history: History,
    /// One audit at a time.
    turn: Arc<Mutex<()>>,
}

pub(super) struct Auditor {
    books: Books,
    audits: JoinHandle<()>,
}

impl Auditor {
    pub(super) async fn start(url: &str, history: &History) -> Result<Self> {
        let bus = join(url, history).await?;
        for queue in NAMED {
            insist(async || queue.describe(&bus).declare().await).await?;
        }
        let books = Books { bus, history: history.clone(), turn: Arc::default() };
        Ok(Self { audits: tokio::spawn(books.clone().keep_auditing()), books })
    }

    pub(super) fn churn(&self, runtime: &Handle) -> JoinHandle<Result<()>> {
        let (bus, handle) = (self.books.bus.clone(), runtime.clone());
        runtime.spawn_blocking(move || {
            handle.block_on(async {
                for number in 0..25 {
                    let queue = format!("passing-{number}");
                    let describe = || bus.queue(&queue).bind("work.*.*").bind(PRIVATE_PATTERN);
                    insist(async || describe().declare().await).await?;
                    sleep(Duration::from_millis(20)).await;
                    insist(async || bus.unbind(&queue, "work.*.*").await).await?;
                    delete(&bus, &queue).await?;
                }
                Ok(())
            })
        })
    }

    /// Fills a hub with ever smaller messages, until it has no room for the smallest.
    pub(super) async fn take_on_ballast(&self) -> Result<()> {
        let bus = &self.books.bus;
        insist(async || bus.queue(BALLAST).bind(BALLAST).declare().await).await?;
        let mut size = LARGEST_BALLAST;
        while size > 0 {
            match bus.publish(BALLAST, vec![0; size]).await {
                Err(error) if error.kind() == ErrorKind::BackendFull => size /= 8,
                Err(error) if !error.is_transient() => bail!(error),
                Err(_) => {}
                // Consumers make room meanwhile.
                Ok(_) => size = (2 * size).min(LARGEST_BALLAST),
            }
        }
        Ok(())
    }

    pub(super) async fn drop_ballast(&self) -> Result<()> {
        delete(&self.books.bus, BALLAST).await
    }

    pub(super) async fn await_drain(&self) -> Result<()> {
        let is_drained = |stats: &Stats| stats.queues.iter().all(|queue| queue.depth() == 0);
        self.look_until(is_drained).await?;
        let stats = insist(async || self.books.audit().await).await?;
        for queue in NAMED {
            if let Some(stats @ QueueStats { counters, .. }) = stats.queue(queue.to_string()) {
                self.books.history.write(Record::Drained {
                    queue,
                    depth: stats.depth(),
                    enqueued: counters.enqueued,
                    unaccounted: counters.dropped + counters.purged + counters.dead_dropped,
                });
            }
        }
        Ok(())
    }

    /// With every other client gone: notes what they left, deletes the queues, and goes too.
    pub(super) async fn clear_up(&self) -> Result<()> {
        let Books { bus, history, .. } = &self.books;
        let is_bare = |queue: &QueueStats| {
            NAMED.iter().any(|named| queue.name == *named.to_string())
                && (queue.consumers.len(), queue.bytes) == (0, 0)
        };
        self.audits.abort();
        let stats = self.look_until(|stats| stats.queues.iter().all(is_bare)).await?;
        for queue in &stats.queues {
            if !is_bare(queue) {
                history.write(Record::LeftBehind(format!("{queue:?}")));
            }
            delete(bus, queue.name.as_str()).await?;
        }
        bus.shutdown(TIMEOUT).await?;
        Ok(())
    }

    /// Returns the last stats, once they are as hoped or the queues have stopped shrinking.
    async fn look_until(&self, hope: impl Fn(&Stats) -> bool) -> Result<Stats> {
        let (mut least, mut since) = (u64::MAX, Instant::now());
        loop {
            let stats = insist(async || self.books.bus.stats().await).await?;
            let depth = stats.queues.iter().map(QueueStats::depth).sum();
            if depth < least {
                (least, since) = (depth, Instant::now());
            }
            if hope(&stats) || since.elapsed() > PATIENCE {
                return Ok(stats);
            }
            sleep(BETWEEN_LOOKS).await;
        }
    }
}

impl Drop for Auditor {
    fn drop(&mut self) {
        self.audits.abort();
    }
}

impl Books {
    async fn keep_auditing(self) {
        loop {
            if let Err(error) = self.audit().await
                && !error.is_transient()
            {
                self.history.write(Record::Wrong(format!("an audit failed with {error:?}")));
            }
            sleep(BETWEEN_AUDITS).await;
        }
    }

    /// Checks the counters, collects the dead letters, and notes how far each queue has come.
    async fn audit(&self) -> dotroute_core::Result<Stats> {
        let Self { bus, history, turn } = self;
        let _turn = turn.lock().await;
        let began = history.now();
        let stats = bus.stats().await?;
        for queue in stats.queues.iter().filter(|queue| !queue.adds_up()) {
            history.write(Record::Wrong(format!("the counters do not add up: {queue:?}")));
        }
        for queue in NAMED {
            let Some(stats) = stats.queue(queue.to_string()) else { continue };
            if stats.dead > 0 {
                let dead = bus.dead_letters(&stats.name);
                let letters = dead.list(usize::MAX).await?;
                for letter in &letters {
                    if let Some(key) = recognize(&letter.message, history) {
                        history.write(Record::Buried { queue, key, letter: letter.id });
                    }
                }
                dead.purge(letters.iter().map(|letter| letter.id).collect::<Vec<_>>()).await?;
            }
            let oldest = stats.oldest.unwrap_or_default().as_micros() as u64;
            history
                .write(Record::Cleared { queue, before: began.saturating_sub(oldest + AGE_ERROR) });
        }
        Ok(stats)
    }
}

/// The answer to an earlier try may have been lost, so a queue that is gone is as good.
async fn delete(bus: &Bus, queue: &str) -> Result<()> {
    insist(async || match bus.delete(queue).await {
        Err(error) if error.kind() != ErrorKind::NotFound => Err(error),
        _ => Ok(()),
    })
    .await
}
