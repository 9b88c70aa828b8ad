//! Memory, as the growth of this process's resident set. That includes the allocator's overhead.

use std::{fs, sync::Arc};

use anyhow::{Context, Result, ensure};
use dotroute::Bus;

use crate::{
    contenders::dotroute::count_into,
    counter::Counter,
    reading::{Metric, Reading},
    workload::{PATTERN, TOPIC, Workload},
};

const SUBSCRIPTIONS: usize = 20_000;
const MESSAGES: usize = 500_000;
const CHURN_ROUNDS: usize = 1_000_000;

/// The bytes of heap and stack that are in memory now.
pub(super) fn resident_bytes() -> Result<f64> {
    resident_bytes_of(std::process::id())
}

pub(super) fn resident_bytes_of(process: u32) -> Result<f64> {
    let status = fs::read_to_string(format!("/proc/{process}/status"))
        .context("memory is measured on Linux")?;
    let kibibytes = status.lines().find_map(|line| line.strip_prefix("RssAnon:"));
    let kibibytes = kibibytes.context("the process status has no RssAnon")?;
    Ok(kibibytes.trim_end_matches("kB").trim().parse::<f64>()? * 1024.0)
}

/// Both ends are counted: the queue and its binding, and the worker.
pub(crate) async fn idle_subscription(url: &str) -> Result<Reading> {
    let (bus, counter) = (dotroute::connect(url).await?, Arc::default());
    let before = resident_bytes()?;
    for n in 0..SUBSCRIPTIONS {
        count_into(bus.subscribe(format!("order.*.shop{n}.#")), &counter).await?;
    }
    let each = (resident_bytes()? - before) / SUBSCRIPTIONS as f64;

    ensure!(bus.stats().await?.queues.len() == SUBSCRIPTIONS, "some subscriptions have gone");
    Ok([(Metric::Bytes, each)].into())
}

pub(crate) async fn queued_message(url: &str) -> Result<Reading> {
    let (bus, counter) = (dotroute::connect(url).await?, Arc::<Counter>::default());
    bus.queue("backlog").bind(PATTERN).declare().await?;
    let before = resident_bytes()?;
    for _ in 0..MESSAGES {
        for payload in Workload::PIPE.payloads(1) {
            counter.expect([&payload]);
            bus.publish(TOPIC, payload).await?;
        }
    }
    let each = (resident_bytes()? - before) / MESSAGES as f64;

    count_into(bus.queue("backlog"), &counter).await?;
    bus.idle().await?;
    counter.check()?;
    Ok([(Metric::Bytes, each - Workload::PIPE.payload_bytes as f64)].into())
}

/// Every round has a pattern of its own, so anything kept for a pattern would show.
pub(crate) async fn churn(url: &str) -> Result<Reading> {
    let bus = dotroute::connect(url).await?;
    subscribe_and_unsubscribe(&bus, "warm", CHURN_ROUNDS / 100).await?;
    let before = resident_bytes()?;
    subscribe_and_unsubscribe(&bus, "shop", CHURN_ROUNDS).await?;
    let each = (resident_bytes()? - before) / CHURN_ROUNDS as f64;

    ensure!(bus.stats().await?.queues.is_empty(), "some queues were left behind");
    Ok([(Metric::Bytes, each)].into())
}

async fn subscribe_and_unsubscribe(bus: &Bus, word: &str, rounds: usize) -> Result<()> {
    let counter = Arc::default();
    for n in 0..rounds {
        let subscription =
            count_into(bus.subscribe(format!("order.*.{word}{n}.#")), &counter).await?;
        subscription.unsubscribe().await?;
        subscription.finished().await?;
    }
    Ok(())
}
