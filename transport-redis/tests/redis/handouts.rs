//! Messages that a waiting consumer is given by the call that stores them.

use std::ops::Range;

use anyhow::Result;
use dotroute_redis::{
    RedisTransport,
    transport::{Batch, Command, Consumer, ConsumerSpec, Publication, Query, Transport, Window},
};
use dotroute_testkit::eventually;

use crate::site::{JOB, JOBS, JOBS_STREAM, Site, acks, batch, consume_jobs, ids, jobs, message};

/// Each has an entry of its own, and is too large to come along with its handout.
fn large(sequence: u64, ids: Range<u32>) -> Result<Batch> {
    let mut batch = batch(sequence, 0..0)?;
    for id in ids {
        batch.messages.push(Publication::new(message(id, JOB, 20_000)?, None));
    }
    Ok(batch)
}

async fn waiting(site: &Site, window: usize) -> Result<(RedisTransport, Box<dyn Consumer>)> {
    let client = site.transport("").await?;
    let mut consumer = consume_jobs(&client).await?;
    consumer.trade(&[], Window::of(window)).await?;
    read_bindings(&client).await?;
    Ok((client, consumer))
}

/// A publish that has to be routed again only wakes consumers.
async fn read_bindings(client: &RedisTransport) -> Result<()> {
    Ok(client.inspect(&Query::Route(JOB.parse()?)).await.map(drop)?)
}

#[tokio::test]
#[ignore = "needs Redis: run `cargo xtask integration redis`"]
async fn they_fill_the_window_and_come_in_order_with_the_rest() -> Result<()> {
    let site = Site::start(&[])?;
    let (client, mut consumer) = waiting(&site, 6).await?;
    for batch in [batch(1, 0..2)?, large(2, 2..4)?, batch(3, 4..9)?] {
        client.publish(&batch).await?;
    }
    let queue = jobs(&client).await?;
    assert_eq!((queue.in_flight, queue.ready), (6, 3));

    let all = consumer.trade(&[], Window::of(9)).await?;
    assert_eq!(ids(&all), Vec::from_iter(0..9));
    assert_eq!([1, 2, 4].map(|place| all[place].message.payload().len()), [8, 20_000, 8]);
    consumer.trade(&acks(&all), Window::of(0)).await?;
    assert_eq!((jobs(&client).await?.counters.acked, site.entries()?.len()), (9, 0));
    Ok(())
}

#[tokio::test]
#[ignore = "needs Redis: run `cargo xtask integration redis`"]
async fn consumers_take_turns() -> Result<()> {
    let site = Site::start(&[])?;
    let ((client, mut first), (_other, mut second)) =
        (waiting(&site, 9).await?, waiting(&site, 9).await?);
    read_bindings(&client).await?;
    for id in 0..4 {
        client.publish(&batch(u64::from(id) + 1, id..id + 1)?).await?;
    }
    assert_eq!(ids(&first.trade(&[], Window::of(0)).await?), [0, 2]);
    assert_eq!(ids(&second.trade(&[], Window::of(0)).await?), [1, 3]);
    Ok(())
}

#[tokio::test]
#[ignore = "needs Redis: run `cargo xtask integration redis`"]
async fn those_that_a_resumed_consumer_missed_come_once_and_uncounted() -> Result<()> {
    let site = Site::start(&[])?;
    let (client, consumer) = waiting(&site, 9).await?;
    client.publish(&batch(1, 0..2)?).await?;
    drop(consumer);
    client.publish(&large(2, 2..3)?).await?;

    let mut spec = ConsumerSpec::new(JOBS.parse()?, 1, "worker");
    spec.resume = Some(Vec::new());
    let mut consumer = client.consume(&spec).await?;
    let mut all = consumer.trade(&[], Window::of(9)).await?;
    client.publish(&batch(3, 3..4)?).await?;
    all.extend(consumer.trade(&[], Window::of(0)).await?);
    assert_eq!(ids(&all), [0, 1, 2, 3]);
    assert!(all.iter().all(|it| it.deliveries == 1));
    Ok(())
}

#[tokio::test]
#[ignore = "needs Redis: run `cargo xtask integration redis`"]
async fn a_client_that_does_not_listen_gets_none() -> Result<()> {
    let site = Site::start(&[])?;
    let (away, proxy) = site.proxied("").await?;
    let mut consumer = consume_jobs(&away).await?;
    consumer.trade(&[], Window::of(9)).await?;
    proxy.cut();
    let is_gone = async || Ok(site.ask::<Vec<String>>(&["PUBSUB", "SHARDCHANNELS"])?.is_empty());
    eventually("the subscription to end", is_gone).await?;

    let client = site.transport("").await?;
    read_bindings(&client).await?;
    client.publish(&batch(1, 0..2)?).await?;
    assert_eq!(jobs(&client).await?.ready, 2);
    Ok(())
}

#[tokio::test]
#[ignore = "needs Redis: run `cargo xtask integration redis`"]
async fn a_client_gets_only_so_many_between_two_trades() -> Result<()> {
    let site = Site::start(&[])?;
    let (client, mut consumer) = waiting(&site, 1_000).await?;
    for id in 0..300 {
        client.publish(&batch(u64::from(id) + 1, id..id + 1)?).await?;
    }
    assert_eq!(jobs(&client).await?.in_flight, 256);
    assert_eq!(ids(&consumer.trade(&[], Window::of(999)).await?), Vec::from_iter(0..300));
    Ok(())
}

#[tokio::test]
#[ignore = "needs Redis: run `cargo xtask integration redis`"]
async fn an_entry_that_is_deleted_before_it_is_read_is_counted_as_dropped() -> Result<()> {
    let site = Site::start(&[])?;
    let (client, mut consumer) = waiting(&site, 9).await?;
    client.publish(&large(1, 0..3)?).await?;
    site.tell(&["XDEL", JOBS_STREAM, &site.entries()?[1]])?;
    assert_eq!(ids(&consumer.trade(&[], Window::of(8)).await?), [0, 2]);
    let queue = jobs(&client).await?;
    assert_eq!((queue.counters.dropped, queue.in_flight, queue.ready), (1, 2, 0));
    Ok(())
}

#[tokio::test]
#[ignore = "needs Redis: run `cargo xtask integration redis`"]
async fn a_consumer_reads_nothing_once_it_is_evicted() -> Result<()> {
    let site = Site::start(&[])?;
    let (client, mut consumer) = waiting(&site, 9).await?;
    client.publish(&large(1, 0..2)?).await?;
    let id = jobs(&client).await?.consumers[0].id.clone();
    client.manage(&Command::Evict { queue: JOBS.parse()?, consumer: id }).await?;
    assert!(consumer.trade(&[], Window::of(8)).await?.is_empty());
    assert!(consumer.take_terms().is_some_and(|terms| terms.evicted));
    assert_eq!(jobs(&client).await?.ready, 2);
    Ok(())
}

#[tokio::test]
#[ignore = "needs Redis: run `cargo xtask integration redis`"]
async fn none_passes_an_entry_that_was_added_by_hand() -> Result<()> {
    let site = Site::start(&[])?;
    let (client, mut consumer) = waiting(&site, 9).await?;
    site.tell(&["XADD", JOBS_STREAM, "*", "hello", "world"])?;
    client.publish(&batch(1, 0..1)?).await?;
    assert_eq!(ids(&consumer.trade(&[], Window::of(8)).await?), [0]);
    assert_eq!(jobs(&client).await?.dead, 1);
    Ok(())
}
