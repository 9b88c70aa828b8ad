//! A publisher and a consumer that keep going while a test does things to their servers.

use std::{
    collections::BTreeSet,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU32, Ordering::Relaxed},
    },
};

use anyhow::{Context, Result, ensure};
use dotroute_redis::{Bus, Event, Events, HandlerResult, Message};
use dotroute_testkit::{eventually, in_time};
use futures::StreamExt;
use parking_lot::Mutex;
use tokio::task::JoinHandle;

use crate::site::{JOBS, connect};

const BATCH: u32 = 20;

#[derive(Default)]
struct Progress {
    /// Every number below this was confirmed.
    confirmed: AtomicU32,
    handled: Mutex<Vec<u32>>,
    is_over: AtomicBool,
}

pub(crate) struct Traffic {
    pub(crate) consumer: Bus,
    queue: String,
    progress: Arc<Progress>,
    publishing: JoinHandle<Result<()>>,
}

impl Traffic {
    pub(crate) async fn start(url: &str) -> Result<Self> {
        Self::on_queue(url, JOBS).await
    }

    /// Its name is also the topic.
    pub(crate) async fn on_queue(url: &str, queue: &str) -> Result<Self> {
        let (publisher, consumer) = (connect(url).await?, connect(url).await?);
        let progress = Arc::new(Progress::default());
        let note = async |progress: Arc<Progress>, job: Message<u32>| {
            progress.handled.lock().push(*job.body());
            HandlerResult::Ok(())
        };
        consumer.queue(queue).bind(queue).handle_with(Arc::clone(&progress), note).await?;
        let publishing =
            tokio::spawn(keep_publishing(publisher, queue.to_owned(), Arc::clone(&progress)));
        let traffic = Self { consumer, queue: queue.to_owned(), progress, publishing };
        traffic.flows().await.map(|()| traffic)
    }

    /// Waits until messages that are not yet published have been handled.
    pub(crate) async fn flows(&self) -> Result<()> {
        let goal = self.progress.confirmed.load(Relaxed) + 5 * BATCH;
        let has_come = async || {
            Ok(self.publishing.is_finished() || self.progress.handled.lock().last() >= Some(&goal))
        };
        eventually("messages to flow", has_come).await
    }

    /// Checks that every publish so far was handled once, in order.
    pub(crate) fn assert_exact(&self) {
        let handled = self.progress.handled.lock();
        assert_eq!(handled.iter().zip(0..).find(|(number, place)| *number != place), None);
    }

    /// Checks that every publish was confirmed, stored once, and handled.
    pub(crate) async fn finish(self) -> Result<()> {
        self.progress.is_over.store(true, Relaxed);
        in_time("the last publish", self.publishing).await???;
        in_time("the queue to drain", self.consumer.idle()).await??;
        let confirmed = self.progress.confirmed.load(Relaxed);
        let handled: BTreeSet<_> = self.progress.handled.lock().iter().copied().collect();
        assert_eq!((0..confirmed).find(|number| !handled.contains(number)), None, "it was lost");
        let stats = self.consumer.stats().await?;
        let queue = stats.queue(&self.queue).context("the queue is gone")?;
        assert!(queue.adds_up() && queue.counters.enqueued == u64::from(confirmed), "{queue:?}");
        Ok(())
    }
}

async fn keep_publishing(bus: Bus, topic: String, progress: Arc<Progress>) -> Result<()> {
    while !progress.is_over.load(Relaxed) {
        let first = progress.confirmed.load(Relaxed);
        let publishes: Vec<_> = (first..first + BATCH).map(|it| bus.publish(&topic, &it)).collect();
        for answer in futures::future::join_all(publishes).await {
            ensure!(answer?.queues() == 1, "a publish was not routed");
        }
        progress.confirmed.fetch_add(BATCH, Relaxed);
    }
    Ok(())
}

/// Passes over events until one is `what` the test expects.
pub(crate) async fn await_event(
    events: &mut Events,
    what: &str,
    is_it: impl Fn(&Event) -> bool,
) -> Result<()> {
    let mut matching = events.filter(|event| std::future::ready(is_it(event)));
    in_time(what, matching.next()).await?.map(drop).context("the bus has closed")
}

pub(crate) async fn await_disconnection(events: &mut Events, why: &str) -> Result<()> {
    let is_it = |event: &Event| match event {
        Event::Disconnected { cause, .. } => cause.to_string().contains(why),
        _ => false,
    };
    await_event(events, why, is_it).await
}
