//! Outages that outlast the liveness limit, of a client that then returns.

use std::time::Duration;

use anyhow::Result;

use super::{
    Stage,
    call_log::{CallLog, calls},
    client::EventKind,
    remote::{PREFETCH, Role},
    stage::{LONG_LIVENESS, SHORT_LIVENESS},
    workload::{JOB, JOBS, publish},
};

/// A consumer that holds ten messages is cut off by a partition, and handles them unheard. They go
/// to another, marked as redelivered, and the first one's acknowledgements arrive late and count for
/// nothing.
pub async fn a_lapse_redelivers_and_ignores_late_outcomes(stage: &mut Stage) -> Result<()> {
    let (mut lapsing, successor) =
        (stage.client(SHORT_LIVENESS).await?, stage.client(LONG_LIVENESS).await?);
    let (early, late) = (CallLog::gated(), CallLog::gated());
    stage.declare_jobs().await?;
    stage.publish(0..10).await?;
    early.follow(lapsing.bus.queue(JOBS).prefetch(10)).await?;
    early.reach(1).await?;
    stage.until(JOBS, "10 messages to be held", |queue| queue.in_flight == 10).await?;
    late.follow(successor.bus.queue(JOBS).prefetch(10)).await?;

    lapsing.proxy.silence();
    early.open_gate();
    late.reach(1).await?;
    stage.until(JOBS, "the successor to hold all", |queue| queue.ready == 0).await?;
    assert_eq!(lapsing.come_back().await?, [EventKind::Lapsed]);

    // The successor has no room, so this goes to the one that returned, behind its late outcomes.
    stage.publish(10..11).await?;
    let queue = stage.until(JOBS, "an acknowledgement", |queue| queue.counters.acked > 0).await?;
    assert_eq!((queue.counters.acked, queue.in_flight), (1, 10), "{queue:?}");
    assert_eq!(early.calls().pop(), calls(10..11, 1).pop());

    late.open_gate();
    stage.drained(JOBS, 11).await?;
    assert_eq!(late.calls(), calls(0..10, 2));
    Ok(())
}

/// A lapse removes a client's private queue. When the client returns it says so, forgets what it had
/// prefetched, and has the queue again, empty. Its named queue is left as an operator made it.
pub async fn a_lapse_restarts_private_queues_empty(stage: &mut Stage) -> Result<()> {
    let mut client = stage.client(SHORT_LIVENESS).await?;
    let call_log = CallLog::gated();
    let private = call_log.follow(client.bus.subscribe(JOB).prefetch(5)).await?;
    let private = private.queue().as_str();
    CallLog::open().follow(client.bus.queue(JOBS).bind("mistake")).await?;
    assert!(stage.operator.unbind(JOBS, "mistake").await?);
    stage.publish(0..10).await?;
    call_log.reach(1).await?;

    client.go_offline().await?;
    stage.until_gone(private).await?;
    assert_eq!(stage.operator.publish(JOB, &10).await?.queues(), 0);
    assert_eq!(client.come_back().await?, [EventKind::Lapsed]);

    publish(&client.bus, 11..13).await?;
    // Only now is it certain that the prefetched messages have been discarded.
    stage.until(private, "the new messages to be held", |queue| queue.in_flight == 2).await?;
    call_log.open_gate();
    stage.drained(private, 2).await?;
    assert_eq!(call_log.calls(), [calls(0..1, 1), calls(11..13, 1)].concat());
    assert_eq!(stage.operator.route("mistake").await?, []);
    Ok(())
}

/// A consumer is frozen with its sockets open. What it holds goes to another, and once it is thawed
/// it attaches again.
pub async fn a_frozen_consumer_loses_its_messages_and_carries_on(stage: &mut Stage) -> Result<()> {
    stage.declare_jobs().await?;
    stage.publish(0..PREFETCH).await?;
    let mut frozen = stage.remote(Duration::from_secs(2), Role::HangsAt(0))?;
    frozen.call_log.reach(1).await?;
    stage.until(JOBS, "all to be held", |queue| queue.ready == 0).await?;
    frozen.process.freeze()?;

    let (successor, call_log) = (stage.client(LONG_LIVENESS).await?, CallLog::open());
    let subscription = call_log.follow(successor.bus.queue(JOBS)).await?;
    stage.drained(JOBS, PREFETCH.into()).await?;
    assert_eq!(call_log.calls(), calls(0..PREFETCH, 2));
    subscription.unsubscribe().await?;
    stage.until(JOBS, "no consumer to be left", |queue| queue.consumers.is_empty()).await?;

    frozen.process.thaw()?;
    stage.publish(PREFETCH..PREFETCH + 1).await?;
    stage.until(JOBS, "the thawed consumer to fetch", |queue| queue.in_flight == 1).await?;
    Ok(())
}
