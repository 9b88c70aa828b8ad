//! What partitions cost, and whether priorities, rates and suspects keep their pace.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use dotroute::{
    Bus, Bytes, HandlerResult, Message, Outgoing, PartitionBy, QueueBuilder, Raw, Retry,
};
use futures::StreamExt;
use tokio::time::sleep;

use super::bursts;
use crate::{
    contenders::{
        Transport,
        dotroute::{count_into, publish_each},
        keep_in_flight,
    },
    counter::Counter,
    reading::{Metric, Reading},
    trial::FleetTrial,
    workload::{IN_FLIGHT, PATTERN, TOPIC, Workload, mark},
};

const QUEUE: &str = "fleet";
const HANDLER_TIME: Duration = Duration::from_millis(5);
const ACCOUNTS: u64 = 100_000;

pub(crate) async fn measure(
    trial: FleetTrial,
    transport: Transport,
    url: &str,
    length: Duration,
) -> Result<Reading> {
    let bus = dotroute::connect(url).await?;
    bus.queue(QUEUE).bind(PATTERN).capacity(2_000_000).declare().await?;
    let reading = match trial {
        FleetTrial::Pipe { partitions } => {
            (Metric::DeliveriesPerSecond, pipe(&bus, url, transport, partitions, length).await?)
        }
        FleetTrial::Consumers(count) => {
            (Metric::DeliveriesPerSecond, consumers(&bus, url, count).await?)
        }
        FleetTrial::Rate => (Metric::DeliveriesPerSecond, rate(&bus, url).await?),
        FleetTrial::Urgent { backlog } => {
            (Metric::Nanoseconds, urgent(&bus, backlog).await?.as_nanos() as f64)
        }
        FleetTrial::Suspects { batch } => {
            (Metric::Nanoseconds, suspects(&bus, url, batch).await?.as_nanos() as f64)
        }
    };
    Ok([reading].into())
}

async fn fill(bus: &Bus, payloads: Vec<Bytes>) -> Result<()> {
    publish_each(bus, std::iter::repeat(TOPIC).zip(payloads), IN_FLIGHT).await
}

async fn count_slowly(queue: QueueBuilder, counter: &Arc<Counter>) -> Result<()> {
    async fn wait(counter: Arc<Counter>, message: Message) -> HandlerResult {
        if message.header("fails").is_some() {
            return Err("it backs off".into());
        }
        sleep(HANDLER_TIME).await;
        counter.receive(message.payload());
        Ok(())
    }
    Ok(queue.handle_with(Arc::clone(counter), wait).await.map(drop)?)
}

async fn pipe(
    bus: &Bus,
    url: &str,
    transport: Transport,
    partitions: Option<u32>,
    length: Duration,
) -> Result<f64> {
    let (counter, publisher) = (Arc::<Counter>::default(), dotroute::connect(url).await?);
    let queue = partitions
        .into_iter()
        .fold(bus.queue(QUEUE), |it, count| it.partitions(count, PartitionBy::Key));
    count_into(queue, &counter).await?;
    let publish = |payload: Bytes| {
        let key = partitions.map(|_| mark(&payload) % ACCOUNTS);
        key.into_iter().fold(publisher.publish(TOPIC, payload), |publish, key| publish.key(key))
    };
    let publish_all = |payloads: Vec<Bytes>| async move {
        if transport != Transport::Memory {
            return Ok(keep_in_flight(IN_FLIGHT, payloads, publish).await?);
        }
        for payload in payloads {
            publish(payload).await?;
        }
        Ok(())
    };
    bursts::rate(bus, &counter, length, publish_all).await
}

/// The rate of so many consumers of 64 partitions, each with one slow handler.
async fn consumers(bus: &Bus, url: &str, count: usize) -> Result<f64> {
    let (counter, payloads) = (Arc::<Counter>::default(), Workload::PIPE.payloads(500 * count));
    bus.queue(QUEUE).partitions(64, PartitionBy::Key).declare().await?;
    for _ in 0..count {
        count_slowly(dotroute::connect(url).await?.queue(QUEUE), &counter).await?;
    }
    counter.expect(&payloads);
    let (began, messages) = (Instant::now(), payloads.len());
    let publish =
        |payload: Bytes| bus.publish(TOPIC, payload.clone()).key(mark(&payload) % ACCOUNTS);
    keep_in_flight(IN_FLIGHT, payloads, publish).await?;
    let took = counter.complete().await? - began;
    counter.check().map(|()| messages as f64 / took.as_secs_f64())
}

/// What five consumers handle in ten seconds, at a rate of 100 a second.
async fn rate(bus: &Bus, url: &str) -> Result<f64> {
    const TIME: Duration = Duration::from_secs(10);
    for _ in 0..5 {
        let queue = dotroute::connect(url).await?.queue(QUEUE).rate(100, Duration::from_secs(1));
        count_into(queue, &Arc::default()).await?;
    }
    let began = Instant::now();
    fill(bus, Workload::PIPE.payloads(2_000)).await?;
    sleep(TIME.saturating_sub(began.elapsed())).await;
    let handled = bus.stats().await?.queue(QUEUE).context("the queue has gone")?.counters.acked;
    Ok(handled as f64 / began.elapsed().as_secs_f64())
}

/// From the publish of an urgent message until a reader with a prefetch of 10 has it.
async fn urgent(bus: &Bus, backlog: usize) -> Result<Duration> {
    const PREFETCH: usize = 10;
    let mut stream = bus.queue(QUEUE).priorities(3).prefetch(PREFETCH).stream::<Raw>().await?;
    fill(bus, Workload::PIPE.payloads(backlog)).await?;
    let began = Instant::now();
    bus.publish(TOPIC, Bytes::new()).priority(2).await?;
    for _ in 0..=PREFETCH {
        let delivery = stream.next().await.context("the stream has ended")??;
        if delivery.priority() > 0 {
            return Ok(began.elapsed());
        }
        delivery.ack();
    }
    anyhow::bail!("more than the prefetch came before it")
}

/// How long 1,000 messages take that were prefetched by two consumers that died, and 100 new ones. They
/// go to 16 slow handlers, one of which backs off, or else to a reader that needs full batches.
async fn suspects(bus: &Bus, url: &str, batch: Option<usize>) -> Result<Duration> {
    const SUSPECTS: usize = 1_000;
    let (counter, mut payloads) =
        (Arc::<Counter>::default(), Workload::PIPE.payloads(SUSPECTS + 100));
    let first = Outgoing::new(TOPIC, payloads.remove(0)).header("fails", "yes");
    bus.publish_all([first]).await.into_iter().try_for_each(|answer| answer.map(drop))?;
    counter.expect(&payloads);
    fill(bus, payloads).await?;
    for _ in 0..2 {
        let doomed = dotroute::connect(url).await?;
        let _stream = doomed.queue(QUEUE).prefetch(SUSPECTS).stream::<Raw>().await?;
        let holder = loop {
            let mut queue = bus.stats().await?.queues.remove(0);
            if queue.in_flight == SUSPECTS as u64 {
                break queue.consumers.remove(0);
            }
            tokio::task::yield_now().await;
        };
        // To the queue, this is the same as a death.
        bus.evict(QUEUE, holder.id).await?;
    }

    let began = Instant::now();
    let Some(batch) = batch else {
        let retry = Retry::attempts(2).backoff(Duration::from_secs(60), Duration::from_secs(60));
        count_slowly(bus.queue(QUEUE).concurrency(16).retry(retry), &counter).await?;
        return Ok(counter.complete().await? - began);
    };
    let mut batches = bus.queue(QUEUE).stream::<Raw>().await?.take(SUSPECTS + 100).chunks(batch);
    let mut suspects = 0;
    while let Some(rows) = batches.next().await {
        sleep(HANDLER_TIME).await;
        for row in rows {
            let row = row?;
            suspects += usize::from(row.deliveries() == 3);
            row.ack();
        }
    }
    ensure!(suspects == SUSPECTS, "only {suspects} were suspects");
    Ok(began.elapsed())
}
