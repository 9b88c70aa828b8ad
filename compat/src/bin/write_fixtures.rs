//! Writes the release's API listings and Redis dump, for `cargo xtask compat --regenerate`.

use std::fs;

use anyhow::{Result, ensure};
use dotroute_compat::{
    Peer, api_listing, release_peer,
    request::{Request, Sample},
};
use dotroute_testkit::{RedisServer, Server, call_redis, eventually};

const DUMP: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/fixtures/redis-format-1.rdb");

#[tokio::main]
async fn main() -> Result<()> {
    for name in api_listing::CRATES {
        let lines = Vec::from_iter(api_listing::list(name)?);
        fs::write(api_listing::fixture(name), lines.join("\n") + "\n")?;
    }
    let dump = redis_dump().await?;
    ensure!(
        dump.starts_with(b"REDIS0010"),
        "not every supported server can load this dump; name a Redis 7.0 in DOTROUTE_REDIS_SERVER"
    );
    Ok(fs::write(DUMP, dump)?)
}

/// Leaves `orders` with the messages 1 to 12, in two entries. 1 and 5 are acknowledged, 2 and 3 are
/// dead letters, 4 is held for the second time and 6 to 8 for the first, and the rest are fresh. In
/// `audit`, 2 was abandoned and waits to be delivered again.
async fn redis_dump() -> Result<Vec<u8>> {
    let server = RedisServer::start(&[])?;
    let (program, url) = (release_peer()?, server.url(server.address(), "liveness=3s"));
    let mut operator = Peer::client(&program, &url).await?;
    operator.declare("orders", &["order.*", "refund.#"], Some(100)).await?;
    operator.declare("audit", &["*.eu"], Some(6)).await?;
    operator.publish(1..=10).await?;
    operator.publish(11..=12).await?;
    let unrouted = Sample { topic: "ordr.uk".into(), ..Sample::order(13) };
    let refused = Sample { topic: "visit.eu".into(), ..Sample::order(14) };
    let results = operator.try_publish(vec![unrouted, refused]).await?;
    ensure!(results == [Ok(0), Err("QueueFull".into())], "publishing gave {results:?}");

    for (queue, count) in [("orders", 4), ("audit", 1)] {
        let mut killed = Peer::client(&program, &url).await?;
        killed.consume(queue, count).await?;
        killed.take(count).await?;
        killed.kill().await?;
    }
    operator.wait_for("orders", [12, 0, 0]).await?;
    operator.wait_for("audit", [6, 0, 0]).await?;

    let mut holder = Peer::client(&program, &url).await?;
    holder.consume("orders", 4).await?;
    holder.take(4).await?;
    holder.ack([1]).await?;
    holder.reject(2, "declined").await?;
    holder.reject(3, "no such\ncard: Zürich").await?;
    holder.take(3).await?;
    holder.ack([5]).await?;
    holder.take(1).await?;
    operator.ask::<()>(Request::Subscribe { pattern: "private.#".into() }).await?;
    operator.wait_for("orders", [4, 4, 2]).await?;
    eventually("the counts by topic", async || Ok(holder.stats().await?.published() == 14)).await?;

    call_redis::<()>(server.address(), &["SAVE"])?;
    Ok(fs::read(server.directory().join("dump.rdb"))?)
}
