//! Whether the page tells the truth to someone on call, and can be worked with a keyboard or a phone.

use anyhow::Result;
use dotroute::{Hub, Message};
use dotroute_testkit::eventually;
use serde_json::json;

use crate::{browser::Browser, page::fail_with, site::Site};

const TRACEBACK: &str = "python3 ended with exit status: 1: Traceback (most recent call last):\n  \
    File \x1b[35m\"charge.py\"\x1b[0m, line 3\n\x1b[1;35mKeyError\x1b[0m: 'amount'";

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Chromium; run `cargo xtask test`"]
async fn the_exchange_is_named_and_so_is_the_loss_of_its_state() -> Result<()> {
    let hub = Hub::builder().listen("127.0.0.1:0").token("hunter2").start().await?;
    let address = hub.url().split('?').next().unwrap_or_default().to_owned();
    let bus = dotroute::connect(format!("{address}?token=hunter2&exchange=shop")).await?;
    let site = Site::serve(&bus).await?;
    let mut page = Browser::open(&site.url("/")).await?;
    let url = format!("{address}?exchange=shop");
    page.shows("#exchange", &url).await?;
    page.shows("#notes kbd", &format!("dotroute declare --url '{url}' demo")).await?;
    assert!(page.texts("#troubles").await?.is_empty());
    assert!(!site.get("/page/picture").await?.body.contains("hunter2"));
    page.enter("#notes .command button").await?;
    page.shows("#notes .command button:focus", "Copied").await?;

    hub.shutdown().await;
    let _hub = Hub::builder().listen(&address).token("hunter2").start().await?;
    page.shows("#troubles [data-kind=state_lost]", "The backend lost state").await?;
    let hide = "() => Object.defineProperty(document, 'hidden', { value: true })";
    page.with("body", hide).await?;
    bus.publish("lost", &1).await?;
    let title = "() => document.title.startsWith('(2) zmq://')";
    eventually("the title", async || Ok(page.with("body", title).await? == true)).await?;
    page.close().await
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Chromium; run `cargo xtask test`"]
async fn a_reason_shows_its_error_and_goes_with_its_letter() -> Result<()> {
    let bus = dotroute::connect("mem://").await?;
    let queue = bus.queue("pay").bind("a").retry(dotroute::Retry::attempts(1));
    let fail =
        async |it: Message<bool>| Err(if *it.body() { TRACEBACK } else { "declined" }.into());
    queue.handle(fail).await?;
    bus.publish_all([("a", &false), ("a", &true)]).await;
    bus.idle().await?;
    let site = Site::mount(&bus, "/ops").await?;
    let mut page = Browser::open(&site.url("/ops")).await?;
    page.shows("samp", "KeyError").await?;
    assert_eq!(page.texts("samp").await?, ["KeyError: 'amount'"]);
    page.click("[data-action=reason]").await?;
    page.shows(".reason pre", "last):\n  File \"charge.py\", line 3\nKeyError").await?;
    // No command could reach a memory exchange.
    assert_eq!(page.count("kbd").await?, 0);
    let metrics = site.get("/ops/metrics").await?.body;
    for line in ["failures_total{queue=\"pay\"} 2", "duration_seconds_count{queue=\"pay\"} 2"] {
        assert!(metrics.contains(&format!("dotroute_handler_{line}\n")), "{metrics}");
    }

    bus.dead_letters("pay").purge([2]).await?;
    page.shows("samp", "declined").await?;
    page.shows("#charts figure:last-child figcaption > :last-child", "1 dead letter").await?;
    assert!(!page.texts("#charts").await?[0].contains("dead letters"));
    assert_eq!(page.count(".reason pre").await?, 0);
    page.close().await
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Chromium; run `cargo xtask test`"]
async fn the_routing_box_takes_any_topic_and_always_gives_a_reason() -> Result<()> {
    let bus = dotroute::connect("mem://").await?;
    bus.queue("pay").bind("order.paid").bind("").declare().await?;
    bus.queue("audit").bind("user.#").observer(true).declare().await?;
    bus.queue("lost").catch_unrouted(true).declare().await?;
    bus.queue("unbound").capacity(9).declare().await?;
    bus.queue("busy").bind("shop.*").declare().await?;
    bus.queue("late").bind("late.*").declare().await?;
    bus.publish_all((0..1_024).map(|n| (format!("shop.{n}"), &0))).await;
    bus.publish("late.one", &0).await?;
    let site = Site::serve(&bus).await?;
    let mut page = Browser::open(&site.url("/")).await?;

    page.shows(".node.pattern", "late.*not counted by name").await?;
    page.click("#queues [data-value=pay]").await?;
    page.type_in("#filter", "late.one").await?;
    page.shows(".node.topic", "late.onetyped, or not counted by name").await?;
    assert_eq!(page.texts(".node.queue code").await?, ["late"]);
    page.type_in("#filter", " ").await?;

    page.click("#verdict button").await?;
    page.shows("#verdict", "The empty topic: Reaches 1 queue: pay.").await?;
    page.type_in("#topic", "order.paid\n").await?;
    page.shows("#verdict", r"Caught by lost.Misses order.paid: word 2 is paid\n, not paid").await?;
    page.type_in("#topic", "order.paid").await?;
    for (queue, reason) in [
        ("audit", "Misses user.#: word 1"),
        ("lost", "It catches what is unrouted"),
        ("unbound", "It has no bindings"),
    ] {
        page.click(&format!("#queues [data-value={queue}]")).await?;
        page.shows("#verdict", reason).await?;
    }
    page.close().await
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Chromium; run `cargo xtask test`"]
async fn focus_stays_with_its_queue_and_a_phone_shows_all_as_typed() -> Result<()> {
    const NAME: &str = "say \"hi\" \\  `x` ⚠\u{fe0f} น้ำ 👩\u{200d}💻";
    const TOPIC: &str = "order.created.europe.germany.berlin.mitte.some.street";
    let bus = dotroute::connect("mem://").await?;
    for queue in ["a", "b"] {
        let queue = bus.queue(queue).bind(queue).consumer_name("till-7");
        queue.handle(|_: Message| async { Ok(()) }).await?;
    }
    let site = Site::serve(&bus).await?;
    let mut page = Browser::open(&site.url("/")).await?;
    page.shows("#queues", "till-7").await?;
    page.with("#queues [data-value=b]", "([first]) => first.focus()").await?;
    fail_with(&bus, NAME, TOPIC, "no").await?;
    bus.publish(TOPIC, &1).await?;
    page.shows("#queues tbody tr:first-child code", NAME).await?;
    page.shows("[data-kind=dead_letters] code", NAME).await?;
    assert_eq!(page.texts(":focus").await?, ["b"]);
    page.enter(".node.queue[data-value=b]").await?;
    page.shows(".scope code", "b").await?;
    assert_eq!(page.count(".node.queue[data-value=b]:focus").await?, 1);
    page.click(".scope button").await?;

    let phone = json!({ "width": 390, "height": 700, "deviceScaleFactor": 1, "mobile": true });
    page.call("Emulation.setDeviceMetricsOverride", phone).await?;
    let cut_off = "all => all.filter(e => e.getBoundingClientRect().right > 390 \
        || e.scrollWidth > e.clientWidth + 1 && e.clientWidth > 0).map(e => e.textContent)";
    assert_eq!(page.with("body, section, td, .node code", cut_off).await?, json!([]));
    page.click("#queues [data-value=a]").await?;
    let is_on_top = "([e]) => { const box = e.getBoundingClientRect(); \
        return document.elementFromPoint(box.x + 1, box.y + 5) === e }";
    assert_eq!(page.with(".scope code", is_on_top).await?, true);
    page.close().await
}
