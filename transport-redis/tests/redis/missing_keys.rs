//! Any one key goes missing, as under an `allkeys` memory policy.

use std::collections::BTreeSet;

use anyhow::Result;
use dotroute_redis::{
    ErrorKind,
    transport::{Outcome, Verdict, Window},
};
use dotroute_testkit::{eventually, in_time};
use futures::{StreamExt, future::try_join_all};

use crate::site::{JOB, JOBS, Site, acks, consume_jobs};

const KINDS: [&str; 13] = [
    "meta",
    "specs",
    "revisions",
    "sessions",
    "records",
    "client:*",
    "owned:*",
    "queue:*",
    "spent:*",
    "returned:*",
    "consumers:*",
    "consumer:*",
    "held:*",
];

/// Afterwards a publish is routed or fails, and once the queue is declared again all is delivered.
async fn lose(site: &Site, exchange: usize, kind: &str) -> Result<()> {
    let options = format!("exchange={exchange}&liveness=2s");
    let (bus, holder) = (site.bus(&options).await?, site.transport(&options).await?);
    let mut consumer = consume_jobs(&holder).await?;
    bus.publish_all([0, 1, 2, 3].iter().map(|number| (JOB, number))).await;
    let held = consumer.trade(&[], Window::of(3)).await?;
    let release = Outcome::new(held[1].tag, Verdict::Release);
    consumer.trade(&[acks(&held[..1]), vec![release]].concat(), Window::of(0)).await?;

    let keys: Vec<String> = site.ask(&["KEYS", &format!("dotroute:{{{exchange}:0}}:{kind}")])?;
    site.run::<()>(redis::cmd("DEL").arg(keys))?;
    drop((consumer, holder));
    let newcomer = site.bus(&options).await?;
    match newcomer.publish(JOB, &4).await {
        Ok(receipt) => assert_eq!(receipt.queues(), 1, "without {kind}"),
        Err(error) => assert_eq!(error.kind(), ErrorKind::NotFound, "without {kind}: {error}"),
    }
    newcomer.queue(JOBS).bind(JOB).declare().await?;
    assert_eq!(newcomer.publish(JOB, &5).await?.queues(), 1, "without {kind}");

    let is_mended = async || Ok(newcomer.stats().await?.queues[0].in_flight == 0);
    eventually(&format!("a repair without {kind}"), is_mended).await?;
    let mut missing = BTreeSet::from([1, 2, 3, 5]);
    while !missing.is_empty() {
        let mut stream = newcomer.queue(JOBS).stream::<u32>().await?;
        while !missing.is_empty()
            && let Some(Ok(delivery)) =
                in_time(&format!("{missing:?} without {kind}"), stream.next()).await?
        {
            missing.remove(delivery.body());
            delivery.ack();
        }
    }
    assert!(newcomer.stats().await?.queues[0].adds_up(), "without {kind}");
    Ok(())
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs Redis: run `cargo xtask integration redis`"]
async fn each_missing_key_ends_in_a_repair_or_an_error() -> Result<()> {
    let site = Site::start(&[])?;
    try_join_all(KINDS.iter().enumerate().map(|(exchange, kind)| lose(&site, exchange, kind)))
        .await?;
    Ok(())
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs Redis: run `cargo xtask integration redis`"]
async fn a_consumer_that_lost_its_place_in_the_line_is_still_woken() -> Result<()> {
    let site = Site::start(&[])?;
    let (bus, client) = (site.bus("").await?, site.transport("").await?);
    let mut consumer = consume_jobs(&client).await?;
    consumer.trade(&[], Window::of(1)).await?;
    site.tell(&["DEL", "dotroute:{default:0}:line:jobs"])?;
    bus.publish(JOB, &1).await?;
    in_time("a wake-up", consumer.ready()).await?;
    assert_eq!(consumer.trade(&[], Window::of(1)).await?.len(), 1);
    Ok(())
}
