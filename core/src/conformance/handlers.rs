//! Several handlers on one queue, and a handler of many messages.

use std::time::Duration;

use super::fleet::bus_with;
use super::world::{
    Seen, World, dead, millis, numbers, patiently, publish, queue_stats, quickly, refusal, until,
};
use crate::{
    Bus, ErrorKind, HandlerError, HandlerResult, Message, Outgoing, PartitionBy, QueueBuilder,
    Result, Retry, failed_members, permanent, transport::Capability,
};

const NEVER: Duration = Duration::from_secs(3_600);

pub(super) async fn each_message_goes_to_the_first_handler_that_matches(
    world: &World,
) -> Result<()> {
    async fn note<T: std::fmt::Debug>(
        (seen, name): (Seen<String>, &str),
        message: Message<T>,
    ) -> HandlerResult {
        seen.push(format!("{name} {:?}", message.body()));
        Ok(())
    }
    let (bus, seen) = (world.bus().await?, Seen::new());
    bus.queue("q")
        .on_with("order.paid", (seen.clone(), "paid"), note::<u32>)
        .on_with("order.*", (seen.clone(), "other"), note::<String>)
        .bind("stray")
        .start()
        .await?;
    bus.publish("order.paid", &7).await?;
    bus.publish("stray", &8).await?;
    bus.publish("order.sent", "post").await?;
    bus.publish("order.paid", "no number").await?;
    bus.publish("order.paid", &9).await?;
    bus.idle().await?;

    assert_eq!(seen.all(), ["paid 7", "other \"post\"", "paid 9"]);
    let dead = bus.dead_letters("q").list(10).await?;
    assert_eq!(Vec::from_iter(dead.iter().map(|it| it.failure.attempts)), [1, 1]);
    assert!(dead[0].failure.reason.contains("no handler matches the topic \"stray\""), "{dead:?}");
    assert!(dead[1].failure.reason.contains("cannot decode"), "{dead:?}");
    Ok(())
}

/// Notes each batch, and ends it as `judge` says.
async fn batches(
    queue: QueueBuilder,
    (size, wait): (usize, Duration),
    judge: fn(&[Message<u32>]) -> HandlerResult,
) -> Result<Seen<Vec<u32>>> {
    let seen = Seen::new();
    let note = move |seen: Seen<Vec<u32>>, batch: Vec<Message<u32>>| async move {
        seen.push(batch.iter().map(|it| *it.body()).collect());
        judge(&batch)
    };
    queue.handle_batch_with(size, wait, seen.clone(), note).await?;
    Ok(seen)
}

async fn filled(world: &World, count: u32) -> Result<Bus> {
    let bus = world.bus().await?;
    bus.queue("q").bind("a").declare().await?;
    publish(&bus, "a", 0..count).await?;
    Ok(bus)
}

fn has(batch: &[Message<u32>], number: u32) -> bool {
    batch.iter().any(|it| *it.body() == number)
}

pub(super) async fn a_batch_goes_when_it_is_full(world: &World) -> Result<()> {
    let bus = filled(world, 6_000).await?;
    let seen = batches(bus.queue("q"), (2_000, NEVER), |_| Ok(())).await?;
    assert_eq!(seen.at_least(3).await, [0..2_000, 2_000..4_000, 4_000..6_000].map(numbers));
    until(&bus, "q", |queue| queue.counters.acked == 6_000).await.map(drop)
}

pub(super) async fn a_batch_goes_when_its_wait_is_over(world: &World) -> Result<()> {
    let bus = filled(world, 3).await?;
    let began = std::time::Instant::now();
    let seen = batches(bus.queue("q"), (100, millis(300)), |_| Ok(())).await?;
    bus.idle().await?;
    assert!(began.elapsed() >= millis(300));
    assert_eq!(seen.all().concat(), numbers(0..3));
    Ok(())
}

pub(super) async fn a_batch_that_is_not_full_goes_at_a_shutdown(world: &World) -> Result<()> {
    let (bus, other) = (world.bus().await?, world.bus().await?);
    let seen = batches(bus.subscribe("a"), (100, NEVER), |_| Ok(())).await?;
    publish(&other, "a", 0..3).await?;
    bus.shutdown(NEVER).await?;
    assert_eq!(seen.all().concat(), numbers(0..3));
    Ok(())
}

pub(super) async fn the_last_batch_of_a_private_queue_is_retried(world: &World) -> Result<()> {
    let bus = world.bus().await?;
    let judge =
        |batch: &[Message<u32>]| if batch[0].attempt() < 3 { Err("down".into()) } else { Ok(()) };
    let seen = batches(bus.subscribe("a").retry(quickly(3)), (100, NEVER), judge).await?;
    publish(&bus, "a", 0..3).await?;
    patiently("its end", bus.stop_consuming()).await?;
    assert_eq!(seen.all().concat(), numbers(0..3).repeat(3));
    Ok(())
}

pub(super) async fn a_pause_takes_back_a_batch_that_is_filling(world: &World) -> Result<()> {
    let Some(bus) = bus_with(world, Capability::FlowControl).await? else { return Ok(()) };
    let seen = batches(bus.queue("q"), (4, NEVER), |_| Ok(())).await?;
    publish(&bus, "a", 0..3).await?;
    until(&bus, "q", |queue| queue.in_flight == 3).await?;
    bus.pause("q").await?;
    until(&bus, "q", |queue| queue.ready == 3).await?;
    bus.resume("q").await?;
    publish(&bus, "a", 3..4).await?;
    assert_eq!(seen.at_least(1).await, [numbers(0..4)]);
    Ok(())
}

pub(super) async fn a_batch_fills_from_one_partition_or_many(world: &World) -> Result<()> {
    let Some(bus) = bus_with(world, Capability::Lanes).await? else { return Ok(()) };
    let queue = bus.queue("q").bind("a").partitions(16, PartitionBy::Key);
    let seen = batches(queue, (300, NEVER), |_| Ok(())).await?;
    let keyed =
        |number: u32| Outgoing::new("a", &number).key(if number < 300 { 0 } else { number % 50 });
    for first in [0, 300] {
        bus.publish_all((first..first + 300).map(keyed))
            .await
            .into_iter()
            .try_for_each(|it| it.map(drop))?;
        bus.idle().await?;
    }
    assert_eq!((seen.all().len(), &seen.all()[0]), (2, &numbers(0..300)));
    Ok(())
}

pub(super) async fn a_handler_can_fail_single_members_of_a_batch(world: &World) -> Result<()> {
    let bus = filled(world, 6).await?;
    let seen = batches(bus.queue("q").retry(quickly(3)), (6, millis(500)), |batch| {
        let failure = |it: &Message<u32>| match (it.body(), it.attempt()) {
            (1, _) => Some(HandlerError::from(permanent("bad row"))),
            (4, 1) => Some("locked".into()),
            _ => None,
        };
        Err(failed_members(
            batch.iter().enumerate().filter_map(|(place, it)| Some((place, failure(it)?))),
        )
        .into())
    });
    let seen = seen.await?;
    bus.idle().await?;
    assert_eq!((seen.all(), dead(&bus, "q").await?), (vec![numbers(0..6), vec![4]], vec![1]));
    assert_eq!(queue_stats(&bus, "q").await?.counters.acked, 5);
    Ok(())
}

pub(super) async fn a_batch_that_fails_is_retried_whole_and_in_order(world: &World) -> Result<()> {
    let bus = filled(world, 8).await?;
    let judge = |batch: &[Message<u32>]| {
        if has(batch, 0) && batch[0].attempt() < 3 { Err("down".into()) } else { Ok(()) }
    };
    let seen = batches(bus.queue("q").retry(quickly(3)), (4, NEVER), judge).await?;
    bus.idle().await?;
    assert_eq!(seen.all(), [0..4, 0..4, 0..4, 4..8].map(numbers));
    Ok(())
}

pub(super) async fn one_bad_member_of_a_batch_takes_no_neighbour_with_it(
    world: &World,
) -> Result<()> {
    let stored = world.has(Capability::Scheduling).await?.then(|| Retry::ladder([millis(1)]));
    for retry in [quickly(2)].into_iter().chain(stored) {
        let bus = filled(world, 64).await?;
        let judge = |batch: &[Message<u32>]| {
            assert!(!has(batch, 50), "it panics");
            if has(batch, 7) { Err("bad row".into()) } else { Ok(()) }
        };
        bus.publish("a", "no number").await?;
        batches(bus.queue("q").retry(retry), (65, millis(50)), judge).await?;
        let stats = until(&bus, "q", |queue| queue.bytes == 0).await?;
        let letters = bus.dead_letters("q").list(100).await?;
        let numbers = Vec::from_iter(letters.iter().map(|it| it.message.decode::<u32>().ok()));
        assert_eq!((numbers, stats.counters.acked), (vec![None, Some(7), Some(50)], 62));
        bus.shutdown(NEVER).await?;
        world.bus().await?.delete("q").await?;
    }
    Ok(())
}

pub(super) async fn a_batch_that_is_split_keeps_its_order(world: &World) -> Result<()> {
    let bus = filled(world, 8).await?;
    let seen = batches(bus.queue("q").retry(quickly(3)), (8, millis(50)), |batch| {
        if has(batch, 7) {
            return Err(permanent("bad row").into());
        }
        if has(batch, 0) && batch[0].attempt() == 1 { Err("down".into()) } else { Ok(()) }
    });
    let seen = seen.await?;
    bus.idle().await?;
    let mut done: Vec<_> = seen.all().into_iter().filter(|batch| !batch.contains(&7)).collect();
    assert_eq!(done.remove(0)[0], 0, "the first of those failed");
    assert_eq!((done.concat(), dead(&bus, "q").await?), (numbers(0..7), vec![7]));
    Ok(())
}

pub(super) async fn what_expires_while_a_batch_fills_is_left_out(world: &World) -> Result<()> {
    let Some(bus) = bus_with(world, Capability::Scheduling).await? else { return Ok(()) };
    let seen = batches(bus.queue("q").bind("a"), (10, millis(600)), |_| Ok(())).await?;
    bus.publish("a", &0).ttl(millis(300)).await?;
    bus.publish("a", &1).await?;
    bus.idle().await?;
    assert_eq!((seen.all(), queue_stats(&bus, "q").await?.counters.expired), (vec![vec![1]], 1));
    Ok(())
}

pub(super) async fn handlers_that_make_no_sense_are_refused(world: &World) -> Result<()> {
    let (bus, invalid) = (world.bus().await?, ErrorKind::InvalidInput);
    let (queue, one) = (|| bus.queue("q"), |_: Message| async { Ok(()) });
    refusal(queue().start().await, invalid, "add one with `on`");
    refusal(queue().on("a", one).handle(one).await, invalid, "end with `start`");
    refusal(queue().on("a", one).declare().await, invalid, "govern a handler");
    refusal(queue().on("a".repeat(300), one).start().await, ErrorKind::TooLarge, "255");
    refusal(batches(queue(), (0, NEVER), |_| Ok(())).await, invalid, "choose 1 to");
    refusal(batches(queue().prefetch(5), (6, NEVER), |_| Ok(())).await, invalid, "never fill");
    refusal(
        batches(queue().concurrency(2), (6, NEVER), |_| Ok(())).await,
        invalid,
        "one at a time",
    );
    assert!(bus.stats().await?.queues.is_empty());
    Ok(())
}

pub(super) async fn a_hook_adds_headers_to_every_publish(world: &World) -> Result<()> {
    let bus = world.bus().await?;
    bus.queue("q").bind("#").declare().await?;
    bus.on_publish(|topic, headers| {
        headers.entry("via".into()).or_insert(topic.to_string());
    });
    bus.publish("a", &0).await?;
    bus.publish("b", &0).header("via", "own").await?;
    publish(&bus, "c", 0..1).await?;
    let waiting = bus.peek("q", 3).await?;
    assert_eq!(
        Vec::from_iter(waiting.iter().map(|it| it.header("via"))),
        ["a", "own", "c"].map(Some)
    );
    Ok(())
}

pub(super) async fn health_names_the_subscriptions_that_have_ended(world: &World) -> Result<()> {
    let bus = world.bus().await?;
    let subscribe = || bus.queue("q").bind("a").handle(|_: Message| async { Ok(()) });
    subscribe().await?.unsubscribe().await?;
    let subscription = subscribe().await?;
    assert!(bus.health().is_ready());

    world.bus().await?.delete("q").await?;
    refusal(subscription.finished().await, ErrorKind::NotFound, "q");
    let health = bus.health();
    let ended =
        Vec::from_iter(health.ended.iter().map(|(queue, cause)| (queue.as_str(), cause.kind())));
    assert_eq!((ended, health.is_ready()), (vec![("q", ErrorKind::NotFound)], false));

    subscribe().await?;
    assert!(bus.health().is_ready(), "{:?}", bus.health());
    bus.shutdown(NEVER).await?;
    assert_eq!(bus.health().disconnected.map(|it| it.kind()), Some(ErrorKind::Closed));
    Ok(())
}
