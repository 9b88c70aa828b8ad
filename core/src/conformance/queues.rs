//! The life of private and named queues, and how their consumers share them.

use std::time::Instant;

use futures::StreamExt;

use super::world::*;
use crate::{ErrorKind, Event, HandlerResult, Message, Overflow, Result};

pub(super) async fn unsubscribing_unbinds_a_private_queue_and_drains_it(
    world: &World,
) -> Result<()> {
    let bus = world.bus().await?;
    let recorder = record_gated(bus.subscribe("a")).await?;
    publish(&bus, "a", 0..100).await?;
    recorder.subscription.unsubscribe().await?;
    assert_eq!(bus.publish("a", &100).await?.queues(), 0);
    recorder.gate.open();
    recorder.subscription.finished().await?;
    assert_eq!(recorder.seen.all(), numbers(0..100));
    assert!(bus.stats().await?.queues.is_empty());
    Ok(())
}

pub(super) async fn a_dropped_handle_runs_on_and_a_dropped_stream_ends(
    world: &World,
) -> Result<()> {
    let bus = world.bus().await?;
    let seen = record(bus.subscribe("a")).await?;
    let stream = bus.subscribe("a").stream::<u32>().await?;
    assert_eq!(bus.publish("a", &0).await?.queues(), 2);
    let subscription = stream.subscription().clone();
    drop(stream);
    patiently("the stream to end", subscription.finished()).await?;
    assert_eq!(bus.publish("a", &1).await?.queues(), 1);
    bus.idle().await?;
    assert_eq!(seen.all(), [0, 1]);
    Ok(())
}

pub(super) async fn a_named_queue_outlives_its_consumers_and_clients(world: &World) -> Result<()> {
    let first = world.bus().await?;
    let recorder = record_gated(first.queue("q").bind("a").prefetch(5)).await?;
    publish(&first, "a", 0..10).await?;
    recorder.seen.at_least(1).await;
    recorder.subscription.unsubscribe().await?;
    recorder.gate.open();
    recorder.subscription.finished().await?;
    publish(&first, "a", 10..20).await?;
    first.shutdown(millis(10_000)).await?;

    let second = world.bus().await?;
    let seen = record(second.queue("q")).await?;
    second.idle().await?;
    assert_eq!((recorder.seen.all(), seen.all()), (vec![0], numbers(1..20)));
    Ok(())
}

pub(super) async fn declaring_adds_bindings_and_sets_stated_options(world: &World) -> Result<()> {
    let (old, new) = (world.bus().await?, world.bus().await?);
    refusal(old.queue("q").declare().await, ErrorKind::NotFound, "\"q\"");
    refusal(
        record(old.queue("q").order_by(|m: &Message<u32>| *m.body())).await,
        ErrorKind::NotFound,
        "\"q\"",
    );
    old.queue("q").bind("a").capacity(50).overflow(Overflow::Wait).declare().await?;
    publish(&old, "a", 0..3).await?;
    new.queue("q").bind("b").capacity(60).declare().await?;
    new.queue("q").declare().await?;
    publish(&old, "b", 3..4).await?;
    publish(&new, "a", 4..5).await?;
    let spec = queue_stats(&old, "q").await?.spec;
    assert_eq!((spec.bindings.len(), spec.capacity(), spec.overflow()), (2, 60, Overflow::Wait));
    assert_eq!(waiting(&new, "q").await?, numbers(0..5));
    Ok(())
}

pub(super) async fn racing_declarations_all_count(world: &World) -> Result<()> {
    let declare_ten = async |client: u32| {
        let bus = world.bus().await?;
        let each = (0..10).map(|n| bus.queue("q").bind(format!("{client}.{n}")).declare());
        futures::future::try_join_all(each).await
    };
    futures::future::try_join_all((0..3).map(declare_ten)).await?;
    assert_eq!(queue_stats(&world.bus().await?, "q").await?.spec.bindings.len(), 30);
    Ok(())
}

pub(super) async fn removing_bindings_keeps_the_backlog(world: &World) -> Result<()> {
    let (bus, operator) = (world.bus().await?, world.bus().await?);
    bus.queue("q").bind("a.#").declare().await?;
    publish(&bus, "a.x", 0..10).await?;
    operator.queue("q").bind("b.#").exact().declare().await?;
    assert_eq!(bus.publish("a.x", &99).await?.queues(), 0);
    assert_eq!(bus.publish("b.x", &10).await?.queues(), 1);
    assert!(operator.unbind("q", "b.#").await?);
    assert!(!operator.unbind("q", "b.#").await?);
    assert_eq!(bus.publish("b.x", &99).await?.queues(), 0);
    assert_eq!(waiting(&bus, "q").await?, numbers(0..11));
    Ok(())
}

pub(super) async fn any_text_can_name_a_queue(world: &World) -> Result<()> {
    let bus = world.bus().await?;
    let names = ["q", "q:dead", "{q}", "q*", "Q", "a b\r\n\0\"'", "очередь", &"n".repeat(255)];
    for (number, name) in (0_u32..).zip(names) {
        bus.queue(name).bind(name).declare().await?;
        assert_eq!(bus.publish(name, &number).await?.queues(), 1);
    }
    for (number, name) in (0..).zip(names) {
        let seen = record(bus.queue(name).consumer_name(name)).await?;
        bus.idle().await?;
        assert_eq!(seen.all(), [number]);
        assert_eq!(queue_stats(&bus, name).await?.consumers[0].name, name);
    }
    Ok(())
}

pub(super) async fn deleting_a_queue_ends_its_subscriptions(world: &World) -> Result<()> {
    let (bus, operator) = (world.bus().await?, world.bus().await?);
    let mut events = bus.events();
    let busy = record_gated(bus.queue("q").bind("a").prefetch(1)).await?;
    publish(&bus, "a", 0..1).await?;
    busy.seen.at_least(1).await;
    let mut stream = bus.queue("q").stream::<u32>().await?;
    publish(&bus, "a", 1..3).await?;

    assert_eq!(operator.delete("q").await?, 3);
    // A new queue of the same name is not theirs.
    operator.queue("q").bind("b").declare().await?;
    publish(&bus, "b", 7..8).await?;
    refusal(next(&mut stream).await, ErrorKind::NotFound, "deleted");
    assert!(stream.next().await.is_none());
    busy.gate.open();
    refusal(
        patiently("the end", busy.subscription.finished()).await,
        ErrorKind::NotFound,
        "deleted",
    );
    event(&mut events, |event| matches!(event, Event::SubscriptionFailed { .. }).then_some(()))
        .await;
    assert_eq!(bus.publish("a", &0).await?.queues(), 0);
    assert_eq!(waiting(&bus, "q").await?, [7]);
    assert_eq!(queue_stats(&bus, "q").await?.counters.enqueued, 1);
    Ok(())
}

pub(super) async fn competing_consumers_get_each_message_once(world: &World) -> Result<()> {
    let mut recorders = Vec::new();
    for _ in 0..3 {
        recorders.push(record_gated(world.bus().await?.queue("q").bind("a")).await?);
    }
    let publisher = world.bus().await?;
    publish(&publisher, "a", 0..3_000).await?;
    for recorder in &recorders {
        recorder.seen.at_least(1).await;
    }
    recorders.iter().for_each(|recorder| recorder.gate.open());
    until(&publisher, "q", |queue| queue.depth() == 0).await?;
    let shares: Vec<_> = recorders.iter().map(|recorder| recorder.seen.all()).collect();
    assert_eq!(sorted(shares.concat()), numbers(0..3_000));
    Ok(())
}

pub(super) async fn slow_jobs_are_not_hoarded(world: &World) -> Result<()> {
    async fn work(
        (seen, consumer): (Seen<(usize, u32)>, usize),
        job: Message<u32>,
    ) -> HandlerResult {
        tokio::time::sleep(millis(100)).await;
        seen.push((consumer, *job.body()));
        Ok(())
    }
    let buses = futures::future::try_join_all((0..4).map(|_| world.bus())).await?;
    buses[0].queue("q").bind("a").declare().await?;
    publish(&buses[0], "a", 0..40).await?;
    let seen = Seen::new();
    for (consumer, bus) in buses.iter().enumerate() {
        bus.queue("q").handle_with((seen.clone(), consumer), work).await?;
    }
    // Even shares, with none held back, are what make it take a quarter of the time.
    until(&buses[0], "q", |queue| {
        assert!(queue.consumers.iter().all(|consumer| consumer.held <= 1), "{queue:#?}");
        queue.depth() == 0
    })
    .await?;
    let (consumers, jobs): (Vec<_>, Vec<_>) = seen.all().into_iter().unzip();
    assert_eq!(sorted(jobs), numbers(0..40));
    let shares =
        [0, 1, 2, 3].map(|consumer| consumers.iter().filter(|&&other| other == consumer).count());
    assert!(shares.iter().all(|share| *share >= 5), "{shares:?}");
    Ok(())
}

pub(super) async fn a_single_active_queue_keeps_order_when_its_consumer_dies(
    world: &World,
) -> Result<()> {
    let (doomed, standby) = (world.bus().await?, world.bus().await?);
    let first = record_gated(doomed.queue("q").bind("a").single_active(true).prefetch(10)).await?;
    let second = record(standby.queue("q")).await?;
    let third = record(standby.queue("q")).await?;
    publish(&standby, "a", 0..100).await?;
    first.seen.at_least(1).await;
    let held = until(&standby, "q", |queue| queue.in_flight >= 10).await?.consumers;
    assert_eq!(held.iter().map(|consumer| consumer.held).collect::<Vec<_>>(), [10, 0, 0]);

    assert_eq!(doomed.shutdown(millis(0)).await?.aborted, 1);
    standby.idle().await?;
    assert_eq!((second.all(), third.all()), (numbers(0..100), vec![]));
    Ok(())
}

pub(super) async fn publishes_are_stored_in_the_order_that_they_returned(
    world: &World,
) -> Result<()> {
    let buses = [world.bus().await?, world.bus().await?];
    let seen = record(buses[0].subscribe("#")).await?;
    for (number, bus) in (0..300_u32).zip(buses.iter().cycle()) {
        bus.publish(format!("topic.{}", number % 7), &number).await?;
    }
    buses[0].idle().await?;
    assert_eq!(seen.all(), numbers(0..300));
    Ok(())
}

pub(super) async fn a_long_handler_outlasts_the_liveness_limit(world: &World) -> Result<()> {
    async fn work(seen: Seen<u32>, job: Message<u32>) -> HandlerResult {
        seen.push(*job.body());
        tokio::time::sleep(millis(if *job.body() == 0 { 4_500 } else { 300 })).await;
        Ok(())
    }
    let (first, second) =
        (world.bus_with("liveness=2s").await?, world.bus_with("liveness=2s").await?);
    let (seen, began) = (Seen::new(), Instant::now());
    // One long handler with the other consumer idle; beside it, a prefetch that waits as long.
    for (queue, range) in [("long", 0..1), ("prefetched", 1..17)] {
        first.queue(queue).bind(queue).prefetch(16).handle_with(seen.clone(), work).await?;
        publish(&first, queue, range.clone()).await?;
        until(&first, queue, |queue| queue.ready == 0).await?;
        second.queue(queue).prefetch(16).handle_with(seen.clone(), work).await?;
    }
    first.idle().await?;
    second.idle().await?;
    assert!(began.elapsed() > millis(4_500), "the handlers did not outlast the limit");
    assert_eq!(sorted(seen.all()), numbers(0..17));
    Ok(())
}
