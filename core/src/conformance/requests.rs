//! Requests and their replies.

use std::time::Duration;

use futures::{FutureExt, future::try_join_all};

use super::world::{Gate, Seen, World, millis, next, patiently, quickly, refusal, until};
use crate::{
    Bus, ErrorKind, HandlerError, Json, Message, Outgoing, Overflow, Result, transport::Capability,
};

async fn double(number: Message<u32>) -> Result<u32, HandlerError> {
    Ok(2 * number.body())
}

/// A request expires, so a backend that keeps no time must refuse it.
async fn is_refused(world: &World) -> Result<bool> {
    let is_refused = !world.has(Capability::Scheduling).await?;
    if is_refused {
        refusal(world.bus().await?.request::<u32>("a", &1).await, ErrorKind::Unsupported, "expiry");
    }
    Ok(is_refused)
}

pub(super) async fn each_request_gets_its_own_reply(world: &World) -> Result<()> {
    if is_refused(world).await? {
        return Ok(());
    }
    let askers = [world.bus().await?, world.bus().await?];
    let repliers = [world.bus().await?, world.bus().await?];
    for replier in &repliers {
        replier.queue("q").bind("double").concurrency(4).reply(double).await?;
    }
    let ask =
        async |number: u32| askers[number as usize % 2].request::<u32>("double", &number).await;
    let replies = try_join_all((0..300).map(ask)).await?;
    assert!(replies.iter().map(|it| *it.body()).eq((0..600).step_by(2)));
    assert!(askers[0].request::<u32>("double", Json(1)).await?.content_type().is_json());

    // A client may report its publishes late, but does so before it asks for stats.
    try_join_all(repliers.iter().chain(&askers).map(Bus::stats)).await?;
    let stats = askers[0].stats().await?;
    assert_eq!(stats.queues.iter().filter(|it| it.name.is_private()).count(), 2);
    assert_eq!((stats.published(), stats.unrouted()), (301, 0));
    askers[1].request::<u32>("double", &1).await?;
    assert!(askers[1].shutdown(Duration::from_secs(60)).await?.is_clean());
    assert_eq!(askers[0].stats().await?.queues.len(), 2);
    Ok(())
}

pub(super) async fn a_request_that_nobody_could_answer_fails_at_once(world: &World) -> Result<()> {
    if is_refused(world).await? {
        return Ok(());
    }
    let bus = world.bus().await?;
    let ask = || bus.request::<u32>("a", &1).timeout(Duration::from_secs(3_600));
    refusal(ask().await, ErrorKind::Unrouted, "\"a\"");
    bus.queue("watcher").bind("#").observer(true).declare().await?;
    bus.queue("strays").catch_unrouted(true).declare().await?;
    refusal(ask().await, ErrorKind::Unrouted, "\"a\"");
    refusal(ask().timeout(Duration::ZERO).await, ErrorKind::InvalidInput, "timeout");
    Ok(())
}

pub(super) async fn another_queue_that_is_full_fails_no_request(world: &World) -> Result<()> {
    if is_refused(world).await? {
        return Ok(());
    }
    let bus = world.bus().await?;
    bus.subscribe("double").reply(double).await?;
    for overflow in [Overflow::Reject, Overflow::Wait] {
        bus.queue("audit").bind("#").capacity(1).overflow(overflow).declare().await?;
        for number in 0..2 {
            assert_eq!(*bus.request::<u32>("double", &number).await?.body(), 2 * number);
        }
    }
    Ok(())
}

pub(super) async fn a_request_expires_at_its_timeout(world: &World) -> Result<()> {
    if is_refused(world).await? {
        return Ok(());
    }
    let bus = world.bus().await?;
    bus.queue("q").bind("a").declare().await?;
    refusal(
        bus.request::<u32>("a", &1).timeout(millis(500)).await,
        ErrorKind::Timeout,
        "no reply in 500ms",
    );
    until(&bus, "q", |queue| (queue.ready, queue.counters.expired) == (0, 1)).await.map(drop)
}

pub(super) async fn the_last_error_of_a_replier_comes_back(world: &World) -> Result<()> {
    if is_refused(world).await? {
        return Ok(());
    }
    let bus = world.bus().await?;
    let reply = |needs: Message<u32>| async move {
        let attempt = needs.attempt();
        if attempt < *needs.body() { Err(format!("down at {attempt}").into()) } else { Ok(attempt) }
    };
    world.bus().await?.queue("q").bind("a").retry(quickly(3)).reply(reply).await?;
    assert_eq!(*bus.request::<u32>("a", &3).await?.body(), 3);
    refusal(bus.request::<u32>("a", &4).await, ErrorKind::ReplierFailed, "down at 3");
    refusal(bus.request::<u32>("a", "text").await, ErrorKind::ReplierFailed, "cannot decode");
    refusal(bus.request::<String>("a", &1).await, ErrorKind::Codec, "String");
    until(&bus, "q", |queue| queue.dead == 2).await.map(drop)
}

pub(super) async fn late_replies_are_dropped_and_counted(world: &World) -> Result<()> {
    async fn slowly((seen, gate): (Seen<u32>, Gate), number: Message<u32>) -> Result<u32> {
        seen.push(*number.body());
        gate.pass().await;
        Ok(*number.body())
    }
    if is_refused(world).await? {
        return Ok(());
    }
    let (bus, gone, seen, gate) =
        (world.bus().await?, world.bus().await?, Seen::new(), Gate::default());
    let queue = world.bus().await?.queue("q").bind("a").concurrency(2);
    queue.reply_with((seen.clone(), gate.clone()), slowly).await?;
    tokio::select! {
        reply = bus.request::<u32>("a", &1) => panic!("the gate is shut: {reply:?}"),
        reply = gone.request::<u32>("a", &2) => panic!("the gate is shut: {reply:?}"),
        _ = seen.at_least(2) => {}
    }
    gone.shutdown(Duration::from_secs(60)).await?;
    gate.open();
    until(&bus, "q", |queue| queue.counters.acked == 2).await?;

    assert_eq!(*bus.request::<u32>("a", &3).await?.body(), 3);
    let stats = bus.stats().await?;
    assert_eq!((bus.late_replies(), stats.late_replies, stats.unrouted()), (1, 1, 0));
    Ok(())
}

pub(super) async fn any_client_can_take_part_in_a_request(world: &World) -> Result<()> {
    if is_refused(world).await? {
        return Ok(());
    }
    let (bus, other) = (world.bus().await?, world.bus().await?);
    let mut requests = other.subscribe("by-hand").stream::<u32>().await?;
    let answer = async {
        let request = next(&mut requests).await?;
        let reply = Outgoing::new("any", &5).header("correlation-id", request.id().to_string());
        other
            .publish_all([reply.to_queue(request.header("reply-to").expect("it says where"))])
            .await
            .remove(0)?;
        request.ack();
        Ok(())
    };
    let (reply, ()) = tokio::try_join!(bus.request::<u32>("by-hand", &1).into_future(), answer)?;
    assert_eq!(*reply.body(), 5);

    bus.subscribe("double").reply(double).await?;
    let mut replies = other.queue("replies").capacity(10).stream::<u32>().await?;
    other.publish("double", &3).await?;
    other.publish("double", &4).id("r-1").header("reply-to", "replies").await?;
    let reply = next(&mut replies).await?;
    assert_eq!((*reply.body(), reply.header("correlation-id")), (8, Some("r-1")));
    reply.ack();
    Ok(())
}

pub(super) async fn a_handler_can_finish_its_request_during_a_shutdown(
    world: &World,
) -> Result<()> {
    async fn ask((bus, seen, gate): (Bus, Seen<u32>, Gate), number: Message<u32>) -> Result<()> {
        seen.push(0);
        gate.pass().await;
        seen.push(bus.request("double", number.body()).await?.into_body());
        Ok(())
    }
    if is_refused(world).await? {
        return Ok(());
    }
    world.bus().await?.subscribe("double").reply(double).await?;
    let (bus, seen, gate) = (world.bus().await?, Seen::new(), Gate::default());
    bus.queue("q").bind("a").handle_with((bus.clone(), seen.clone(), gate.clone()), ask).await?;
    bus.publish("a", &4).await?;
    seen.at_least(1).await;
    assert!(bus.shutdown(Duration::from_secs(3_600)).now_or_never().is_none());
    gate.open();
    patiently("the shutdown", bus.shutdown(Duration::from_secs(3_600))).await?;
    assert_eq!(seen.all(), [0, 8]);
    Ok(())
}
