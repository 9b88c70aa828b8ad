//! What a store costs: for one publish, to open, and in room.

use std::{
    fs,
    future::ready,
    path::Path,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use dotroute::Bus;
use tokio::time::{interval, sleep};

use super::service::median_time;
use crate::{
    contenders::dotroute::{count_into, publish_each},
    counter::Counter,
    durability::Durability,
    reading::{Metric, Reading},
    trial::DiskTrial,
    workload::{IN_FLIGHT, PATTERN, TOPIC, Workload},
};

const QUEUE: &str = "durable";

pub(crate) async fn measure(
    trial: DiskTrial,
    durability: Durability,
    url: &str,
    length: Duration,
) -> Result<Reading> {
    let bus = dotroute::connect(url).await?;
    bus.queue(QUEUE).bind(PATTERN).declare().await?;
    let directory = url.split('?').next().and_then(|it| it.strip_prefix("file://")).map(Path::new);
    let (directory, payload) =
        (directory.context("it is no directory"), Workload::PIPE.payloads(1).remove(0));
    let p50 = match trial {
        DiskTrial::Backlog { messages } => return backlog(bus, url, directory?, messages).await,
        DiskTrial::Steady => return steady(&bus, directory?, length).await,
        DiskTrial::Publish | DiskTrial::HubPublish => {
            median_time(length, || async {
                Ok(bus.publish(TOPIC, payload.clone()).await?.queues() == 1)
            })
            .await?
        }
        DiskTrial::BareInsert => {
            let path = directory?.join("bare.db");
            let inserting = move || bare_inserts(&path, durability, &payload, length);
            tokio::task::spawn_blocking(inserting).await??
        }
    };
    Ok([(Metric::P50Nanoseconds, p50)].into())
}

fn bare_inserts(
    path: &Path,
    durability: Durability,
    payload: &[u8],
    length: Duration,
) -> Result<f64> {
    let database = rusqlite::Connection::open(path)?;
    database.execute_batch(&format!(
        "PRAGMA journal_mode = WAL; PRAGMA synchronous = {}; CREATE TABLE jobs (id INTEGER PRIMARY KEY, body BLOB)",
        durability.sync()
    ))?;
    let insert = || {
        Ok(database.prepare_cached("INSERT INTO jobs (body) VALUES (?)")?.execute([payload])? == 1)
    };
    futures::executor::block_on(median_time(length, || ready(insert())))
}

fn size(directory: &Path) -> Result<u64> {
    fs::read_dir(directory)?.map(|entry| Ok(entry?.metadata()?.len())).sum()
}

async fn backlog(bus: Bus, url: &str, directory: &Path, messages: usize) -> Result<Reading> {
    let (counter, payloads) = (Arc::<Counter>::default(), Workload::PIPE.payloads(messages));
    counter.expect(&payloads);
    publish_each(&bus, std::iter::repeat(TOPIC).zip(payloads), IN_FLIGHT).await?;
    ensure!(bus.shutdown(Duration::from_secs(60)).await?.is_clean(), "it did not close");
    drop(bus);

    let began = Instant::now();
    let bus = dotroute::connect(url).await?;
    let opened = began.elapsed();
    count_into(bus.queue(QUEUE), &counter).await?;
    counter.complete().await?;
    bus.idle().await?;
    counter.check()?;
    sleep(Duration::from_secs(2)).await;
    Ok([(Metric::Nanoseconds, opened.as_nanos() as f64), (Metric::Bytes, size(directory)? as f64)]
        .into())
}

/// With 1,000 messages a second: how much the greatest size in the second half is above that in the first.
async fn steady(bus: &Bus, directory: &Path, length: Duration) -> Result<Reading> {
    let (counter, mut ticks) = (Arc::<Counter>::default(), interval(Duration::from_millis(20)));
    count_into(bus.queue(QUEUE), &counter).await?;
    let mut greatest = [0; 2];
    for half in &mut greatest {
        let began = Instant::now();
        while began.elapsed() < length.max(Duration::from_secs(6)) / 2 {
            ticks.tick().await;
            let payloads = Workload::PIPE.payloads(20);
            counter.expect(&payloads);
            publish_each(bus, std::iter::repeat(TOPIC).zip(payloads), IN_FLIGHT).await?;
            counter.complete().await?;
            *half = size(directory)?.max(*half);
        }
    }
    counter.check()?;
    Ok([(Metric::Bytes, greatest[1].saturating_sub(greatest[0]) as f64)].into())
}
