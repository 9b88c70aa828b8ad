//! Messages whose consumers have died twice.

use super::*;
use crate::{limits, transport::RawDelivery};

async fn with_suspects(world: &World, count: u32) -> Result<Option<Bus>> {
    let Some(bus) = bus_with(world, Capability::Clearing).await? else { return Ok(None) };
    publish(&bus, "a", 0..count).await?;
    let transport = world.transport().await?;
    for id in 1..limits::ALONE_FROM_DELIVERY {
        let mut consumer =
            transport.consume(&ConsumerSpec::new("q".parse()?, id.into(), "doomed")).await?;
        assert_eq!(consumer.trade(&[], Window::of(count as usize)).await?.len(), count as usize);
        consumer.close().await?;
    }
    transport.close().await.map(|()| Some(bus))
}

pub(crate) async fn a_suspect_is_alone_only_until_its_handler_returns(world: &World) -> Result<()> {
    let Some(bus) = with_suspects(world, 50).await? else { return Ok(()) };
    let (seen, gate) = (Seen::new(), Gate::default());
    let note = async |(seen, gate): (Seen<u32>, Gate), message: Message<u32>| {
        seen.push(*message.body());
        gate.pass().await;
        if *message.body() == 0 { Err("backs off") } else { Ok(()) }
    };
    let queue = bus.queue("q").concurrency(8).prefetch(100).retry(after_an_hour());
    queue.handle_with((seen.clone(), gate.clone()), note).await?;
    publish(&bus, "a", 50..150).await?;
    assert_eq!((seen.at_least(1).await, queue_stats(&bus, "q").await?.in_flight), (vec![0], 1));
    gate.open();
    assert_eq!(sorted(seen.at_least(150).await), numbers(0..150));
    Ok(())
}

pub(crate) async fn a_suspect_does_not_wait_for_a_long_handler(world: &World) -> Result<()> {
    let Some(bus) = with_suspects(world, 1).await? else { return Ok(()) };
    let holder = bus.queue("q").prefetch(1).stream::<u32>().await?;
    until(&bus, "q", |queue| queue.in_flight == 1).await?;
    let busy = record_gated(bus.queue("q").concurrency(2)).await?;
    bus.publish("a", &1).await?;
    busy.seen.at_least(1).await;
    drop(holder);
    assert_eq!(busy.seen.at_least(2).await, [1, 0]);
    busy.gate.open();
    Ok(())
}

pub(crate) async fn a_stream_gets_whole_batches_of_suspects(world: &World) -> Result<()> {
    let Some(bus) = with_suspects(world, 200).await? else { return Ok(()) };
    let (mut stream, mut batch) = (bus.queue("q").stream::<u32>().await?, Vec::new());
    for number in 0..200 {
        batch.push(next(&mut stream).await?);
        assert_eq!(batch.last().map(|it| (*it.body(), it.deliveries())), Some((number, 3)));
    }
    batch.into_iter().for_each(|delivery| delivery.ack());
    Ok(())
}

pub(crate) async fn suspects_are_cleared_by_a_batch_handler_and_wait_for_no_full_batch(
    world: &World,
) -> Result<()> {
    let Some(bus) = with_suspects(world, 7).await? else { return Ok(()) };
    let (seen, note) = (Seen::new(), async |seen: Seen<usize>, batch: Vec<Message>| {
        seen.push(batch.len());
        crate::HandlerResult::Ok(())
    });
    bus.queue("q").handle_batch_with(100, HOUR, seen.clone(), note).await?;
    bus.idle().await?;
    assert_eq!(seen.all(), [1, 2, 4]);
    Ok(())
}

pub(crate) async fn a_killer_among_cleared_suspects_still_dies_alone(world: &World) -> Result<()> {
    const KILLER: u32 = 40;
    let Some(bus) = with_suspects(world, 100).await? else { return Ok(()) };
    let (transport, mut largest) = (world.transport().await?, 0);
    let is_killer =
        |it: &RawDelivery| it.message.decode().is_ok_and(|number: u32| number == KILLER);
    // Each consumer settles nothing for as long as it gets more, as a writer of batches does.
    for id in 1.. {
        let mut spec = ConsumerSpec::new("q".parse()?, id, "writer");
        spec.clears_suspects = true;
        let (mut consumer, mut held) = (transport.consume(&spec).await?, Vec::<RawDelivery>::new());
        let mut outcomes = Vec::new();
        while !held.iter().any(is_killer) {
            let window = Window { idle: held.len() as u32, ..Window::of(100) };
            let group = consumer.trade(&std::mem::take(&mut outcomes), window).await?;
            largest = largest.max(group.len());
            if group.is_empty() && held.is_empty() {
                let dead = bus.dead_letters("q").list(9).await?;
                assert_eq!((dead.len(), dead[0].message.decode::<u32>()?), (1, KILLER));
                assert_eq!((id, largest), (u64::from(limits::MAX_DELIVERIES) - 1, 32));
                return transport.close().await;
            } else if group.is_empty() {
                outcomes.extend(held.drain(..).map(|it| {
                    crate::transport::Outcome::new(it.tag, crate::transport::Verdict::Ack)
                }));
            }
            held.extend(group);
        }
        consumer.close().await?;
    }
    Ok(())
}
