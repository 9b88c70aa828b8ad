//! A server that comes back with nothing.

use std::time::Duration;

use anyhow::Result;
use dotroute_core::{Overflow, limits::RECONNECT_PERIOD};
use futures::future::try_join_all;
use tokio::time::sleep;

use super::{
    Stage,
    call_log::{CallLog, calls},
    client::EventKind,
    stage::LONG_LIVENESS,
    workload::{JOB, JOBS, publish},
};
use crate::eventually;

/// The server restarts empty. A live client reports lost state once, its queues return with their
/// bindings and options, and it settles on one set of connections.
pub async fn queues_return_after_an_empty_restart(stage: &mut Stage) -> Result<()> {
    let mut client = stage.client(LONG_LIVENESS).await?;
    let call_logs = [CallLog::open(), CallLog::open()];
    let jobs = client.bus.queue(JOBS).bind(JOB).bind("other.#");
    call_logs[0].follow(jobs.capacity(500).overflow(Overflow::Wait)).await?;
    let private = call_logs[1].follow(client.bus.subscribe(JOB)).await?;
    let queues = [JOBS, private.queue().as_str()];
    publish(&client.bus, 0..10).await?;
    for queue in queues {
        stage.drained(queue, 10).await?;
    }
    let spec = stage.queue(JOBS).await?.spec;

    stage.server.restart_empty().await?;
    assert_eq!(client.come_back().await?, [EventKind::StateLost]);
    let connections = client.proxy.connections();
    publish(&client.bus, 10..20).await?;

    for (queue, call_log) in queues.iter().zip(&call_logs) {
        stage.drained(queue, 10).await?;
        assert_eq!(call_log.calls(), calls(0..20, 1), "in {queue}");
    }
    assert_eq!(stage.queue(JOBS).await?.spec, spec);
    assert_eq!((client.pending_events(), client.proxy.connections()), (vec![], connections));
    Ok(())
}

/// After an empty restart the publisher is back before the consumer. What it publishes until then
/// still reaches that one's queue.
pub async fn publishes_wait_for_other_clients_after_lost_state(stage: &mut Stage) -> Result<()> {
    let (mut publisher, mut consumer) =
        (stage.client(LONG_LIVENESS).await?, stage.client(LONG_LIVENESS).await?);
    let call_log = CallLog::open();
    call_log.follow(consumer.bus.queue(JOBS).bind(JOB)).await?;
    publish(&publisher.bus, 0..10).await?;
    stage.drained(JOBS, 10).await?;

    publisher.go_offline().await?;
    consumer.go_offline().await?;
    stage.server.restart_empty().await?;
    let bus = publisher.bus.clone();
    let returning = async {
        assert_eq!(publisher.come_back().await?, [EventKind::StateLost]);
        // Time for publishes that are not held to go astray.
        sleep(RECONNECT_PERIOD / 10).await;
        assert_eq!(consumer.come_back().await?, [EventKind::StateLost]);
        Ok(())
    };
    tokio::try_join!(publish(&bus, 10..20), returning)?;

    stage.drained(JOBS, 10).await?;
    assert_eq!(call_log.calls(), calls(0..20, 1));
    Ok(())
}

/// A consumer holds messages across an empty restart, after which the server may give new messages
/// the old ones' tags. It finishes the one that runs, forgets the rest, and handles all the new.
pub async fn outcomes_from_before_a_restart_settle_nothing_after_it(
    stage: &mut Stage,
) -> Result<()> {
    let (mut client, call_log) = (stage.client(LONG_LIVENESS).await?, CallLog::gated());
    call_log.follow(client.bus.queue(JOBS).bind(JOB).prefetch(10)).await?;
    stage.publish(0..5).await?;
    call_log.reach(1).await?;

    stage.server.restart_empty().await?;
    assert_eq!(client.come_back().await?, [EventKind::StateLost]);
    publish(&client.bus, 5..10).await?;
    stage.until(JOBS, "the new messages to be held", |queue| queue.in_flight == 5).await?;
    call_log.open_gate();

    stage.drained(JOBS, 5).await?;
    assert_eq!(call_log.calls(), [calls(0..1, 1), calls(5..10, 1)].concat());
    Ok(())
}

/// A client has so many queues, and so slow a link, that restoring takes it seconds. What another
/// publishes in that time reaches the last of them.
pub async fn publishes_wait_for_a_client_that_is_still_restoring(stage: &mut Stage) -> Result<()> {
    let mut owner = stage.client(LONG_LIVENESS).await?;
    let declare = |number| owner.bus.queue(format!("a{number}")).bind("x".repeat(250)).declare();
    try_join_all((0..1_000).map(declare)).await?;
    owner.bus.queue(JOBS).bind(JOB).declare().await?;
    owner.go_offline().await?;
    stage.server.restart_empty().await?;

    let newcomer = stage.client(LONG_LIVENESS).await?;
    owner.proxy.round_trip(Duration::from_millis(100));
    owner.proxy.bandwidth(200_000);
    let publishing = async {
        let has_begun = async || Ok(newcomer.bus.stats().await?.queue("a0").is_some());
        eventually("restoring to begin", has_begun).await?;
        publish(&newcomer.bus, 0..1).await
    };
    tokio::try_join!(owner.come_back(), publishing)?;
    assert_eq!(stage.backlog().await?, [0]);
    Ok(())
}

/// An operator removes a binding and a queue that a client declared. After an empty restart that
/// client brings back neither.
pub async fn what_an_operator_removed_is_not_restored(stage: &mut Stage) -> Result<()> {
    let mut client = stage.client("liveness=6s").await?;
    client.bus.queue(JOBS).bind(JOB).bind("mistake").declare().await?;
    client.bus.queue("retired").bind(JOB).declare().await?;
    stage.operator.unbind(JOBS, "mistake").await?;
    stage.operator.delete("retired").await?;
    let spec = stage.queue(JOBS).await?.spec;
    // Nothing shows when the client has heard. It is promised within about a second.
    sleep(3 * RECONNECT_PERIOD).await;

    stage.server.restart_empty().await?;
    assert_eq!(client.come_back().await?, [EventKind::StateLost]);
    let queues = client.bus.stats().await?.queues;
    assert_eq!(Vec::from_iter(queues.into_iter().map(|queue| queue.spec)), [spec]);
    Ok(())
}
