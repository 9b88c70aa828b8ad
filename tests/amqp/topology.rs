//! Routing, and what the gateway does unasked, through one gateway and through two.

use amq_protocol::{
    protocol::{AMQPClass, BasicProperties, basic},
    types::{AMQPValue, FieldTable},
};
use anyhow::Result;
use dotroute::ErrorKind;
use dotroute_testkit::eventually;
use serde::Deserialize;

use crate::{
    client::{Client, method, table, text},
    site::{Site, gateway_on},
};

on_every_backend!(
    every_recorded_answer_holds,
    two_gateways_are_one_broker,
    two_gateways_forward_each_dead_letter_once,
    a_dead_letter_waits_for_its_exchange_and_never_goes_round,
    dead_letters_outlast_their_queue_and_its_bounds,
    what_is_unused_goes,
    arguments_become_options
);

#[derive(Deserialize)]
struct Recording {
    patterns: Vec<String>,
    keys: Vec<Row>,
}

#[derive(Deserialize)]
struct Row {
    key: String,
    matches: Vec<usize>,
}

async fn every_recorded_answer_holds(site: Site) -> Result<()> {
    let mut client = site.client()?;
    // The last has keys as long as a whole topic.
    for (exchange, file) in [
        ("a.*", include_str!("../../core/tests/matcher/rabbitmq/everyday.json")),
        ("b", include_str!("../../core/tests/matcher/rabbitmq/exhaustive.json")),
        ("amq.topic", include_str!("../../core/tests/matcher/rabbitmq/odd.json")),
    ] {
        let Recording { patterns, keys } = serde_json::from_str(file)?;
        let queue = |index| format!("q-{exchange}-{index}");
        client.declare_exchange(exchange, "topic")?;
        for (index, pattern) in patterns.iter().enumerate() {
            client.declare(&queue(index), FieldTable::default())?;
            client.bind(&queue(index), exchange, pattern)?;
        }
        for Row { key, .. } in &keys {
            client.publish(exchange, key, key)?;
        }
        for (index, pattern) in patterns.iter().enumerate() {
            let got = site.bus.peek(queue(index), keys.len()).await?;
            let expected = keys.iter().filter(|row| row.matches.contains(&index));
            let got = Vec::from_iter(got.iter().map(|it| str::from_utf8(it.payload()).unwrap()));
            assert_eq!(got, Vec::from_iter(expected.map(|row| &row.key)), "{pattern:?}");
        }
    }
    Ok(())
}

async fn two_gateways_are_one_broker(site: Site) -> Result<()> {
    let other = gateway_on(&site.backend_url).await?;
    let (mut first, mut second) = (site.client()?, Client::open(other.address())?);
    first.declare_exchange("jobs", "direct")?;
    let fanout =
        method!(Exchange exchange::Declare { exchange: "jobs", kind: "fanout", durable: true });
    assert!(
        second.refusal(fanout)?.starts_with("406 PRECONDITION_FAILED - inequivalent arg 'type'")
    );

    first.call(method!(Queue queue::Declare { queue: "own", exclusive: true }))?;
    first.bind("own", "jobs", "#")?;
    assert!(second.refusal(method!(Queue queue::Purge { queue: "own" }))?.starts_with("405"));
    second.publish("jobs", "any", "no")?;
    second.publish("jobs", "#", "yes")?;
    assert_eq!(Vec::from_iter(first.drain("own")?.into_iter().map(|it| it.body)), ["yes"]);

    first.declare("shared", FieldTable::default())?;
    first.call(method!(Basic basic::Consume { queue: "shared", exclusive: true }))?;
    assert!(second.refusal(method!(Basic basic::Consume { queue: "shared" }))?.starts_with("403"));
    drop(first);
    eventually("the exclusive queue to go", async || {
        Ok(site.bus.stats().await?.queue("own").is_none())
    })
    .await?;
    second.call(method!(Basic basic::Consume { queue: "shared", exclusive: true })).map(drop)
}

fn forwarding_to(exchange: &str, key: &str, ttl: i32) -> FieldTable {
    table([
        ("x-dead-letter-exchange", text(exchange)),
        ("x-dead-letter-routing-key", text(key)),
        ("x-message-ttl", AMQPValue::LongInt(ttl)),
    ])
}

async fn two_gateways_forward_each_dead_letter_once(site: Site) -> Result<()> {
    let (other, mut client) = (gateway_on(&site.backend_url).await?, site.client()?);
    let mut clients = [site.client()?, Client::open(other.address())?];
    client.declare("target", FieldTable::default())?;
    for number in 0..200 {
        let client = &mut clients[number % 2];
        client.declare("source", forwarding_to("", "target", 20))?;
        client.publish("", "source", &number.to_string())?;
    }
    let is_empty = async || {
        let source = site.bus.queue_stats("source").await?;
        Ok(source.ready + source.dead == 0)
    };
    eventually("all to be forwarded", is_empty).await?;
    let forwarded = site.bus.peek("target", 999).await?;
    let mut numbers = Vec::from_iter(
        forwarded.iter().map(|it| str::from_utf8(it.payload()).unwrap().parse::<u32>().unwrap()),
    );
    numbers.sort_unstable();
    assert_eq!(numbers, Vec::from_iter(0..200));
    Ok(())
}

async fn a_dead_letter_waits_for_its_exchange_and_never_goes_round(site: Site) -> Result<()> {
    let mut client = site.client()?;
    client.declare("source", forwarding_to("later", "k", 1))?;
    client.declare("target", FieldTable::default())?;
    client.publish("", "source", "x")?;
    eventually("a dead letter", async || Ok(site.bus.queue_stats("source").await?.dead == 1))
        .await?;
    for queue in ["source", "target"] {
        site.bus.queue(queue).bind("later.#").declare().await?;
    }
    client.declare_exchange("later", "fanout")?;
    eventually("it to go", async || Ok(site.bus.queue_stats("source").await?.dead == 0)).await?;
    assert_eq!(site.bus.queue_stats("source").await?.counters.enqueued, 1);
    let headers = client.drain("target")?[0].properties.headers().clone().unwrap();
    assert_eq!(headers.inner()["x-first-death-reason"], text("expired"));
    Ok(())
}

async fn dead_letters_outlast_their_queue_and_its_bounds(site: Site) -> Result<()> {
    let mut client = site.client()?;
    client.declare("target", FieldTable::default())?;
    let mut arguments = forwarding_to("", "target", 600_000);
    arguments.insert("x-max-length".into(), AMQPValue::LongInt(1));
    arguments.insert("x-overflow".into(), text("reject-publish"));
    let mut expected = 0;
    let large =
        BasicProperties::default().with_headers(table([("trace", text(&"x".repeat(44_000)))]));
    for ending in [
        method!(Queue queue::Delete { queue: "source" }),
        method!(Basic basic::Cancel { consumer_tag: "c" }),
    ] {
        client.call(method!(Queue queue::Declare { queue: "source", auto_delete: true, arguments: arguments.clone() }))?;
        client.call(method!(Basic basic::Consume { queue: "source", consumer_tag: "c" }))?;
        for _ in 0..5 {
            client.send_message(
                1,
                method!(Basic basic::Publish { routing_key: "source" }),
                large.clone(),
                "x",
            )?;
            let _confirm_and_delivery = (client.next()?, client.next()?);
            client.send(1, method!(Basic basic::Nack { multiple: true }))?;
            client.call(method!(Queue queue::Declare { queue: "target", passive: true }))?;
        }
        client.call(ending)?;
        expected += 5;
        assert_eq!(site.bus.queue_stats("target").await?.ready, expected);
        client = site.client()?;
    }
    Ok(())
}

async fn what_is_unused_goes(site: Site) -> Result<()> {
    let mut client = site.client()?;
    let expiring = || table([("x-expires", AMQPValue::LongInt(100))]);
    client.call(method!(Exchange exchange::Declare { exchange: "events", kind: "topic", auto_delete: true }))?;
    client.send(1, method!(Queue queue::Declare { queue: "used", durable: true, nowait: true, arguments: expiring() }))?;
    client.call(method!(Basic basic::Consume { queue: "used" }))?;
    client.send(1, method!(Queue queue::Declare { queue: "unused", durable: true, nowait: true, arguments: expiring() }))?;
    client.bind("unused", "events", "#")?;
    eventually("the exchange to go", async || Ok(site.bus.records().await?.is_empty())).await?;
    assert_eq!(site.bus.queue_stats("unused").await.unwrap_err().kind(), ErrorKind::NotFound);
    Ok(site.bus.queue_stats("used").await.map(drop)?)
}

async fn arguments_become_options(site: Site) -> Result<()> {
    let (mut client, number) = (site.client()?, AMQPValue::LongInt);
    let bodies = |client: &mut Client, queue| {
        anyhow::Ok(Vec::from_iter(client.drain(queue)?.into_iter().map(|it| it.body)).concat())
    };
    client.declare("dropping", table([("x-max-length", number(2))]))?;
    client.declare(
        "refusing",
        table([("x-max-length", number(2)), ("x-overflow", text("reject-publish"))]),
    )?;
    client.declare("urgent", table([("x-max-priority", number(10))]))?;
    for (body, priority) in [("a", 0), ("b", 200), ("c", 5)] {
        client.publish("", "dropping", body)?;
        let is_refused = matches!(
            client.publish("", "refusing", body)?.method,
            AMQPClass::Basic(basic::AMQPMethod::Nack(_))
        );
        assert_eq!(is_refused, body == "c");
        let properties = BasicProperties::default().with_priority(priority);
        client.send_message(
            1,
            method!(Basic basic::Publish { routing_key: "urgent" }),
            properties,
            body,
        )?;
        client.next()?;
    }
    for (queue, expected) in [("dropping", "bc"), ("refusing", "ab"), ("urgent", "bca")] {
        assert_eq!(bodies(&mut client, queue)?, expected);
    }

    client.declare(
        "limited",
        table([("x-queue-type", text("quorum")), ("x-delivery-limit", number(1))]),
    )?;
    client.publish("", "limited", "x")?;
    for _ in 0..2 {
        assert_eq!(client.call(method!(Basic basic::Get { queue: "limited" }))?.body, "x");
        client.send(1, method!(Basic basic::Nack { multiple: true, requeue: true }))?;
    }
    assert_eq!(
        (bodies(&mut client, "limited")?.as_str(), site.bus.queue_stats("limited").await?.dead),
        ("", 1)
    );

    for unsupported in [
        method!(Queue queue::Declare { queue: "s", arguments: table([("x-queue-type", text("stream"))]) }),
        method!(Exchange exchange::Declare { exchange: "h", kind: "headers" }),
        method!(Exchange exchange::Bind { source: "amq.topic", destination: "amq.direct" }),
        method!(Tx tx::Select {}),
    ] {
        assert!(
            site.client()?.refusal(unsupported)?.starts_with("540 NOT_IMPLEMENTED - dotroute ")
        );
    }
    Ok(())
}
