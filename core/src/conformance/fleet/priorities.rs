//! Urgent messages first.

use super::*;
use crate::Overflow;

/// The hundreds of a number are its priority.
fn by_hundreds(message: Outgoing, number: u32) -> Outgoing {
    message.priority((number / 100) as u8)
}

pub(crate) async fn the_highest_priority_goes_first_and_each_in_order(world: &World) -> Result<()> {
    let Some(bus) = bus_with(world, Capability::Lanes).await? else { return Ok(()) };
    bus.queue("q").priorities(3).declare().await?;
    bus.queue("plain").bind("a").declare().await?;
    let published = [0, 100, 900, 1, 200, 101, 2];
    publish_as(&bus, published, by_hundreds).await?;
    bus.publish("a", &201).priority(2).delay(millis(1)).to_queue("q").await?;
    until(&bus, "q", |queue| queue.scheduled == 0).await?;
    let expected = [900, 200, 201, 100, 101, 0, 1, 2];
    assert_eq!(
        (waiting(&bus, "q").await?, waiting(&bus, "plain").await?),
        (expected.into(), published.into())
    );
    assert_eq!(bus.peek("q", 1).await?[0].priority(), 9);
    assert_eq!(record(bus.queue("q")).await?.at_least(8).await, expected);
    Ok(())
}

pub(crate) async fn an_urgent_message_waits_only_for_what_is_prefetched(
    world: &World,
) -> Result<()> {
    let Some(bus) = bus_with(world, Capability::Lanes).await? else { return Ok(()) };
    let recorder = record_gated(bus.queue("q").priorities(2).prefetch(3)).await?;
    publish(&bus, "a", 0..2_000).await?;
    until(&bus, "q", |queue| queue.in_flight == 3).await?;
    bus.publish("a", &9_999).priority(1).await?;
    assert_eq!(waiting(&bus, "q").await?, Vec::from_iter([9_999].into_iter().chain(3..2_000)));
    recorder.gate.open();
    assert_eq!(recorder.seen.at_least(5).await[..5], [0, 1, 2, 9_999, 3]);
    Ok(())
}

pub(crate) async fn drop_oldest_drops_from_the_lowest_priority(world: &World) -> Result<()> {
    let Some(bus) = bus_with(world, Capability::Lanes).await? else { return Ok(()) };
    bus.queue("q").priorities(3).capacity(4).overflow(Overflow::DropOldest).declare().await?;
    publish_as(&bus, [100, 0, 101], by_hundreds).await?;
    publish_as(&bus, [1, 200, 201], by_hundreds).await?;
    assert_eq!(waiting(&bus, "q").await?, [200, 201, 100, 101]);
    publish_as(&bus, [2, 102], by_hundreds).await?;
    assert_eq!(waiting(&bus, "q").await?, [200, 201, 101, 102]);
    assert_eq!(queue_stats(&bus, "q").await?.counters.dropped, 4);
    Ok(())
}
