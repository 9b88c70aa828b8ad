//! Python programs on the real libzmq, with its heartbeats on.

use std::{env, path::Path, process::Command, time::Duration};

use anyhow::{Context, Result};
use dotroute_testkit::{eventually, in_time};
use dotroute_zmq::{Bus, Bytes, Deliveries, FromPayload, Hub, Message, Raw};
use futures::{FutureExt, StreamExt};
use serde::{Deserialize, Serialize};

use crate::{ANY_PORT, child::Child, connect, local_hub, location};

const PEERS: &str = "tests/hub/python/peers.py";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Order {
    id: u32,
    cents: u32,
}

const ORDER: Order = Order { id: 7, cents: 1999 };

fn python(script: &str, args: &[&str]) -> Result<Child> {
    let python = env::var_os("DOTROUTE_PYTHON").context(
        "set DOTROUTE_PYTHON to a Python with pyzmq and msgpack, or run `cargo xtask integration zmq`",
    )?;
    let script = Path::new(env!("CARGO_MANIFEST_DIR")).join(script);
    Child::spawn(Command::new(python).arg(script).args(args))
}

/// A hub, a client of it, and the addresses of its two plain ports.
async fn start() -> Result<(Hub, Bus, String, String)> {
    // So patient that a stalled subscriber is cut for falling behind, and not for its silence.
    let hub = local_hub().plain_in(ANY_PORT).plain_out(ANY_PORT).max_memory(64 << 20);
    let hub = hub.patience(Duration::from_secs(600)).start().await?;
    let bus = connect(&hub.url()).await?;
    let (plain_in, plain_out) = hub.plain_in().zip(hub.plain_out()).context("no plain ports")?;
    Ok((hub, bus, plain_in, plain_out))
}

async fn next<T: FromPayload + Clone>(deliveries: &mut Deliveries<T>) -> Result<Message<T>> {
    let delivery = in_time("a message", deliveries.next()).await?.context("the stream ended")??;
    let message = Message::clone(&delivery);
    delivery.ack();
    Ok(message)
}

/// A SUB socket is not told when its subscription has arrived, so this publishes until it has.
async fn publish_until_heard(bus: &Bus, topic: &str, by: &Child) -> Result<()> {
    eventually("the subscriber to join", async || {
        bus.publish(topic, &ORDER).await?;
        Ok(!by.lines().is_empty())
    })
    .await
}

#[tokio::test]
#[ignore = "needs pyzmq"]
async fn the_example_publisher_reaches_a_typed_subscriber() -> Result<()> {
    let (_hub, bus, plain_in, _) = start().await?;
    let mut orders = bus.subscribe("order.*.eu.#").stream::<Order>().await?;
    python("../examples/python/publish.py", &[&plain_in, "order.new.eu"])?.succeeds().await?;
    let order = next(&mut orders).await?;
    assert_eq!((order.topic().as_str(), order.body()), ("order.new.eu", &ORDER));
    Ok(())
}

#[tokio::test]
#[ignore = "needs pyzmq"]
async fn the_example_subscriber_hears_a_typed_publisher() -> Result<()> {
    let (_hub, bus, _, plain_out) = start().await?;
    let subscriber = python("../examples/python/subscribe.py", &[&plain_out, "order."])?;
    publish_until_heard(&bus, "order.new", &subscriber).await?;
    assert_eq!(subscriber.lines()[0], "order.new {'id': 7, 'cents': 1999}");
    bus.publish("other", &ORDER).await?;
    assert_eq!(bus.publish("order.last", &ORDER).await?.queues(), 0);
    subscriber.says("order.last").await?;
    assert!(subscriber.lines().iter().all(|line| line.starts_with("order.")));
    Ok(())
}

#[tokio::test]
#[ignore = "needs pyzmq"]
async fn a_plain_payload_gets_the_content_type_that_decodes_it() -> Result<()> {
    let (_hub, bus, plain_in, _) = start().await?;
    let mut orders = bus.subscribe("order.*").stream::<Order>().await?;
    let mut blobs = bus.subscribe("blob").stream::<Raw>().await?;
    let _publisher = python(PEERS, &["publisher", &plain_in])?;
    for content_type in ["application/json", "application/msgpack", "application/ld+json"] {
        let order = next(&mut orders).await?;
        assert_eq!((order.content_type().as_str(), order.body()), (content_type, &ORDER));
    }
    let blob = next(&mut blobs).await?;
    assert_eq!(blob.content_type().as_str(), "application/octet-stream");
    assert!(blob.payload() == &vec![0xc1; 1_000_000]);
    Ok(())
}

#[tokio::test]
#[ignore = "needs pyzmq"]
async fn a_stalled_subscriber_harms_nobody() -> Result<()> {
    // 100 MB in all: three times what the hub keeps for plain subscribers.
    const ROUNDS: usize = 20;
    const ROUND: usize = 50;
    let (_hub, bus, _, plain_out) = start().await?;
    let mut events = bus.events();
    let subscriber = || python(PEERS, &["subscriber", &plain_out]);
    let (mut stalled, healthy) = (subscriber()?, subscriber()?);
    for subscriber in [&stalled, &healthy] {
        publish_until_heard(&bus, "wanted.probe", subscriber).await?;
    }
    stalled.process.freeze()?;

    let payload = Bytes::from(vec![0; 100_000]);
    for round in 0..ROUNDS {
        for number in round * ROUND..(round + 1) * ROUND {
            bus.publish(format!("wanted.{number}"), payload.clone()).await?;
        }
        healthy.says(&format!("got {}.", (round + 1) * ROUND - 1)).await?;
    }
    assert!(events.next().now_or_never().is_none());

    // It reads what was on its way, in order, and then finds that it was disconnected.
    stalled.process.thaw()?;
    stalled.says("disconnected").await?;
    assert!(stalled.lines().len() < ROUNDS * ROUND);
    Ok(())
}

#[tokio::test]
#[ignore = "needs pyzmq"]
async fn a_client_written_from_the_documented_protocol_works() -> Result<()> {
    let (hub, bus, ..) = start().await?;
    let mut orders = bus.subscribe("order.#").stream::<Order>().await?;
    python(PEERS, &["dealer", &format!("tcp://{}", location(&hub.url()))])?.succeeds().await?;
    assert_eq!(next(&mut orders).await?.body(), &ORDER);
    Ok(())
}
