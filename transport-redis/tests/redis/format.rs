//! What is stored.

use std::{
    collections::HashMap,
    time::{Duration, UNIX_EPOCH},
};

use anyhow::Result;
use dotroute_redis::{
    Bytes, ContentType, ErrorKind, Json, Outgoing, Overflow,
    transport::{Command, Transport, Window},
};
use dotroute_testkit::in_time;
use futures::StreamExt;
use serde_json::{Value, json};

use crate::site::{JOB, JOBS, JOBS_STREAM, Site, acks, batch, bound, consume_jobs, jobs};

const SPECS: &str = "dotroute:{default:0}:specs";
const JOBS_HASH: &str = "dotroute:{default:0}:queue:jobs";

/// A snapshot of an exchange in format 1, which must never be made again. It has the queue `orders`
/// with the numbers 1 to 8, of which 1 was acknowledged, 2 and 3 were rejected, 4 was abandoned
/// once, and 5 and 6 are held by a client that died. That client also has a private queue.
const FORMAT_1: &[u8] = include_bytes!("format-1.rdb");

#[tokio::test]
#[ignore = "needs Redis: run `cargo xtask integration redis`"]
async fn an_exchange_of_format_1_opens() -> Result<()> {
    let mut site = Site::start(&[])?;
    std::fs::write(site.server.directory().join("dump.rdb"), FORMAT_1)?;
    site.server.restart()?;
    assert_eq!(site.ask::<u64>(&["HGET", "dotroute:{default:0}:queue:orders", "held"])?, 2);
    let bus = site.bus("").await?;

    let stats = bus.stats().await?;
    let [orders] = &stats.queues[..] else { panic!("{stats:?}") };
    assert_eq!((orders.spec.capacity(), orders.spec.overflow()), (100, Overflow::Wait));
    assert_eq!((orders.ready, orders.dead, orders.counters.acked), (5, 2, 1));
    assert_eq!((stats.published(), stats.unrouted()), (9, 1));
    let letters = bus.dead_letters("orders").list(10).await?;
    let letters = letters.iter().map(|it| (it.id, it.failure.reason.as_str(), it.failure.attempts));
    assert_eq!(Vec::from_iter(letters), [(1, "declined", 3), (2, "declined", 3)]);

    assert_eq!(bus.dead_letters("orders").redrive([2]).await?, 1);
    let mut deliveries = bus.queue("orders").stream::<u32>().await?;
    for (number, count) in [(4, 2), (5, 2), (6, 2), (7, 1), (8, 1), (3, 1)] {
        let order = in_time("a delivery", deliveries.next()).await?.unwrap()?;
        assert_eq!((*order.body(), order.deliveries()), (number, count));
        assert_eq!(order.id().to_string(), format!("order-{number}"));
        assert_eq!((order.topic().as_str(), order.header("shop")), ("order.eu", Some("Zürich")));
        assert_eq!(order.content_type(), &ContentType::JSON);
        assert_eq!(order.time(), UNIX_EPOCH + Duration::from_micros(1_700_000_000_000_001));
        order.ack();
    }
    assert_eq!(bus.publish("order.uk", &9).await?.queues(), 1);
    in_time("a delivery", deliveries.next()).await?.unwrap()?.ack();
    bus.idle().await?;
    let orders = bus.stats().await?.queues.remove(0);
    assert!(orders.adds_up() && orders.bytes == 0, "{orders:?}");
    Ok(())
}

#[tokio::test]
#[ignore = "needs Redis: run `cargo xtask integration redis`"]
async fn an_entry_reads_as_the_manual_says() -> Result<()> {
    let site = Site::start(&[])?;
    let bus = site.bus("").await?;
    bus.queue(JOBS).bind(JOB).declare().await?;
    let hello = Outgoing::new(JOB, Bytes::from("hello")).id("j1").header("a", "b");
    for answer in bus.publish_all([hello, Outgoing::new(JOB, Json(7)).id("j2")]).await {
        answer?;
    }

    type Fields = (String, Vec<u8>, String, String);
    let ((_, (first, index, second, text)),): ((String, Fields),) =
        site.ask(&["XRANGE", JOBS_STREAM, "-", "+"])?;
    assert_eq!([first, second], ["index", "messages"]);
    let [head, "hello", _, "7"] = text.lines().collect::<Vec<_>>()[..] else { panic!("{text}") };
    let totals = [0, 0, 12, head.len() + 7, 18, text.len()];
    assert_eq!(index, totals.map(|total| (total as u32).to_be_bytes()).concat());
    let head: Value = serde_json::from_str(head)?;
    let (time, kind) = (head["time"].as_u64().unwrap(), "application/octet-stream");
    assert_eq!(
        head,
        json!({"topic": JOB, "id": "j1", "time": time, "type": kind, "headers": {"a": "b"}})
    );
    Ok(())
}

#[tokio::test]
#[ignore = "needs Redis: run `cargo xtask integration redis`"]
async fn no_name_reaches_another_exchange_or_hash_slot() -> Result<()> {
    let site = Site::start(&[])?;
    let names = [("a", "b:0}:queue:c"), ("a:0}:queue:b", "c"), ("}", "{x}"), ("%7D", "{x}")];
    for (exchange, queue) in names {
        let exchange: String = form_urlencoded::byte_serialize(exchange.as_bytes()).collect();
        let bus = site.bus(&format!("exchange={exchange}")).await?;
        bus.queue(queue).bind(JOB).declare().await?;
        bus.publish(JOB, &1).await?;
        let stats = bus.stats().await?;
        assert_eq!(Vec::from_iter(stats.queues.iter().map(|it| it.ready)), [1], "{exchange}");
    }
    let keys: Vec<String> = site.ask(&["KEYS", "*"])?;
    let tags = keys.iter().filter_map(|key| Some(key.split_once('{')?.1.split_once('}')?.0));
    let expected = ["%257D:0", "%7D:0", "a%3A0%7D%3Aqueue%3Ab:0", "a:0"];
    assert_eq!(Vec::from_iter(std::collections::BTreeSet::from_iter(tags)), expected);
    Ok(())
}

#[tokio::test]
#[ignore = "needs Redis: run `cargo xtask integration redis`"]
async fn acks_out_of_order_leave_a_stream_that_redis_can_load() -> Result<()> {
    let mut site = Site::start(&[])?;
    let client = site.transport("").await?;
    let mut consumer = consume_jobs(&client).await?;
    client.publish(&batch(1, 0..3)?).await?;
    let held = consumer.trade(&[], Window::of(3)).await?;
    consumer.trade(&acks(&held[2..]), Window::of(0)).await?;
    consumer.trade(&acks(&held[..2]), Window::of(0)).await?;

    let stream: HashMap<String, redis::Value> = site.ask(&["XINFO", "STREAM", JOBS_STREAM])?;
    assert_eq!(stream["radix-tree-keys"], redis::Value::Int(0));
    site.tell(&["SAVE"])?;
    site.server.restart()?;
    assert_eq!(jobs(&site.transport("").await?).await?.counters.acked, 3);
    Ok(())
}

#[tokio::test]
#[ignore = "needs Redis: run `cargo xtask integration redis`"]
async fn a_later_versions_overflow_policy_is_followed_as_reject_and_kept() -> Result<()> {
    let site = Site::start(&[])?;
    let client = site.transport("").await?;
    let mut declaration = bound(JOBS, JOB)?;
    client.declare(&declaration).await?;
    site.tell(&["HSET", SPECS, JOBS, r#"{"bindings":["job"],"overflow":"spill"}"#])?;
    site.tell(&["HSET", JOBS_HASH, "overflow", "spill"])?;
    let stored = || -> Result<(Value, String)> {
        let spec: Value = serde_json::from_str(&site.ask::<String>(&["HGET", SPECS, JOBS])?)?;
        Ok((spec["overflow"].clone(), site.ask(&["HGET", JOBS_HASH, "overflow"])?))
    };

    declaration.spec.capacity = Some(1);
    client.declare(&declaration).await?;
    assert_eq!(stored()?, (json!("spill"), "spill".into()));
    assert_eq!(client.publish(&batch(1, 0..2)?).await?[1].full[0].overflow, Overflow::Reject);
    let queue = jobs(&client).await?;
    assert_eq!((queue.spec.overflow(), queue.counters.rejected), (Overflow::Reject, 1));

    declaration.spec.overflow = Some(Overflow::Reject);
    client.declare(&declaration).await?;
    assert_eq!(stored()?, (json!("reject"), "reject".into()));
    Ok(())
}

#[tokio::test]
#[ignore = "needs Redis: run `cargo xtask integration redis`"]
async fn a_running_client_writes_nothing_once_the_format_has_changed() -> Result<()> {
    let site = Site::start(&[])?;
    let client = site.transport("").await?;
    client.declare(&bound(JOBS, JOB)?).await?;
    site.tell(&["HSET", "dotroute:{default:0}:meta", "format", "3"])?;
    // A heartbeat may find it first, and give up the connection.
    let error = client.publish(&batch(1, 0..1)?).await.unwrap_err();
    assert!(error.to_string().contains("format 3"), "{error}");
    assert_eq!(client.reconnect().await.unwrap_err().kind(), ErrorKind::Unsupported);
    assert_eq!(site.ask::<u64>(&["XLEN", JOBS_STREAM])?, 0);
    Ok(())
}

#[tokio::test]
#[ignore = "needs Redis: run `cargo xtask integration redis`"]
async fn a_later_versions_keys_go_with_their_queue() -> Result<()> {
    let site = Site::start(&[])?;
    let client = site.transport("").await?;
    client.declare(&bound(JOBS, JOB)?).await?;
    site.tell(&["HSET", JOBS_HASH, "extra_keys", "delayed index"])?;
    for kind in ["delayed", "index"] {
        site.tell(&["SET", &format!("dotroute:{{default:0}}:{kind}:jobs"), "1"])?;
    }
    client.manage(&Command::Delete(JOBS.parse()?)).await?;
    assert_eq!(site.ask::<Vec<String>>(&["KEYS", "*:jobs"])?, [""; 0]);
    Ok(())
}
