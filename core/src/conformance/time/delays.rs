//! Messages that wait for their time, and cancelling them.

use std::time::{Instant, SystemTime, UNIX_EPOCH};

use super::*;
use crate::{Outgoing, Overflow, limits};

pub(crate) async fn a_delayed_message_wakes_a_waiting_consumer_and_is_never_early(
    world: &World,
) -> Result<()> {
    let Some(bus) = timed_bus(world).await? else { return Ok(()) };
    let seen = record(world.bus().await?.queue("q")).await?;
    bus.publish("a", &9).delay(HOUR).await?;
    for number in 0..3 {
        let began = Instant::now();
        assert_eq!(bus.publish("a", &number).delay(millis(150)).await?.queues(), 1);
        assert_eq!(seen.at_least(number as usize + 1).await, numbers(0..number + 1));
        assert!(began.elapsed() >= millis(150));
    }
    Ok(())
}

pub(crate) async fn due_messages_join_the_tail_by_time_and_then_in_stored_order(
    world: &World,
) -> Result<()> {
    let Some(bus) = timed_bus(world).await? else { return Ok(()) };
    bus.publish("a", &0).await?;
    bus.publish("a", &1).at(UNIX_EPOCH).await?;
    bus.publish("a", &2).delay(Duration::ZERO).await?;
    assert_eq!(waiting(&bus, "q").await?, [0, 1, 2]);

    // One batch is stored at one time.
    let after = |number: u32, delay| Outgoing::new("a", &number).delay(millis(delay));
    let late = (500..700).map(|number| after(number, 60));
    let batch = late.chain([after(700, 90)]).chain((3..500).map(|number| after(number, 30)));
    bus.publish_all(batch).await.into_iter().try_for_each(|answer| answer.map(drop))?;
    until(&bus, "q", |queue| queue.scheduled == 0).await?;
    bus.publish("a", &701).await?;
    assert_eq!(waiting(&bus, "q").await?, numbers(0..702));
    Ok(())
}

pub(crate) async fn a_scheduled_message_is_routed_at_once_and_looks_neither_due_nor_old(
    world: &World,
) -> Result<()> {
    let Some(bus) = timed_bus(world).await? else { return Ok(()) };
    let (seen, time) = (record(bus.queue("q")).await?, SystemTime::now() + 2 * HOUR);
    bus.publish("a", &1).at(time).header("h", "v").await?;
    bus.publish("a", &0).delay(HOUR).await?;
    assert_eq!(bus.publish("b", &2).delay(HOUR).await?.queues(), 0);
    bus.queue("later").bind("#").declare().await?;
    bus.idle().await?;

    let queue = queue_stats(&bus, "q").await?;
    assert_eq!((queue.scheduled, queue.retrying, queue.depth(), queue.oldest), (2, 0, 0, None));
    assert!(
        queue.bytes > 0 && queue.next_due.is_some_and(|left| (HOUR / 2..=HOUR).contains(&left))
    );
    assert_eq!(
        (scheduled(&bus, "q").await?, scheduled(&bus, "later").await?),
        (vec![0, 1], vec![])
    );
    let last = bus.scheduled("q", 2).await?.remove(1);
    assert!(last.due().duration_since(time).is_ok_and(|late| late < millis(1)), "{last:?}");
    assert_eq!((last.message.header("h"), last.failure), (Some("v"), None));
    assert_eq!((waiting(&bus, "q").await?, seen.all()), (vec![], vec![]));
    refusal(bus.scheduled("none", 1).await, ErrorKind::NotFound, "none");
    Ok(())
}

pub(crate) async fn scheduled_messages_count_towards_the_bounds_and_are_not_dropped(
    world: &World,
) -> Result<()> {
    let Some(bus) = timed_bus(world).await? else { return Ok(()) };
    bus.queue("q").capacity(2).declare().await?;
    bus.publish("a", &0).id("0").delay(HOUR).await?;
    bus.publish("a", &1).await?;
    refusal(bus.publish("a", &2).await, ErrorKind::QueueFull, "q");
    refusal(bus.publish("a", &3).delay(HOUR).await, ErrorKind::QueueFull, "q");

    bus.queue("q").overflow(Overflow::DropOldest).declare().await?;
    bus.publish("a", &4).delay(HOUR).await?;
    bus.publish("a", &5).await?;
    assert_eq!((scheduled(&bus, "q").await?, waiting(&bus, "q").await?), (vec![0, 4], vec![]));
    assert_eq!(queue_stats(&bus, "q").await?.counters.dropped, 2);

    bus.queue("q").overflow(Overflow::Wait).declare().await?;
    futures::try_join!(bus.publish("a", &6).delay(HOUR), bus.cancel("0"))?;
    assert_eq!(scheduled(&bus, "q").await?, [4, 6]);
    Ok(())
}

pub(crate) async fn cancel_purge_and_delete_take_scheduled_copies(world: &World) -> Result<()> {
    let Some(bus) = timed_bus(world).await? else { return Ok(()) };
    bus.queue("r").bind("a").declare().await?;
    let id = "é \"7\"\n";
    bus.publish("a", &0).id(id).await?;
    let many = (1..1_200).map(|number| Outgoing::new("a", &number).id(id).delay(HOUR));
    bus.publish_all(many).await.into_iter().try_for_each(|answer| answer.map(drop))?;
    bus.publish("a", &1_200).id("other").delay(HOUR).await?;
    assert_eq!(scheduled(&bus, "r").await?, numbers(1..1_201));

    assert_eq!(world.bus().await?.cancel(id).await?, 2 * 1_199);
    assert_eq!((bus.cancel(id).await?, bus.cancel("unknown").await?), (0, 0));
    assert_eq!((waiting(&bus, "q").await?, scheduled(&bus, "q").await?), (vec![0], vec![1_200]));
    assert_eq!(queue_stats(&bus, "q").await?.counters.purged, 1_199);
    assert_eq!((bus.purge("q").await?, bus.delete("r").await?), (2, 2));
    assert_eq!((bus.cancel("other").await?, queue_stats(&bus, "q").await?.bytes), (0, 0));
    Ok(())
}

pub(crate) async fn a_copy_is_either_cancelled_or_delivered(world: &World) -> Result<()> {
    let Some(bus) = timed_bus(world).await? else { return Ok(()) };
    let (seen, bus) = (record(bus.queue("q")).await?, &bus);
    let race = async |number: u32| {
        bus.publish("a", &number)
            .id(number.to_string())
            .delay(millis(u64::from(number) % 8 * 10))
            .await?;
        tokio::time::sleep(millis(20)).await;
        Ok((bus.cancel(number.to_string()).await? == 0).then_some(number))
    };
    let kept: Result<Vec<_>> = futures::future::try_join_all((0..80).map(race)).await;
    bus.idle().await?;
    assert_eq!(sorted(seen.all()), Vec::from_iter(kept?.into_iter().flatten()));
    Ok(())
}

pub(crate) async fn nonsense_about_time_is_refused_and_stores_nothing(world: &World) -> Result<()> {
    let (bus, too_long) = (world.bus().await?, limits::LONGEST_DELAY + HOUR);
    bus.queue("q").bind("a").declare().await?;
    let publish = || bus.publish("a", &0);
    for (publish, mention) in [
        (publish().delay(too_long), "3650 days"),
        (publish().delay(Duration::MAX), "3650 days"),
        (publish().at(SystemTime::now() + too_long), "3650 days"),
        (publish().ttl(Duration::ZERO), "ttl of zero"),
        (publish().once(HOUR), "give the message an `id`"),
        (publish().id("0").once(Duration::ZERO), "window of zero"),
    ] {
        refusal(publish.await, ErrorKind::InvalidInput, mention);
    }
    let queue = || bus.queue("r").bind("a");
    for (queue, mention) in [
        (queue().ttl(Duration::ZERO), "ttl of zero"),
        (queue().retry(Retry::ladder([HOUR; 17])), "at most 16"),
        (queue().retry(Retry::ladder([too_long])), "3650 days"),
        (queue().retry(Retry::forever().stored()).order_by(|_: &Message| 0), "order_by"),
    ] {
        refusal(
            queue.handle(|_: Message| async { Ok(()) }).await,
            ErrorKind::InvalidInput,
            mention,
        );
    }
    let stats = bus.stats().await?;
    assert_eq!((stats.published(), stats.queues.len()), (0, 1));
    Ok(())
}
