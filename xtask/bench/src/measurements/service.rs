//! What dispatch, batches and requests cost.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use dotroute::{Bus, Bytes, ErrorKind, HandlerResult, Message, Overflow};
use futures::{StreamExt, TryStreamExt, stream};

use super::{bursts, footprint::resident_bytes};
use crate::{
    contenders::{Transport, dotroute::publish_each},
    counter::Counter,
    reading::{Metric, Reading},
    trial::ServiceTrial,
    workload::{IN_FLIGHT, NATS_PATTERN, PATTERN, TOPIC},
};

const QUEUE: &str = "service";
/// What a request carries and its reply repeats, so that it is decoded and encoded.
const TEXT: &str = "0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcd";

pub(crate) async fn measure(
    trial: ServiceTrial,
    transport: Transport,
    url: &str,
    length: Duration,
) -> Result<Reading> {
    let (bus, client) = (dotroute::connect(url).await?, dotroute::connect(url).await?);
    let reading = match trial {
        ServiceTrial::Request => {
            bus.queue(QUEUE)
                .bind(PATTERN)
                .reply(|text: Message<String>| async { Ok(text.into_body()) })
                .await?;
            let ask = || async { Ok(client.request::<String>(TOPIC, TEXT).await?.body() == TEXT) };
            (Metric::P50Nanoseconds, median_time(length, ask).await?)
        }
        ServiceTrial::TimedOutRequests => (Metric::Bytes, timed_out(&bus).await?),
        _ => {
            let in_flight = if transport == Transport::Memory { 1 } else { IN_FLIGHT };
            (Metric::DeliveriesPerSecond, pipe(&bus, &client, trial, in_flight, length).await?)
        }
    };
    Ok([reading].into())
}

pub(crate) async fn nats_request(url: &str, length: Duration) -> Result<Reading> {
    let (replier, client) = (async_nats::connect(url).await?, async_nats::connect(url).await?);
    let mut requests = replier.subscribe(NATS_PATTERN).await?;
    let itself = replier.clone();
    tokio::spawn(async move {
        while let Some(request) = requests.next().await {
            replier.publish(request.reply.context("it is no request")?, request.payload).await?;
        }
        anyhow::Ok(())
    });
    // This follows the subscription on its connection, so afterwards the server has that.
    itself.request(TOPIC, Bytes::new()).await?;
    let ask = || async { Ok(client.request(TOPIC, TEXT.into()).await?.payload == TEXT) };
    Ok([(Metric::P50Nanoseconds, median_time(length, ask).await?)].into())
}

/// `ask` says whether the reply was right.
pub(super) async fn median_time<F: Future<Output = Result<bool>>>(
    length: Duration,
    ask: impl Fn() -> F,
) -> Result<f64> {
    const WARM_UP: usize = 200;
    let (first, mut times) = (Instant::now(), Vec::new());
    while first.elapsed() < length || times.len() < WARM_UP + 1_000 {
        let began = Instant::now();
        ensure!(ask().await?, "a reply was wrong");
        times.push(began.elapsed());
    }
    let times = &mut times[WARM_UP..];
    times.sort_unstable();
    Ok(times[times.len() / 2].as_nanos() as f64)
}

/// Ten topics take turns, through a queue with a binding for each.
async fn pipe(
    bus: &Bus,
    publisher: &Bus,
    trial: ServiceTrial,
    in_flight: usize,
    length: Duration,
) -> Result<f64> {
    async fn one(counter: Arc<Counter>, message: Message) -> HandlerResult {
        counter.receive(message.payload());
        Ok(())
    }
    async fn many(counter: Arc<Counter>, batch: Vec<Message>) -> HandlerResult {
        batch.iter().for_each(|message| counter.receive(message.payload()));
        Ok(())
    }
    let counter = Arc::<Counter>::default();
    let topics = Vec::from_iter((0..10).map(|event| format!("order.event{event}.eu.de")));
    let patterns = || (0..10).map(|event| format!("order.event{event}.*.#"));
    let queue = patterns().fold(bus.queue(QUEUE), |queue, pattern| queue.bind(pattern));
    match trial {
        ServiceTrial::On => {
            patterns()
                .fold(queue, |queue, it| queue.on_with(it, Arc::clone(&counter), one))
                .start()
                .await?
        }
        ServiceTrial::Batches => {
            queue
                .handle_batch_with(500, Duration::from_millis(10), Arc::clone(&counter), many)
                .await?
        }
        _ => queue.handle_with(Arc::clone(&counter), one).await?,
    };
    let publish = |payloads: Vec<Bytes>| {
        publish_each(publisher, topics.iter().map(String::as_str).cycle().zip(payloads), in_flight)
    };
    bursts::rate(bus, &counter, length, publish).await
}

/// Nobody consumes the queue, which keeps only the last thousand.
async fn timed_out(bus: &Bus) -> Result<f64> {
    const REQUESTS: usize = 1_000_000;
    bus.queue(QUEUE).bind(PATTERN).capacity(1_000).overflow(Overflow::DropOldest).declare().await?;
    let ask = |_| async {
        let reply = bus.request::<String>(TOPIC, TEXT).timeout(Duration::from_millis(20)).await;
        ensure!(
            reply.as_ref().is_err_and(|it| it.kind() == ErrorKind::Timeout),
            "no timeout, but {reply:?}"
        );
        Ok(())
    };
    let ask_many = |count| stream::iter(0..count).map(Ok).try_for_each_concurrent(IN_FLIGHT, ask);
    ask_many(REQUESTS / 5).await?;
    let before = resident_bytes()?;
    ask_many(REQUESTS).await?;
    Ok((resident_bytes()? - before) / REQUESTS as f64)
}
