//! The supervisor's own client, which does what an operator would.

use std::{sync::Arc, time::Duration};

use anyhow::{Result, bail};
use dotroute_core::{Bus, DeadLetter, ErrorKind, QueueStats, Stats};
use tokio::{
    runtime::Handle,
    sync::Mutex,
    task::JoinHandle,
    time::{Instant, sleep},
};

use crate::{
    history::{Record, SECOND, TimedEvent},
    recorder::Recorder,
    roles::{HUB_MEMORY, connect, recognize, retry, timed},
    schedule::TIMEOUT,
    timed::QUEUE as TIMED,
    workload::{PRIVATE_PATTERN, named_queues},
};

const AUDIT_INTERVAL: Duration = Duration::from_millis(500);
const POLL_INTERVAL: Duration = Duration::from_millis(100);
const STALL_TIMEOUT: Duration = Duration::from_secs(30);
/// Redis tells a message's age in whole milliseconds, and by another clock.
const AGE_ERROR: u64 = SECOND / 100;
const FILLER: &str = "filler";
const LARGEST_FILLER: usize = HUB_MEMORY as usize / 4;

#[derive(Clone)]
struct AuditClient {
    bus: Bus,
    recorder: Recorder,
    full_speed: bool,
    /// One audit at a time.
    lock: Arc<Mutex<()>>,
}

pub(super) struct Auditor {
    client: AuditClient,
    audits: JoinHandle<()>,
}

impl Auditor {
    pub(super) async fn start(url: &str, recorder: &Recorder, full_speed: bool) -> Result<Self> {
        let bus = connect(url, recorder).await?;
        for queue in named_queues(full_speed) {
            retry(async || queue.describe(&bus).declare().await).await?;
        }
        retry(async || timed::describe(&bus).declare().await).await?;
        let client =
            AuditClient { bus, recorder: recorder.clone(), full_speed, lock: Arc::default() };
        Ok(Self { audits: tokio::spawn(client.clone().keep_auditing()), client })
    }

    /// Of the shards, if there are several.
    pub(super) async fn slots(&self) -> Result<Vec<u16>> {
        Ok(self.client.bus.stats().await?.shards.iter().map(|shard| shard.slot).collect())
    }

    pub(super) fn churn(&self, runtime: &Handle) -> JoinHandle<Result<()>> {
        let (bus, handle) = (self.client.bus.clone(), runtime.clone());
        runtime.spawn_blocking(move || {
            handle.block_on(async {
                for number in 0..25 {
                    let queue = format!("temporary-{number}");
                    let describe = || bus.queue(&queue).bind("work.*.*").bind(PRIVATE_PATTERN);
                    retry(async || describe().declare().await).await?;
                    sleep(Duration::from_millis(20)).await;
                    retry(async || bus.unbind(&queue, "work.*.*").await).await?;
                    delete(&bus, &queue).await?;
                }
                Ok(())
            })
        })
    }

    /// Fills a hub with ever smaller messages, until it has no room for the smallest.
    pub(super) async fn fill_memory(&self) -> Result<()> {
        let bus = &self.client.bus;
        retry(async || bus.queue(FILLER).bind(FILLER).declare().await).await?;
        let mut size = LARGEST_FILLER;
        while size > 0 {
            match bus.publish(FILLER, vec![0; size]).await {
                Err(error) if error.kind() == ErrorKind::BackendFull => size /= 8,
                Err(error) if !error.is_transient() => bail!(error),
                Err(_) => {}
                // Consumers keep making room.
                Ok(_) => size = (2 * size).min(LARGEST_FILLER),
            }
        }
        Ok(())
    }

    pub(super) async fn free_memory(&self) -> Result<()> {
        delete(&self.client.bus, FILLER).await
    }

    pub(super) async fn await_drain(&self) -> Result<()> {
        let is_drained =
            |stats: &Stats| stats.queues.iter().all(|queue| queue.depth() + queue.scheduled == 0);
        self.poll_until(is_drained).await?;
        let stats = retry(async || self.client.audit().await?.complete()).await?;
        for queue in named_queues(self.client.full_speed) {
            if let Some(stats @ QueueStats { counters, .. }) = stats.queue(queue.to_string()) {
                self.client.recorder.write(Record::Drained {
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
    pub(super) async fn clean_up(&self) -> Result<()> {
        let AuditClient { bus, recorder, .. } = &self.client;
        let is_unused = |queue: &QueueStats| {
            (queue.name == TIMED
                || named_queues(true).any(|named| queue.name == *named.to_string()))
                && (queue.consumers.len(), queue.bytes) == (0, 0)
        };
        self.audits.abort();
        let stats = self.poll_until(|stats| stats.queues.iter().all(is_unused)).await?;
        for queue in &stats.queues {
            if !is_unused(queue) {
                recorder.write(Record::LeftBehind(format!("{queue:?}")));
            }
            delete(bus, queue.name.as_str()).await?;
        }
        bus.shutdown(TIMEOUT).await?;
        Ok(())
    }

    /// Returns the last stats, once they meet the condition or the queues have stopped shrinking.
    async fn poll_until(&self, condition: impl Fn(&Stats) -> bool) -> Result<Stats> {
        let (mut least, mut since) = (u64::MAX, Instant::now());
        loop {
            let stats = retry(async || self.client.bus.stats().await?.complete()).await?;
            let depth = stats.queues.iter().map(|queue| queue.depth() + queue.scheduled).sum();
            if depth < least {
                (least, since) = (depth, Instant::now());
            }
            if condition(&stats) || since.elapsed() > STALL_TIMEOUT {
                return Ok(stats);
            }
            sleep(POLL_INTERVAL).await;
        }
    }
}

impl Drop for Auditor {
    fn drop(&mut self) {
        self.audits.abort();
    }
}

impl AuditClient {
    async fn keep_auditing(self) {
        loop {
            if let Err(error) = self.audit().await
                && !error.is_transient()
            {
                self.recorder.write(Record::Unexpected(format!("an audit failed with {error:?}")));
            }
            sleep(AUDIT_INTERVAL).await;
        }
    }

    /// Checks the counters, collects the dead letters, and notes how far each queue has come.
    async fn audit(&self) -> dotroute_core::Result<Stats> {
        let Self { bus, recorder, lock, full_speed } = self;
        let _guard = lock.lock().await;
        let began = recorder.now();
        let stats = bus.stats().await?;
        for queue in stats.queues.iter().filter(|queue| !queue.adds_up()) {
            recorder.write(Record::Unexpected(format!("the counters do not add up: {queue:?}")));
        }
        if stats.queue(TIMED).is_some_and(|queue| queue.dead > 0) {
            self.collect_dead(TIMED, |letter| {
                Some(Record::Timed(
                    timed::key_of(&letter.message)?,
                    TimedEvent::Dead(letter.failure.attempts),
                ))
            })
            .await?;
        }
        for queue in named_queues(*full_speed) {
            let Some(stats) = stats.queue(queue.to_string()) else { continue };
            if stats.dead > 0 {
                self.collect_dead(stats.name.as_str(), |letter| {
                    let key = recognize(&letter.message, recorder)?;
                    Some(Record::DeadLetter { queue, key, letter: letter.id })
                })
                .await?;
            }
            let oldest = stats.oldest.unwrap_or_default().as_micros() as u64;
            recorder
                .write(Record::Cleared { queue, before: began.saturating_sub(oldest + AGE_ERROR) });
        }
        Ok(stats)
    }

    async fn collect_dead(
        &self,
        queue: &str,
        describe: impl Fn(&DeadLetter) -> Option<Record>,
    ) -> dotroute_core::Result<()> {
        let dead = self.bus.dead_letters(queue);
        let letters = dead.list(usize::MAX).await?;
        letters.iter().filter_map(describe).for_each(|record| self.recorder.write(record));
        dead.purge(letters.iter().map(|letter| letter.id).collect::<Vec<_>>()).await.map(drop)
    }
}

/// The answer to an earlier try may have been lost, so a queue that is gone is as good.
async fn delete(bus: &Bus, queue: &str) -> Result<()> {
    retry(async || match bus.delete(queue).await {
        Err(error) if error.kind() != ErrorKind::NotFound => Err(error),
        _ => Ok(()),
    })
    .await
}
