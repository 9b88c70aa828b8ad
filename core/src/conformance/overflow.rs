//! What full queues do.

use futures::future::join_all;

use super::world::*;
use crate::{Bus, ErrorKind, Event, HandlerResult, Message, Overflow, Receipt, Result};

const FLOOD: u32 = 20_000;

/// Floods a queue of 1,000 whose consumer is stuck on the first message, beside a healthy queue.
async fn flood(bus: &Bus, overflow: Overflow) -> Result<(Recorder, Vec<Result<Receipt>>)> {
    let mut events = bus.events();
    let healthy = record(bus.subscribe("a")).await?;
    let stalled = record_gated(bus.queue("q").bind("a").capacity(1_000).overflow(overflow)).await?;
    let mut answers = vec![bus.publish("a", &0).await];
    stalled.seen.at_least(1).await;
    let rest = numbers(1..FLOOD);
    let publishing = bus.publish_all(rest.iter().map(|number| ("a", number)));
    let watching = async {
        let is_reported = |event| match event {
            Event::Overflow { queue, overflow: policy, .. } => {
                Some(queue == "q" && policy == overflow)
            }
            _ => None,
        };
        assert!(event(&mut events, is_reported).await);
        assert_eq!(healthy.at_least(FLOOD as usize).await, numbers(0..FLOOD));
        let depth = queue_stats(bus, "q").await.map(|queue| queue.depth());
        if overflow == Overflow::Wait {
            stalled.gate.open();
        }
        depth
    };
    let (rest, depth) = tokio::join!(publishing, watching);
    assert_eq!(depth?, 1_000);
    answers.extend(rest);
    stalled.gate.open();
    bus.idle().await?;
    assert_eq!(healthy.all().len(), FLOOD as usize);
    Ok((stalled, answers))
}

pub(super) async fn reject_fails_the_publish_and_names_the_queue(world: &World) -> Result<()> {
    let bus = world.bus().await?;
    let (stalled, mut answers) = flood(&bus, Overflow::Reject).await?;
    for answer in answers.split_off(1_000) {
        let error = refusal(answer, ErrorKind::QueueFull, "\"q\"");
        let receipt = error.receipt().expect("the error has no receipt");
        assert!(receipt.queues() == 1 && receipt.refused().eq(["q"].iter()), "{receipt:?}");
    }
    assert!(
        answers.iter().all(|answer| answer.as_ref().is_ok_and(|receipt| receipt.queues() == 2))
    );
    assert_eq!(stalled.seen.all(), numbers(0..1_000));
    let counters = queue_stats(&bus, "q").await?.counters;
    assert_eq!((counters.enqueued, counters.rejected, counters.dropped), (1_000, 19_000, 0));
    Ok(())
}

pub(super) async fn drop_oldest_keeps_the_newest_and_counts_the_rest(world: &World) -> Result<()> {
    let bus = world.bus().await?;
    let (stalled, answers) = flood(&bus, Overflow::DropOldest).await?;
    assert!(answers.iter().all(Result::is_ok));
    assert_eq!(stalled.seen.all(), [vec![0], numbers(FLOOD - 999..FLOOD)].concat());
    let counters = queue_stats(&bus, "q").await?.counters;
    assert_eq!((counters.enqueued, counters.acked, counters.dropped), (20_000, 1_000, 19_000));
    Ok(())
}

pub(super) async fn wait_loses_nothing_and_keeps_order(world: &World) -> Result<()> {
    let bus = world.bus_with("timeout=120s").await?;
    let (stalled, answers) = flood(&bus, Overflow::Wait).await?;
    assert!(
        answers.iter().all(|answer| answer.as_ref().is_ok_and(|receipt| receipt.queues() == 2))
    );
    assert_eq!(stalled.seen.all(), numbers(0..FLOOD));
    assert_eq!(bus.stats().await?.published(), u64::from(FLOOD));
    Ok(())
}

pub(super) async fn publishes_in_flight_wait_their_turn(world: &World) -> Result<()> {
    let (publisher, consumer) = (world.bus().await?, world.bus().await?);
    let seen = record(consumer.queue("q").bind("a").capacity(10).overflow(Overflow::Wait)).await?;
    let mut in_flight = futures::stream::FuturesOrdered::new();
    for number in 0..300_u32 {
        in_flight.push_back(publisher.publish("a", &number));
        if in_flight.len() == 30 {
            next(&mut in_flight).await?;
        }
    }
    while !in_flight.is_empty() {
        next(&mut in_flight).await?;
    }
    consumer.idle().await?;
    assert_eq!(seen.all(), numbers(0..300));
    Ok(())
}

pub(super) async fn a_publish_takes_its_place_at_its_first_poll(world: &World) -> Result<()> {
    let bus = world.bus().await?;
    let seen = record(bus.queue("q").bind("a")).await?;
    // Tokio makes a busy task yield at the next thing that it awaits.
    while futures::poll!(std::pin::pin!(tokio::task::coop::consume_budget())).is_ready() {}
    let mut first = bus.publish("a", &0);
    assert!(futures::poll!(&mut first).is_pending());
    tokio::task::yield_now().await;
    bus.publish("a", &1).await?;
    first.await?;
    bus.idle().await?;
    assert_eq!(seen.all(), numbers(0..2));
    Ok(())
}

pub(super) async fn a_waiting_publisher_holds_up_no_other(world: &World) -> Result<()> {
    type State = (Bus, Gate, Seen<[Result<Receipt>; 2]>);
    async fn republish((bus, gate, answers): State, message: Message<u32>) -> HandlerResult {
        if *message.body() == 0 {
            gate.pass().await;
            answers.push([bus.publish("other", &1).await, bus.publish("own", &2).await]);
        }
        Ok(())
    }
    let bus = world.bus_with("timeout=2s").await?;
    let (mut events, gate, answers) = (bus.events(), Gate::default(), Seen::new());
    let other = record(bus.subscribe("other")).await?;
    let own = bus.queue("q").bind("own").capacity(1).overflow(Overflow::Wait);
    own.handle_with((bus.clone(), gate.clone(), answers.clone()), republish).await?;
    bus.publish("own", &0).await?;
    let once_it_waits = async {
        event(&mut events, |event| matches!(event, Event::Overflow { .. }).then_some(())).await;
        gate.open();
    };
    let (held_up, ()) = tokio::join!(bus.publish("own", &3), once_it_waits);
    refusal(held_up, ErrorKind::Timeout, "\"q\"");
    let [to_other, to_own] = answers.at_least(1).await.remove(0);
    assert_eq!(to_other?.queues(), 1);
    assert!(refusal(to_own, ErrorKind::Timeout, "\"q\"").receipt().is_some());
    bus.idle().await?;
    assert_eq!(other.all(), [1]);
    Ok(())
}

pub(super) async fn wait_refuses_what_could_never_fit(world: &World) -> Result<()> {
    let bus = world.bus().await?;
    let mut events = bus.events();
    bus.queue("q").bind("a").max_bytes(1_000).overflow(Overflow::Wait).declare().await?;
    let mut answers = bus.publish_all([10, 2_000, 11].map(|size| ("a", vec![0; size]))).await;
    refusal(answers.remove(1), ErrorKind::QueueFull, "\"q\"");
    assert!(answers.iter().all(Result::is_ok));
    let policy = |event| match event {
        Event::Overflow { overflow, .. } => Some(overflow),
        _ => None,
    };
    assert_eq!(event(&mut events, policy).await, Overflow::Reject);
    let sizes: Vec<_> = bus.peek("q", 10).await?.iter().map(|it| it.payload().len()).collect();
    assert_eq!(sizes, [10, 11]);
    assert_eq!(queue_stats(&bus, "q").await?.counters.rejected, 1);
    Ok(())
}

pub(super) async fn a_refusal_covers_the_rest_of_the_batch(world: &World) -> Result<()> {
    let bus = world.bus().await?;
    bus.queue("small").bind("a").max_bytes(1_000).declare().await?;
    bus.queue("large").bind("a").declare().await?;
    let answers = bus.publish_all([10, 2_000, 10].map(|size| ("a", vec![0; size]))).await;
    assert_eq!(answers.iter().map(Result::is_ok).collect::<Vec<_>>(), [true, false, false]);

    assert_eq!(bus.publish("a", vec![0; 10]).to_queue("small").await?.queues(), 1);
    refusal(bus.publish("a", &0).to_queue("absent").await, ErrorKind::NotFound, "absent");
    assert_eq!(queue_stats(&bus, "small").await?.ready, 2);
    assert_eq!(queue_stats(&bus, "large").await?.ready, 3);
    assert_eq!(bus.stats().await?.published(), 3);
    Ok(())
}

pub(super) async fn drop_oldest_spares_what_consumers_hold(world: &World) -> Result<()> {
    let bus = world.bus().await?;
    let queue = bus.queue("q").bind("a").capacity(2).overflow(Overflow::DropOldest);
    let recorder = record_gated(queue.prefetch(2)).await?;
    publish(&bus, "a", 0..2).await?;
    until(&bus, "q", |queue| queue.in_flight == 2).await?;
    assert!(join_all([bus.publish("a", &2), bus.publish("a", &3)]).await.iter().all(Result::is_ok));
    recorder.gate.open();
    bus.idle().await?;
    assert_eq!(recorder.seen.all(), [0, 1]);
    assert_eq!(queue_stats(&bus, "q").await?.counters.dropped, 2);
    Ok(())
}

pub(super) async fn drop_oldest_makes_room_by_bytes(world: &World) -> Result<()> {
    let bus = world.bus().await?;
    bus.queue("q").bind("a").max_bytes(3_500).overflow(Overflow::DropOldest).declare().await?;
    let sizes = async || -> Result<Vec<usize>> {
        Ok(bus.peek("q", 10).await?.iter().map(|message| message.payload().len()).collect())
    };
    for size in [1_000, 1_001, 1_002, 2_000] {
        bus.publish("a", vec![0; size]).await?;
    }
    assert_eq!(sizes().await?, [1_002, 2_000]);
    // One that could never fit costs the others nothing.
    bus.publish("a", vec![0; 4_000]).await?;
    assert_eq!(sizes().await?, [1_002, 2_000]);
    assert_eq!(queue_stats(&bus, "q").await?.counters.dropped, 3);
    Ok(())
}

pub(super) async fn deleting_a_queue_fails_the_publishes_that_wait_for_it(
    world: &World,
) -> Result<()> {
    let bus = world.bus().await?;
    let mut events = bus.events();
    bus.queue("q").bind("a").capacity(1).overflow(Overflow::Wait).declare().await?;
    bus.publish("a", &0).await?;
    let once_it_waits = async {
        event(&mut events, |event| matches!(event, Event::Overflow { .. }).then_some(())).await;
        bus.delete("q").await
    };
    let (waiter, deleted) = tokio::join!(bus.publish("a", &1), once_it_waits);
    let error = refusal(waiter, ErrorKind::NotFound, "\"q\" was deleted");
    assert_eq!((deleted?, error.may_be_stored()), (1, false));
    Ok(())
}

pub(super) async fn a_full_catcher_does_not_hide_that_another_has_the_message(
    world: &World,
) -> Result<()> {
    let bus = world.bus().await?;
    bus.queue("small").catch_unrouted(true).capacity(1).declare().await?;
    bus.queue("large").catch_unrouted(true).capacity(2).declare().await?;
    bus.publish("a", &0).await?;
    assert!(refusal(bus.publish("a", &1).await, ErrorKind::QueueFull, "small").may_be_stored());
    assert!(!refusal(bus.publish("a", &2).await, ErrorKind::QueueFull, "large").may_be_stored());
    assert_eq!(waiting(&bus, "large").await?, [0, 1]);
    Ok(())
}
