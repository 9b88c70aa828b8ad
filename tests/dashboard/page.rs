//! What a person sees.

use std::{future::pending, sync::atomic::Ordering::Relaxed};

use anyhow::{Result, anyhow};
use dotroute::{Bus, Hub, Message, Retry};
use dotroute_testkit::{Proxy, eventually};

use crate::{browser::Browser, site::Site, tapped};

pub(crate) async fn fail_with(
    bus: &Bus,
    queue: &str,
    pattern: &str,
    error: &'static str,
) -> Result<()> {
    let queue = bus.queue(queue).bind(pattern).retry(Retry::attempts(1));
    queue.handle_with(error, |error, _: Message| async move { Err(anyhow!(error)) }).await?;
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Chromium; run `cargo xtask test`"]
async fn five_causes_are_named_and_go_when_repaired() -> Result<()> {
    let (bus, tap) = tapped::bus();
    let site = Site::mount(&bus, "/ops/bus").await?;
    let mut page = Browser::open(&site.url("/ops/bus")).await?;
    page.shows("#notes", "This exchange is empty").await?;

    bus.queue("payments").bind("order.created.eu").declare().await?;
    let stock = bus.queue("stock").bind("stock.#").consumer_name("warehouse-2");
    stock.handle(|_: Message| pending()).await?;
    fail_with(&bus, "refunds", "refund.#", "card expired").await?;
    for topic in ["order.created.eu", "order.craeted.eu", "order.created.us", "stock", "refund"] {
        bus.publish(topic, &1).await?;
    }
    tap.aged.store(60, Relaxed);
    for (selector, text) in [
        ("[data-kind=unrouted]", "word 2 is craeted, not created"),
        ("[data-kind=unrouted] kbd", "dotroute declare payments order.craeted.eu"),
        ("[data-kind=unrouted]", "order.created.eu of payments: word 3 is us, not eu"),
        ("[data-kind=no_consumer]", "Nothing consumes payments. It has 1 message"),
        ("[data-kind=stuck]", "warehouse-2 has held a message for 6"),
        ("[data-kind=dead_letters]", "card expired on refund, after 1 attempt"),
        ("#charts", "2 queued"),
    ] {
        page.shows(selector, text).await?;
    }
    eventually("a plot", async || Ok(page.count("#charts polyline").await? >= 3)).await?;

    bus.queue("payments").bind("order.#").handle(|_: Message| async { Ok(()) }).await?;
    bus.dead_letters("refunds").purge_all().await?;
    bus.delete("stock").await?;
    page.shows("#troubles", "All clear").await?;
    page.close().await
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Chromium; run `cargo xtask test`"]
async fn markup_stays_text() -> Result<()> {
    const TOPIC: &str = "<img src=x onerror=alert(1) id=injected>";
    const QUEUE: &str = "'><u id=injected>queue</u>";
    const ERROR: &str = "</samp><script id=injected>alert(1)</script>";
    let bus = dotroute::connect("mem://").await?;
    fail_with(&bus, QUEUE, TOPIC, ERROR).await?;
    bus.publish(TOPIC, &1).await?;
    bus.publish(format!("{TOPIC}\u{202e}"), &1).await?;
    let site = Site::serve(&bus).await?;
    let mut page = Browser::open(&site.url("/")).await?;

    page.click("#queues td button").await?;
    page.type_in("#topic", &format!("{TOPIC}.more")).await?;
    for (selector, text) in [
        ("[data-kind=dead_letters] samp", ERROR),
        ("[data-kind=dead_letters] code", QUEUE),
        ("[data-kind=unrouted] code", &format!(r"{TOPIC}\u{{202e}}")),
        ("#verdict", TOPIC),
        ("#verdict", QUEUE),
        (".scope", QUEUE),
        (".node.topic", TOPIC),
        (".node.pattern", TOPIC),
        (".node.queue", QUEUE),
        ("#queues td", QUEUE),
    ] {
        page.shows(selector, text).await?;
    }
    assert_eq!(page.count("#injected").await?, 0);
    page.close().await
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Chromium; run `cargo xtask test`"]
async fn a_typed_topic_lights_up_where_it_would_go() -> Result<()> {
    let bus = dotroute::connect("mem://").await?;
    bus.queue("audit").bind("#").observer(true).declare().await?;
    bus.queue("payments").bind("order.*.eu.#").bind("order.*.uk.#").declare().await?;
    bus.queue("shipping").bind("order.paid.#").declare().await?;
    let site = Site::serve(&bus).await?;
    let mut page = Browser::open(&site.url("/")).await?;

    page.type_in("#topic", "order.new.eu.a&b=#").await?;
    page.shows("#verdict", "Reaches 1 queue: payments. Observed by audit.").await?;
    let lit = ["order.new.eu.a&b=#", "order.*.eu.#", "#", "payments", "audit"];
    assert_eq!(page.texts(".node.lit code").await?, lit);
    assert_eq!(page.count("path.lit").await?, 4);

    page.click("#queues [data-value=shipping]").await?;
    page.shows("#verdict", "does not reach shipping.Misses order.paid.#: word 2 is new").await?;
    page.click(".scope button").await?;

    page.type_in("#topic", "order.new.ue").await?;
    page.shows("#verdict", "Matches no queue.").await?;
    page.shows("#verdict", "order.*.eu.#: word 3 is ue, not eu").await?;
    assert_eq!(page.texts(".node.near code").await?, ["order.*.eu.#", "payments"]);
    bus.queue("shipping").bind("#.ue").declare().await?;
    page.shows(".node.queue.lit", "shipping").await?;

    page.type_in("#topic", &"x".repeat(300)).await?;
    page.shows("#verdict", "shorten it to 255").await?;
    page.close().await
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Chromium; run `cargo xtask test`"]
async fn a_banner_says_that_the_bus_is_unreachable_until_it_is_back() -> Result<()> {
    let hub = Hub::builder().listen("127.0.0.1:0").start().await?;
    let proxy = Proxy::start(hub.url().trim_start_matches("zmq://").parse()?).await?;
    // With such a timeout, the banner cannot come from a call that gave up.
    let bus = dotroute::connect(&format!("zmq://{}?timeout=1h", proxy.address())).await?;
    bus.queue("payments").bind("order.#").declare().await?;
    let site = Site::serve(&bus).await?;
    let mut page = Browser::open(&site.url("/")).await?;
    assert!(page.texts("#banner").await?.is_empty());

    proxy.refuse();
    proxy.cut();
    page.shows("#banner", "The bus is unreachable").await?;
    page.shows("#queues", "payments").await?;
    page.click("#pause").await?;
    proxy.heal();
    page.shows("#pause", "Live").await?;
    assert!(page.texts("#banner").await?.is_empty());
    page.close().await
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Chromium; run `cargo xtask test`"]
async fn a_thousand_queues_stay_a_small_page_in_which_any_can_be_found() -> Result<()> {
    let bus = dotroute::connect("mem://").await?;
    for n in 0..1_000 {
        bus.queue(format!("queue-{n}")).bind(format!("shop.{n}.#")).declare().await?;
        bus.publish(format!("shop.{n}.order"), &n).await?;
        bus.publish(format!("lost.{n}"), &n).await?;
    }
    fail_with(&bus, "refunds", "refund", "card expired").await?;
    bus.publish("refund", &1).await?;
    let site = Site::serve(&bus).await?;
    let mut page = Browser::open(&site.url("/")).await?;

    page.shows("#summary", "2,001 topics · 1,001 queues").await?;
    page.shows("[data-kind=dead_letters]", "card expired").await?;
    page.shows("#troubles", "No consumer: 997 more").await?;
    assert!(page.count("*").await? < 2_000);
    assert_eq!(page.count("#queues tbody tr").await?, 25);
    page.click("#queues .more button").await?;
    assert_eq!(page.count("#queues tbody tr").await?, 75);

    page.type_in("#topic", "shop.876.refund").await?;
    page.shows(".node.queue.lit", "queue-876").await?;
    page.type_in("#filter", "Shop.987.order").await?;
    page.shows("#queues .heading", "1 of 1,001").await?;
    assert_eq!(page.texts("#queues td code").await?, ["queue-987"]);
    page.close().await
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Chromium; run `cargo xtask test`"]
async fn what_is_scheduled_and_retried_is_shown_with_the_reason() -> Result<()> {
    const HOUR: std::time::Duration = std::time::Duration::from_hours(1);
    let bus = dotroute::connect("mem://").await?;
    let hooks = bus.queue("hooks").bind("hook").retry(Retry::ladder([HOUR]));
    hooks.handle(|_: Message| async { Err("<b id=injected>503</b>".into()) }).await?;
    bus.publish_all([("hook", &1), ("hook", &2)]).await;
    bus.publish("hook", &3).delay(3 * HOUR).await?;
    let site = Site::serve(&bus).await?;
    let mut page = Browser::open(&site.url("/")).await?;
    for (column, text) in
        [(1, "hooks"), (2, "1"), (3, "2"), (4, "59 min"), (7, "<b id=injected>503</b>")]
    {
        page.shows(&format!("#schedules td:nth-child({column})"), text).await?;
    }
    page.shows("#troubles", "All clear").await?;
    assert_eq!(page.count("#injected").await?, 0);

    bus.queue("codes")
        .bind("code")
        .ttl(HOUR / 3_600_000)
        .on_expiry(dotroute::OnExpiry::Drop)
        .declare()
        .await?;
    bus.publish("code", &4).await?;
    page.shows("#notes [data-kind=expiring]", "codes has dropped 1 expired message").await?;
    assert_eq!(page.count("[data-kind=overflowed]").await?, 0);
    page.close().await
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Chromium; run `cargo xtask test`"]
async fn a_pause_a_rate_and_each_consumers_partitions_are_shown() -> Result<()> {
    let bus = dotroute::connect("mem://").await?;
    let ledger = bus.queue("ledger").bind("a").partitions(8, dotroute::PartitionBy::Key);
    let ledger = ledger.rate(1, std::time::Duration::from_hours(1)).consumer_name("<i>till</i>");
    ledger.handle(|_: Message| std::future::pending()).await?;
    bus.publish_all([("a", &1), ("a", &2)]).await;
    let site = Site::serve(&bus).await?;
    let mut page = Browser::open(&site.url("/")).await?;
    page.shows("#queues", "Rate-limited").await?;
    bus.pause("ledger").await?;
    page.shows("#queues", "Paused").await?;
    page.shows("#troubles", "All clear").await?;
    page.click("#queues tbody button").await?;
    page.shows(".scope", "8 partitions by key").await?;
    for (column, text) in [(1, "<i>till</i>"), (2, "1"), (4, "8")] {
        page.shows(&format!("#consumers td:nth-child({column})"), text).await?;
    }
    page.close().await
}

#[cfg(feature = "redis")]
#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Chromium and Redis; run `cargo xtask test`"]
async fn each_queues_shard_is_shown_and_one_that_hangs() -> Result<()> {
    let mut cluster = dotroute_testkit::RedisCluster::without_replicas(3, &[], &mut Ok)?;
    let bus = dotroute::connect(cluster.url("shards=3")).await?;
    bus.queue("ledger").bind("a").declare().await?;
    let site = Site::serve(&bus).await?;
    let mut page = Browser::open(&site.url("/")).await?;
    page.shows("#summary", "3 shards").await?;
    page.shows("#queues td[data-title=Shard]", "1").await?;
    let master = cluster.master_of(bus.stats().await?.shards[2].slot)?;
    cluster.nodes[master].process().freeze()?;
    page.shows("#troubles [data-kind=shard_down]", "Shard 2 is down").await?;
    page.close().await
}
