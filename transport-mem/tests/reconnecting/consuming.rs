//! Subscriptions whose calls are lost on the way there or back.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result};
use dotroute_mem::{ErrorKind, Event, Message, QueueBuilder, Subscription};
use futures::StreamExt;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use crate::scripted::{Call, Fault, Scripted, TIMEOUT, publish, reconnected, settle};

const HANDLING: Duration = Duration::from_secs(1);

/// Each message's number and count of deliveries, in the order that the handler began them.
type Handled = Arc<Mutex<Vec<(u32, u32)>>>;

async fn handle(queue: QueueBuilder) -> dotroute_mem::Result<(Subscription, Handled)> {
    let handled = Handled::default();
    let handler = async |handled: Handled, message: Message<u32>| {
        handled.lock().push((*message.body(), message.deliveries()));
        sleep(HANDLING).await;
        anyhow::Ok(())
    };
    Ok((queue.prefetch(3).handle_with(Arc::clone(&handled), handler).await?, handled))
}

#[tokio::test(start_paused = true)]
async fn whichever_call_fails_each_message_is_handled_once_in_order() -> Result<()> {
    let refusal = Fault::Refuse(ErrorKind::Backend);
    for fault in [Fault::LoseRequest, Fault::LoseReply, refusal] {
        for seconds in 0..6 {
            let (bus, wire) = Scripted::start().await?;
            publish(&bus, &[1, 2, 3, 4, 5, 6]).await?;
            let (_, handled) = handle(bus.queue("jobs")).await?;
            sleep(HANDLING * seconds + HANDLING / 2).await;
            wire.script(Call::Trade, [fault; 2]);
            wire.script(Call::Consume, [fault]);
            bus.idle().await?;

            let once: Vec<_> = (1..=6).map(|number| (number, 1)).collect();
            assert_eq!(*handled.lock(), once, "{fault:?} after {seconds} s");
            assert_eq!(wire.times(Call::Consume).len(), 4, "{fault:?} after {seconds} s");
        }
    }
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_lapse_voids_the_running_handler_and_the_prefetch() -> Result<()> {
    let (bus, wire) = Scripted::start().await?;
    let (_, named) = handle(bus.queue("jobs")).await?;
    let (_, private) = handle(bus.subscribe("job")).await?;
    publish(&bus, &[1, 2, 3, 4]).await?;
    settle().await;

    wire.lapse().await?;
    assert_eq!(reconnected(&mut bus.events()).await, ["Disconnected", "Lapsed"]);
    assert_eq!(publish(&bus, &[5]).await?, [2]);
    bus.idle().await?;
    assert_eq!(*named.lock(), [(1, 1), (1, 2), (2, 2), (3, 2), (4, 1), (5, 1)]);
    assert_eq!(*private.lock(), [(1, 1), (5, 1)]);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn outcomes_that_waited_through_a_lapse_are_not_sent() -> Result<()> {
    let (bus, wire) = Scripted::start().await?;
    let (_, handled) = handle(bus.queue("jobs")).await?;
    publish(&bus, &[1, 2]).await?;
    sleep(HANDLING / 2).await;
    wire.script(Call::Trade, [Fault::Hang]);
    sleep(3 * HANDLING).await;

    wire.lapse().await?;
    bus.idle().await?;
    assert_eq!(*handled.lock(), [(1, 1), (2, 1), (1, 2), (2, 2)]);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn subscribing_through_lost_replies_makes_one_queue_and_one_consumer() -> Result<()> {
    let (bus, wire) = Scripted::start().await?;
    wire.script(Call::Declare, [Fault::LoseReply]);
    wire.script(Call::Consume, [Fault::LoseReply]);
    let (subscription, _) = handle(bus.subscribe("job")).await?;

    let stats = bus.stats().await?;
    let queue = stats.queue(subscription.queue()).context("the private queue is missing")?;
    assert_eq!((stats.queues.len(), queue.consumers.len()), (2, 1));
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_subscribe_that_times_out_leaves_no_private_queue() -> Result<()> {
    let (bus, wire) = Scripted::start().await?;
    wire.script(Call::Consume, [Fault::Hang]);
    let error = handle(bus.subscribe("job")).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Timeout);

    wire.cut();
    reconnected(&mut bus.events()).await;
    settle().await;
    assert_eq!(bus.stats().await?.queues.len(), 1);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn unsubscribing_through_lost_replies_ends_cleanly() -> Result<()> {
    for call in [Call::Declare, Call::Inspect, Call::Detach, Call::Manage] {
        let (bus, wire) = Scripted::start().await?;
        let (subscription, handled) = handle(bus.subscribe("job")).await?;
        publish(&bus, &[1, 2]).await?;
        wire.script(call, [Fault::LoseReply]);
        subscription.unsubscribe().await?;
        subscription.finished().await?;

        assert_eq!(wire.times(Call::Reconnect).len(), 1, "{call:?}");
        assert_eq!(*handled.lock(), [(1, 1), (2, 1)], "{call:?}");
        assert_eq!(bus.stats().await?.queues.len(), 1, "{call:?}");
    }
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn an_unsubscribe_that_times_out_goes_on_after_a_lapse() -> Result<()> {
    let (bus, wire) = Scripted::start().await?;
    let (subscription, _) = handle(bus.subscribe("job")).await?;
    wire.unplug().await;
    assert_eq!(subscription.unsubscribe().await.unwrap_err().kind(), ErrorKind::Timeout);

    wire.lapse().await?;
    wire.plug_in();
    subscription.finished().await?;
    assert_eq!(bus.stats().await?.queues.len(), 1);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_shutdown_with_no_connection_takes_two_seconds_more_at_most() -> Result<()> {
    let (bus, wire) = Scripted::start().await?;
    handle(bus.queue("jobs")).await?;
    wire.script(Call::Trade, [Fault::Hang]);
    wire.script(Call::Detach, [Fault::Hang]);
    settle().await;

    let began = Instant::now();
    assert!(bus.shutdown(TIMEOUT).await?.cut_off);
    assert_eq!(began.elapsed(), TIMEOUT + Duration::from_secs(2));
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_shutdown_that_is_cut_off_announces_no_failed_subscription() -> Result<()> {
    let (bus, wire) = Scripted::start().await?;
    handle(bus.queue("jobs")).await?;
    handle(bus.subscribe("job")).await?;
    wire.unplug().await;

    let events = bus.events();
    assert!(bus.shutdown(TIMEOUT).await?.cut_off);
    let events: Vec<_> = events.collect().await;
    assert!(!events.iter().any(|it| matches!(it, Event::SubscriptionFailed { .. })), "{events:?}");
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_busy_backend_has_until_the_deadline_to_end_the_session() -> Result<()> {
    let (bus, wire) = Scripted::start().await?;
    wire.script(Call::Detach, [Fault::Delay(TIMEOUT / 2)]);
    assert!(bus.shutdown(TIMEOUT).await?.is_clean());

    let (bus, wire) = Scripted::start().await?;
    wire.script(Call::Detach, [Fault::Hang]);
    let began = Instant::now();
    let (patient, hurried) = tokio::join!(biased; bus.shutdown(TIMEOUT), bus.shutdown(TIMEOUT / 2));
    assert!(patient?.cut_off && hurried?.cut_off);
    assert_eq!(began.elapsed(), TIMEOUT / 2);
    Ok(())
}
