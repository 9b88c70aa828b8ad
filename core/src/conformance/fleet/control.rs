//! Rates, pausing and evicting.

use std::time::Instant;

use super::*;
use crate::{HandlerResult, limits};

pub(crate) async fn a_rate_limits_all_consumers_together(world: &World) -> Result<()> {
    let Some(bus) = bus_with(world, Capability::FlowControl).await? else { return Ok(()) };
    refusal(bus.queue("q").rate(0, HOUR).declare().await, ErrorKind::InvalidInput, "pause");
    refusal(
        bus.queue("q").rate(1, Duration::ZERO).declare().await,
        ErrorKind::InvalidInput,
        "zero",
    );
    bus.queue("r").bind("b").partitions(8, PartitionBy::Key).declare().await?;
    for (queue, topic) in [("q", "a"), ("r", "b")] {
        let mut each = Vec::new();
        for _ in 0..3 {
            each.push(record(world.bus().await?.queue(queue).rate(20, millis(200))).await?);
        }
        let began = Instant::now();
        publish(&bus, topic, 0..100).await?;
        until(&bus, queue, |queue| queue.counters.acked == 100).await?;
        assert!(
            began.elapsed() + limits::RATE_TOLERANCE >= millis(990),
            "it took only {:?}",
            began.elapsed()
        );
        assert!(
            each.iter().all(|seen| !seen.all().is_empty()),
            "a consumer of {queue} never had its turn"
        );
    }
    Ok(())
}

pub(crate) async fn a_rate_can_be_raised_and_taken_away(world: &World) -> Result<()> {
    let Some(bus) = bus_with(world, Capability::FlowControl).await? else { return Ok(()) };
    for messages in [10, 100] {
        bus.queue("q").rate(messages, millis(1_000)).declare().await?;
    }
    assert_eq!(queue_stats(&bus, "q").await?.spec.rate.map(|it| it.messages()), Some(100));
    let seen = record(bus.queue("q").rate(1, HOUR)).await?;
    publish(&bus, "a", 0..3).await?;
    assert_eq!(until(&bus, "q", |queue| queue.counters.acked == 1).await?.ready, 2);
    bus.queue("q").rate(1, millis(20)).declare().await?;
    seen.at_least(3).await;
    bus.queue("q").rate(1, HOUR).declare().await?;
    publish(&bus, "a", 3..9).await?;
    bus.queue("q").unlimited_rate().declare().await?;
    assert_eq!(seen.at_least(9).await, numbers(0..9));
    assert_eq!(queue_stats(&bus, "q").await?.spec.rate, None);
    Ok(())
}

pub(crate) async fn a_pause_takes_back_what_has_not_started_and_outlasts_a_restart(
    world: &World,
) -> Result<()> {
    let Some(operator) = bus_with(world, Capability::FlowControl).await? else { return Ok(()) };
    let bus = world.bus().await?;
    let first = record_gated(bus.queue("q").prefetch(5)).await?;
    publish(&bus, "a", 0..8).await?;
    first.seen.at_least(1).await;
    assert_eq!((operator.pause("q").await?, operator.pause("q").await?), (true, false));
    assert!(until(&bus, "q", |queue| queue.in_flight == 1).await?.spec.paused());
    first.gate.open();
    publish(&bus, "a", 8..9).await?;
    until(&bus, "q", |queue| queue.counters.acked == 1).await?;
    first.subscription.unsubscribe().await?;

    let mut second = bus.queue("q").bind("a").prefetch(5).stream::<u32>().await?;
    assert_eq!((waiting(&bus, "q").await?, first.seen.all()), (numbers(1..9), vec![0]));
    assert_eq!((operator.resume("q").await?, operator.resume("q").await?), (true, false));
    for number in 1..9 {
        let delivery = next(&mut second).await?;
        assert_eq!((*delivery.body(), delivery.redelivered()), (number, false));
        delivery.ack();
    }
    refusal(operator.pause("missing").await, ErrorKind::NotFound, "missing");
    Ok(())
}

pub(crate) async fn no_retry_runs_during_a_pause(world: &World) -> Result<()> {
    let Some(bus) = bus_with(world, Capability::FlowControl).await? else { return Ok(()) };
    let (runs, gate) = (Seen::new(), Gate::default());
    let fail = async |(runs, gate): (Seen<u32>, Gate), message: Message<u32>| {
        runs.push(*message.body());
        if *message.body() == 1 {
            gate.pass().await;
        }
        Err("down")
    };
    bus.queue("q")
        .concurrency(2)
        .retry(after_an_hour())
        .handle_with((runs.clone(), gate.clone()), fail)
        .await?;
    publish(&bus, "a", 0..2).await?;
    runs.at_least(2).await;
    bus.pause("q").await?;
    until(&bus, "q", |queue| queue.ready == 1).await?;
    gate.open();
    until(&bus, "q", |queue| queue.ready == 2).await?;
    bus.resume("q").await?;
    assert_eq!(sorted(runs.at_least(4).await), [0, 0, 1, 1]);
    Ok(())
}

pub(crate) async fn an_eviction_takes_all_back_and_ends_the_subscription(
    world: &World,
) -> Result<()> {
    struct NoteDrop(Seen<u32>);
    impl Drop for NoteDrop {
        fn drop(&mut self) {
            self.0.push(1);
        }
    }
    async fn hang(steps: Seen<u32>, _: Message) -> HandlerResult {
        steps.push(0);
        let _note = NoteDrop(steps);
        std::future::pending().await
    }
    let Some(operator) = bus_with(world, Capability::FlowControl).await? else { return Ok(()) };
    let (bus, steps) = (world.bus().await?, Seen::new());
    let stuck =
        bus.queue("q").consumer_name("till").prefetch(3).handle_with(steps.clone(), hang).await?;
    let began = Instant::now();
    publish(&bus, "a", 0..3).await?;
    steps.at_least(1).await;
    let has_held =
        |it: &crate::QueueStats| it.in_flight == 3 && it.consumers[0].held_for > Some(millis(30));
    let holder = until(&operator, "q", has_held).await?.consumers.remove(0);
    assert!(holder.held_for <= Some(began.elapsed() + millis(2)));

    let mut other = bus.queue("q").consumer_name("till").prefetch(3).stream::<u32>().await?;
    refusal(operator.evict("q", "till").await, ErrorKind::InvalidInput, &holder.id);
    refusal(operator.evict("q", "nobody").await, ErrorKind::NotFound, "nobody");
    assert_eq!(operator.evict("q", &holder.id).await?, 3);
    refusal(patiently("its end", stuck.finished()).await, ErrorKind::Evicted, "evicted");
    assert_eq!(steps.all(), [0, 1], "its handler was aborted");
    let again = next(&mut other).await?;
    assert_eq!((*again.body(), again.deliveries()), (0, 2));

    assert_eq!(operator.evict("q", "till").await?, 3);
    until(&operator, "q", |queue| queue.consumers.is_empty()).await?;
    let end = loop {
        if let Err(error) = next(&mut other).await {
            break error;
        }
    };
    again.ack();
    assert_eq!((end.kind(), waiting(&operator, "q").await?), (ErrorKind::Evicted, numbers(0..3)));
    Ok(())
}
