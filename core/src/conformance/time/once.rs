//! Publishes that a queue takes only once.

use super::*;
use crate::{Outgoing, Receipt};

async fn publish_once(bus: &Bus, number: u32, window: Duration) -> Result<Receipt> {
    bus.publish("a", &number).id("7").once(window).await
}

pub(crate) async fn a_duplicate_is_skipped_and_counted_until_its_window_ends(
    world: &World,
) -> Result<()> {
    let Some(bus) = timed_bus(world).await? else { return Ok(()) };
    bus.queue("watch").bind("a").observer(true).declare().await?;
    let seen = record(bus.queue("q")).await?;
    assert_eq!(publish_once(&bus, 0, HOUR).await?.duplicates(), 0);
    bus.idle().await?;
    let receipt = publish_once(&world.bus().await?, 1, HOUR).await?;
    assert_eq!((receipt.queues(), receipt.duplicates()), (1, 1));
    bus.publish("a", &2).id("7").await?;

    let batch = [3, 4].map(|number| Outgoing::new("a", &number).id("8").once(millis(100)));
    let skipped = bus.publish_all(batch).await.into_iter().map(|it| Ok(it?.duplicates()));
    assert_eq!(skipped.collect::<Result<Vec<_>>>()?, [0, 1]);
    tokio::time::sleep(millis(100)).await;
    bus.publish("a", &5).id("8").once(HOUR).await?;
    assert_eq!(
        (seen.at_least(4).await, waiting(&bus, "watch").await?),
        (vec![0, 2, 3, 5], vec![0, 2, 3, 5])
    );
    assert_eq!(queue_stats(&bus, "q").await?.counters.duplicates, 2);
    Ok(())
}

pub(crate) async fn publishing_again_fills_only_the_gaps(world: &World) -> Result<()> {
    let Some(bus) = timed_bus(world).await? else { return Ok(()) };
    bus.queue("full").bind("a").bind("b").capacity(1).declare().await?;
    bus.publish("b", &0).await?;
    refusal(publish_once(&bus, 1, HOUR).await, ErrorKind::QueueFull, "full");
    bus.purge("full").await?;
    for duplicates in [1, 2] {
        let receipt = publish_once(&bus, 1, HOUR).await?;
        assert_eq!((receipt.queues(), receipt.duplicates()), (2, duplicates));
    }
    assert_eq!((waiting(&bus, "q").await?, waiting(&bus, "full").await?), (vec![1], vec![1]));
    Ok(())
}

pub(crate) async fn an_id_is_kept_while_it_is_scheduled_and_freed_with_its_copy(
    world: &World,
) -> Result<()> {
    let Some(bus) = timed_bus(world).await? else { return Ok(()) };
    let schedule = async |delay, window| -> Result<usize> {
        Ok(bus.publish("a", &0).id("7").delay(delay).once(window).await?.duplicates())
    };
    assert_eq!(schedule(HOUR, millis(1)).await?, 0);
    tokio::time::sleep(millis(5)).await;
    assert_eq!(schedule(HOUR, HOUR).await?, 1);
    assert_eq!((bus.cancel("7").await?, schedule(HOUR, HOUR).await?), (1, 0));
    assert_eq!((bus.purge("q").await?, schedule(millis(10), HOUR).await?), (1, 0));
    until(&bus, "q", |queue| queue.ready == 1).await?;
    assert_eq!(schedule(HOUR, HOUR).await?, 1);
    assert_eq!((bus.purge("q").await?, schedule(HOUR, HOUR).await?), (1, 0));
    Ok(())
}
