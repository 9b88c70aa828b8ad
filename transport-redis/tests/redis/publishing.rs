//! Publishes that are repeated, too large for one step, or routed while bindings change.

use std::{
    cell::Cell,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use anyhow::Result;
use dotroute_redis::{
    Message, RedisTransport,
    transport::{Command, Reconnection, Transport, Window},
};
use dotroute_testkit::{Server, eventually, in_time};
use futures::future::try_join_all;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
};

use crate::site::{JOB, JOBS, JOBS_STREAM, Site, batch, bound, consume_jobs, ids, jobs};

#[tokio::test]
#[ignore = "needs Redis: run `cargo xtask integration redis`"]
async fn a_repeat_gets_the_first_answer_whatever_has_changed() -> Result<()> {
    let site = Site::start(&[])?;
    let (client, proxy) = site.proxied("").await?;
    let operator = site.transport("").await?;
    let mut small = bound(JOBS, JOB)?;
    small.spec.capacity = Some(2);
    operator.declare(&small).await?;
    client.publish(&batch(1, 0..1)?).await?;

    let unanswered = batch(2, 1..3)?;
    proxy.lose_replies();
    tokio::select! {
        answer = client.publish(&unanswered) => panic!("{answer:?}"),
        stored = eventually("the batch", async || Ok(jobs(&operator).await?.ready == 2)) => stored?,
    }
    proxy.heal();
    operator.manage(&Command::Purge(JOBS.parse()?)).await?;
    operator.declare(&bound("latecomer", JOB)?).await?;

    assert_eq!(client.reconnect().await?, Reconnection::Resumed);
    let answer = client.publish(&unanswered).await?;
    let answer: Vec<_> = answer.iter().map(|it| (it.matched, it.full.len())).collect();
    assert_eq!(answer, [(1, 0), (1, 1)]);
    assert!(client.publish(&batch(1, 0..1)?).await.is_err());
    assert_eq!(jobs(&operator).await?.counters.enqueued, 2);
    Ok(())
}

#[tokio::test]
#[ignore = "needs Redis: run `cargo xtask integration redis`"]
async fn a_broken_queue_fails_a_publish_before_anything_is_stored() -> Result<()> {
    let site = Site::start(&[])?;
    let client = site.transport("").await?;
    for queue in ["a", JOBS, "z"] {
        client.declare(&bound(queue, JOB)?).await?;
    }
    site.tell(&["SET", JOBS_STREAM, "no stream"])?;
    let error = client.publish(&batch(1, 0..3)?).await.unwrap_err();
    assert!(error.to_string().contains("WRONGTYPE"), "{error}");
    assert_eq!(site.ask::<Vec<String>>(&["KEYS", "*:stream:*"])?, [JOBS_STREAM]);
    Ok(())
}

#[tokio::test]
#[ignore = "needs Redis: run `cargo xtask integration redis`"]
async fn a_wide_fan_out_is_stored_in_several_steps() -> Result<()> {
    let site = Site::start(&[])?;
    let client = site.transport("").await?;
    for queue in 0..600 {
        client.declare(&bound(&queue.to_string(), JOB)?).await?;
    }
    let mut consumer = consume_jobs(&client).await?;
    let (mut stored, mut steps) = (0, 0);
    while stored < 1000 {
        steps += 1;
        stored += u32::try_from(client.publish(&batch(steps, stored..1000)?).await?.len())?;
    }
    assert!(steps > 1);
    assert_eq!(ids(&consumer.trade(&[], Window::of(2000)).await?), Vec::from_iter(0..1000));
    Ok(())
}

#[tokio::test]
#[ignore = "needs Redis: run `cargo xtask integration redis`"]
async fn a_client_fetches_only_the_bindings_that_changed() -> Result<()> {
    let site = Site::start(&[])?;
    let (operator, publisher) = (site.transport("").await?, site.transport("").await?);
    let queues = (0..1500).map(|n| bound(&n.to_string(), "other")).collect::<Result<Vec<_>>>()?;
    try_join_all(queues.iter().map(|queue| operator.declare(queue))).await?;
    operator.declare(&bound("early", JOB)?).await?;
    assert_eq!(publisher.publish(&batch(1, 0..1)?).await?[0].matched, 1);

    operator.declare(&bound(JOBS, JOB)?).await?;
    let sent = site.figure("total_net_output_bytes")?;
    assert_eq!(publisher.publish(&batch(2, 1..2)?).await?[0].matched, 2);
    let sent = site.figure("total_net_output_bytes")? - sent;
    assert!(sent < 20_000, "one new queue cost {sent} bytes");

    // So many deletions that the first is forgotten.
    operator.manage(&Command::Delete("early".parse()?)).await?;
    let deletions: Vec<_> = queues.into_iter().map(|it| Command::Delete(it.queue)).collect();
    try_join_all(deletions.iter().map(|deletion| operator.manage(deletion))).await?;
    assert!(site.ask::<u64>(&["ZCARD", "dotroute:{default:0}:revisions"])? < 1100);
    let routing = in_time("the publish", publisher.publish(&batch(3, 2..3)?)).await??;
    assert_eq!(routing[0].matched, 1);
    Ok(())
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs Redis: run `cargo xtask integration redis`"]
async fn subscriptions_that_come_and_go_starve_no_publisher_and_lose_no_copy() -> Result<()> {
    let site = Site::start(&[])?;
    let (publisher, subscriber) = (site.bus("").await?, site.bus("").await?);
    let (handled, finished) = (Arc::new(AtomicU64::new(0)), tokio::sync::SetOnce::new());
    let count = async |handled: Arc<AtomicU64>, _: Message| {
        handled.fetch_add(1, Relaxed);
        anyhow::Ok(())
    };
    let churn = (0..16).map(async |_| {
        while !finished.initialized() {
            let subscription =
                subscriber.subscribe(JOB).handle_with(handled.clone(), count).await?;
            subscription.unsubscribe().await?;
            subscription.finished().await?;
        }
        anyhow::Ok(())
    });
    let publish = async {
        let mut copies = 0;
        while copies < 500 {
            copies += u64::try_from(publisher.publish(JOB, &0).await?.queues())?;
        }
        finished.set(())?;
        Ok(copies)
    };
    let both = async { tokio::try_join!(publish, try_join_all(churn)) };
    let (copies, _) = in_time("the publishes", both).await??;
    assert_eq!(handled.load(Relaxed), copies);
    Ok(())
}

/// Relays connections to `site`. Before the first plan goes on, it
/// waits for `concurrent_change`.
async fn relay(
    listener: &TcpListener,
    site: &Site,
    concurrent_change: impl Future<Output = Result<()>>,
) -> Result<()> {
    const FRESH_PLAN: &[u8] = br#""just_read":"#;
    let concurrent_change = Cell::new(Some(concurrent_change));
    let pass_on = async || {
        let (mut from_client, mut to_client) = listener.accept().await?.0.into_split();
        let server = TcpStream::connect(site.server.address()).await?;
        let (mut from_server, mut to_server) = server.into_split();
        let requests = async {
            let mut bytes = Vec::with_capacity(1 << 16);
            while from_client.read_buf(&mut bytes).await? > 0 {
                if bytes.windows(FRESH_PLAN.len()).any(|window| window == FRESH_PLAN)
                    && let Some(concurrent_change) = concurrent_change.take()
                {
                    concurrent_change.await?;
                }
                to_server.write_all(&bytes).await?;
                bytes.clear();
            }
            anyhow::Ok(())
        };
        let replies = async { Ok(tokio::io::copy(&mut from_server, &mut to_client).await?) };
        tokio::try_join!(requests, replies)
    };
    tokio::try_join!(pass_on(), pass_on()).map(drop)
}

#[tokio::test]
#[ignore = "needs Redis: run `cargo xtask integration redis`"]
async fn a_queue_that_takes_anothers_place_during_a_publish_gets_the_message() -> Result<()> {
    let site = Site::start(&[])?;
    let operator = site.transport("").await?;
    for queue in ["steady", "leaving"] {
        operator.declare(&bound(queue, JOB)?).await?;
    }
    let hand_over = async {
        operator.declare(&bound(JOBS, JOB)?).await?;
        let unbind = Command::Unbind { queue: "leaving".parse()?, pattern: JOB.parse()? };
        operator.manage(&unbind).await?;
        Ok(())
    };
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let publish = async {
        let client = RedisTransport::connect(&site.server.url(listener.local_addr()?, "")).await?;
        anyhow::Ok(client.publish(&batch(1, 0..1)?).await?)
    };
    tokio::select! {
        biased;
        routings = publish => assert_eq!(routings?[0].matched, 2),
        ended = relay(&listener, &site, hand_over) => panic!("{ended:?}"),
    }
    assert_eq!(jobs(&operator).await?.ready, 1);
    Ok(())
}
