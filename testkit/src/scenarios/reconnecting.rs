//! Outages that end within the liveness limit.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use dotroute_core::{ErrorKind, limits::RECONNECT_PERIOD};
use tokio::time::sleep;

use super::{
    Stage,
    call_log::{CallLog, calls},
    client::EventKind,
    stage::{LONG_LIVENESS, SHORT_LIVENESS},
    workload::{JOB, JOBS, publish},
};
use crate::{Proxy, in_time};

/// A client holds messages of a named and a private queue, finishes them while it is offline, and
/// returns. Nothing is handled twice, and the private queue has kept what came in between.
pub async fn a_reconnect_keeps_deliveries_and_private_queues(stage: &mut Stage) -> Result<()> {
    let mut client = stage.client(LONG_LIVENESS).await?;
    let call_logs = [CallLog::gated(), CallLog::gated()];
    call_logs[0].follow(client.bus.queue(JOBS).bind(JOB).prefetch(10)).await?;
    let private = call_logs[1].follow(client.bus.subscribe(JOB).prefetch(10)).await?;
    let queues = [JOBS, private.queue().as_str()];
    stage.publish(0..20).await?;
    for (queue, call_log) in queues.iter().zip(&call_logs) {
        stage.until(queue, "10 messages to be held", |queue| queue.in_flight == 10).await?;
        call_log.reach(1).await?;
    }

    // Once with the handlers running all the while, and once with outcomes to make up for.
    client.go_offline().await?;
    assert_eq!(client.come_back().await?, []);
    client.go_offline().await?;
    call_logs.iter().for_each(CallLog::open_gate);
    stage.publish(20..30).await?;
    assert_eq!(client.come_back().await?, []);

    for (queue, call_log) in queues.iter().zip(&call_logs) {
        stage.drained(queue, 30).await?;
        assert_eq!(call_log.calls(), calls(0..30, 1), "in {queue}");
    }
    Ok(())
}

/// The server applies a consumer's acknowledgements and hands it more, but that answer is lost.
/// After the reconnect those messages come in order, uncounted, and nothing is acknowledged twice.
pub async fn a_reconnect_recovers_deliveries_lost_on_the_way(stage: &mut Stage) -> Result<()> {
    let mut client = stage.client(LONG_LIVENESS).await?;
    let call_log = CallLog::gated();
    stage.declare_jobs().await?;
    stage.publish(0..30).await?;
    call_log.follow(client.bus.queue(JOBS).prefetch(10)).await?;
    call_log.reach(1).await?;

    client.proxy.lose_replies();
    call_log.open_gate();
    stage.until(JOBS, "an acknowledgement", |queue| queue.counters.acked > 0).await?;
    client.go_offline().await?;
    assert_eq!(client.come_back().await?, []);

    stage.drained(JOBS, 30).await?;
    assert_eq!(call_log.calls(), calls(0..30, 1));
    Ok(())
}

/// The active consumer of a single-active queue is offline for a while. The one that stands by gets
/// nothing, then or afterwards.
pub async fn a_reconnect_keeps_the_single_active_turn(stage: &mut Stage) -> Result<()> {
    let (mut first, second) =
        (stage.client(LONG_LIVENESS).await?, stage.client(LONG_LIVENESS).await?);
    let (active, standby) = (CallLog::open(), CallLog::open());
    active.follow(first.bus.queue(JOBS).bind(JOB).single_active(true)).await?;
    standby.follow(second.bus.queue(JOBS)).await?;
    stage.publish(0..10).await?;
    stage.drained(JOBS, 10).await?;

    first.go_offline().await?;
    stage.publish(10..20).await?;
    // Time for the other to take what it must not.
    sleep(RECONNECT_PERIOD).await;
    assert_eq!(first.come_back().await?, []);
    stage.publish(20..30).await?;

    stage.drained(JOBS, 30).await?;
    assert_eq!((active.calls(), standby.calls()), (calls(0..30, 1), vec![]));
    Ok(())
}

/// An operator unbinds a pattern, and the consumer that declared it reconnects. It stays unbound.
pub async fn a_reconnect_does_not_undo_an_unbind(stage: &mut Stage) -> Result<()> {
    let mut client = stage.client(LONG_LIVENESS).await?;
    let call_log = CallLog::open();
    call_log.follow(client.bus.queue(JOBS).bind(JOB).bind("mistake.#")).await?;
    assert!(stage.operator.unbind(JOBS, "mistake.#").await?);

    client.go_offline().await?;
    assert_eq!(client.come_back().await?, []);
    publish(&client.bus, 0..1).await?;
    stage.drained(JOBS, 1).await?;

    assert_eq!(client.bus.publish("mistake", &1).await?.queues(), 0);
    assert_eq!(stage.operator.route("mistake").await?, []);
    assert_eq!(call_log.calls(), calls(0..1, 1));
    Ok(())
}

/// An operator deletes a queue while its consumer is offline. The subscription ends with an error
/// when that returns, and does not bring the queue back.
pub async fn a_queue_deleted_during_an_outage_stays_deleted(stage: &mut Stage) -> Result<()> {
    let mut client = stage.client(LONG_LIVENESS).await?;
    let subscription = CallLog::open().follow(client.bus.queue(JOBS).bind(JOB)).await?;
    client.go_offline().await?;
    stage.operator.delete(JOBS).await?;
    assert_eq!(client.come_back().await?, []);

    let ended = in_time("the subscription to end", subscription.finished()).await?;
    assert_eq!(ended.map_err(|error| error.kind()), Err(ErrorKind::NotFound));
    assert!(stage.operator.stats().await?.queues.is_empty());
    Ok(())
}

/// A brief liveness limit makes the first attempt to reconnect brief too. When connecting takes
/// longer than that, later attempts allow for it.
pub async fn a_slow_link_is_made_again(stage: &mut Stage) -> Result<()> {
    let mut client = stage.client(SHORT_LIVENESS).await?;
    client.proxy.delay(Duration::from_millis(1_200));
    client.proxy.cut();
    client.await_event(EventKind::Reconnected).await.map(drop)
}

/// For three seconds every connection is closed at once. The client keeps trying, but not in a
/// tight loop, and reports one outage.
pub async fn reconnecting_backs_off(stage: &mut Stage) -> Result<()> {
    let mut client = stage.client(LONG_LIVENESS).await?;
    let call_log = CallLog::open();
    call_log.follow(client.bus.queue(JOBS).bind(JOB)).await?;
    let per_attempt = client.proxy.connections();

    let began = Instant::now();
    client.go_offline().await?;
    sleep(3 * RECONNECT_PERIOD).await;
    let (opened, elapsed) = (client.proxy.connections() - per_attempt, began.elapsed());
    // After six quick attempts, each pause is at least half a second.
    let attempts = 10 + 2 * elapsed.as_secs();
    assert!((2..=attempts * per_attempt).contains(&opened), "{opened} connections in {elapsed:?}");

    client.proxy.heal();
    assert_eq!(client.await_event(EventKind::Reconnected).await?, []);
    publish(&client.bus, 0..1).await?;
    assert_eq!(call_log.reach(1).await?, calls(0..1, 1));
    Ok(())
}

/// A client with a hanging handler and an unanswered publish shuts down, once with its connections
/// refused and once with them silent. It is done long before any timeout, and says what it left.
pub async fn shutdown_keeps_its_deadline_without_a_server(stage: &mut Stage) -> Result<()> {
    const DEADLINE: Duration = Duration::from_millis(200);
    // The two seconds that an unreachable backend may add, and more for a loaded machine.
    const LEEWAY: Duration = Duration::from_secs(6);
    let shut_down = async |topic: &str, fault: fn(&Proxy)| {
        let (client, call_log) = (stage.client(LONG_LIVENESS).await?, CallLog::gated());
        call_log.follow(client.bus.subscribe(topic)).await?;
        client.bus.publish(topic, &0).await?;
        call_log.reach(1).await?;

        fault(&client.proxy);
        let began = Instant::now();
        let (published, report) =
            tokio::join!(biased; client.bus.publish(topic, &1), client.bus.shutdown(DEADLINE));
        assert!(began.elapsed() < DEADLINE + LEEWAY, "{topic}: it took {:?}", began.elapsed());
        let report = report?;
        assert_eq!((report.aborted, report.unconfirmed, report.cut_off), (1, 1, true), "{topic}");
        assert_eq!(published.err().context("the publish succeeded")?.kind(), ErrorKind::Closed);
        anyhow::Ok(())
    };
    let refused = shut_down("refused", Proxy::refuse);
    tokio::try_join!(refused, shut_down("silent", Proxy::silence)).map(drop)
}
