//! `publish --jsonl`.

use rustix::process::Signal;
use serde_json::json;

use crate::site::{Site, lines};

on_every_backend! {
    files_are_read_as_people_save_them,
    many_batches_keep_their_order,
    a_bad_line_stops_it_or_is_skipped,
    a_refused_line_is_accounted_for,
    a_line_from_a_slow_pipe_goes_at_once,
    an_endless_line_is_refused,
}

async fn files_are_read_as_people_save_them(site: &Site) {
    site.ok("declare q a").await;
    let exact = "[18446744073709551617, 0.10000000000000000000001, 1e400]";
    let text = format!(
        "\u{feff}{{\"topic\":\"a\",\"payload\":{exact}}}\r\n\r\n \t\n{{\"payload\":\"é\",\"topic\":\"a\"}}"
    );
    let utf16: Vec<_> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let file = site.path("saved.jsonl");
    for bytes in [text.as_bytes(), &utf16] {
        std::fs::write(&file, bytes).unwrap();
        site.ok(&format!("publish --jsonl -H from=file {file}")).await.prints("2 messages");
    }
    let messages = site.bus().await.peek("q", 10).await.unwrap();
    let payloads: Vec<_> = messages.iter().map(|message| message.payload()).collect();
    assert_eq!(payloads, [exact, "\"é\"", exact, "\"é\""]);
    assert_eq!(messages[0].header("from"), Some("file"));

    site.pipe(b"{\"topic\":\"\xe9\"}", "publish --jsonl").await.fails(1, "line 1: it is not UTF-8");
    site.pipe("", "publish --jsonl -").await.ok().prints("0 messages");
    site.run("publish --jsonl missing.jsonl").await.fails(1, "cannot open missing.jsonl");
}

async fn many_batches_keep_their_order(site: &Site) {
    site.ok("declare q a").await;
    let input = lines("a", 0..3_000) + &lines("b", 0..2);
    let outcome = site.pipe(input, "publish --jsonl --json").await.ok().says("dotroute route b");
    let tally = json!({ "published": 3_002, "unrouted": 2, "duplicates": 0, "skipped": 0, "stopped_at_line": null });
    assert_eq!(outcome.object(), tally);
    assert_eq!(site.waiting("q").await, Vec::from_iter(0..3_000));
}

async fn a_bad_line_stops_it_or_is_skipped(site: &Site) {
    site.ok("declare q a").await;
    let too_large =
        format!(r#"{{"topic":"a","payload":0,"headers":{{"h":"{}"}}}}"#, "x".repeat(70_000));
    for bad in ["oops", &too_large] {
        let input = format!("{}\n{bad}\n{}", lines("a", 1..=2), lines("a", [3]));
        let stopped = site.pipe(&input, "publish --jsonl").await;
        stopped.fails(1, "line 4: ").says("Published 2 messages before it");
        assert_eq!(site.waiting("q").await, [1, 2]);

        let went_on = site.pipe(&input, "publish --jsonl --skip-bad").await.ok();
        went_on.says("skipped line 4").prints("published 3 messages, skipped 1 bad line");
        assert_eq!(site.waiting("q").await, [1, 2, 1, 2, 3]);
        site.ok("purge q --yes").await;
    }
}

async fn a_refused_line_is_accounted_for(site: &Site) {
    site.ok("declare q a --capacity 5").await;
    let file = site.path("mixed.jsonl");
    std::fs::write(&file, lines("a", [1]) + &lines("b", [2]) + &lines("a", 3..=4)).unwrap();
    let unrouted = site.run(&format!("publish --jsonl {file} --mandatory")).await;
    unrouted.fails(1, "line 2: no queue").says("1 message before").says("published too: 3-4");

    let full = site.pipe(lines("a", 5..=9), "publish --jsonl --skip-bad --json").await;
    assert_eq!(full.fails(1, "line 3: the queue q is full").object()["stopped_at_line"], 3);
    assert_eq!(site.waiting("q").await, [1, 3, 4, 5, 6]);
}

async fn a_line_from_a_slow_pipe_goes_at_once(site: &Site) {
    site.ok("declare q a").await;
    let mut publisher = site.start("publish --jsonl");
    publisher.send(lines("a", [1]) + "\n{\"topic\":").await;
    site.until("q", "ready", 1).await;
    publisher.send("\"a\",\"payload\":2}\n").await;
    site.until("q", "ready", 2).await;
    publisher.signal(Signal::INT);
    publisher.exited().await.fails(1, "line 4: interrupted. Published 2 messages");
}

async fn an_endless_line_is_refused(site: &Site) {
    site.ok("declare q a").await;
    let mebibyte = vec![b'x'; 1 << 20];
    let mut publisher = site.start("publish --jsonl");
    publisher.send(lines("a", [1])).await;
    let mut sent = 0;
    while sent < 1_000 && publisher.send(&mebibyte).await {
        sent += 1;
    }
    assert!(sent < 1_000, "it never stopped reading");
    publisher.exited().await.fails(1, "line 2: it is longer than 40 MiB");

    let input = [mebibyte.repeat(41), format!("\n{}", lines("a", [2])).into()].concat();
    site.pipe(input, "publish --jsonl --skip-bad").await.ok().prints("skipped 1 bad line");
    assert_eq!(site.waiting("q").await, [1, 2]);
}
