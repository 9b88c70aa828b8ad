//! Five reasons why orders are not being charged. `stats` finds each, and the runbook of
//! `docs/cli.md` repairs it with no message lost.

use std::time::Duration;

use dotroute_testkit::eventually;
use rustix::process::Signal;
use serde_json::{Value, json};
use tokio::process::Command;

use crate::{
    invocation::{BINARY, Invocation, Outcome},
    site::{NO_BUS, Site},
};

on_every_backend! {
    a_mistyped_topic,
    a_missing_binding,
    no_consumer,
    a_stuck_consumer,
    a_failing_handler,
    the_suggested_commands_end_their_troubles,
    a_typo_is_repaired_for_every_queue_whatever_its_name,
    many_unrouted_topics_are_cleared_by_their_binding,
}

async fn open_shop(site: &Site) {
    site.ok("declare payments 'order.created.eu.#'").await;
    site.ok("declare lost --unrouted").await;
}

async fn start_charging(site: &Site) -> Invocation {
    site.start("consume payments --json").ready().await
}

async fn trouble(site: &Site, kind: &str) -> Option<Value> {
    let stats = site.ok("stats --json").await.object();
    stats["troubles"].as_array().unwrap().iter().find(|trouble| trouble["kind"] == kind).cloned()
}

/// Pastes a command into a shell whose `DOTROUTE_URL` is `url`.
async fn paste(url: &str, command: &Value) -> Outcome {
    let script = format!(r#"dotroute() {{ "$0" "$@"; }}; {}"#, command.as_str().unwrap());
    Invocation::of(Command::new("bash").args(["-c", &script, BINARY]), url).finish().await.ok()
}

async fn follow(site: &Site, trouble: &Value) {
    if !trouble["inspect"].is_null() {
        paste(&site.url, &trouble["inspect"]).await;
    }
    paste(&site.url, &trouble["command"]).await;
}

async fn note(site: &Site, kind: &str) -> Option<Value> {
    let stats = site.ok("stats --json").await.object();
    stats["notes"].as_array().unwrap().iter().find(|note| note["kind"] == kind).cloned()
}

/// Checks that orders 1 to `count` are charged once each, and that `stats` has no complaint left.
async fn assert_all_charged(site: &Site, charging: Invocation, count: u64) {
    site.until("payments", "acked", count).await;
    site.ok("stats").await.prints("No trouble found.");
    charging.signal(Signal::TERM);
    let mut charged = charging.finish().await.ok().numbers();
    charged.sort_unstable();
    assert_eq!(charged, Vec::from_iter(1..=count));
}

async fn a_mistyped_topic(site: &Site) {
    open_shop(site).await;
    let charging = start_charging(site).await;
    site.publish("order.craeted.eu.de", 1..=3).await;

    site.ok("stats").await.prints(r#"word 2 is "craeted", not "created""#);
    let found = trouble(site, "unrouted").await.unwrap();
    assert_eq!(found["topic"], "order.craeted.eu.de");

    site.ok("republish lost --rename order.craeted=order.created").await.prints("republished 3");
    // The suggested binding covers the time until the publisher is corrected.
    follow(site, &found).await;
    site.publish("order.craeted.eu.de", [4]).await;
    assert_all_charged(site, charging, 4).await;
}

async fn a_missing_binding(site: &Site) {
    open_shop(site).await;
    let charging = start_charging(site).await;
    site.publish("order.created.uk", 1..=2).await;
    site.ok("publish newsletter.sent 99 --id stray").await;
    site.publish("order.created.uk", 3..=100).await;

    site.ok("stats").await.prints(r#"100 messages to "order.created.uk" matched no queue"#);

    site.ok("declare payments 'order.created.uk.#'").await;
    let moved = site.ok("republish lost --json").await.says("dotroute route newsletter.sent");
    assert_eq!(moved.object(), json!({ "queue": "lost", "republished": 100, "kept": 1 }));
    site.ok("declare mail 'newsletter.#'").await;
    let mut mailing = site.start("consume mail --json").ready().await;
    site.ok("republish lost").await;
    assert!(mailing.line().await.contains(r#""id":"stray""#));
    assert_all_charged(site, charging, 100).await;
}

async fn no_consumer(site: &Site) {
    open_shop(site).await;
    site.publish("order.created.eu", 1..=3).await;

    site.ok("stats").await.prints(r#"Nothing consumes "payments". It has 3 messages"#);

    assert_all_charged(site, start_charging(site).await, 3).await;
}

async fn a_stuck_consumer(site: &Site) {
    open_shop(site).await;
    site.publish("order.created.eu", 1..=3).await;
    let mut stuck =
        site.start("consume payments --name till-7 -- sh -c 'echo began >&2; sleep 300'");
    stuck.await_stderr("began").await;

    site.ok("stats").await.prints("CONSUMER OF HOLDS FOR PARTITIONS ID till-7 payments 1");
    // The backend's clock cannot be hurried, and it takes 30 seconds for a queue to count as stuck.
    tokio::time::sleep(Duration::from_secs(29)).await;
    eventually("a stuck queue", async || Ok(trouble(site, "stuck").await.is_some())).await.unwrap();
    site.ok("stats").await.prints(r#""till-7" has held a message for 3"#).prints("with 2 waiting");

    let charging = start_charging(site).await;
    site.until("payments", "acked", 2).await;
    follow(site, &trouble(site, "stuck").await.unwrap()).await;
    stuck.finish().await.fails(1, "evicted");
    assert_all_charged(site, charging, 3).await;
}

async fn a_failing_handler(site: &Site) {
    open_shop(site).await;
    site.publish("order.created.eu", 1..=3).await;
    let broken = "sh -c 'echo the API key expired >&2; exit 1'";
    site.ok(&format!("consume payments --count 3 --attempts 2 -- {broken}")).await;

    let stats = site.ok("stats").await;
    stats.prints(r#""payments" has 3 dead letters"#).prints("dotroute dead list --url");
    site.ok("dead list payments").await.prints("the API key expired");

    let charging = start_charging(site).await;
    follow(site, &trouble(site, "dead_letters").await.unwrap()).await;
    assert_all_charged(site, charging, 3).await;
}

async fn the_suggested_commands_end_their_troubles(site: &Site) {
    follow(site, &note(site, "empty").await.unwrap()).await;
    assert_eq!(site.waiting("demo").await, [1]);
    site.ok("pause demo").await;
    follow(site, &note(site, "paused").await.unwrap()).await;
    assert_eq!(site.ok("stats --json").await.object()["notes"], json!([]));
    site.ok("declare demo --capacity 10 --overflow drop-oldest").await;
    site.publish("demo", 2..=12).await;
    site.ok("stats").await.prints("It is full, and is dropping its oldest messages");
    site.ok("delete demo --yes").await;

    site.ok("declare lost --unrouted").await;
    site.publish("-a", 1..=9).await;
    site.ok("republish lost").await.says("`dotroute route -- -a`");
    assert_eq!(trouble(site, "no_consumer").await.unwrap()["command"], Value::Null);
    site.ok("declare -- q -a").await;
    follow(site, &trouble(site, "no_consumer").await.unwrap()).await;
    assert_eq!(site.waiting("q").await, Vec::from_iter(1..=9));

    for bound in ["--capacity 2", "--max-bytes 20"] {
        site.ok(&format!("declare q {bound}")).await;
        site.run("publish -- -a 0").await.fails(1, "is full");
        follow(site, &trouble(site, "full").await.unwrap()).await;
        assert_eq!(trouble(site, "full").await, None);
        site.ok("publish -- -a 0").await;
    }
    assert_eq!(trouble(site, "overflowed").await.unwrap()["command"], Value::Null);
}

async fn a_typo_is_repaired_for_every_queue_whatever_its_name(site: &Site) {
    let (bus, topic) = (site.bus().await, "odrer.created.eu.it's $HOME");
    let queues = ["say \"hi\" \\  `x` !", "-⚠\u{fe0f} น้ำ", "two\nlines"];
    for (queue, pattern) in queues.into_iter().zip(["order.*.eu.#", "order.created.#", "order.#"]) {
        bus.queue(queue).bind(pattern).declare().await.unwrap();
    }
    bus.publish(topic, &1).await.unwrap();
    bus.stats().await.unwrap();

    // The commands are shown, and run, where the variable names another exchange.
    let stats = Invocation::start(NO_BUS, &format!("stats --json --url '{}'", site.url));
    paste(NO_BUS, &stats.finish().await.ok().object()["troubles"][0]["command"]).await;
    assert_eq!(bus.publish(topic, &2).await.unwrap().queues(), 3);
    assert_eq!(trouble(site, "unrouted").await, None);
    site.ok("stats").await.prints("Nothing consumes \"-⚠\u{fe0f} น้ำ\"");
}

async fn many_unrouted_topics_are_cleared_by_their_binding(site: &Site) {
    let topics = (0..2_000).map(|n| crate::site::lines(&format!("shop.{n}"), [n]));
    site.pipe(String::from_iter(topics), "publish --jsonl").await;
    site.ok("stats --all").await.prints(r#"Up to 1980 messages to other topics, such as "shop."#);
    site.ok("declare shops 'shop.*'").await;
    assert_eq!(trouble(site, "unrouted").await, None);
    site.ok("publish another.one 1").await;
    site.ok("publish third.one 1").await;
    site.ok("declare thirds 'third.*'").await;
    site.ok("stats").await.prints(r#"such as "another.one""#);
}

#[tokio::test]
async fn a_command_leaves_secrets_to_the_environment_and_lost_state_is_told_to_all() {
    let start = async |address: &str| {
        dotroute::Hub::builder().listen(address).token("hunter2").start().await.unwrap()
    };
    let hub = start("127.0.0.1:0").await;
    let address = hub.url().split('?').next().unwrap().to_owned();
    let site = Site::of(format!("{address}?token=hunter2"), ());
    let stats = Invocation::start(NO_BUS, &format!("stats --json --url {}", site.url));
    let stats = stats.finish().await.ok();
    assert!(!stats.stdout.contains("hunter2"));
    paste(&site.url, &stats.object()["notes"][0]["command"]).await;
    assert_eq!(site.waiting("demo").await, [1]);

    let _witness = site.bus().await;
    hub.shutdown().await;
    let _hub = start(&address).await;
    let is_told = async || Ok(trouble(&site, "state_lost").await.is_some());
    eventually("the loss to be told", is_told).await.unwrap();
}
