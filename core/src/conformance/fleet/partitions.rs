//! Order by key, across consumers.

use futures::FutureExt;

use super::*;
use crate::{
    OnExpiry, Overflow, limits,
    transport::{Consumer, Outcome, RawDelivery, Verdict},
};

/// With two or four partitions, the key at each place is in that partition, modulo their count.
const KEYS: [&str; 4] = ["4", "0", "5", "1"];

async fn partitioned(world: &World, count: u32) -> Result<Option<Bus>> {
    let Some(bus) = bus_with(world, Capability::Lanes).await? else { return Ok(None) };
    bus.queue("q").partitions(count, PartitionBy::Key).declare().await?;
    Ok(Some(bus))
}

fn in_four(message: Outgoing, number: u32) -> Outgoing {
    message.key(KEYS[number as usize % 4])
}

fn bodies(deliveries: &[RawDelivery]) -> Result<Vec<u32>> {
    deliveries.iter().map(|it| it.message.decode()).collect::<Result<_>>().map(sorted)
}

async fn fetch(consumer: &mut dyn Consumer, window: usize) -> Result<Vec<RawDelivery>> {
    loop {
        let deliveries = consumer.trade(&[], Window::of(window)).await?;
        if !deliveries.is_empty() {
            return Ok(deliveries);
        }
        patiently("a delivery", consumer.ready()).await;
    }
}

pub(crate) async fn each_key_keeps_its_order_as_consumers_come_and_go(world: &World) -> Result<()> {
    const ACCOUNTS: u32 = 25;
    let Some(bus) = partitioned(world, 16).await? else { return Ok(()) };
    let (seen, mut subscriptions) = (Seen::new(), Vec::new());
    for (round, concurrency) in (0..6).zip([1, 8, 1, 4, 8, 1]) {
        let note = async |seen: Seen<(u32, u32)>, entry: Message<u32>| {
            tokio::task::yield_now().await;
            if entry.body().is_multiple_of(31) && entry.attempt() == 1 {
                return Err("not yet");
            }
            seen.push((*entry.body(), entry.deliveries()));
            Ok(())
        };
        let queue = world.bus().await?.queue("q").concurrency(concurrency).retry(quickly(2));
        subscriptions.push(queue.handle_with(seen.clone(), note).await?);
        publish_as(&bus, 200 * round..200 * (round + 1), |message, number| {
            message.key(number % ACCOUNTS)
        })
        .await?;
        if round >= 3 {
            subscriptions.remove(round as usize % 2).unsubscribe().await?;
        }
    }
    let mut handled = seen.at_least(1_200).await;
    handled.sort_by_key(|(number, _)| number % ACCOUNTS);
    let expected = (0..ACCOUNTS).flat_map(|account| (account..1_200).step_by(ACCOUNTS as usize));
    assert_eq!(handled, Vec::from_iter(expected.map(|number| (number, 1))));
    let stats = until(&bus, "q", |queue| queue.consumers.len() == 3).await?;
    assert_eq!(Vec::from_iter(stats.consumers.iter().map(|it| it.partitions.len())), [6, 5, 5]);
    assert_eq!(
        sorted(stats.consumers.into_iter().flat_map(|it| it.partitions).collect()),
        numbers(0..16)
    );
    Ok(())
}

pub(crate) async fn a_partition_moves_only_once_nothing_of_it_is_held(world: &World) -> Result<()> {
    let Some(bus) = partitioned(world, 4).await? else { return Ok(()) };
    publish_as(&bus, 0..16, in_four).await?;
    let (transport, spec) = (world.transport().await?, |id| {
        "q".parse().map(|queue| ConsumerSpec::new(queue, id, "direct"))
    });
    let mut first = transport.consume(&spec(1)?).await?;
    let held = fetch(&mut *first, 8).await?;
    assert_eq!(bodies(&held)?, numbers(0..8), "each partition gets its share");
    assert_eq!(first.take_terms().and_then(|terms| terms.partition_by), Some(PartitionBy::Key));

    let mut second = transport.consume(&spec(2)?).await?;
    assert!(second.trade(&[], Window::of(8)).await?.is_empty());
    let is_done = |it: &&RawDelivery| {
        it.message.decode().is_ok_and(|number: u32| [1, 5, 3].contains(&number))
    };
    let done =
        Vec::from_iter(held.iter().filter(is_done).map(|it| Outcome::new(it.tag, Verdict::Ack)));
    assert!(first.trade(&done, Window::of(0)).await?.is_empty());
    patiently("the move", second.ready()).await;
    assert_eq!(bodies(&fetch(&mut *second, 8).await?)?, [9, 13]);
    first.close().await?;
    patiently("the others", second.ready()).await;
    let rest = fetch(&mut *second, 8).await?;
    assert_eq!(bodies(&rest)?, [0, 2, 4, 6, 7, 11]);
    assert_eq!(rest.iter().filter(|it| it.deliveries == 2).count(), 5);
    transport.close().await
}

pub(crate) async fn a_stuck_key_holds_up_only_its_partition(world: &World) -> Result<()> {
    let Some(bus) = partitioned(world, 4).await? else { return Ok(()) };
    for concurrency in [1, 4] {
        let (seen, queue) = (Seen::new(), bus.queue("q").prefetch(8).concurrency(concurrency));
        let note = async |seen: Seen<u32>, entry: Message<u32>| {
            seen.push(*entry.body());
            if *entry.body() == 0 { Err("stuck") } else { Ok(()) }
        };
        let subscription = queue.retry(after_an_hour()).handle_with(seen.clone(), note).await?;
        // The key "6" shares the partition, and finds a place in its share of the window.
        publish_as(&bus, [0, 1_000], |message, number| {
            message.key(if number == 0 { "4" } else { "6" })
        })
        .await?;
        publish_as(&bus, 1..200, in_four).await?;
        let stats = until(&bus, "q", |queue| queue.depth() == 50).await?;
        assert_eq!(stats.in_flight, 2);
        assert_eq!(
            sorted(seen.all()),
            Vec::from_iter((0..200).filter(|&n| n == 0 || n % 4 > 0).chain([1_000]))
        );
        subscription.unsubscribe().await?;
        subscription.finished().await?;
        bus.purge("q").await?;
    }
    Ok(())
}

pub(crate) async fn a_stuck_key_leaves_room_for_partitions_that_its_consumer_gains(
    world: &World,
) -> Result<()> {
    let Some(bus) = partitioned(world, 2).await? else { return Ok(()) };
    let seen = Seen::new();
    let note = async |seen: Seen<u32>, entry: Message<u32>| {
        seen.push(*entry.body());
        if *entry.body() == 0 { Err("stuck") } else { Ok(()) }
    };
    bus.queue("q").prefetch(8).retry(after_an_hour()).handle_with(seen.clone(), note).await?;
    let other = record_gated(bus.queue("q")).await?;
    publish_as(&bus, 0..20, |message, _| message.key(KEYS[0])).await?;
    until(&bus, "q", |queue| queue.in_flight == 8).await?;
    seen.at_least(1).await;
    other.subscription.unsubscribe().await?;
    publish_as(&bus, 100..120, |message, _| message.key(KEYS[1])).await?;
    assert_eq!(seen.at_least(21).await, Vec::from_iter([0].into_iter().chain(100..120)));
    until(&bus, "q", |queue| (queue.in_flight, queue.ready) == (4, 16)).await.map(drop)
}

pub(crate) async fn stats_name_the_stalled_and_the_largest_partition(world: &World) -> Result<()> {
    let Some(bus) = partitioned(world, 4).await? else { return Ok(()) };
    publish_as(&bus, 0..9, |message, number| message.key(KEYS[if number < 7 { 2 } else { 1 }]))
        .await?;
    assert_eq!(queue_stats(&bus, "q").await?.largest_partition, Some((2, 7)));
    bus.purge("q").await?;

    publish_as(&bus, 0..2, |message, _| message.key(KEYS[3])).await?;
    let mut stream = bus.queue("q").prefetch(8).stream::<u32>().await?;
    let (first, _second) = (next(&mut stream).await?, next(&mut stream).await?);
    until(&bus, "q", |queue| queue.consumers[0].stalled_for > Some(millis(200))).await?;
    first.ack();
    let stats = until(&bus, "q", |queue| queue.in_flight == 1).await?;
    let consumer = &stats.consumers[0];
    assert_eq!((stats.largest_partition, consumer.held_partition), (None, Some(3)));
    assert!(consumer.held_for >= consumer.stalled_for.map(|it| it + millis(190)), "{consumer:?}");
    Ok(())
}

pub(crate) async fn a_deferred_batch_keeps_its_order(world: &World) -> Result<()> {
    let Some(bus) = partitioned(world, 1).await? else { return Ok(()) };
    publish_as(&bus, 0..5, |message, _| message.key("one")).await?;
    let (mut stream, mut batch) = (bus.queue("q").prefetch(5).stream::<u32>().await?, Vec::new());
    while batch.len() < 3 {
        batch.push(next(&mut stream).await?);
    }
    for (place, pause) in [(1, 1), (1, 30), (0, 60)] {
        batch.remove(place).defer(millis(pause));
    }
    for number in 0..5 {
        let delivery = next(&mut stream).await?;
        assert_eq!(*delivery.body(), number);
        delivery.ack();
    }
    Ok(())
}

pub(crate) async fn a_stream_fills_a_batch_from_one_busy_partition(world: &World) -> Result<()> {
    let Some(bus) = partitioned(world, 256).await? else { return Ok(()) };
    publish_as(&bus, 0..50, |message, _| message.key("busy")).await?;
    let (mut stream, mut batch) = (bus.queue("q").stream::<u32>().await?, Vec::new());
    while batch.len() < 50 {
        batch.push(next(&mut stream).await?);
    }
    assert_eq!(Vec::from_iter(batch.iter().map(|it| *it.body())), numbers(0..50));
    batch.into_iter().for_each(|delivery| delivery.ack());
    Ok(())
}

pub(crate) async fn on_a_stream_only_its_key_waits_for_a_deferred_message(
    world: &World,
) -> Result<()> {
    let Some(bus) = partitioned(world, 1).await? else { return Ok(()) };
    publish_as(&bus, 0..6, |message, number| message.key(number % 2)).await?;
    let mut stream = bus.queue("q").prefetch(6).stream::<u32>().await?;
    next(&mut stream).await?.defer(millis(200));
    let (mut batch, mut has_deferred) = (Vec::new(), false);
    while batch.len() < 6 {
        let delivery = next(&mut stream).await?;
        if *delivery.body() == 0 && !std::mem::replace(&mut has_deferred, true) {
            delivery.defer(millis(1));
        } else {
            batch.push(delivery);
        }
    }
    let order = Vec::from_iter(batch.iter().map(|it| *it.body()));
    assert_eq!(Vec::from_iter(order.iter().filter(|&it| it % 2 == 0)), [&0, &2, &4]);
    assert_eq!(order[0], 1);
    batch.into_iter().for_each(|delivery| delivery.ack());
    assert!(futures::StreamExt::next(&mut stream).now_or_never().is_none());
    Ok(())
}

pub(crate) async fn a_message_has_one_partition_however_it_comes_in(world: &World) -> Result<()> {
    let Some(bus) = bus_with(world, Capability::Lanes).await? else { return Ok(()) };
    let rules = [
        PartitionBy::Key,
        PartitionBy::Header("h".into()),
        PartitionBy::Word(2),
        PartitionBy::Word(9),
    ];
    let text = |number: u32| format!("{}{number}", "é".repeat(number as usize));
    let message = |number: u32| {
        let message = Outgoing::new(format!("b.{}", text(number)), &number).id(text(number));
        message.key(text(number)).header("h", text(number))
    };
    for by in rules {
        bus.queue("q").bind("b.*").partitions(7, by).declare().await?;
        let failing = fail_all(bus.queue("q")).await?;
        bus.publish_all((0..20).map(message)).await;
        until(&bus, "q", |queue| queue.dead == 20).await?;
        failing.unsubscribe().await?;
        failing.finished().await?;
        bus.dead_letters("q").redrive_all().await?;
        bus.publish_all((0..20).map(message)).await;
        bus.publish_all((0..20).map(|number| message(number).delay(millis(1)))).await;
        until(&bus, "q", |queue| queue.ready == 60).await?;

        let (transport, mut consumers) = (world.transport().await?, Vec::new());
        for id in 0..7 {
            consumers
                .push(transport.consume(&ConsumerSpec::new("q".parse()?, id, "direct")).await?);
        }
        for (partition, consumer) in (0..).zip(&mut consumers) {
            let own =
                (0..20).filter(|&number| crc32fast::hash(text(number).as_bytes()) % 7 == partition);
            assert_eq!(
                bodies(&consumer.trade(&[], Window::of(60)).await?)?,
                Vec::from_iter(own.flat_map(|it| [it; 3]))
            );
        }
        transport.close().await?;
        assert_eq!(bus.purge("q").await?, 60);
    }
    Ok(())
}

pub(crate) async fn partitions_share_bounds_order_and_expiry(world: &World) -> Result<()> {
    let Some(bus) = partitioned(world, 4).await? else { return Ok(()) };
    bus.queue("q").capacity(5).overflow(Overflow::DropOldest).declare().await?;
    for number in [3, 2, 7, 1, 0, 5, 4, 6] {
        publish_as(&bus, [number], in_four).await?;
    }
    assert_eq!(waiting(&bus, "q").await?, [1, 0, 5, 4, 6]);
    assert_eq!(bus.peek("q", 1).await?[0].key(), Some("0"));
    bus.queue("q").ttl(millis(1)).on_expiry(OnExpiry::Drop).declare().await?;
    let counters = until(&bus, "q", |queue| queue.depth() == 0).await?.counters;
    assert_eq!((counters.dropped, counters.expired), (8, 5));

    bus.queue("q").capacity(3_000).ttl(HOUR).declare().await?;
    publish_as(&bus, 0..2_500, in_four).await?;
    assert_eq!(sorted(waiting(&bus, "q").await?), numbers(0..2_500));
    Ok(())
}

pub(crate) async fn lanes_change_only_on_an_empty_queue_and_consumers_follow(
    world: &World,
) -> Result<()> {
    let Some(bus) = bus_with(world, Capability::Lanes).await? else { return Ok(()) };
    let recorder = record_gated(bus.queue("q").concurrency(4)).await?;
    let stored =
        bus.queue("q").retry(Retry::ladder([HOUR])).handle(|_: Message| async { Ok(()) }).await?;
    bus.queue("q").partitions(2, PartitionBy::Key).declare().await?;
    refusal(patiently("its end", stored.finished()).await, ErrorKind::InvalidInput, "partitions");

    publish_as(&bus, 0..3, |message, number| message.key(number / 2)).await?;
    assert_eq!(sorted(recorder.seen.at_least(2).await), [0, 2]);
    for (count, by) in [(3, PartitionBy::Key), (2, PartitionBy::Word(1))] {
        refusal(
            bus.queue("q").partitions(count, by).declare().await,
            ErrorKind::InvalidInput,
            "holds messages",
        );
    }
    bus.queue("q").partitions(2, PartitionBy::Key).declare().await?;
    assert_eq!(recorder.seen.all().len(), 2);
    recorder.gate.open();
    bus.idle().await?;
    bus.queue("q").partitions(limits::PARTITIONS, PartitionBy::Word(1)).declare().await?;
    publish(&bus, "a", 3..9).await?;
    assert_eq!(recorder.seen.at_least(9).await[3..], numbers(3..9));
    Ok(())
}

pub(crate) async fn nonsense_about_lanes_is_refused_and_stores_nothing(
    world: &World,
) -> Result<()> {
    let Some(bus) = partitioned(world, 2).await? else { return Ok(()) };
    let (queue, key) = (|| bus.queue("r").bind("a"), || PartitionBy::Key);
    for (queue, mention) in [
        (queue().partitions(0, key()), "1 to 1024"),
        (queue().partitions(1_025, key()), "1 to 1024"),
        (queue().priorities(0), "1 to 10"),
        (queue().priorities(11), "1 to 10"),
        (queue().partitions(2, PartitionBy::Word(0)), "first word is 1"),
        (queue().partitions(2, key()).priorities(2), "both"),
        (bus.queue("q").priorities(2), "both"),
        (bus.queue("q").single_active(true), "single-active"),
        (queue().partitions(2, key()).order_by(|_: &Message| 0), "order_by"),
        (bus.queue("q").order_by(|_: &Message| 0), "order_by"),
        (queue().partitions(2, key()).retry(Retry::ladder([HOUR])), "partitions"),
        (bus.queue("q").retry(Retry::ladder([HOUR])), "partitions"),
        (bus.queue("q").defer_undecodable(HOUR), "partitions"),
    ] {
        refusal(record(queue).await, ErrorKind::InvalidInput, mention);
    }
    refusal(bus.publish("a", &0).key("k".repeat(256)).await, ErrorKind::TooLarge, "255");
    let stats = bus.stats().await?;
    assert_eq!(
        (stats.queues.len(), stats.queues[0].consumers.len(), stats.queues[0].ready),
        (1, 0, 0)
    );
    Ok(())
}
