//! Programs that block their runtime, or outlive it.

use std::time::Duration;

use anyhow::{Context, Result};
use dotroute_core::{ErrorKind, Message};
use futures::{FutureExt, StreamExt};

use super::{
    Stage,
    call_log::{Call, CallLog, calls},
    stage::{LONG_LIVENESS, SHORT_LIVENESS},
    workload::{JOB, JOBS},
};

/// A handler blocks the only thread of its runtime for twice the liveness limit. Its job runs once.
pub async fn a_handler_that_blocks_its_runtime_keeps_its_session(stage: &mut Stage) -> Result<()> {
    stage.declare_jobs().await?;
    stage.publish(0..1).await?;
    let call_log = CallLog::open();
    let recorded = call_log.clone();
    let handler = move |job: Message<u32>| {
        recorded.record(Call::of(&job));
        std::thread::sleep(Duration::from_secs(4));
        std::future::ready(Ok(()))
    };
    let event = stage.in_own_runtime(SHORT_LIVENESS, async |bus| {
        let mut events = bus.events();
        bus.queue(JOBS).handle(handler).await?;
        bus.idle().await?;
        Ok(events.next().now_or_never())
    });
    let event = event.await?;
    assert!(event.is_none(), "{event:?}");
    assert_eq!(call_log.calls(), calls(0..1, 1));
    stage.drained(JOBS, 1).await
}

/// A bus is kept after its runtime has ended. Its private queue goes at once, and its errors say why.
pub async fn a_bus_whose_runtime_has_ended_says_so_and_leaves(stage: &mut Stage) -> Result<()> {
    let subscribed = stage.in_own_runtime(LONG_LIVENESS, async |bus| {
        let subscription = CallLog::open().follow(bus.subscribe(JOB)).await?;
        Ok((bus, subscription))
    });
    let (bus, subscription) = subscribed.await?;
    stage.until_gone(subscription.queue().as_str()).await?;
    for error in [bus.publish(JOB, &1).await.err(), bus.stats().await.err()] {
        let error = error.context("the bus still works")?;
        assert!(
            error.kind() == ErrorKind::Closed && error.to_string().contains("runtime"),
            "{error}"
        );
    }
    Ok(())
}

/// `stop_consuming` fails after the timeout while the server is away, and still takes effect later.
pub async fn stopping_has_a_bound_without_a_server(stage: &mut Stage) -> Result<()> {
    let mut client = stage.client("liveness=60s&timeout=2s").await?;
    let subscription = CallLog::open().follow(client.bus.subscribe(JOB)).await?;
    client.go_offline().await?;
    let stopped = crate::in_time("stopping to fail", client.bus.stop_consuming()).await?;
    assert_eq!(stopped.err().map(|error| error.kind()), Some(ErrorKind::Timeout));
    client.come_back().await?;
    stage.until_gone(subscription.queue().as_str()).await
}
