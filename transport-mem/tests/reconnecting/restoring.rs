//! Making a new connection, and declaring again what was lost with the old one.

use std::time::Duration;

use anyhow::{Context, Result};
use dotroute_mem::{ErrorKind, Message, limits::RECONNECT_PERIOD};
use tokio::time::{Instant, sleep};

use crate::scripted::{Call, Fault, Scripted, TIMEOUT, publish, reconnected, settle};

const MINUTE: Duration = Duration::from_secs(60);

async fn ignore(_: Message) -> dotroute_mem::HandlerResult {
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn attempts_begin_at_once_and_slow_to_the_reconnect_period() -> Result<()> {
    let (bus, wire) = Scripted::start().await?;
    let (mut events, began) = (bus.events(), Instant::now());
    wire.unplug().await;
    sleep(MINUTE).await;
    wire.plug_in();
    assert_eq!(reconnected(&mut events).await, ["Disconnected"]);

    let times = wire.times(Call::Reconnect);
    let pauses: Vec<_> = times.windows(2).map(|pair| pair[1] - pair[0]).collect();
    assert!(times[0] - began < RECONNECT_PERIOD / 10);
    assert!(pauses.iter().all(|pause| *pause <= RECONNECT_PERIOD), "{pauses:?}");
    assert!(pauses[6..].iter().all(|pause| *pause >= RECONNECT_PERIOD / 2), "{pauses:?}");
    assert_eq!(wire.times(Call::Declare), []);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn connections_that_break_at_once_back_off_until_one_lasts() -> Result<()> {
    let (bus, wire) = Scripted::start().await?;
    let mut events = bus.events();
    let mut time_a_reconnect = async || {
        let began = Instant::now();
        wire.cut();
        reconnected(&mut events).await;
        began.elapsed()
    };
    for _ in 0..8 {
        time_a_reconnect().await;
    }
    assert!(time_a_reconnect().await >= RECONNECT_PERIOD / 2);
    sleep(MINUTE).await;
    assert!(time_a_reconnect().await < RECONNECT_PERIOD / 10);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_lapse_restores_private_queues_and_no_others() -> Result<()> {
    let (bus, wire) = Scripted::start().await?;
    let private = bus.subscribe("job").handle(ignore).await?;
    wire.operator()?.unbind("jobs", "job").await?;
    wire.lapse().await?;
    reconnected(&mut bus.events()).await;

    let routes = bus.route("job").await?;
    assert_eq!(Vec::from_iter(routes.iter().map(|route| &route.queue)), [private.queue()]);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_queue_whose_deletion_lost_its_answer_stays_deleted() -> Result<()> {
    let (bus, wire) = Scripted::start().await?;
    bus.queue("deleted").bind("job").declare().await?;
    wire.script(Call::Manage, [Fault::LoseReply]);
    assert_eq!(bus.delete("deleted").await.unwrap_err().kind(), ErrorKind::Disconnected);
    assert_eq!(bus.delete("deleted").await.unwrap_err().kind(), ErrorKind::NotFound);

    wire.lose_state()?;
    reconnected(&mut bus.events()).await;
    assert!(bus.stats().await?.queue("deleted").is_none());
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn lost_state_restores_queues_as_this_bus_left_them() -> Result<()> {
    let (bus, wire) = Scripted::start().await?;
    bus.queue("jobs").bind("mistake").capacity(7).declare().await?;
    bus.unbind("jobs", "mistake").await?;
    bus.queue("deleted").bind("job").declare().await?;
    bus.delete("deleted").await?;
    bus.subscribe("job").handle(ignore).await?;
    let ended = bus.subscribe("job").handle(ignore).await?;
    ended.unsubscribe().await?;
    ended.finished().await?;
    let queues = async || {
        let queues = bus.stats().await?.queues.into_iter();
        anyhow::Ok(Vec::from_iter(queues.map(|queue| (queue.name, queue.spec))))
    };
    let before = queues().await?;

    wire.lose_state()?;
    assert_eq!(reconnected(&mut bus.events()).await, ["Disconnected", "StateLost"]);
    assert_eq!((before.len(), queues().await?), (2, before));
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn lost_state_restores_a_queue_that_has_no_binding() -> Result<()> {
    let (bus, wire) = Scripted::start().await?;
    bus.queue("inbox").exact().handle(ignore).await?;
    wire.lose_state()?;
    reconnected(&mut bus.events()).await;

    bus.publish("job", &1).to_queue("inbox").await?;
    bus.idle().await?;
    assert_eq!(bus.stats().await?.queue("inbox").context("no inbox")?.counters.acked, 1);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_restore_that_fails_is_repeated_and_its_news_kept() -> Result<()> {
    let full = Fault::Refuse(ErrorKind::BackendFull);
    for fault in [Fault::LoseRequest, Fault::LoseReply, Fault::Hang, full] {
        let (bus, wire) = Scripted::start().await?;
        bus.subscribe("job").handle(ignore).await?;
        wire.script(Call::Declare, [fault; 2]);
        wire.lose_state()?;

        let events = reconnected(&mut bus.events()).await;
        assert_eq!(events, ["Disconnected", "StateLost"], "{fault:?}");
        assert_eq!(publish(&bus, &[1]).await?, [2], "{fault:?}");
    }
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_lapse_during_a_restore_does_not_hide_lost_state() -> Result<()> {
    let (bus, wire) = Scripted::start().await?;
    let mut events = bus.events();
    wire.script(Call::Declare, [Fault::Hang]);
    wire.lose_state()?;
    sleep(TIMEOUT / 2).await;
    wire.lapse().await?;

    assert_eq!(reconnected(&mut events).await, ["Disconnected", "StateLost"]);
    assert_eq!(publish(&bus, &[1]).await?, [1]);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_queue_that_cannot_be_restored_ends_its_subscription_and_no_other() -> Result<()> {
    let (bus, wire) = Scripted::start().await?;
    let refused = bus.queue("jobs").handle(ignore).await?;
    bus.subscribe("job").handle(ignore).await?;
    wire.script(Call::Declare, [Fault::Refuse(ErrorKind::Unauthorized)]);
    wire.lose_state()?;

    let error = refused.finished().await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::NotFound);
    assert_eq!(publish(&bus, &[1]).await?, [1]);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn calls_that_time_out_offline_name_the_latest_cause() -> Result<()> {
    let (bus, wire) = Scripted::start().await?;
    wire.script(Call::Reconnect, [Fault::Refuse(ErrorKind::Unauthorized); 100]);
    wire.cut();
    settle().await;

    let began = Instant::now();
    let errors = tokio::join!(
        async { bus.stats().await.unwrap_err() },
        async { bus.idle().await.unwrap_err() },
        async { bus.purge("jobs").await.unwrap_err() },
        async { bus.queue("new").bind("job").declare().await.unwrap_err() },
        async { bus.subscribe("job").handle(ignore).await.unwrap_err() },
    );
    assert_eq!(began.elapsed(), TIMEOUT);
    for error in <[_; 5]>::from(errors) {
        assert_eq!(error.kind(), ErrorKind::Timeout);
        assert!(error.to_string().contains("the backend says no"), "{error}");
    }
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_query_is_asked_again_but_a_command_is_not() -> Result<()> {
    let (bus, wire) = Scripted::start().await?;
    wire.script(Call::Inspect, [Fault::LoseReply]);
    assert_eq!(bus.route("job").await?.len(), 1);

    wire.script(Call::Manage, [Fault::LoseReply]);
    let error = bus.purge("jobs").await.unwrap_err();
    assert!(error.to_string().contains("may have been carried out"), "{error}");
    sleep(MINUTE).await;
    assert_eq!(wire.times(Call::Manage).len(), 1);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_bus_that_is_dropped_offline_stops_trying() -> Result<()> {
    let (bus, wire) = Scripted::start().await?;
    wire.unplug().await;
    sleep(MINUTE).await;
    drop(bus);
    let attempts = wire.times(Call::Reconnect).len();
    sleep(MINUTE).await;
    assert_eq!(wire.times(Call::Reconnect).len(), attempts);
    Ok(())
}
