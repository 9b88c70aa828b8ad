//! What a bus relies on when consumers vanish or reconnect, asked of the transport directly.

use super::world::*;
use crate::{
    ErrorKind, QueueName, Result, limits,
    transport::{Consumer, ConsumerSpec, Outcome, RawDelivery, Transport, Verdict, Window},
};

fn spec(id: u64) -> Result<ConsumerSpec> {
    Ok(ConsumerSpec::new(QueueName::new("q")?, id, "direct"))
}

/// Settles, and then fetches until `count` have come.
async fn fetch(
    consumer: &mut dyn Consumer,
    outcomes: &[Outcome],
    count: usize,
) -> Result<Vec<RawDelivery>> {
    let window = Window::of(4);
    let mut deliveries = consumer.trade(outcomes, window).await?;
    while deliveries.len() < count {
        patiently("a delivery", consumer.ready()).await;
        deliveries.extend(consumer.trade(&[], window).await?);
    }
    Ok(deliveries)
}

/// Each delivery's number, and how often it has been delivered.
fn summary(deliveries: &[RawDelivery]) -> Result<Vec<(u32, u32)>> {
    deliveries
        .iter()
        .map(|delivery| Ok((delivery.message.decode()?, delivery.deliveries)))
        .collect()
}

fn all(deliveries: &[RawDelivery], verdict: &Verdict) -> Vec<Outcome> {
    deliveries.iter().map(|delivery| Outcome::new(delivery.tag, verdict.clone())).collect()
}

async fn four_waiting(world: &World) -> Result<(crate::Bus, Box<dyn Transport>)> {
    let bus = world.bus().await?;
    bus.queue("q").bind("a").declare().await?;
    publish(&bus, "a", 0..4).await?;
    Ok((bus, world.transport().await?))
}

pub(super) async fn a_message_that_kills_consumers_dies_alone(world: &World) -> Result<()> {
    let (bus, transport) = four_waiting(world).await?;
    for delivery in 1..=2 {
        let mut consumer = transport.consume(&spec(delivery.into())?).await?;
        assert_eq!(
            summary(&fetch(&mut *consumer, &[], 4).await?)?,
            [0, 1, 2, 3].map(|n| (n, delivery))
        );
        consumer.close().await?;
    }
    // From here on each comes alone, and number 1 is the killer.
    publish(&bus, "a", 4..5).await?;
    for delivery in 3..=limits::MAX_DELIVERIES {
        let mut consumer = transport.consume(&spec(delivery.into())?).await?;
        let mut held = fetch(&mut *consumer, &[], 1).await?;
        if delivery == 3 {
            assert_eq!(summary(&held)?, [(0, 3)]);
            held = fetch(&mut *consumer, &all(&held, &Verdict::Ack), 1).await?;
        }
        assert_eq!(summary(&held)?, [(1, delivery)]);
        consumer.close().await?;
    }
    transport.close().await?;
    let seen = record(bus.queue("q")).await?;
    bus.idle().await?;
    assert_eq!(seen.all(), [2, 3, 4]);
    let dead = bus.dead_letters("q").list(10).await?;
    assert_eq!((dead.len(), dead[0].message.decode()?), (1, 1));
    assert_eq!(dead[0].failure, crate::Failure::abandoned());
    Ok(())
}

pub(super) async fn only_the_holder_settles_and_only_once(world: &World) -> Result<()> {
    let (bus, transport) = four_waiting(world).await?;
    let (mut holder, mut other) =
        (transport.consume(&spec(1)?).await?, transport.consume(&spec(2)?).await?);
    let held = fetch(&mut *holder, &[], 4).await?;
    other.trade(&all(&held, &Verdict::Ack), Window::of(0)).await?;
    assert_eq!(queue_stats(&bus, "q").await?.in_flight, 4);
    for verdict in [Verdict::Ack, Verdict::Ack, Verdict::Release] {
        holder.trade(&all(&held[..1], &verdict), Window::of(0)).await?;
    }
    transport.close().await?;
    assert_eq!(queue_stats(&bus, "q").await?.counters.acked, 1);
    let left = bus.peek("q", 10).await?;
    assert_eq!(left.iter().map(|message| message.deliveries()).collect::<Vec<_>>(), [1, 1, 1]);
    Ok(())
}

pub(super) async fn a_resumed_consumer_keeps_what_it_has_and_gets_what_it_missed(
    world: &World,
) -> Result<()> {
    let (bus, transport) = four_waiting(world).await?;
    let mut spec = spec(1)?;
    let held = fetch(&mut *transport.consume(&spec).await?, &[], 4).await?;
    spec.resume = Some(vec![held[0].tag, held[1].tag]);
    let mut resumed = transport.consume(&spec).await?;
    let missed = fetch(&mut *resumed, &all(&held[..1], &Verdict::Ack), 2).await?;
    assert_eq!(summary(&missed)?, [(2, 1), (3, 1)]);
    let queue = queue_stats(&bus, "q").await?;
    assert_eq!((queue.consumers.len(), queue.in_flight, queue.counters.acked), (1, 3, 1));

    drop(resumed);
    bus.delete("q").await?;
    bus.queue("q").bind("a").declare().await?;
    refusal(transport.consume(&spec).await, ErrorKind::NotFound, "\"q\"");
    transport.close().await
}
