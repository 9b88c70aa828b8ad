//! What an operator can see.

use super::world::*;
use crate::{ErrorKind, Result, limits};

pub(super) async fn stats_cover_the_exchange_from_any_client(world: &World) -> Result<()> {
    let (publisher, consumer) = (world.bus().await?, world.bus_with("client=billing-1").await?);
    let recorder = record_gated(consumer.queue("q").bind("a.*").bind("b").prefetch(2)).await?;
    publish(&publisher, "a.x", 0..5).await?;
    publish(&publisher, "typo", 0..2).await?;
    let size = publisher.peek("q", 1).await?[0].size();
    publisher.shutdown(millis(60_000)).await?;

    let operator = world.bus().await?;
    let queue =
        until(&operator, "q", |queue| queue.in_flight == 2 && queue.oldest > Some(millis(20)))
            .await?;
    assert_eq!((queue.ready, queue.bytes, queue.counters.enqueued), (3, 5 * size, 5));
    assert!(
        queue.oldest < Some(millis(600_000)) && queue.spec.bindings.iter().eq(["a.*", "b"].iter())
    );
    let consumers: Vec<_> =
        queue.consumers.iter().map(|consumer| (&*consumer.name, consumer.held)).collect();
    assert_eq!(consumers, [("billing-1", 2)]);
    let topics = operator.stats().await?.topics;
    let rows: Vec<_> = topics
        .iter()
        .map(|row| (row.topic.as_str(), row.publishes.published, row.publishes.unrouted))
        .collect();
    assert_eq!(rows, [("a.x", 5, 0), ("typo", 2, 2)]);

    // A purge leaves what is held, and that still has an age.
    assert_eq!(operator.purge("q").await?, 3);
    assert!(queue_stats(&operator, "q").await?.oldest > Some(millis(20)));
    recorder.gate.open();
    consumer.idle().await?;
    let queue = queue_stats(&operator, "q").await?;
    assert_eq!(
        (queue.counters.acked, queue.counters.purged, queue.bytes, queue.oldest),
        (2, 3, 0, None)
    );
    Ok(())
}

pub(super) async fn topics_are_counted_in_bounded_space(world: &World) -> Result<()> {
    let bus = world.bus().await?;
    bus.queue("q").bind("routed.*").declare().await?;
    for kind in ["routed", "unrouted"] {
        let answers = bus.publish_all((0..1_100).map(|n| (format!("{kind}.{n}"), &0))).await;
        assert!(answers.iter().all(Result::is_ok));
    }
    let stats = bus.stats().await?;
    let unrouted_rows = stats.topics.iter().filter(|row| row.publishes.unrouted > 0).count();
    assert_eq!(
        (stats.topics.len(), unrouted_rows),
        (2 * limits::COUNTED_TOPICS, limits::COUNTED_TOPICS)
    );
    assert_eq!((stats.other_topics.published, stats.other_topics.unrouted), (152, 76));
    assert_eq!((stats.published(), stats.unrouted()), (2_200, 1_100));
    Ok(())
}

pub(super) async fn peek_takes_nothing(world: &World) -> Result<()> {
    let bus = world.bus().await?;
    let mut stream = bus.queue("q").bind("a").prefetch(3).stream::<u32>().await?;
    publish(&bus, "a", 0..2_500).await?;
    let (first, second) = (next(&mut stream).await?, next(&mut stream).await?);
    stream.subscription().unsubscribe().await?;
    first.release();
    until(&bus, "q", |queue| queue.in_flight == 1).await?;
    let expected = [vec![0], numbers(2..2_500)].concat();
    assert_eq!(waiting(&bus, "q").await?, expected);
    assert_eq!((bus.peek("q", 2).await?.len(), bus.peek("q", 0).await?.len()), (2, 0));
    second.ack();
    let seen = record(bus.queue("q")).await?;
    bus.idle().await?;
    assert_eq!(seen.all(), expected);
    Ok(())
}

pub(super) async fn a_missing_queue_is_named(world: &World) -> Result<()> {
    let bus = world.bus().await?;
    let dead = bus.dead_letters("absent");
    let results = [
        bus.peek("absent", 1).await.map(drop),
        bus.unbind("absent", "a").await.map(drop),
        bus.purge("absent").await.map(drop),
        bus.delete("absent").await.map(drop),
        dead.list(1).await.map(drop),
        dead.redrive_all().await.map(drop),
        dead.purge_all().await.map(drop),
        record(bus.queue("absent")).await.map(drop),
    ];
    for result in results {
        refusal(result, ErrorKind::NotFound, "\"absent\"");
    }
    assert!(bus.stats().await?.queues.is_empty());
    Ok(())
}
