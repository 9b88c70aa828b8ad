//! What uses time, beside clients and hubs of the release.

use std::time::Duration;

use anyhow::Result;
use dotroute::{Bus, ErrorKind, Hub, Message, Retry};
use dotroute_compat::{Peer, request::Request};
use dotroute_testkit::{RedisServer, Server, call_redis, eventually, in_time};
use futures::StreamExt;

use crate::{Version, assert_received};

const HOUR: Duration = Duration::from_hours(1);

#[track_caller]
fn assert_unsupported<T>(result: dotroute::Result<T>, mention: &str) {
    let Err(error) = result else { panic!("it was not refused") };
    assert_eq!((error.kind(), error.may_be_stored()), (ErrorKind::Unsupported, false), "{error}");
    assert!(error.to_string().contains(mention), "{mention:?} is missing from: {error}");
}

/// Checks that each use of time is refused, and that plain messages and deferring go on.
async fn assert_time_is_refused(bus: &Bus, mention: &str) -> Result<()> {
    let mut stream = bus.queue("plain").bind("a").stream::<u32>().await?;
    let (delayed, plain) = tokio::join!(bus.publish("a", &1).delay(HOUR), bus.publish("a", &2));
    assert_unsupported(delayed, mention);
    assert_eq!(plain?.queues(), 1);
    assert_unsupported(bus.queue("plain").ttl(HOUR).declare().await, mention);
    let stored = bus.queue("plain").retry(Retry::ladder([HOUR]));
    assert_unsupported(stored.handle(|_: Message| async { Ok(()) }).await, mention);

    in_time("a message", stream.next()).await?.unwrap()?.defer(Duration::from_millis(50));
    let again = in_time("the deferred message", stream.next()).await?.unwrap()?;
    assert_eq!((*again.body(), again.deliveries()), (2, 1));
    again.ack();
    bus.idle().await?;
    assert_eq!(bus.stats().await?.queue("plain").unwrap().counters.enqueued, 1);
    Ok(())
}

#[tokio::test]
#[ignore = "needs Redis and the release: run `cargo xtask compat`"]
async fn redis_stays_in_format_1_while_an_old_client_has_a_session() -> Result<()> {
    let server = RedisServer::start(&[])?;
    let (url, old) = (server.url(server.address(), "client=billing"), Version::Old.peer()?);
    let format =
        || call_redis::<u32>(server.address(), &["HGET", "dotroute:{default:0}:meta", "format"]);
    let (bus, mut peer) = (dotroute::connect(&url).await?, Peer::client(&old, &url).await?);
    assert_time_is_refused(&bus, "the one with the id ").await?;
    peer.declare("orders", &["order.*"], None).await?;
    peer.consume("orders", 1).await?;
    assert_unsupported(
        bus.publish("a", &3).delay(HOUR).await,
        "consumer \"billing\" of \"orders\"",
    );
    peer.publish([1]).await?;
    assert_received(&peer.take(1).await?, [(1, 1)]);
    assert_eq!(format()?, 1);

    peer.ask::<()>(Request::Shutdown).await?;
    bus.publish("order.eu", &4).delay(HOUR).await?;
    assert_eq!(format()?, 2);
    assert!(Peer::client(&old, &url).await.is_err());
    let orders = bus.stats().await?.queue("orders").cloned().unwrap();
    assert_eq!((orders.ready, orders.scheduled, orders.consumers.len()), (1, 1, 0));
    Ok(())
}

#[tokio::test]
#[ignore = "needs the release: run `cargo xtask compat`"]
async fn the_old_hub_keeps_no_time() -> Result<()> {
    let (_hub, url) = Peer::hub(&Version::Old.peer()?).await?;
    assert_time_is_refused(&dotroute::connect(&url).await?, "upgrade the backend").await
}

#[tokio::test]
#[ignore = "needs the release: run `cargo xtask compat`"]
async fn an_old_client_of_the_new_hub_gets_what_is_due_and_excludes_a_ttl() -> Result<()> {
    let hub = Hub::builder().listen("127.0.0.1:0").start().await?;
    let (url, old) = (format!("{}?client=billing", hub.url()), Version::Old.peer()?);
    let (bus, mut peer) = (dotroute::connect(&url).await?, Peer::client(&old, &url).await?);
    peer.declare("orders", &["order.*"], None).await?;
    bus.publish("order.eu", &1).delay(HOUR).await?;
    bus.publish("order.eu", &2).ttl(Duration::from_millis(1)).await?;
    bus.publish("order.eu", &3).id("mortal").delay(Duration::from_millis(50)).ttl(HOUR).await?;
    eventually("the expiry", async || Ok(bus.stats().await?.queues[0].dead == 1)).await?;
    peer.consume("orders", 9).await?;
    let taken: Vec<dotroute_compat::request::Received> = peer.take(1).await?;
    assert_eq!(taken[0].message.id, "mortal");
    assert!(peer.wait_for("orders", [1, 1, 1]).await?.adds_up());

    assert_unsupported(bus.queue("orders").ttl(HOUR).declare().await, "\"billing\"");
    bus.queue("codes").bind("code").ttl(HOUR).declare().await?;
    assert!(Peer::client(&old, &url).await?.consume("codes", 1).await.is_err());
    Ok(())
}
