//! Partitions, priorities, rates, pausing and evicting.

use serde_json::json;

use crate::site::Site;

on_every_backend! {a_queue_can_have_labels_a_delivery_limit_and_an_end,

    keys_and_priorities_are_shown_and_kept,
    a_paused_queue_delivers_nothing_until_it_is_resumed,
    an_evicted_consumer_fails_and_its_message_comes_again,
    nonsense_is_refused_with_the_cause,
}

async fn keys_and_priorities_are_shown_and_kept(site: &Site) {
    site.ok("declare q a --priorities 3").await;
    site.ok("declare r --partitions 8 --partition-by word:1").await;
    site.ok("declare r --partitions 4").await;
    site.ok("publish a 0").await;
    let lines = r#"{"topic": "a", "payload": 1}
                   {"topic": "a", "payload": 2, "options": {"key": 77, "priority": 2}}"#;
    site.pipe(lines, "publish --jsonl --key k --priority 1").await.ok();
    assert_eq!(site.waiting("q").await, [2, 1, 0]);

    site.ok("republish q --queue r").await;
    let mut shown = site.ok("peek r --json").await.objects();
    shown.sort_by_key(|it| it["payload"].as_u64());
    let options =
        [json!(null), json!({"key": "k", "priority": 1}), json!({"key": "77", "priority": 2})];
    assert_eq!(Vec::from_iter(shown.iter().map(|it| it["options"].clone())), options);
    site.ok("stats").await.prints("q priorities 0 to 2 r 4 partitions by word:1");
}

async fn a_paused_queue_delivers_nothing_until_it_is_resumed(site: &Site) {
    assert_eq!(site.ok("declare q a --rate 100/s --json").await.object()["rate"], "100/1s");
    site.ok("pause q").await.prints("q is paused");
    site.ok("publish a 7").await;
    site.ok("stats").await.prints("q paused, at most 100/1s");
    assert_eq!(site.ok("consume q --idle 0.3 --json").await.objects().len(), 0);
    assert_eq!(site.ok("resume q --json").await.object()["changed"], true);
    assert_eq!(site.ok("consume q --count 1 --json").await.object()["payload"], 7);
    assert_eq!(site.ok("declare q --rate off --json").await.object()["rate"], json!(null));
}

async fn an_evicted_consumer_fails_and_its_message_comes_again(site: &Site) {
    site.ok("declare q a --partitions 2").await;
    site.ok("publish a 7").await;
    let stuck = site.start("consume q --name till -- sleep 600");
    site.until("q", "in_flight", 1).await;
    let attached = site.queue("q").await["attached"][0].clone();
    assert!(attached["held_seconds"].is_f64() && attached["id"].is_string());
    assert_eq!(attached["partitions"], json!([0, 1]));
    site.ok("evict q till").await.prints("took back 1 message");
    stuck.exited().await.fails(1, "evicted");
    assert_eq!(site.ok("consume q --count 1 --json").await.object()["deliveries"], 2);
}

async fn nonsense_is_refused_with_the_cause(site: &Site) {
    site.ok("declare q a").await;
    site.ok("publish a 7").await;
    for (command, cause) in [
        ("declare r a --partitions 0", "1 to 1024"),
        ("declare r a --partitions 2 --priorities 2", "both"),
        ("declare r a --rate 0/1s", "pause"),
        ("declare q --partitions 2", "holds messages"),
        ("pause r", "no queue"),
        ("evict q nobody", "no consumer"),
    ] {
        site.run(command).await.fails(1, cause);
    }
    for (command, cause) in [
        ("declare r --rate 100", "like 100/1s"),
        ("declare r --partitions 2 --partition-by topic", "header:NAME"),
    ] {
        site.run(command).await.fails(2, cause);
    }
}

async fn a_queue_can_have_labels_a_delivery_limit_and_an_end(site: &Site) {
    site.ok("declare jobs job --label team=a=b --delivery-limit 3 --auto-delete").await;
    let queue = site.queue("jobs").await;
    assert_eq!(queue["labels"]["team"], "a=b");
    assert_eq!((&queue["delivery_limit"], &queue["exclusive"]), (&3.into(), &false.into()));
    site.publish("job", [1]).await;
    site.ok("consume jobs --count 1").await;
    assert!(site.queue("jobs").await.is_null());
}
