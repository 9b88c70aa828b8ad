//! `declare`, `route`, `stats`, `records`, `dead`, `republish` and the commands that remove.

use std::time::Duration;

use serde_json::json;

use crate::site::Site;

on_every_backend! {
    declaring_and_unbinding_keep_the_backlog,
    stats_has_the_fields_that_scripts_rely_on,
    route_names_the_queues_or_the_nearest_patterns,
    what_destroys_messages_needs_consent,
    dead_letters_are_chosen_by_id_or_limit,
    republish_keeps_what_it_cannot_move,
    records_are_listed_by_prefix_and_stay_text,
}

async fn declaring_and_unbinding_keep_the_backlog(site: &Site) {
    site.run("declare q").await.fails(1, "declare it with a binding");
    site.ok("declare q a 'b*' --overflow drop-oldest --single-active").await.says("plain text");
    site.publish("a", [1]).await;
    site.ok("declare q c --max-bytes 1MiB").await.prints("q receives a, b*, c");
    let queue = site.ok("declare q --single-active=false c d --exact --json").await.object();
    assert_eq!(queue["bindings"], json!(["c", "d"]));
    let options = ["overflow", "max_bytes", "single_active"].map(|option| queue[option].clone());
    assert_eq!(options, [json!("drop-oldest"), json!(1 << 20), json!(false)]);

    site.run("unbind q c e").await.fails(1, "no binding \"e\", so none was removed");
    site.ok("unbind q c").await.prints("q now receives d");
    assert_eq!(site.queue("q").await["bindings"], json!(["d"]));
    assert_eq!(site.waiting("q").await, [1]);
}

async fn stats_has_the_fields_that_scripts_rely_on(site: &Site) {
    site.ok("stats").await.prints("0 published, 0 unrouted, 0 queues").prints("No trouble found.");
    site.ok("declare q a").await;
    site.publish("a", 1..=7).await;
    site.publish("b", [1]).await;
    site.ok("consume q --count 2").await;
    let stats = site.ok("stats --json").await.object();
    assert_eq!((&stats["published"], &stats["unrouted"]), (&json!(8), &json!(1)));
    assert_eq!(stats["topics"][1], json!({ "topic": "b", "published": 1, "unrouted": 1 }));
    let expected = json!({
        "name": "q", "bindings": ["a"], "consumers": 0, "ready": 5, "in_flight": 0, "dead": 0,
        "enqueued": 7, "acked": 2, "dead_lettered": 0, "redriven": 0, "dropped": 0, "purged": 0,
        "rejected": 0,
    });
    for (field, value) in expected.as_object().unwrap() {
        assert_eq!(&stats["queues"][0][field], value, "{field}");
    }
    assert!(stats["queues"][0]["oldest_seconds"].is_number());
    site.ok("stats").await.prints("TOPIC PUBLISHED a 7 b 1 UNROUTED TOPIC UNROUTED b 1 TROUBLE");
}

async fn route_names_the_queues_or_the_nearest_patterns(site: &Site) {
    site.ok("declare q 'order.*.eu' 'order.paid.#'").await;
    site.ok("declare audit '#' --observer").await;
    site.ok("route order.paid.eu").await.prints("only observes) q order.*.eu, order.paid.#");
    site.ok("route order.new.us").await.prints(r#"order.*.eu q word 3 is "us", not "eu""#);
    let route = site.ok("route order.piad --json").await.object();
    assert_eq!(
        (&route["routed"], &route["queues"][0]["role"]),
        (&json!(false), &json!("observer"))
    );
    let nearest = &route["nearest"][0];
    assert_eq!((&nearest["pattern"], &nearest["word"]), (&json!("order.paid.#"), &json!(2)));
}

async fn what_destroys_messages_needs_consent(site: &Site) {
    site.ok("declare q a").await;
    site.publish("a", 1..=3).await;
    site.ok("consume q --count 1 --attempts 1 -- false").await;
    for command in ["purge q", "dead purge q", "delete q"] {
        // Only a person at a terminal can answer, not whatever a pipe happens to hold.
        site.pipe("y\n", command).await.fails(2, "--yes");
    }
    assert_eq!(site.ok("purge q --yes --json").await.object()["purged"], 2);
    assert_eq!(site.ok("dead purge q --yes --json").await.object()["purged"], 1);
    site.publish("a", [4]).await;
    site.ok("delete q --yes").await.prints("deleted q with 1 message");
    for command in ["peek q", "purge q -y", "delete q -y", "unbind q a", "dead list q --json"] {
        site.run(command).await.fails(1, "no queue \"q\"");
    }
}

async fn dead_letters_are_chosen_by_id_or_limit(site: &Site) {
    site.ok("declare q a").await;
    site.publish("a", 1..=70).await;
    site.ok("consume q --count 70 --attempts 1 -- false").await;
    assert_eq!(site.ok("dead list q --json").await.numbers(), Vec::from_iter(1..=70));
    assert_eq!(site.ok("dead list q --json --id 66 --id 2").await.numbers(), [2, 66]);
    site.ok("dead list q").await.says("50 of 70").prints("1 a 50 false ended with exit status: 1");

    site.ok("dead redrive q --id 5").await.prints("redrove 1 dead letter");
    site.run("dead purge q --id 4,5 --yes").await.fails(1, "no dead letter 5");
    site.ok("dead purge q --limit 2 --yes").await.prints("purged 2");
    site.ok("dead redrive q --limit 2").await;
    site.ok("declare q --capacity 68").await;
    site.publish("a", [71]).await;
    site.run("dead redrive q").await.fails(1, "no room for the other 1");
    assert_eq!(site.waiting("q").await[..5], [5, 3, 4, 71, 6]);
    assert_eq!(site.ok("dead list q --json").await.object()["dead_id"], 70);
}

async fn republish_keeps_what_it_cannot_move(site: &Site) {
    site.ok("declare old a").await;
    site.ok("declare new a --capacity 5").await;
    site.publish("a", 1..=3).await;
    // By topic they would come back to `old`, and reach `new` a second time.
    site.ok("republish old").await.says("keeps 3 messages").prints("republished 0");
    site.run("republish old --queue nope").await.fails(1, "no queue \"nope\"");
    site.run("republish old --queue new").await.fails(1, "new is full").prints("republished 2");
    assert_eq!(site.waiting("old").await, [3]);
    assert_eq!(site.waiting("new").await, [1, 2, 3, 1, 2]);
}

async fn records_are_listed_by_prefix_and_stay_text(site: &Site) {
    site.ok("records").await.says("no record");
    let bus = site.bus().await;
    for (key, value) in [("leader", "a\u{1b}[2J"), ("zone", "eu")] {
        assert!(bus.swap_record(key, None, Some(value)).await.unwrap());
    }
    bus.shutdown(Duration::from_secs(5)).await.unwrap();
    let all = site.ok("records").await.prints(r"leader a\u{1b}[2J").prints("zone eu");
    assert!(!all.stdout.contains('\u{1b}'));
    let found = site.ok("records z --json").await.objects();
    assert_eq!(found, [json!({ "key": "zone", "value": "eu" })]);
}
