//! How handlers and streams are served.

use futures::StreamExt;

use super::world::*;
use crate::{Bus, HandlerResult, Message, Raw, Result, Retry};

pub(super) async fn a_bad_subscriber_harms_nobody(world: &World) -> Result<()> {
    let bus = world.bus().await?;
    let hanging = record_gated(bus.subscribe("a")).await?;
    // This unwinds as a panic does, without a thousand lines of output.
    let panic = |_: Message<u32>| async { std::panic::resume_unwind(Box::new("boom")) };
    bus.queue("panicking").bind("a").retry(quickly(1)).handle(panic).await?;
    let healthy = record(bus.subscribe("a")).await?;
    publish(&bus, "a", 0..1_000).await?;
    assert_eq!(healthy.at_least(1_000).await, numbers(0..1_000));
    until(&bus, "panicking", |queue| queue.dead == 1_000).await?;
    assert_eq!(bus.dead_letters("panicking").list(1).await?[0].failure.reason, "panicked: boom");
    assert_eq!((hanging.seen.at_least(1).await, healthy.all().len()), (vec![0], 1_000));
    Ok(())
}

pub(super) async fn concurrency_runs_exactly_so_many(world: &World) -> Result<()> {
    let bus = world.bus().await?;
    let recorder = record_gated(bus.queue("q").bind("a").concurrency(8).prefetch(20)).await?;
    publish(&bus, "a", 0..100).await?;
    until(&bus, "q", |queue| queue.in_flight >= 20).await?;
    assert_eq!(sorted(recorder.seen.at_least(8).await), numbers(0..8));
    recorder.gate.open();
    bus.idle().await?;
    assert_eq!(sorted(recorder.seen.all()), numbers(0..100));
    Ok(())
}

pub(super) async fn prefetch_is_strict(world: &World) -> Result<()> {
    async fn look((bus, held): (Bus, Seen<u64>), _: Message<u32>) -> Result<()> {
        held.push(queue_stats(&bus, "q").await?.in_flight);
        Ok(())
    }
    let (bus, held) = (world.bus().await?, Seen::new());
    bus.queue("q").bind("a").declare().await?;
    publish(&bus, "a", 0..50).await?;
    bus.queue("q")
        .prefetch(3)
        .concurrency(8)
        .handle_with((bus.clone(), held.clone()), look)
        .await?;
    bus.idle().await?;
    assert_eq!((held.all().len(), held.all().into_iter().max()), (50, Some(3)));
    Ok(())
}

pub(super) async fn fetching_pauses_at_the_byte_limit(world: &World) -> Result<()> {
    let bus = world.bus().await?;
    bus.queue("q").bind("a").declare().await?;
    let payload = crate::Bytes::from(vec![7; 4 << 20]);
    for _ in 0..7 {
        bus.publish("a", payload.clone()).await?;
    }
    let mut stream = bus.queue("q").prefetch(100).stream::<Raw>().await?;
    let mut held = Vec::new();
    for _ in 0..4 {
        held.push(next(&mut stream).await?);
    }
    assert_eq!(queue_stats(&bus, "q").await?.in_flight, 4);
    held.into_iter().for_each(|delivery| delivery.ack());
    until(&bus, "q", |queue| (queue.ready, queue.in_flight) == (0, 3)).await?;
    Ok(())
}

pub(super) async fn a_retry_keeps_its_place(world: &World) -> Result<()> {
    async fn flaky(runs: Seen<(u32, u32)>, message: Message<u32>) -> HandlerResult {
        runs.push((*message.body(), message.attempt()));
        if *message.body() == 1 && message.attempt() < 3 { Err("not yet".into()) } else { Ok(()) }
    }
    let (bus, runs) = (world.bus().await?, Seen::new());
    let retry = Retry::forever().backoff(millis(10), millis(50));
    bus.subscribe("a").retry(retry).prefetch(10).handle_with(runs.clone(), flaky).await?;
    publish(&bus, "a", 0..3).await?;
    bus.idle().await?;
    assert_eq!(runs.all(), [(0, 1), (1, 1), (1, 2), (1, 3), (2, 1)]);
    let stats = &bus.handler_stats()[0];
    assert_eq!((stats.runs(), stats.failures()), (5, 2));
    Ok(())
}

pub(super) async fn each_key_keeps_its_order_while_others_move_on(world: &World) -> Result<()> {
    async fn apply(done: Seen<u32>, message: Message<u32>) -> HandlerResult {
        match (*message.body(), message.attempt()) {
            (7, 1 | 2) => return Err("not yet".into()),
            // Key 7 goes on only when the other 99 are through.
            (7, _) => drop(done.at_least(990).await),
            _ => tokio::task::yield_now().await,
        }
        done.push(*message.body());
        Ok(())
    }
    let (bus, done) = (world.bus().await?, Seen::new());
    let queue = bus.queue("q").bind("a").concurrency(8).retry(quickly(3));
    queue
        .order_by(|message: &Message<u32>| message.body() % 100)
        .handle_with(done.clone(), apply)
        .await?;
    publish(&bus, "a", 0..1_000).await?;
    bus.idle().await?;
    let mut done = done.all();
    assert!(done[990..].iter().all(|number| number % 100 == 7), "key 7 held others up");
    done.sort_by_key(|number| number % 100);
    assert_eq!(done, (0..100).flat_map(|key| (key..1_000).step_by(100)).collect::<Vec<_>>());
    assert!(queue_stats(&bus, "q").await?.spec.single_active());
    Ok(())
}

pub(super) async fn a_stream_settles_each_message(world: &World) -> Result<()> {
    let bus = world.bus().await?;
    let mut stream = bus.queue("q").bind("a").prefetch(10).stream::<u32>().await?;
    publish(&bus, "a", 0..2).await?;
    bus.publish("a", "not a number").await?;
    publish(&bus, "a", 2..4).await?;
    next(&mut stream).await?.ack();
    next(&mut stream).await?.reject("unwanted");
    // More often than a counted delivery could be.
    for _ in 0..15 {
        next(&mut stream).await?.release();
        drop(next(&mut stream).await?);
    }
    for expected in 2..4 {
        let delivery = next(&mut stream).await?;
        assert_eq!(
            (*delivery.body(), delivery.deliveries(), delivery.redelivered()),
            (expected, 1, false)
        );
        delivery.ack();
    }
    bus.idle().await?;
    let dead = bus.dead_letters("q").list(10).await?;
    assert_eq!((dead.len(), &*dead[0].failure.reason), (2, "unwanted"));
    assert!(dead[1].failure.reason.contains("cannot decode"), "{dead:?}");
    assert_eq!(queue_stats(&bus, "q").await?.counters.acked, 3);
    Ok(())
}

pub(super) async fn a_stream_can_be_read_in_batches(world: &World) -> Result<()> {
    let bus = world.bus().await?;
    let stream = bus.subscribe("a").stream::<u32>().await?;
    publish(&bus, "a", 0..250).await?;
    stream.subscription().unsubscribe().await?;
    let (mut batches, mut written) = (stream.chunks(100), Vec::new());
    while let Some(batch) = patiently("a batch", batches.next()).await {
        for delivery in batch {
            let delivery = delivery?;
            written.push(*delivery.body());
            delivery.ack();
        }
    }
    assert_eq!(written, numbers(0..250));
    Ok(())
}

pub(super) async fn idle_covers_retries_and_follow_on_publishes(world: &World) -> Result<()> {
    async fn relay(bus: Bus, message: Message<u32>) -> HandlerResult {
        match *message.body() {
            5 if message.attempt() == 1 => return Err("once more".into()),
            0 => bus.publish("arrived", &0).await?,
            left => bus.publish(if left % 2 == 0 { "ping" } else { "pong" }, &(left - 1)).await?,
        };
        Ok(())
    }
    let bus = world.bus().await?;
    bus.idle().await?;
    let arrived = record(bus.subscribe("arrived")).await?;
    for topic in ["ping", "pong"] {
        bus.queue(topic).bind(topic).handle_with(bus.clone(), relay).await?;
    }
    bus.queue("unconsumed").bind("#").declare().await?;
    bus.publish("ping", &30).await?;
    bus.idle().await?;
    assert_eq!(arrived.all(), [0]);
    Ok(())
}

pub(super) async fn a_decoder_that_panics_costs_one_message(world: &World) -> Result<()> {
    #[derive(Debug, serde::Deserialize)]
    #[serde(from = "u32")]
    struct Positive(u32);

    impl From<u32> for Positive {
        fn from(number: u32) -> Self {
            if number == 0 { std::panic::resume_unwind(Box::new("zero")) } else { Self(number) }
        }
    }
    let bus = world.bus().await?;
    let mut stream = bus.queue("q").bind("a").stream::<Positive>().await?;
    publish(&bus, "a", 0..2).await?;
    let delivery = next(&mut stream).await?;
    assert_eq!(delivery.body().0, 1);
    delivery.ack();
    bus.idle().await?;
    assert_eq!(bus.dead_letters("q").list(1).await?[0].failure.reason, "decoding panicked: zero");
    Ok(())
}

pub(super) async fn a_release_after_the_end_of_a_stream_holds_nothing_up(
    world: &World,
) -> Result<()> {
    let bus = world.bus().await?;
    let mut stream = bus.subscribe("a").stream::<u32>().await?;
    publish(&bus, "a", 0..1).await?;
    stream.subscription().unsubscribe().await?;
    let last = next(&mut stream).await?;
    assert!(patiently("the end", stream.next()).await.is_none());
    last.release();
    patiently("the subscription to finish", stream.subscription().finished()).await
}
