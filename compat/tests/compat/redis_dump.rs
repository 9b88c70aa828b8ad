//! An exchange that the release stored opens whole. `src/bin/write_fixtures.rs` says what it holds.

use anyhow::{Context, Result};
use dotroute::{Counters, Overflow, QueueStats};
use dotroute_compat::{
    Peer,
    request::{Received, Request, Sample},
};
use dotroute_testkit::{RedisServer, Server, call_redis, eventually};

use crate::{Version, assert_received, first_deliveries};

const DUMP: &[u8] = include_bytes!("../../fixtures/redis-format-1.rdb");

#[tokio::test]
#[ignore = "needs Redis: run `cargo xtask compat`"]
async fn the_new_client_opens_it() -> Result<()> {
    open(Version::New, false).await
}

#[tokio::test]
#[ignore = "needs Redis: run `cargo xtask compat`"]
async fn it_moves_to_format_2_whole() -> Result<()> {
    open(Version::New, true).await
}

/// Shows that what is expected of the new client is what the release does.
#[tokio::test]
#[ignore = "needs Redis and the release: run `cargo xtask compat`"]
async fn the_old_client_opens_it() -> Result<()> {
    open(Version::Old, false).await
}

async fn open(version: Version, moves: bool) -> Result<()> {
    let mut server = RedisServer::start(&[])?;
    std::fs::write(server.directory().join("dump.rdb"), DUMP)?;
    server.restart()?;
    let command = ["HGET", "dotroute:{default:0}:queue:orders", "held"];
    assert_eq!(call_redis::<u64>(server.address(), &command)?, 4);

    let mut client = Peer::client(&version.peer()?, &server.url(server.address(), "")).await?;
    check_stats(&mut client).await?;
    if moves {
        let bus = dotroute::connect(&server.url(server.address(), "")).await?;
        bus.queue("other").ttl(std::time::Duration::from_hours(1)).declare().await?;
        bus.delete("other").await?;
        check_stats(&mut client).await?;
    }
    let command = ["HGET", "dotroute:{default:0}:meta", "format"];
    assert_eq!(call_redis::<u8>(server.address(), &command)?, 1 + u8::from(moves));
    check_dead_letters(&mut client).await?;
    check_backlogs(&mut client, &server).await
}

async fn check_stats(client: &mut Peer) -> Result<()> {
    let orders = client.wait_for("orders", [8, 0, 2]).await?;
    let audit = client.wait_for("audit", [6, 0, 0]).await?;
    assert_eq!(bindings(&orders), ["order.*", "refund.#"]);
    assert_eq!(bindings(&audit), ["*.eu"]);
    assert_eq!((orders.spec.capacity(), audit.spec.capacity()), (100, 6));
    assert_eq!(audit.spec.overflow(), Overflow::Reject);
    let mut counters = [Counters::default(); 2];
    (counters[0].enqueued, counters[0].acked, counters[0].dead_lettered) = (12, 2, 2);
    (counters[1].enqueued, counters[1].rejected) = (6, 1);
    assert_eq!([orders.counters, audit.counters], counters);
    assert!(orders.consumers.is_empty(), "{orders:?}");

    eventually("the private queue to go", async || Ok(client.stats().await?.queues.len() == 2))
        .await?;
    let stats = client.stats().await?;
    assert_eq!((stats.published(), stats.unrouted()), (14, 1));
    assert_eq!(stats.topic("order.eu").context("order.eu is not counted")?.published, 6);
    assert_eq!(stats.topic("ordr.uk").context("ordr.uk is not counted")?.unrouted, 1);
    Ok(())
}

fn bindings(queue: &QueueStats) -> Vec<String> {
    queue.spec.bindings.iter().map(ToString::to_string).collect()
}

async fn check_dead_letters(client: &mut Peer) -> Result<()> {
    let letters = client.dead_letters("orders").await?;
    let letters = letters.iter().map(|it| (it.id, it.message.clone(), &*it.reason, it.attempts));
    assert_eq!(
        Vec::from_iter(letters),
        [(1, Sample::order(2), "declined", 1), (2, Sample::order(3), "no such\ncard: Zürich", 1)]
    );
    Ok(())
}

async fn check_backlogs(client: &mut Peer, server: &RedisServer) -> Result<()> {
    let command = ["XRANGE", "dotroute:{default:0}:stream:audit", "-", "+", "COUNT", "1"];
    let ((_, fields),): ((String, Vec<Vec<u8>>),) = call_redis(server.address(), &command)?;
    let waiting: Vec<Received> = client.ask(Request::Peek { queue: "audit".into() }).await?;
    let time = waiting[0].time.duration_since(std::time::UNIX_EPOCH)?.as_micros();
    assert!(String::from_utf8_lossy(&fields[3]).contains(&format!("\"time\":{time},")));

    client.consume("audit", 10).await?;
    let expected = [(2, 2)].into_iter().chain(first_deliveries([4, 6, 8, 10, 12]));
    assert_received(&client.take(6).await?, expected);
    client.ack([2, 4, 6, 8, 10, 12]).await?;
    assert_eq!(client.wait_for("audit", [0, 0, 0]).await?.bytes, 0);

    assert_eq!(client.ask::<u64>(Request::Redrive { queue: "orders".into() }).await?, 2);
    client.publish([15]).await?;
    client.consume("orders", 20).await?;
    // From its third delivery a message travels alone.
    assert_received(&client.take(1).await?, [(4, 3)]);
    client.ack([4]).await?;
    let rest = [9, 10, 11, 12, 2, 3, 15];
    let expected = [(6, 2), (7, 2), (8, 2)].into_iter().chain(first_deliveries(rest));
    assert_received(&client.take(10).await?, expected);
    client.ack((6..=8).chain(rest)).await?;
    assert_eq!(client.wait_for("orders", [0, 0, 0]).await?.bytes, 0);
    Ok(())
}
