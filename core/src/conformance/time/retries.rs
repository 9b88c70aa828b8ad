//! Retries that wait in the queue, and handlers that name their pause.

use std::time::Instant;

use super::*;
use crate::{Failure, HandlerResult, retry_after, snooze};

/// A message's number, attempt and deliveries.
type Calls = Seen<(u32, u32, u32)>;

fn note(calls: &Calls, message: &Message<u32>) -> usize {
    calls.push((*message.body(), message.attempt(), message.deliveries()));
    calls.all().iter().filter(|call| call.0 == *message.body()).count()
}

async fn always_fail(calls: Calls, message: Message<u32>) -> HandlerResult {
    note(&calls, &message);
    Err(format!("refused {}", message.attempt()).into())
}

pub(crate) async fn a_stored_retry_holds_no_prefetch_and_says_why_it_waits(
    world: &World,
) -> Result<()> {
    let Some(bus) = timed_bus(world).await? else { return Ok(()) };
    let seen = Seen::new();
    let handler = async |seen: Seen<u32>, message: Message<u32>| {
        if *message.body() < 20 {
            return Err("é".repeat(2_000));
        }
        seen.push(*message.body());
        Ok(())
    };
    bus.queue("q")
        .prefetch(2)
        .retry(Retry::ladder([HOUR]))
        .handle_with(seen.clone(), handler)
        .await?;
    publish(&bus, "a", 0..25).await?;
    assert_eq!(seen.at_least(5).await, numbers(20..25));
    bus.idle().await?;

    let (queue, reason) = (queue_stats(&bus, "q").await?, format!("{0} … {0}", "é".repeat(254)));
    assert_eq!((queue.scheduled, queue.retrying, queue.in_flight, queue.oldest), (20, 20, 0, None));
    assert_eq!(queue.retry_reason.as_ref(), Some(&reason));
    let first = bus.scheduled("q", 1).await?.remove(0);
    assert_eq!(
        (first.message.decode::<u32>()?, first.failure),
        (0, Some(Failure::new(&reason, 1)))
    );
    assert_eq!(bus.cancel(first.message.id().to_string()).await?, 1);
    assert_eq!(queue_stats(&bus, "q").await?.retrying, 19);
    Ok(())
}

pub(crate) async fn a_ladder_keeps_its_attempts_through_restarts(world: &World) -> Result<()> {
    const COUNT: u32 = 40;
    let Some(bus) = timed_bus(world).await? else { return Ok(()) };
    publish(&bus, "a", 0..COUNT).await?;
    let (calls, began) = (Calls::new(), Instant::now());
    let ladder = Retry::ladder([millis(100), millis(50), millis(200)]);
    while calls.all().len() < 4 * COUNT as usize {
        let (consumer, so_far) = (world.bus().await?, calls.all().len());
        consumer
            .queue("q")
            .concurrency(3)
            .retry(ladder)
            .handle_with(calls.clone(), always_fail)
            .await?;
        calls.at_least((so_far + 25).min(4 * COUNT as usize)).await;
        assert!(consumer.shutdown(HOUR).await?.is_clean());
    }
    assert!(began.elapsed() >= millis(350));
    let mut calls = calls.all();
    calls.sort_unstable();
    let each = |number| (1..=4).map(move |attempt| (number, attempt, 1));
    assert_eq!(calls, Vec::from_iter((0..COUNT).flat_map(each)));
    let letters = bus.dead_letters("q").list(usize::MAX).await?;
    assert_eq!(letters.len(), COUNT as usize);
    assert!(letters.iter().all(|letter| letter.failure == Failure::new("refused 4", 4)));
    Ok(())
}

pub(crate) async fn a_handler_names_its_pause_or_snoozes(world: &World) -> Result<()> {
    let Some(bus) = timed_bus(world).await? else { return Ok(()) };
    let handler = async |calls: Calls, message: Message<u32>| -> HandlerResult {
        match note(&calls, &message) {
            1 | 3 | 4 => Err(snooze(millis(40)).into()),
            _ => Err(retry_after(millis(40), "busy").into()),
        }
    };
    let policy = Retry::attempts(3).backoff(HOUR, HOUR);
    for (queue, policy) in [("here", policy), ("there", policy.stored())] {
        let (calls, began) = (Calls::new(), Instant::now());
        bus.queue(queue).bind(queue).retry(policy).handle_with(calls.clone(), handler).await?;
        bus.publish(queue, &0).await?;
        until(&bus, queue, |queue| queue.dead == 1).await?;
        assert_eq!(calls.all(), [1, 1, 2, 2, 2, 3].map(|attempt| (0, attempt, 1)));
        assert!(began.elapsed() >= millis(200));
        assert_eq!(bus.dead_letters(queue).list(1).await?[0].failure, Failure::new("busy", 3));
    }
    assert!(bus.handler_stats().iter().all(|stats| stats.failures() == 3));
    Ok(())
}

pub(crate) async fn what_is_put_off_gives_up_its_place_unless_order_is_promised(
    world: &World,
) -> Result<()> {
    let bus = world.bus().await?;
    let handler = async |calls: Calls, message: Message<u32>| -> HandlerResult {
        match (note(&calls, &message), *message.body()) {
            (1, 0) => Err(snooze(millis(100)).into()),
            _ => Ok(()),
        }
    };
    let keyed = bus.subscribe("keyed").order_by(|_: &Message| 0).concurrency(4);
    for (topic, queue) in
        [("keyed", keyed), ("solo", bus.queue("solo").bind("solo").single_active(true))]
    {
        let calls = Calls::new();
        queue.handle_with(calls.clone(), handler).await?;
        publish(&bus, topic, 0..2).await?;
        assert_eq!(calls.at_least(3).await, [(0, 1, 1), (0, 1, 1), (1, 1, 1)]);
    }

    let mut stream = bus.queue("line").bind("line").single_active(true).stream::<u32>().await?;
    publish(&bus, "line", 0..2).await?;
    let began = Instant::now();
    next(&mut stream).await?.defer(millis(100));
    for number in 0..2 {
        let delivery = next(&mut stream).await?;
        assert_eq!((*delivery.body(), delivery.deliveries()), (number, 1));
        delivery.ack();
    }
    assert!(began.elapsed() >= millis(100));

    // Without a schedule in the backend, it waits in the consumer and others still pass it.
    let mut stream = bus.queue("free").bind("free").stream::<u32>().await?;
    publish(&bus, "free", 0..2).await?;
    next(&mut stream).await?.defer(HOUR);
    let second = next(&mut stream).await?;
    assert_eq!(*second.body(), 1);
    second.defer(millis(50));
    let again = next(&mut stream).await?;
    assert_eq!((*again.body(), again.deliveries()), (1, 1));
    again.ack();
    Ok(())
}

pub(crate) async fn a_deferred_message_leaves_its_consumer_and_keeps_its_deliveries(
    world: &World,
) -> Result<()> {
    let Some(bus) = timed_bus(world).await? else { return Ok(()) };
    publish(&bus, "a", 0..1).await?;
    for _ in 0..2 {
        let doomed = world.bus().await?;
        let mut stream = doomed.queue("q").stream::<u32>().await?;
        let _held = next(&mut stream).await?;
        doomed.shutdown(Duration::ZERO).await?;
    }
    let mut stream = bus.queue("q").stream::<u32>().await?;
    next(&mut stream).await?.defer(millis(20));
    let again = next(&mut stream).await?;
    assert_eq!(again.deliveries(), 3);
    again.defer(HOUR);
    let queue = until(&bus, "q", |queue| queue.scheduled == 1).await?;
    assert_eq!((queue.in_flight, queue.retrying), (0, 0));
    Ok(())
}
