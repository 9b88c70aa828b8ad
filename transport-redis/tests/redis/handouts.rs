//! Messages that a consumer is given with no script reading them: by the call that stores them, or by
//! the copies of their indexes.

use std::{ops::Range, time::Duration};

use anyhow::Result;
use dotroute_redis::{
    RedisTransport,
    transport::{
        Batch, Command, Consumer, ConsumerSpec, Deferral, Outcome, Publication, Query,
        Reconnection, Transport, Verdict, Window,
    },
};
use dotroute_testkit::eventually;

use crate::site::{JOB, JOBS, JOBS_STREAM, Site, acks, batch, consume_jobs, ids, jobs, message};

/// Three share an entry, and each is too large to come along with its handout.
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
    for id in 0..3 {
        client.publish(&large(u64::from(id) + 1, id..id + 1)?).await?;
    }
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

const INDEXES: &str = "dotroute:{default:0}:indexes:jobs";

async fn with_backlog(site: &Site, ids: Range<u32>) -> Result<(RedisTransport, Box<dyn Consumer>)> {
    let (client, consumer) = waiting(site, 0).await?;
    client.publish(&large(1, ids)?).await?;
    assert!(site.ask::<u64>(&["XLEN", INDEXES])? > 0);
    Ok((client, consumer))
}

#[tokio::test]
#[ignore = "needs Redis: run `cargo xtask integration redis`"]
async fn a_backlog_of_large_messages_comes_whole_in_any_steps() -> Result<()> {
    let site = Site::start(&[])?;
    let (client, mut consumer) = with_backlog(&site, 0..7).await?;
    client.publish(&batch(2, 7..9)?).await?;
    client.publish(&large(3, 9..14)?).await?;
    let (mut all, mut last) = (Vec::new(), Vec::new());
    for window in [1, 3, 1, 5, 2, 9] {
        last = consumer.trade(&acks(&last), Window::of(window)).await?;
        all.extend(last.clone());
    }
    assert_eq!(ids(&all), Vec::from_iter(0..14));
    assert_eq!(all.iter().filter(|it| it.message.payload().len() == 20_000).count(), 12);
    assert_eq!(site.ask::<u64>(&["EXISTS", INDEXES])?, 0);
    Ok(())
}

#[tokio::test]
#[ignore = "needs Redis: run `cargo xtask integration redis`"]
async fn a_script_does_not_read_an_entry_whose_index_it_has() -> Result<()> {
    let site = Site::start(&[])?;
    let (client, mut consumer) = with_backlog(&site, 0..1).await?;
    client.publish(&batch(2, 1..2)?).await?;
    // Only a consumer that was handed the entry can release it.
    site.tell(&["XDEL", JOBS_STREAM, &site.entries()?[0]])?;
    assert_eq!(ids(&consumer.trade(&[], Window::of(9)).await?), [1]);
    let counters = jobs(&client).await?.counters;
    assert_eq!((counters.released, counters.dropped), (1, 1));
    Ok(())
}

#[tokio::test]
#[ignore = "needs Redis: run `cargo xtask integration redis`"]
async fn copies_that_do_not_fit_the_queue_are_passed_over() -> Result<()> {
    let site = Site::start(&[])?;
    let (client, mut consumer) = with_backlog(&site, 0..4).await?;
    client.manage(&Command::Purge(JOBS.parse()?)).await?;
    site.tell(&["XADD", JOBS_STREAM, "*", "hello", "world"])?;
    client.publish(&large(2, 4..6)?).await?;
    assert_eq!(ids(&consumer.trade(&[], Window::of(9)).await?), [4, 5]);
    let queue = jobs(&client).await?;
    assert_eq!((queue.dead, queue.counters.dropped, queue.ready), (1, 0, 0));
    Ok(())
}

#[tokio::test]
#[ignore = "needs Redis: run `cargo xtask integration redis`"]
async fn copies_go_with_their_queue() -> Result<()> {
    let site = Site::start(&[])?;
    let (client, _consumer) = with_backlog(&site, 0..4).await?;
    client.manage(&Command::Delete(JOBS.parse()?)).await?;
    assert_eq!(site.ask::<Vec<String>>(&["KEYS", "*:jobs"])?, [""; 0]);
    Ok(())
}

#[tokio::test]
#[ignore = "needs Redis: run `cargo xtask integration redis`"]
async fn deferred_messages_that_fall_due_bring_back_no_others() -> Result<()> {
    let site = Site::start(&[])?;
    let (client, mut consumer) = with_backlog(&site, 0..15).await?;
    let held = consumer.trade(&[], Window::of(12)).await?;
    let defer = Verdict::Defer(Box::new(Deferral::new(Duration::from_millis(1), None)));
    let deferred = Vec::from_iter(held[..6].iter().map(|it| Outcome::new(it.tag, defer.clone())));
    consumer.trade(&deferred, Window::of(0)).await?;
    eventually("them to fall due", async || Ok(jobs(&client).await?.ready == 9)).await?;

    assert_eq!(ids(&consumer.trade(&[], Window::of(99)).await?), [12, 13, 14, 0, 1, 2, 3, 4, 5]);
    assert_eq!(jobs(&client).await?.counters.enqueued, 15);
    Ok(())
}

#[tokio::test]
#[ignore = "needs Redis: run `cargo xtask integration redis`"]
async fn a_handout_that_redis_has_forgotten_is_lost_state() -> Result<()> {
    let site = Site::start(&[])?;
    let (client, mut consumer) = waiting(&site, 9).await?;
    client.publish(&batch(1, 0..1)?).await?;
    consumer.trade(&[], Window::of(8)).await?;
    assert_eq!(client.reconnect().await?, Reconnection::Resumed);

    let mut consumer = consume_jobs(&client).await?;
    consumer.trade(&[], Window::of(9)).await?;
    read_bindings(&client).await?;
    client.publish(&batch(2, 1..2)?).await?;
    consumer.trade(&[], Window::of(8)).await?;
    let [record]: [String; 1] = site.ask(&["KEYS", "*:client:*"])?;
    site.tell(&["HINCRBY", &record, "handouts", "-1"])?;
    assert_eq!(client.reconnect().await?, Reconnection::StateLost);
    Ok(())
}
