//! A new type of payload, while old consumers still run.

use std::time::Instant;

use super::*;

pub(crate) async fn what_one_cannot_decode_goes_to_another(world: &World) -> Result<()> {
    let Some(bus) = bus_with(world, Capability::Scheduling).await? else { return Ok(()) };
    let old = record(bus.queue("q").defer_undecodable(HOUR)).await?;
    bus.publish_all(vec![Outgoing::new("a", &String::from("new")); 20]).await;
    publish(&bus, "a", 0..3).await?;
    assert_eq!(old.at_least(3).await, numbers(0..3));
    let reason = until(&bus, "q", |queue| queue.retrying > 0).await?.retry_reason;
    assert!(reason.as_ref().is_some_and(|reason| reason.contains("decode")), "{reason:?}");

    let new = Seen::new();
    let note = async |seen: Seen<(u32, u32)>, it: Message<String>| -> crate::HandlerResult {
        seen.push((it.attempt(), it.deliveries()));
        Ok(())
    };
    world.bus().await?.queue("q").handle_with(new.clone(), note).await?;
    assert_eq!(new.at_least(20).await, [(1, 1); 20]);
    assert_eq!(queue_stats(&bus, "q").await?.counters.dead_lettered, 0);
    Ok(())
}

pub(crate) async fn what_nobody_decodes_in_time_is_a_dead_letter(world: &World) -> Result<()> {
    let Some(bus) = bus_with(world, Capability::Scheduling).await? else { return Ok(()) };
    bus.publish("a", &String::from("new")).await?;
    let began = Instant::now();
    let mut stream = bus.queue("q").defer_undecodable(millis(300)).stream::<u32>().await?;
    tokio::select! {
        delivery = next(&mut stream) => panic!("it decoded {delivery:?}"),
        stats = until(&bus, "q", |queue| queue.dead == 1) => drop(stats?),
    }
    assert!(began.elapsed() >= millis(300));
    assert_eq!(bus.dead_letters("q").list(1).await?[0].failure.attempts, 1);

    bus.queue("r").single_active(true).declare().await?;
    for ordered in [bus.queue("r"), bus.queue("q").order_by(|_: &Message| 0)] {
        refusal(
            record(ordered.defer_undecodable(HOUR)).await,
            ErrorKind::InvalidInput,
            "gives up its place",
        );
    }
    Ok(())
}
