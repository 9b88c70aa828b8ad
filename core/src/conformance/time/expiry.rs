//! Messages that outlive their time.

use tokio::time::sleep;

use super::*;
use crate::{Failure, OnExpiry, Outgoing};

pub(crate) async fn an_expired_message_frees_its_room_without_a_consumer(
    world: &World,
) -> Result<()> {
    let Some(bus) = timed_bus(world).await? else { return Ok(()) };
    bus.queue("q").capacity(4).ttl(HOUR).declare().await?;
    let ttls = [2 * HOUR, millis(60), HOUR / 2, millis(30)];
    let batch = (0..).zip(ttls).map(|(number, ttl)| Outgoing::new("a", &number).ttl(ttl));
    bus.publish_all(batch).await.into_iter().try_for_each(|answer| answer.map(drop))?;
    sleep(millis(60)).await;
    publish(&bus, "a", 4..6).await?;
    assert_eq!((waiting(&bus, "q").await?, dead(&bus, "q").await?), (vec![0, 2, 4, 5], vec![3, 1]));
    assert_eq!(bus.dead_letters("q").list(1).await?[0].failure, Failure::expired(None));

    // The queue's time is now the shorter, also for what is queued.
    bus.queue("q").ttl(millis(30)).on_expiry(OnExpiry::Drop).declare().await?;
    let queue = until(&bus, "q", |queue| queue.ready == 0).await?;
    let counters = queue.counters;
    assert_eq!((counters.expired, counters.dropped, queue.dead, queue.bytes), (6, 4, 2, 0));
    Ok(())
}

pub(crate) async fn no_handler_starts_on_a_prefetched_message_that_has_expired(
    world: &World,
) -> Result<()> {
    let Some(bus) = timed_bus(world).await? else { return Ok(()) };
    for (queue, keyed) in [("plain", false), ("keyed", true)] {
        let builder = bus.queue(queue).bind(queue).prefetch(10);
        let recorder =
            record_gated(if keyed { builder.order_by(|_: &Message| 0) } else { builder }).await?;
        bus.publish(queue, &0).await?;
        recorder.seen.at_least(1).await;
        bus.publish(queue, &1).ttl(millis(300)).await?;
        bus.publish(queue, &2).ttl(HOUR).await?;
        sleep(millis(500)).await;
        recorder.gate.open();
        bus.idle().await?;
        assert_eq!((recorder.seen.all(), dead(&bus, queue).await?), (vec![0, 2], vec![1]));
        assert_eq!(queue_stats(&bus, queue).await?.counters.expired, 1);
    }
    Ok(())
}

pub(crate) async fn a_ttl_runs_from_when_a_message_was_first_due(world: &World) -> Result<()> {
    let Some(bus) = timed_bus(world).await? else { return Ok(()) };
    bus.publish("a", &0).delay(HOUR).ttl(millis(1)).await?;
    bus.publish("a", &1).delay(millis(30)).ttl(millis(30)).await?;
    until(&bus, "q", |queue| queue.dead == 1).await?;
    assert_eq!((scheduled(&bus, "q").await?, dead(&bus, "q").await?), (vec![0], vec![1]));

    // Retries do not start it again, wherever they wait.
    let policy = Retry::forever().backoff(millis(100), millis(100));
    for (queue, policy) in [("here", policy), ("there", policy.stored())] {
        let failing = bus.queue(queue).bind(queue).ttl(millis(1_500)).retry(policy);
        failing.handle(|_: Message| async { Err("down".into()) }).await?;
        bus.publish(queue, &2).await?;
    }
    for queue in ["here", "there"] {
        assert_eq!(until(&bus, queue, |queue| queue.dead == 1).await?.counters.expired, 1);
        let failure = bus.dead_letters(queue).list(1).await?.remove(0).failure;
        assert_eq!(failure, Failure::expired(Some(&Failure::new("down", failure.attempts))));
        assert!((1..=15).contains(&failure.attempts), "{failure:?}");
    }
    Ok(())
}

pub(crate) async fn a_redrive_starts_the_ttl_again(world: &World) -> Result<()> {
    let Some(bus) = timed_bus(world).await? else { return Ok(()) };
    bus.publish("a", &0).ttl(millis(200)).await?;
    until(&bus, "q", |queue| queue.dead == 1).await?;
    let began = std::time::Instant::now();
    assert_eq!(bus.dead_letters("q").redrive_all().await?, 1);
    until(&bus, "q", |queue| queue.counters.expired == 2).await?;
    assert!(began.elapsed() >= millis(200));
    Ok(())
}
