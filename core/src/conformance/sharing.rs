//! Consumers that hold on to messages, or keep handing them back.

use std::{
    panic::{AssertUnwindSafe, catch_unwind, resume_unwind},
    time::{Duration, Instant},
};

use super::world::*;
use crate::{Message, Result, Retry, transport::Capability};

pub(super) async fn a_consumer_in_backoff_hands_back_what_it_prefetched(
    world: &World,
) -> Result<()> {
    const HOUR: Duration = Duration::from_secs(3_600);
    let bus = world.bus().await?;
    bus.queue("q").bind("a").declare().await?;
    publish(&bus, "a", 0..100).await?;
    let failing = bus.queue("q").prefetch(100).retry(Retry::forever().backoff(HOUR, HOUR));
    failing.handle(|_: Message| async { Err("down".into()) }).await?;
    until(&bus, "q", |queue| queue.in_flight > 0).await?;
    let healthy = record(bus.queue("q")).await?;
    assert_eq!(healthy.at_least(99).await, numbers(1..100));
    Ok(())
}

pub(super) async fn a_reader_that_drops_each_delivery_is_slowed_and_counted(
    world: &World,
) -> Result<()> {
    let bus = world.bus().await?;
    let mut stream = bus.queue("q").bind("a").stream::<u32>().await?;
    publish(&bus, "a", 0..2).await?;
    let began = Instant::now();
    for _ in 0..7 {
        assert_eq!(next(&mut stream).await?.deliveries(), 1);
    }
    next(&mut stream).await?.ack();
    // The five pauses begin at 10 ms, and double.
    assert!(began.elapsed() >= millis(300));
    assert_eq!(bus.handler_stats()[0].failures(), 5);
    assert!(queue_stats(&bus, "q").await?.counters.released >= 7);
    assert_eq!(*next(&mut stream).await?.body(), 1);
    Ok(())
}

pub(super) async fn a_reader_that_panics_uses_up_a_delivery(world: &World) -> Result<()> {
    let (bus, transport) = (world.bus().await?, world.transport().await?);
    let counts = transport.capabilities().contains(Capability::Abandoning);
    bus.queue("q").bind("a").declare().await?;
    publish(&bus, "a", 0..1).await?;
    for round in 1..=3 {
        let mut stream = bus.queue("q").stream::<u32>().await?;
        let (delivery, subscription) = (next(&mut stream).await?, stream.subscription().clone());
        assert_eq!(delivery.deliveries(), if counts { round } else { 1 });
        let read = move || {
            let _held = (delivery, stream);
            resume_unwind(Box::new("boom"))
        };
        assert!(catch_unwind::<_, ()>(AssertUnwindSafe(read)).is_err());
        subscription.finished().await?;
    }
    transport.close().await
}

pub(super) async fn a_consumer_that_always_fails_leaves_the_backlog_to_others(
    world: &World,
) -> Result<()> {
    const HOUR: Duration = Duration::from_secs(3_600);
    let (bus, began) = (world.bus().await?, Instant::now());
    let failing =
        bus.queue("q").bind("a").concurrency(4).retry(Retry::forever().backoff(HOUR, HOUR));
    failing.handle(|_: Message| async { Err("down".into()) }).await?;
    publish(&bus, "a", 0..2_000).await?;
    until(&bus, "q", |queue| queue.in_flight > 64).await?;
    record(bus.queue("q").concurrency(4)).await?;
    let held = until(&bus, "q", |queue| queue.ready == 0).await?.consumers[0].held;
    // After its first 64 failures, and what it had fetched by then, it takes a few in each 100 ms.
    let most = 160 + 6 * (1 + began.elapsed().as_millis() as u64 / 100);
    assert!(held <= most, "it holds {held}, which is more than {most}");
    Ok(())
}
