//! Delays, stored retries, expiry and deduplication.

use serde_json::json;

use crate::site::Site;

on_every_backend! {
    a_delayed_message_is_shown_and_cancelled,
    lines_state_their_own_options,
    a_backoff_is_stored_and_outlives_its_consumer,
    a_queue_drops_what_expires,
    nonsense_is_refused_with_the_cause,
}

async fn a_delayed_message_is_shown_and_cancelled(site: &Site) {
    site.ok("declare q a").await;
    let publish = "publish a 7 --id cart-7 --delay 1h30m --once 1d";
    site.ok(publish).await.prints("published to 1 queue, due in 1h 30m");
    assert_eq!(site.ok(&format!("{publish} --json")).await.object()["duplicates"], 1);
    site.ok("publish a 8 --at 2001-01-01T02:00:00+02:00").await;
    assert_eq!(site.waiting("q").await, [8]);

    let queue = site.queue("q").await;
    assert_eq!(
        ["scheduled", "duplicates", "expired"].map(|it| queue[it].clone()),
        [1, 1, 0].map(|it| json!(it))
    );
    site.ok("stats").await.prints("QUEUE SCHEDULED NEXT IN");
    let shown = site.ok("peek q --scheduled --json").await.object();
    assert_eq!(
        (&shown["id"], &shown["payload"], shown.get("attempts")),
        (&json!("cart-7"), &json!(7), None)
    );
    assert!(shown["due"].as_str() > shown["time"].as_str(), "{shown}");
    assert_eq!(site.ok("cancel cart-7 --json").await.object()["cancelled"], 1);
    site.ok("cancel cart-7").await.says("nothing is scheduled");
}

async fn lines_state_their_own_options(site: &Site) {
    site.ok("declare q a").await;
    let lines = r#"{"topic":"a","payload":1,"id":1}
{"topic":"a","payload":2,"id":2,"options":{"delay":0,"ttl":"1d"}}
{"topic":"a","payload":3,"id":2,"options":{"at":"2001-01-01T00:00:00Z"}}
"#;
    let counts =
        site.pipe(lines, "publish --jsonl --delay 1h --once 1h --json").await.ok().object();
    assert_eq!((&counts["published"], &counts["duplicates"]), (&json!(3), &json!(1)));
    assert_eq!(site.waiting("q").await, [2]);
    assert_eq!(site.ok("peek q --scheduled --json").await.numbers(), [1]);
}

async fn a_backoff_is_stored_and_outlives_its_consumer(site: &Site) {
    site.ok("declare q a").await;
    site.publish("a", [1]).await;
    let consumer = site.start("consume q --backoff 10ms,1h -- false").ready().await;
    let has_failed_twice = async || {
        let shown = site.ok("peek q --scheduled").await;
        Ok(shown.stdout.contains("after 2 attempts") && site.queue("q").await["retrying"] == 1)
    };
    dotroute_testkit::eventually("the second attempt", has_failed_twice).await.unwrap();
    drop(consumer);
    let shown = site.ok("peek q --scheduled --json").await.object();
    assert!(shown["attempts"] == 2 && shown["reason"].is_string(), "{shown}");

    site.ok("declare r b").await;
    site.publish("b", [2]).await;
    site.ok("consume r --backoff 10ms,20ms --count 1 -- false").await.says("attempt 2 of 3");
    assert_eq!(site.ok("dead list r --json").await.object()["attempts"], 3);
}

async fn a_queue_drops_what_expires(site: &Site) {
    let queue = site.ok("declare q a --ttl 50ms --on-expiry drop --json").await.object();
    assert_eq!((&queue["ttl_seconds"], &queue["on_expiry"]), (&json!(0.05), &json!("drop")));
    site.publish("a", [1, 2]).await;
    site.until("q", "expired", 2).await;
    site.ok("stats").await.prints("has dropped 2 expired messages");
}

async fn nonsense_is_refused_with_the_cause(site: &Site) {
    for (arguments, cause) in [
        ("publish a 1 --delay 20years", "3650 days"),
        ("publish a 1 --delay soon", "like 90s"),
        ("publish a 1 --at 2030-01-31", "offset"),
        ("publish a 1 --at 9000-01-01T00:00:00Z", "3650 days"),
        ("publish a 1 --ttl 0s", "more than 0"),
        ("publish a 1 --once 1h", "--once needs --id"),
        ("declare q a --ttl 0", "more than 0"),
        ("consume q --backoff 1s,,1m -- true", "like 90s"),
    ] {
        site.run(arguments).await.fails(2, cause);
    }
    site.ok("stats").await.prints("0 published, 0 unrouted, 0 queues");
}
