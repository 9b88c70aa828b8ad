//! What becomes of messages that cannot be handled.

use std::time::{Duration, SystemTime};

use super::world::*;
use crate::{Bus, Bytes, ContentType, Event, HandlerResult, Message, Result, permanent};

async fn dead_numbers(bus: &Bus, queue: impl AsRef<str>) -> Result<Vec<(u64, u32)>> {
    let letters = bus.dead_letters(queue).list(usize::MAX).await?;
    letters.iter().map(|letter| Ok((letter.id, letter.message.decode()?))).collect()
}

/// Leaves these numbers as dead letters of the queue `q`, with no consumer.
async fn make_dead_letters(bus: &Bus, range: std::ops::Range<u32>) -> Result<()> {
    let failing = fail_all(bus.queue("q").bind("a")).await?;
    publish(bus, "a", range).await?;
    bus.idle().await?;
    failing.unsubscribe().await?;
    failing.finished().await
}

pub(super) async fn garbage_is_a_dead_letter_at_once(world: &World) -> Result<()> {
    let bus = world.bus().await?;
    let (mut events, garbage) = (bus.events(), Bytes::from_static(b"\xc1garbage\0"));
    let seen = record(bus.queue("q").bind("a")).await?;
    bus.publish("a", &1).await?;
    bus.publish("a", (ContentType::MESSAGE_PACK, garbage.clone()))
        .id("bad")
        .header("from", "test")
        .await?;
    bus.publish("a", &2).await?;
    bus.idle().await?;
    assert_eq!(seen.all(), [1, 2]);
    let dead = bus.dead_letters("q").list(10).await?;
    let [letter] = &dead[..] else { panic!("expected one dead letter: {dead:?}") };
    assert_eq!((letter.message.payload(), letter.message.header("from")), (&garbage, Some("test")));
    assert!(letter.failure.attempts == 1 && letter.failure.reason.contains("as u32"), "{letter:?}");
    let id_of = |event| if let Event::DeadLetter { id, .. } = event { Some(id) } else { None };
    assert_eq!(event(&mut events, id_of).await.to_string(), "bad");
    Ok(())
}

pub(super) async fn a_dead_letter_tells_the_whole_story(world: &World) -> Result<()> {
    #[derive(Debug, thiserror::Error)]
    #[error("charging")]
    struct Charging(#[source] std::num::ParseIntError);

    async fn fail(message: Message<u32>) -> HandlerResult {
        match message.body() {
            0 => "x".parse::<u8>().map(drop).map_err(Charging)?,
            1 => Err(permanent("expired card"))?,
            2 => Err("é".repeat(100_000))?,
            _ => std::future::pending().await,
        }
        Ok(())
    }
    let bus = world.bus().await?;
    bus.queue("q").bind("a").retry(quickly(3)).timeout(millis(20)).handle(fail).await?;
    publish(&bus, "a", 0..4).await?;
    bus.idle().await?;
    let dead = bus.dead_letters("q").list(10).await?;
    let stories: Vec<_> =
        dead.iter().map(|letter| (&*letter.failure.reason, letter.failure.attempts)).collect();
    let cut = "é".repeat(crate::limits::REASON_BYTES / 2);
    let expected = [
        ("charging: invalid digit found in string", 3),
        ("expired card", 1),
        (&cut, 3),
        ("the handler timed out after 20ms", 3),
    ];
    assert_eq!(stories, expected);
    let slack = Duration::from_secs(600);
    assert!((SystemTime::now() - slack..SystemTime::now() + slack).contains(&dead[0].time()));
    Ok(())
}

pub(super) async fn a_redrive_reaches_its_own_queue_alone(world: &World) -> Result<()> {
    async fn fail_thrice(runs: Seen<u32>, message: Message<u32>) -> HandlerResult {
        runs.push(message.attempt());
        if runs.all().len() <= 3 { Err("down".into()) } else { Ok(()) }
    }
    let (bus, runs) = (world.bus().await?, Seen::new());
    let healthy = record(bus.queue("healthy").bind("a")).await?;
    bus.queue("q").bind("a").retry(quickly(3)).handle_with(runs.clone(), fail_thrice).await?;
    bus.publish("a", &7).await?;
    bus.idle().await?;
    assert_eq!(world.bus().await?.dead_letters("q").redrive_all().await?, 1);
    bus.idle().await?;
    assert_eq!((runs.all(), healthy.all()), (vec![1, 2, 3, 1], vec![7]));
    let queue = queue_stats(&bus, "q").await?;
    assert_eq!((queue.dead, queue.counters.dead_lettered, queue.counters.redriven), (0, 1, 1));
    Ok(())
}

pub(super) async fn dead_letters_keep_their_ids(world: &World) -> Result<()> {
    let bus = world.bus().await?;
    make_dead_letters(&bus, 10..15).await?;
    let dead = bus.dead_letters("q");
    publish(&bus, "a", 0..1).await?;
    assert_eq!(dead.redrive([4, 2, 2, 99]).await?, 2);
    assert_eq!(dead.purge([1, 2]).await?, 1);
    assert_eq!(dead.purge([]).await?, 0);
    assert_eq!(waiting(&bus, "q").await?, [0, 11, 13]);
    assert_eq!(dead_numbers(&bus, "q").await?, [(3, 12), (5, 14)]);
    assert_eq!(dead.list_after(3, 1).await?[0].id, 5);
    assert!(dead.list(0).await?.is_empty() && dead.list_after(u64::MAX, 1).await?.is_empty());
    assert_eq!(dead.purge_all().await?, 2);
    make_dead_letters(&bus, 0..0).await?;
    assert_eq!(dead_numbers(&bus, "q").await?, [(6, 0), (7, 11), (8, 13)]);
    Ok(())
}

pub(super) async fn a_redrive_stops_where_the_room_ends(world: &World) -> Result<()> {
    let bus = world.bus().await?;
    make_dead_letters(&bus, 0..2_500).await?;
    assert_eq!(dead_numbers(&bus, "q").await?.len(), 2_500);
    bus.queue("q").capacity(2_400).declare().await?;
    assert_eq!(bus.dead_letters("q").redrive_all().await?, 2_400);
    assert_eq!(bus.dead_letters("q").redrive_all().await?, 0);
    assert_eq!(waiting(&bus, "q").await?, numbers(0..2_400));
    assert_eq!(queue_stats(&bus, "q").await?.dead, 100);
    Ok(())
}

pub(super) async fn dead_letters_are_bounded(world: &World) -> Result<()> {
    let bus = world.bus().await?;
    bus.queue("q").capacity(3).declare().await?;
    make_dead_letters(&bus, 0..3).await?;
    make_dead_letters(&bus, 3..5).await?;
    assert_eq!(dead_numbers(&bus, "q").await?, [(3, 2), (4, 3), (5, 4)]);
    assert_eq!(queue_stats(&bus, "q").await?.counters.dead_dropped, 2);

    let private = fail_all(bus.subscribe("b")).await?;
    publish(&bus, "b", 0..1_010).await?;
    bus.idle().await?;
    let queue = queue_stats(&bus, private.queue()).await?;
    assert_eq!((queue.dead, queue.counters.dead_dropped), (1_000, 10));
    Ok(())
}

pub(super) async fn a_long_redrive_keeps_order_and_ends(world: &World) -> Result<()> {
    const COUNT: u32 = 9_000;
    let bus = world.bus().await?;
    let mut stream = bus.queue("q").bind("a").stream::<u32>().await?;
    publish(&bus, "a", 0..COUNT).await?;
    for _ in 0..COUNT {
        next(&mut stream).await?.reject("no");
    }
    drop(stream);
    until(&bus, "q", |queue| queue.dead == u64::from(COUNT) && queue.consumers.is_empty()).await?;
    assert_eq!(bus.dead_letters("q").redrive_all().await?, u64::from(COUNT));
    assert_eq!(waiting(&bus, "q").await?, numbers(0..COUNT));
    Ok(())
}
