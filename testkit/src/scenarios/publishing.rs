//! Publishes that meet a broken connection.

use std::{collections::BTreeSet, time::Duration};

use anyhow::{Context, Result};
use dotroute_core::{Error, ErrorKind};
use futures::future::join_all;
use tokio::{sync::Notify, time::sleep};

use super::{
    Stage,
    call_log::{CallLog, calls},
    client::{Client, EventKind},
    stage::{LONG_LIVENESS, SHORT_LIVENESS},
    workload::{JOB, JOBS, publish},
};

/// For a client whose publishes are meant to time out.
const SHORT_TIMEOUT: &str = "liveness=60s&timeout=2s";

/// A client that has published message 0, and so needs no other round trip before its next.
async fn publisher(stage: &Stage, options: &str) -> Result<Client> {
    stage.declare_jobs().await?;
    let client = stage.client(options).await?;
    publish(&client.bus, 0..1).await?;
    Ok(client)
}

async fn timed_out(client: &Client, number: u32) -> Result<Error> {
    let error = client.bus.publish(JOB, &number).await.err().context("the publish succeeded")?;
    assert_eq!(error.kind(), ErrorKind::Timeout, "{error}");
    Ok(error)
}

/// During 10,000 publishes the connections are cut five times, and once they only go silent. Each
/// message is stored once and handled once, in order, and each outage shows in the events.
pub async fn cut_connections_lose_and_repeat_nothing(stage: &mut Stage) -> Result<()> {
    const ROUND: u32 = 2_000;
    let mut publisher = stage.client(SHORT_LIVENESS).await?;
    let mut consumer = stage.client(LONG_LIVENESS).await?;
    let call_log = CallLog::open();
    call_log.follow(consumer.bus.queue(JOBS).bind(JOB)).await?;

    for first in (0..5).map(|round| round * ROUND) {
        let (bus, halfway) = (publisher.bus.clone(), Notify::new());
        let publishing = async {
            for start in (first..first + ROUND).step_by(100) {
                if start == first + ROUND / 2 {
                    halfway.notify_one();
                }
                publish(&bus, start..start + 100).await?;
            }
            Ok(())
        };
        let cutting = async {
            halfway.notified().await;
            // Each cut meets the batches at another point of their way.
            sleep(Duration::from_millis((first / ROUND).into())).await;
            publisher.proxy.cut();
            consumer.proxy.cut();
            publisher.come_back().await?;
            assert_eq!(consumer.come_back().await?, []);
            anyhow::Ok(())
        };
        tokio::try_join!(publishing, cutting)?;
    }

    publisher.pending_events();
    publisher.proxy.strand();
    publish(&publisher.bus, 10_000..10_100).await?;
    assert!(publisher.pending_events().contains(&EventKind::Disconnected));
    // What the silent connection swallowed now reaches the server after all.
    publisher.proxy.heal();
    publish(&publisher.bus, 10_100..10_200).await?;

    stage.drained(JOBS, 10_200).await?;
    assert!(call_log.calls() == calls(0..10_200, 1), "a call is missing, repeated or out of order");
    Ok(())
}

/// The server stores a batch, but its answer never arrives. The publishes succeed, with the first
/// answer, and there is one copy of each.
pub async fn a_lost_reply_stores_no_second_copy(stage: &mut Stage) -> Result<()> {
    let mut client = publisher(stage, LONG_LIVENESS).await?;
    let bus = client.bus.clone();
    client.proxy.lose_replies();
    let outage = async {
        stage.until(JOBS, "the batch to be stored", |queue| queue.ready > 1).await?;
        client.go_offline().await?;
        // An answer that was worked out afresh would say that the messages are unrouted.
        stage.operator.unbind(JOBS, JOB).await?;
        assert_eq!(client.come_back().await?, []);
        Ok(())
    };
    tokio::try_join!(publish(&bus, 1..10), outage)?;
    assert_eq!(stage.backlog().await?, Vec::from_iter(0..10));
    Ok(())
}

/// The same, when the outage outlasts the liveness limit, so that the batch is sent again in a new
/// session.
pub async fn a_lost_reply_stores_no_second_copy_across_a_lapse(stage: &mut Stage) -> Result<()> {
    let mut client = publisher(stage, SHORT_LIVENESS).await?;
    let bus = client.bus.clone();
    let private = CallLog::open().follow(bus.subscribe("nothing")).await?;
    // The new binding may have to be fetched, for which a reply is needed.
    publish(&bus, 1..2).await?;
    client.proxy.lose_replies();
    let outage = async {
        stage.until(JOBS, "the batch to be stored", |queue| queue.ready > 2).await?;
        client.go_offline().await?;
        stage.until_gone(private.queue().as_str()).await?;
        assert_eq!(client.come_back().await?, [EventKind::Lapsed]);
        Ok(())
    };
    tokio::try_join!(publish(&bus, 2..10), outage)?;
    publish(&bus, 10..12).await?;
    assert_eq!(stage.backlog().await?, Vec::from_iter(0..12));
    Ok(())
}

/// A publish that times out with no connection says that it was not stored, and never is.
pub async fn a_publish_that_never_left_says_it_was_not_stored(stage: &mut Stage) -> Result<()> {
    let mut client = publisher(stage, SHORT_TIMEOUT).await?;
    client.go_offline().await?;
    let error = timed_out(&client, 1).await?;
    assert!(!error.may_be_stored(), "{error}");
    client.come_back().await?;
    publish(&client.bus, 2..3).await?;
    assert_eq!(stage.backlog().await?, [0, 2]);
    Ok(())
}

/// A publish that is stored, but times out waiting for the answer, says that it may be stored. The
/// next one is not mistaken for a repeat of it.
pub async fn a_publish_whose_reply_is_lost_says_it_may_be_stored(stage: &mut Stage) -> Result<()> {
    let mut client = publisher(stage, SHORT_TIMEOUT).await?;
    client.proxy.lose_replies();
    let error = timed_out(&client, 1).await?;
    assert!(error.may_be_stored(), "{error}");
    client.come_back().await?;
    publish(&client.bus, 2..3).await?;
    assert_eq!(stage.backlog().await?, [0, 1, 2]);
    Ok(())
}

/// Publishes time out during a partition, and what they sent arrives once it ends. None is stored
/// twice, and none that said that it was not stored is.
pub async fn timeouts_during_a_partition_tell_the_truth(stage: &mut Stage) -> Result<()> {
    let client = publisher(stage, SHORT_TIMEOUT).await?;
    client.proxy.silence();
    let staggered = (1..=20).map(async |number| {
        sleep(Duration::from_millis(20) * number).await;
        (number, timed_out(&client, number).await)
    });
    let mut possible = BTreeSet::from([0, 21]);
    for (number, error) in join_all(staggered).await {
        possible.extend(error?.may_be_stored().then_some(number));
    }
    client.proxy.heal();
    publish(&client.bus, 21..22).await?;

    let stored = stage.backlog().await?;
    assert!(stored.is_sorted_by(|a, b| a < b) && stored.ends_with(&[21]), "{stored:?}");
    assert!(possible.is_superset(&stored.iter().copied().collect()), "{stored:?}, {possible:?}");
    Ok(())
}
