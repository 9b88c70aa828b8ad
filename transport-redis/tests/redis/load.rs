//! What the transport costs the server: memory, connections and commands.

use anyhow::Result;
use dotroute_redis::{
    Bytes, ErrorKind, Message, limits,
    transport::{Batch, Publication, Transport, Window},
};
use dotroute_testkit::{eventually, in_time};
use futures::{FutureExt, StreamExt};

use crate::site::{JOB, JOBS, JOBS_STREAM, Site, acks, batch, consume_jobs, ids, jobs, message};

const MIB: u64 = 1024 * 1024;

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs Redis: run `cargo xtask integration redis`"]
async fn a_backlog_waits_for_its_consumer_and_then_frees_its_memory() -> Result<()> {
    const COUNT: u32 = 100_000;
    let site = Site::start(&[])?;
    let bus = site.bus("").await?;
    bus.queue(JOBS).bind(JOB).declare().await?;
    bus.queue("busy").bind(JOB).handle(|_: Message| async { Ok(()) }).await?;
    let data = || site.figure("used_memory");
    let start = data()?;

    for numbers in Vec::from_iter(0..COUNT).chunks(2_000) {
        for receipt in bus.publish_all(numbers.iter().map(|number| (JOB, number))).await {
            assert_eq!(receipt?.queues(), 2);
        }
    }
    bus.idle().await?;
    assert!(data()? > start + 10 * MIB);

    let mut backlog = bus.queue(JOBS).stream::<u32>().await?;
    for expected in 0..COUNT {
        let delivery = in_time("a delivery", backlog.next()).await?.unwrap()?;
        assert_eq!(*delivery.body(), expected);
        delivery.ack();
    }
    bus.idle().await?;
    eventually("the memory to be freed", async || Ok(data()? < start + 2 * MIB)).await
}

#[tokio::test]
#[ignore = "needs Redis: run `cargo xtask integration redis`"]
async fn idle_subscriptions_cost_no_connection_and_no_poll() -> Result<()> {
    let site = Site::start(&[])?;
    let bus = site.bus("").await?;
    let mut streams = Vec::new();
    for number in 0..50 {
        let mut stream = bus.subscribe(format!("idle.{number}")).stream::<u32>().await?;
        assert!(stream.next().now_or_never().is_none());
        streams.push(stream);
    }
    let in_line = async || Ok(site.ask::<Vec<String>>(&["KEYS", "*:line:*"])?.len() == 50);
    eventually("all to wait for a message", in_line).await?;
    let asker = 1;
    eventually("two connections", async || Ok(site.figure("connected_clients")? == 2 + asker))
        .await?;

    // Two pings are a second apart at least, which is longer than the client's default timeouts.
    let calls = |command: &str| -> Result<u64> {
        let stats: redis::InfoDict = site.ask(&["INFO", "commandstats"])?;
        let row: String = stats.get(&format!("cmdstat_{command}")).unwrap_or("calls=0".into());
        Ok(row.split(['=', ',']).nth(1).unwrap().parse()?)
    };
    let (pings, reads) = (calls("ping")?, calls("xrange")?);
    eventually("two pings", async || Ok(calls("ping")? >= pings + 2)).await?;
    assert_eq!(calls("xrange")?, reads);

    bus.publish("idle.37", &37).await?;
    assert_eq!(*in_time("the delivery", streams[37].next()).await?.unwrap()?.body(), 37);
    // It was told at once, and not left a note for its next heartbeat.
    assert_eq!((calls("spublish")?, calls("sadd")?), (1, 100));
    Ok(())
}

#[tokio::test]
#[ignore = "needs Redis: run `cargo xtask integration redis`"]
async fn a_full_server_refuses_publishes_and_lets_consumers_drain_it() -> Result<()> {
    let site = Site::start(&["--maxmemory", "8mb"])?;
    let publisher = site.bus("").await?;
    publisher.queue(JOBS).bind(JOB).declare().await?;
    let payload = Bytes::from(vec![7; 100_000]);
    let mut stored = 0;
    let error = loop {
        match publisher.publish(JOB, payload.clone()).await {
            Ok(_) => stored += 1,
            Err(error) => break error,
        }
    };
    assert_eq!((error.kind(), error.may_be_stored()), (ErrorKind::BackendFull, false), "{error}");
    assert!(error.to_string().contains("maxmemory"), "{error}");

    // Far below what it holds, so that it stays full while the consumer starts.
    site.tell(&["CONFIG", "SET", "maxmemory", "5mb"])?;
    let consumer = site.bus("").await?;
    consumer.queue(JOBS).bind("more").handle(|_: Message| async { Ok(()) }).await?;
    consumer.idle().await?;
    let counters = consumer.stats().await?.queues[0].counters;
    assert_eq!((counters.enqueued, counters.acked), (stored, stored));
    eventually("room", async || Ok(publisher.publish(JOB, payload.clone()).await.is_ok())).await
}

#[tokio::test]
#[ignore = "needs Redis: run `cargo xtask integration redis`"]
async fn large_messages_are_not_even_read_beyond_the_window() -> Result<()> {
    let site = Site::start(&[])?;
    let client = site.transport("").await?;
    let mut consumer = consume_jobs(&client).await?;
    client.publish(&batch(1, 0..500)?).await?;
    for id in 500..520 {
        let mut large = Batch::default();
        large.sequence = id.into();
        large.messages.push(Publication::new(message(id, JOB, 6 << 20)?, None));
        client.publish(&large).await?;
    }

    let stored = site.figure("used_memory")?;
    let held = consumer.trade(&[], Window::of(1024)).await?;
    assert_eq!(ids(&held), Vec::from_iter(0..503));
    let peak = site.figure("used_memory_peak")? - stored;
    assert!(peak < 4 * limits::PREFETCH_BYTES, "the trade took {peak} bytes");
    assert!(consumer.trade(&[], Window::of(1024)).await?.is_empty());
    assert_eq!(ids(&consumer.trade(&acks(&held), Window::of(1024)).await?), [503, 504, 505]);
    Ok(())
}

#[tokio::test]
#[ignore = "needs Redis: run `cargo xtask integration redis`"]
async fn a_window_wider_than_one_call_is_filled_and_settled() -> Result<()> {
    let site = Site::start(&[])?;
    let client = site.transport("").await?;
    let mut consumer = consume_jobs(&client).await?;
    for step in 0..10 {
        client.publish(&batch(u64::from(step) + 1, step * 1000..(step + 1) * 1000)?).await?;
    }
    let window = Window::of(limits::MAX_PREFETCH);
    let mut held = consumer.trade(&[], window).await?;
    while held.len() < 10_000 {
        in_time("the rest of the window", consumer.ready()).await?;
        held.extend(consumer.trade(&[], window).await?);
    }
    assert_eq!(ids(&held), Vec::from_iter(0..10_000));
    consumer.trade(&acks(&held[1..]), window).await?;
    let queue = jobs(&client).await?;
    assert_eq!((queue.counters.acked, queue.in_flight), (9_999, 1));
    assert_eq!(site.ask::<u64>(&["XLEN", JOBS_STREAM])?, 1);
    Ok(())
}
