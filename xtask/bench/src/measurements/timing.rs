//! What a schedule costs, and how punctual it is.

use std::{
    future::ready,
    sync::Arc,
    time::{Duration, Instant, SystemTime},
};

use anyhow::{Context, Result, ensure};
use dotroute::{Bus, Bytes, Message, Outgoing, QueueStats, Retry};
use tokio::{sync::mpsc, time::sleep};

use super::footprint::resident_bytes_of;
use crate::{
    contenders::{
        dotroute::{count_into, publish_each},
        keep_in_flight,
    },
    counter::Counter,
    reading::{Metric, Reading},
    trial::TimeTrial,
    workload::{IN_FLIGHT, PATTERN, TOPIC, Workload, mark},
};

const QUEUE: &str = "timed";
const DAY: Duration = Duration::from_secs(24 * 3_600);
/// The messages whose scheduling, cancelling and falling due is timed.
const SAMPLE: usize = 10_000;
const FAILING_TOPIC: &str = "order.failed.eu.de";

pub(crate) async fn measure(
    trial: TimeTrial,
    url: &str,
    server: Option<u32>,
    length: Duration,
) -> Result<Reading> {
    let bus = dotroute::connect(url).await?;
    bus.queue(QUEUE).bind(PATTERN).capacity(2_000_000).declare().await?;
    match trial {
        TimeTrial::Costs { scheduled } => costs(&bus, scheduled).await,
        TimeTrial::Lateness => lateness(&bus).await,
        TimeTrial::AllDue { messages } => {
            all_due(&bus, &dotroute::connect(url).await?, messages).await
        }
        TimeTrial::Size { messages } => size(&bus, server, messages).await,
        TimeTrial::Tenant { retrying } => tenant(&bus, retrying, length).await,
    }
}

/// Publishes in batches, with the payload's mark as the id.
async fn schedule(
    bus: &Bus,
    payloads: &[Bytes],
    time: impl Fn(Outgoing) -> Outgoing,
) -> Result<()> {
    let message = |payload: &Bytes| time(Outgoing::new(TOPIC, payload.clone()).id(id_of(payload)));
    for chunk in payloads.chunks(SAMPLE) {
        bus.publish_all(chunk.iter().map(message))
            .await
            .into_iter()
            .try_for_each(|it| it.map(drop))?;
    }
    Ok(())
}

fn id_of(payload: &[u8]) -> String {
    format!("cart-{:x}", mark(payload))
}

fn some_time_tomorrow(message: Outgoing) -> Outgoing {
    message.delay(DAY + DAY.mul_f64(fastrand::f64()))
}

/// In parts, so that this process does not hold what it has sent.
async fn fill_schedule(
    bus: &Bus,
    messages: usize,
    time: impl Fn(Outgoing) -> Outgoing,
) -> Result<()> {
    for _ in 0..messages / SAMPLE {
        schedule(bus, &Workload::PIPE.payloads(SAMPLE), &time).await?;
    }
    Ok(())
}

async fn stats(bus: &Bus) -> Result<QueueStats> {
    bus.stats().await?.queue(QUEUE).cloned().context("the queue has gone")
}

fn until(time: SystemTime) -> Result<Duration> {
    time.duration_since(SystemTime::now()).context("scheduling took until after the due time")
}

/// The time for each message to be scheduled, to be cancelled, and to fall due and be handled.
async fn costs(bus: &Bus, scheduled: usize) -> Result<Reading> {
    fill_schedule(bus, scheduled, some_time_tomorrow).await?;
    let (counter, payloads) = (Arc::<Counter>::default(), Workload::PIPE.payloads(SAMPLE));
    count_into(bus.queue(QUEUE), &counter).await?;

    let began = Instant::now();
    schedule(bus, &payloads, some_time_tomorrow).await?;
    let scheduling = began.elapsed();

    let began = Instant::now();
    keep_in_flight(100, &payloads, |payload| bus.cancel(id_of(payload))).await?;
    let cancelling = began.elapsed();
    ensure!(stats(bus).await?.counters.purged == SAMPLE as u64, "some were not cancelled");

    let due = SystemTime::now() + 2 * scheduling + Duration::from_millis(300);
    counter.expect(&payloads);
    schedule(bus, &payloads, |message| message.at(due)).await?;
    let began = Instant::now() + until(due)?;
    let falling_due = counter.complete().await? - began;

    ensure!(stats(bus).await?.scheduled == scheduled as u64, "the schedule has changed");
    counter.check()?;
    let each = |time: Duration| time.as_nanos() as f64 / SAMPLE as f64;
    Ok([
        (Metric::Scheduling, each(scheduling)),
        (Metric::Cancelling, each(cancelling)),
        (Metric::FallingDue, each(falling_due)),
    ]
    .into())
}

/// From the due time to the handler, for messages that fall due at random over two seconds.
async fn lateness(bus: &Bus) -> Result<Reading> {
    const MESSAGES: usize = 2_000;
    let (sender, mut times) = mpsc::channel(MESSAGES);
    let handler = move |due: Message<SystemTime>| {
        ready(sender.try_send(due.body().elapsed()).map_err(Into::into))
    };
    bus.queue(QUEUE).handle(handler).await?;
    let first = SystemTime::now() + Duration::from_millis(500);
    let dues = (0..MESSAGES).map(|_| first + Duration::from_secs_f64(2.0 * fastrand::f64()));
    keep_in_flight(IN_FLIGHT, dues, |due| bus.publish(TOPIC, &due).at(due)).await?;
    until(first)?;

    let mut lateness = Vec::new();
    while lateness.len() < MESSAGES {
        lateness
            .push(times.recv().await.context("the handler has gone")?.context("one came early")?);
    }
    lateness.sort_unstable();
    Ok([(Metric::P99Nanoseconds, lateness[MESSAGES * 99 / 100].as_nanos() as f64)].into())
}

/// The longest publish of another client, from when so many fall due until all are ready.
async fn all_due(bus: &Bus, other: &Bus, messages: usize) -> Result<Reading> {
    other.queue("other").bind("other").declare().await?;
    let began = Instant::now();
    fill_schedule(bus, messages / 10, some_time_tomorrow).await?;
    let due = SystemTime::now() + began.elapsed() * 15 + Duration::from_secs(1);
    bus.purge(QUEUE).await?;
    // A consumer that takes nothing more, so that Redis has a client to keep the time.
    let _stream = bus.queue(QUEUE).prefetch(1).stream::<Bytes>().await?;
    fill_schedule(bus, messages, |message| message.at(due)).await?;
    sleep(until(due)?).await;

    let mut longest = Duration::ZERO;
    loop {
        for payload in Workload::PIPE.payloads(100) {
            let began = Instant::now();
            other.publish("other", payload).await?;
            longest = longest.max(began.elapsed());
            sleep(Duration::from_millis(1)).await;
        }
        if stats(bus).await?.depth() == messages as u64 {
            return Ok([(Metric::Nanoseconds, longest.as_nanos() as f64)].into());
        }
    }
}

/// How much the backend's process grows for each message, less its payload.
async fn size(bus: &Bus, server: Option<u32>, messages: usize) -> Result<Reading> {
    let process = server.unwrap_or_else(std::process::id);
    let before = resident_bytes_of(process)?;
    fill_schedule(bus, messages, some_time_tomorrow).await?;
    let each = (resident_bytes_of(process)? - before) / messages as f64;
    ensure!(stats(bus).await?.scheduled == messages as u64, "some messages are missing");
    Ok([(Metric::Bytes, each - Workload::PIPE.payload_bytes as f64)].into())
}

/// The rate of healthy messages through a queue in which so many wait for a stored retry.
async fn tenant(bus: &Bus, retrying: usize, length: Duration) -> Result<Reading> {
    let counter = Arc::<Counter>::default();
    let healthy = Arc::clone(&counter);
    let handler = move |message: Message| {
        if *message.topic() == FAILING_TOPIC {
            return ready(Err("connection refused".into()));
        }
        healthy.receive(message.payload());
        ready(Ok(()))
    };
    bus.queue(QUEUE).retry(Retry::ladder([DAY])).handle(handler).await?;
    publish_each(
        bus,
        std::iter::repeat(FAILING_TOPIC).zip(Workload::PIPE.payloads(retrying)),
        IN_FLIGHT,
    )
    .await?;
    bus.idle().await?;

    let (mut timed, mut handled) = (Duration::ZERO, 0);
    while timed < length {
        let payloads = Workload::PIPE.payloads(5 * SAMPLE);
        counter.expect(&payloads);
        handled += payloads.len();
        let began = Instant::now();
        publish_each(bus, std::iter::repeat(TOPIC).zip(payloads), IN_FLIGHT).await?;
        timed += counter.complete().await? - began;
    }
    ensure!(stats(bus).await?.retrying == retrying as u64, "some retries are missing");
    counter.check()?;
    Ok([(Metric::DeliveriesPerSecond, handled as f64 / timed.as_secs_f64())].into())
}
