//! Preconditions, labels, temporary queues, single messages, requeuing and shared records.

use super::world::*;
use crate::{
    Bus, DeleteIf, ErrorKind, Failure, Precondition, Result, limits, transport::Capability,
};

/// A client, if the backend has [`Capability::Lifecycle`]. If not, this checks the refusals.
async fn capable_bus(world: &World) -> Result<Option<Bus>> {
    let bus = world.bus().await?;
    if world.has(Capability::Lifecycle).await? {
        return Ok(Some(bus));
    }
    let queue = || bus.queue("q").bind("a");
    for result in [
        queue().label("team", "till").declare().await,
        queue().exclusive(true).declare().await,
        queue().auto_delete(true).declare().await,
        queue().delivery_limit(3).declare().await,
        queue().only_if(Precondition::NewOrEqual).declare().await,
        bus.queue_stats("q").await.map(drop),
        bus.delete_if("q", DeleteIf::Empty).await.map(drop),
    ] {
        refusal(result, ErrorKind::Unsupported, "does not support");
    }
    assert!(bus.stats().await?.queues.is_empty());
    Ok(None)
}

pub(crate) async fn a_declaration_can_have_a_precondition(world: &World) -> Result<()> {
    let Some(bus) = capable_bus(world).await? else { return Ok(()) };
    let existing = || bus.queue("q").only_if(Precondition::Exists);
    let equal = || bus.queue("q").only_if(Precondition::NewOrEqual);
    refusal(existing().bind("a").declare().await, ErrorKind::NotFound, "no queue");
    refusal(bus.queue_stats("q").await, ErrorKind::NotFound, "no queue");

    equal().capacity(5).label("team", "till").declare().await?;
    equal().capacity(5).bind("a").declare().await?;
    for other in [equal().capacity(6), equal().label("team", "shop"), equal().max_bytes(9)] {
        refusal(other.bind("b").declare().await, ErrorKind::InvalidInput, "other options");
    }
    existing().label("tier", "1").declare().await?;
    let long = "x".repeat(limits::LABEL_BYTES);
    refusal(existing().label("note", long).declare().await, ErrorKind::TooLarge, "labels");

    publish(&bus, "a", 0..2).await?;
    let stats = bus.queue_stats("q").await?;
    assert_eq!((stats.ready, stats.spec.capacity(), stats.spec.bindings.len()), (2, 5, 1));
    assert_eq!(Vec::from_iter(stats.spec.labels.values()), ["till", "1"]);
    assert_eq!(stats.spec, queue_stats(&bus, "q").await?.spec);
    Ok(())
}

pub(crate) async fn an_exclusive_queue_is_its_makers_and_goes_with_it(world: &World) -> Result<()> {
    let Some(other) = capable_bus(world).await? else { return Ok(()) };
    let owner = world.bus().await?;
    owner.queue("q").bind("a").exclusive(true).declare().await?;
    refusal(other.queue("q").bind("b").declare().await, ErrorKind::Unauthorized, "another");
    refusal(other.queue("q").take().await, ErrorKind::Unauthorized, "another");
    refusal(owner.queue("q").exclusive(false).declare().await, ErrorKind::InvalidInput, "start");

    let first = record_gated(owner.queue("q")).await?;
    first.subscription.unsubscribe().await?;
    publish(&other, "a", 0..2).await?;
    assert_eq!(record(owner.queue("q")).await?.at_least(2).await, [0, 1]);
    owner.shutdown(millis(60_000)).await?;
    refusal(other.queue_stats("q").await, ErrorKind::NotFound, "no queue");
    Ok(())
}

pub(crate) async fn an_auto_delete_queue_goes_with_its_last_consumer(world: &World) -> Result<()> {
    let Some(bus) = capable_bus(world).await? else { return Ok(()) };
    bus.queue("q").bind("a").auto_delete(true).declare().await?;
    publish(&bus, "a", 0..1).await?;
    let taken = bus.queue("q").take().await?.expect("a message is ready");
    let taker = taken.subscription();
    taken.ack();
    taker.finished().await?;

    let other = world.bus().await?;
    let first = record_gated(bus.queue("q")).await?;
    record(other.queue("q")).await?;
    first.subscription.unsubscribe().await?;
    assert_eq!(bus.queue_stats("q").await?.consumers.len(), 1);
    other.shutdown(millis(60_000)).await?;
    refusal(bus.queue_stats("q").await, ErrorKind::NotFound, "no queue");

    // A session that ends with its consumer attached.
    let transport = world.transport().await?;
    bus.queue("q").auto_delete(true).declare().await?;
    transport.consume(&crate::transport::ConsumerSpec::new("q".parse()?, 1, "c")).await?;
    transport.close().await?;
    refusal(bus.queue_stats("q").await, ErrorKind::NotFound, "no queue");
    Ok(())
}

pub(crate) async fn a_queue_is_deleted_only_if_the_condition_holds(world: &World) -> Result<()> {
    let Some(bus) = capable_bus(world).await? else { return Ok(()) };
    let reader = bus.queue("q").bind("a").prefetch(1).stream::<u32>().await?;
    publish(&bus, "a", 0..2).await?;
    refusal(bus.delete_if("q", DeleteIf::Unused).await, ErrorKind::InvalidInput, "consumers");
    refusal(bus.delete_if("q", DeleteIf::Empty).await, ErrorKind::InvalidInput, "messages");
    reader.subscription().unsubscribe().await?;
    let both = bus.delete_if("q", DeleteIf::UnusedAndEmpty).await;
    refusal(both, ErrorKind::InvalidInput, "messages");
    let _taken = bus.queue("q").take().await?;
    assert_eq!(bus.delete_if("q", DeleteIf::Unused).await?, 2);

    record(bus.queue("r").bind("b")).await?;
    assert_eq!(bus.delete_if("r", DeleteIf::Empty).await?, 0);
    refusal(bus.delete_if("r", DeleteIf::Empty).await, ErrorKind::NotFound, "no queue");
    Ok(())
}

pub(crate) async fn one_message_can_be_taken_and_its_outcome_awaited(world: &World) -> Result<()> {
    let bus = world.bus().await?;
    refusal(bus.queue("q").take().await, ErrorKind::NotFound, "no queue");
    assert!(bus.queue("q").bind("a").take().await?.is_none());
    until(&bus, "q", |queue| queue.consumers.is_empty()).await?;
    publish(&bus, "a", 0..3).await?;
    let mut taken = Vec::new();
    for number in 0..2 {
        taken.push(bus.queue("q").take().await?.expect("a message is ready"));
        assert_eq!(taken[number].decode::<usize>()?, number);
    }
    assert_eq!(waiting(&bus, "q").await?, [2]);
    for delivery in taken {
        let taker = delivery.subscription();
        delivery.ack();
        taker.flush().await?;
    }
    let stats = queue_stats(&bus, "q").await?;
    assert_eq!((stats.counters.acked, stats.consumers.len()), (2, 0));
    Ok(())
}

pub(crate) async fn a_prefetch_can_change_while_it_is_in_use(world: &World) -> Result<()> {
    let bus = world.bus().await?;
    let mut reader = bus.queue("q").bind("a").prefetch(1).stream::<u32>().await?;
    let subscription = reader.subscription().clone();
    refusal(subscription.set_prefetch(0), ErrorKind::InvalidInput, "prefetch");
    publish(&bus, "a", 0..9).await?;
    let first = next(&mut reader).await?;
    subscription.set_prefetch(3)?;
    let held = [first, next(&mut reader).await?, next(&mut reader).await?];
    subscription.set_prefetch(1)?;
    let [first, second, _third] = held;
    first.ack();
    second.ack();
    subscription.flush().await?;
    let stats = queue_stats(&bus, "q").await?;
    assert_eq!((stats.counters.acked, stats.in_flight, stats.ready), (2, 1, 6));
    Ok(())
}

pub(crate) async fn requeued_messages_are_marked_and_with_a_limit_no_suspects(
    world: &World,
) -> Result<()> {
    let Some(bus) = capable_bus(world).await? else { return Ok(()) };
    refusal(bus.queue("q").delivery_limit(0).declare().await, ErrorKind::InvalidInput, "limit");
    let limit = limits::MAX_DELIVERIES + 2;
    let mut reader =
        bus.queue("q").bind("a").delivery_limit(limit).prefetch(5).stream::<u32>().await?;
    publish(&bus, "a", 0..3).await?;
    for delivery in 1..=limit {
        until(&bus, "q", |queue| queue.in_flight == 3).await?;
        let held = [next(&mut reader).await?, next(&mut reader).await?, next(&mut reader).await?];
        let seen = Vec::from_iter(held.iter().map(|it| (*it.body(), it.deliveries())));
        assert_eq!(sorted(seen.iter().map(|it| it.0).collect()), [0, 1, 2]);
        assert!(seen.iter().all(|it| it.1 == delivery), "{seen:?} on delivery {delivery}");
        held.into_iter().for_each(|it| it.requeue());
        reader.subscription().flush().await?;
    }
    let letters = bus.dead_letters("q").list(9).await?;
    let failures = Vec::from_iter(letters.into_iter().map(|it| it.failure));
    assert_eq!(failures, [(); 3].map(|()| Failure::exhausted(limit)));
    Ok(())
}

pub(crate) async fn dead_letters_can_have_bounds_of_their_own(world: &World) -> Result<()> {
    let Some(bus) = capable_bus(world).await? else { return Ok(()) };
    for (name, letters, bytes, kept) in [("more", 3, 9_999, 3), ("small", 3, 1, 1)] {
        bus.queue(name).bind(name).capacity(1).keep_dead_letters(letters, bytes).declare().await?;
        for number in 0..4 {
            publish(&bus, name, number..number + 1).await?;
            bus.queue(name).take().await?.expect("a message is ready").reject("no");
            until(&bus, name, |queue| queue.in_flight == 0).await?;
        }
        let stats = bus.queue_stats(name).await?;
        assert_eq!((stats.dead, stats.counters.dead_dropped), (kept, 4 - kept));
    }
    Ok(())
}

pub(crate) async fn a_shared_record_changes_only_as_expected(world: &World) -> Result<()> {
    let (bus, other) = (world.bus().await?, world.bus().await?);
    if !world.has(Capability::Records).await? {
        refusal(bus.record("k").await, ErrorKind::Unsupported, "does not support");
        refusal(bus.swap_record("k", None, Some("1")).await, ErrorKind::Unsupported, "records");
        return Ok(());
    }
    let (one, two) =
        (bus.swap_record("k", None, Some("1")), other.swap_record("k", None, Some("2")));
    let (first, second) = tokio::try_join!(one, two)?;
    let value = if first { "1" } else { "2" };
    assert_eq!((first, other.record("k").await?.as_deref()), (!second, Some(value)));
    assert_eq!(world.neighbour().await?.record("k").await?, None);

    assert!(!bus.swap_record("k", Some(""), None).await?);
    assert!(bus.swap_record("k", Some(value), Some("")).await?);
    assert!(!bus.swap_record("k", None, None).await?, "an empty value is a value");
    assert!(bus.swap_record("é \"*", None, Some("\n")).await?);
    assert_eq!(Vec::from_iter(other.records().await?.into_values()), ["", "\n"]);
    assert!(bus.swap_record("k", Some(""), None).await?);
    assert_eq!((bus.record("k").await?, bus.records().await?.len()), (None, 1));

    let long = "x".repeat(limits::NAME_BYTES + 1);
    refusal(bus.swap_record("k", None, Some(&long)).await, ErrorKind::TooLarge, "value");
    refusal(bus.record("").await, ErrorKind::InvalidInput, "empty");
    Ok(())
}
