//! Links that are narrow or long, but not broken.

use std::{convert::Infallible, time::Duration};

use anyhow::{Context, Result};
use dotroute_core::{Bytes, Raw};
use futures::StreamExt;

use super::{
    Stage,
    call_log::CallLog,
    stage::LONG_LIVENESS,
    workload::{JOB, JOBS, publish},
};
use crate::in_time;

/// One message takes longer to cross than the liveness limit and the timeout, and so do many small
/// ones together. All arrive, and the connection stays.
pub async fn large_messages_cross_a_slow_link_both_ways(stage: &mut Stage) -> Result<()> {
    let mut client = stage.client("liveness=3s&timeout=3s").await?;
    stage.declare_jobs().await?;
    client.proxy.bandwidth(1_000_000);
    let sizes = [vec![4_000_000], vec![100_000; 35]].concat();
    let messages = sizes.iter().map(|&size| (JOB, Bytes::from(vec![0; size])));
    for receipt in client.bus.publish_all(messages).await {
        assert_eq!(receipt?.queues(), 1);
    }

    let mut stream = client.bus.queue(JOBS).stream::<Raw>().await?;
    for &size in &sizes {
        let delivery =
            in_time("a delivery", stream.next()).await?.context("the stream ended")??;
        assert_eq!((delivery.payload().len(), delivery.deliveries()), (size, 1));
        delivery.ack();
    }
    stage.drained(JOBS, sizes.len() as u64).await?;
    assert_eq!(client.pending_events(), []);
    Ok(())
}

/// Subscriptions to a topic come and go much faster than its publisher's round trip.
pub async fn churn_starves_no_distant_publisher(stage: &mut Stage) -> Result<()> {
    let publisher = stage.client(LONG_LIVENESS).await?;
    stage.declare_jobs().await?;
    publisher.proxy.round_trip(Duration::from_millis(100));
    let churn = async {
        let mut last = CallLog::open().follow(stage.operator.subscribe(JOB)).await?;
        loop {
            let next = CallLog::open().follow(stage.operator.subscribe(JOB)).await?;
            std::mem::replace(&mut last, next).unsubscribe().await?;
        }
    };
    let publishing = async {
        for number in 0..10 {
            publish(&publisher.bus, number..number + 1).await?;
        }
        anyhow::Ok(())
    };
    tokio::select! {
        failed = churn => Result::<Infallible>::map(failed, drop)?,
        published = in_time("the publishes", publishing) => published??,
    }
    assert_eq!(stage.backlog().await?, Vec::from_iter(0..10));
    Ok(())
}
