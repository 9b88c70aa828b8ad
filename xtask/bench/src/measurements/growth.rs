//! The cost of one unit of work at a given scale, to compare with that at ten times the scale.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use dotroute::Bus;
use futures::future::try_join_all;

use crate::{
    contenders::dotroute::{count_into, publish_each},
    counter::Counter,
    reading::{Metric, Reading},
    workload::{IN_FLIGHT, PATTERN, TOPIC, Workload},
};

const MESSAGES_A_QUEUE: usize = 10;
const COPIED_MESSAGES: usize = 100;

/// The time for each message to fill a queue that nobody consumes, and then to drain it.
pub(crate) async fn backlog(url: &str, messages: usize, length: Duration) -> Result<Reading> {
    let bus = dotroute::connect(url).await?;
    bus.queue("backlog").bind(PATTERN).declare().await?;
    cost_of_each(messages, length, || fill_and_drain(&bus, messages)).await
}

/// The time for each queue to be subscribed, get a few messages of its own, and be unsubscribed.
pub(crate) async fn queues(url: &str, queues: usize, length: Duration) -> Result<Reading> {
    let bus = dotroute::connect(url).await?;
    cost_of_each(queues, length, || use_queues(&bus, queues)).await
}

/// The time for each copy, when every message goes to so many queues.
pub(crate) async fn copies(url: &str, queues: usize, length: Duration) -> Result<Reading> {
    let bus = dotroute::connect(url).await?;
    let names: Vec<_> = (0..queues).map(|n| format!("copies-{n}")).collect();
    try_join_all(names.iter().map(|name| bus.queue(name).bind(PATTERN).declare())).await?;
    let publish_and_purge = async || {
        let messages = std::iter::repeat(TOPIC).zip(Workload::PIPE.payloads(COPIED_MESSAGES));
        let began = Instant::now();
        let receipts = bus.publish_all(messages).await;
        let took = began.elapsed();
        receipts.into_iter().try_for_each(|receipt| receipt.map(drop))?;
        let purged = try_join_all(names.iter().map(|name| bus.purge(name))).await?;
        ensure!(purged.iter().all(|&count| count == COPIED_MESSAGES as u64), "copies are missing");
        Ok(took)
    };
    // Purging takes longer than what is timed.
    cost_of_each(queues * COPIED_MESSAGES, length / 4, publish_and_purge).await
}

async fn fill_and_drain(bus: &Bus, messages: usize) -> Result<Duration> {
    let (counter, payloads) = (Arc::<Counter>::default(), Workload::PIPE.payloads(messages));
    counter.expect(&payloads);

    let began = Instant::now();
    publish_each(bus, std::iter::repeat(TOPIC).zip(payloads), IN_FLIGHT).await?;
    let subscription = count_into(bus.queue("backlog"), &counter).await?;
    counter.complete().await?;
    bus.idle().await?;
    let took = began.elapsed();

    subscription.unsubscribe().await?;
    counter.check().map(|()| took)
}

async fn use_queues(bus: &Bus, queues: usize) -> Result<Duration> {
    let counter = Arc::<Counter>::default();
    let payloads = Workload::PIPE.payloads(queues * MESSAGES_A_QUEUE);
    counter.expect(&payloads);
    let topics: Vec<_> = (0..queues).map(|n| format!("order.created.shop{n}.de")).collect();

    let began = Instant::now();
    let mut subscriptions = Vec::new();
    for n in 0..queues {
        subscriptions
            .push(count_into(bus.subscribe(format!("order.*.shop{n}.#")), &counter).await?);
    }
    let messages: Vec<_> = topics.iter().map(String::as_str).cycle().zip(payloads).collect();
    publish_each(bus, messages, IN_FLIGHT).await?;
    counter.complete().await?;
    for subscription in &subscriptions {
        subscription.unsubscribe().await?;
    }
    try_join_all(subscriptions.iter().map(|subscription| subscription.finished())).await?;
    let took = began.elapsed();

    counter.check().map(|()| took)
}

/// Repeats `work` for about `length`, after one pass that warms up the heap and the server.
async fn cost_of_each<F: Future<Output = Result<Duration>>>(
    units: usize,
    length: Duration,
    work: impl Fn() -> F,
) -> Result<Reading> {
    work().await?;
    let (mut timed, mut done) = (Duration::ZERO, 0);
    while timed < length.mul_f64(0.8) {
        timed += work().await?;
        done += units;
    }
    Ok([(Metric::Nanoseconds, timed.as_nanos() as f64 / done as f64)].into())
}
