//! `publish`, `tail` and `peek`.

use dotroute::{Bytes, ContentType, Outgoing, limits};
use rustix::process::Signal;
use serde_json::json;

use crate::site::Site;

on_every_backend! {
    a_payload_is_json_if_it_parses,
    an_unrouted_publish_warns_or_fails,
    a_full_queue_is_made_up_for,
    what_tail_prints_publish_reads,
    control_characters_are_escaped,
    tail_hides_nothing_and_cleans_up,
    tail_says_what_it_dropped,
}

async fn a_payload_is_json_if_it_parses(site: &Site) {
    site.ok("declare q '#'").await;
    site.ok(r#"publish a '{"n": 1}' --id first --header k=v=w"#).await.prints("to 1 queue");
    site.ok("publish a -5").await;
    site.pipe("\u{feff}[2]\r\n", "publish a").await.ok();
    site.pipe(b"\xff\0", "publish a").await.ok();
    site.ok("publish a '{n: 1}'").await.says("not JSON");
    site.ok("publish a 7 --content-type text/plain").await;
    site.ok("publish a 7 --content-type application/msgpack").await;
    site.pipe(vec![0; limits::PAYLOAD_BYTES + 1], "publish a").await.fails(1, "over the limit");

    let messages = site.bus().await.peek("q", 10).await.unwrap();
    let found: Vec<_> =
        messages.iter().map(|one| (one.content_type().as_str(), &one.payload()[..])).collect();
    let expected: [(_, &[u8]); 7] = [
        ("application/json", br#"{"n": 1}"#),
        ("application/json", b"-5"),
        ("application/json", b"[2]\r\n"),
        ("application/octet-stream", b"\xff\0"),
        ("application/octet-stream", b"{n: 1}"),
        ("text/plain", b"7"),
        ("application/msgpack", &[7]),
    ];
    assert_eq!(found, expected);
    let first = site.ok("peek q --limit 1 --json").await.object();
    assert_eq!((&first["id"], &first["headers"]), (&json!("first"), &json!({ "k": "v=w" })));
    assert_eq!(site.queue("q").await["ready"], 7);
}

async fn an_unrouted_publish_warns_or_fails(site: &Site) {
    let warned = site.ok("publish a.b 1 --json").await.says("dotroute route a.b");
    assert_eq!((&warned.object()["queues"], warned.stderr.lines().count()), (&json!(0), 1));
    site.run("publish a.b 1 --mandatory").await.fails(1, "no queue is bound");
    site.run("publish a.b 1 --queue nope").await.fails(1, "no queue \"nope\"");
    site.ok("declare lost --unrouted").await;
    site.ok("publish a.b 1 --mandatory").await.says("kept it");
    assert_eq!(site.ok("stats --json").await.object()["unrouted"], 3);
}

async fn a_full_queue_is_made_up_for(site: &Site) {
    site.ok("declare small a --capacity 1").await;
    site.ok("declare large a").await;
    site.ok("publish a 1").await.prints("to 2 queues");
    site.run("publish a 2").await.fails(1, "small is full (1 other queue took");
    site.ok("declare small --capacity 2").await;
    site.ok("publish a 2 --queue small").await;
    assert_eq!(
        (site.waiting("small").await, site.waiting("large").await),
        (vec![1, 2], vec![1, 2])
    );
}

async fn what_tail_prints_publish_reads(site: &Site) {
    let payloads: [(&str, &[u8]); 12] = [
        ("application/json", br#"{"z": 123456789012345678901234567890, "a": 1.10}"#),
        ("application/json", b"null"),
        ("application/ld+json; charset=utf-8", br#""text""#),
        ("application/json", b"{not json"),
        ("application/json", b""),
        ("application/msgpack", b"\x82\xa1z\xcf\xff\xff\xff\xff\xff\xff\xff\xff\xa1a\xc0"),
        // A number as a key, binary data, a 32-bit float and a NaN: none survives in JSON alone.
        ("application/msgpack", b"\x82\x01\xc4\x02\x00\xff\x02\xca\x3d\xcc\xcc\xcd"),
        ("application/x-msgpack", b"\xcb\x7f\xf8\0\0\0\0\0\0"),
        ("application/msgpack", b"\xc1garbage"),
        ("text/plain", b"7"),
        ("application/octet-stream", b"\xff\0\n"),
        ("application/json", b"{\r\n\t\"pretty\": \"\x7f\"\r\n}\n"),
    ];
    let bus = site.bus().await;
    site.ok("declare copies --exact").await;
    let tail = site.start(&format!("tail '#' --json --count {}", payloads.len())).ready().await;
    let messages = payloads.iter().enumerate().map(|(index, (content_type, bytes))| {
        let body = (ContentType::new(content_type).unwrap(), Bytes::from_static(bytes));
        Outgoing::new("é.\n", body).id(index.to_string()).header("k", "\"v\"")
    });
    assert!(bus.publish_all(messages).await.iter().all(Result::is_ok));
    let printed = tail.finish().await.ok();
    let shown = printed.objects();
    assert_eq!(shown[5]["payload"], json!({ "z": u64::MAX, "a": null }));
    assert_eq!((shown[5].get("payload_base64"), &shown[5]["deliveries"]), (None, &json!(1)));
    assert_eq!(shown[6]["payload"], json!({ "1": [0, 255], "2": 0.1 }));
    assert_eq!(shown[10]["payload_base64"], "/wAK");

    site.pipe(printed.stdout, "publish --jsonl --queue copies").await.ok();
    let copies = bus.peek("copies", 100).await.unwrap();
    assert_eq!(copies.len(), payloads.len());
    for (index, (copy, (content_type, bytes))) in copies.iter().zip(payloads).enumerate() {
        assert_eq!((copy.topic().as_str(), copy.header("k")), ("é.\n", Some("\"v\"")));
        assert_eq!(copy.id().to_string(), index.to_string());
        assert_eq!(copy.content_type().as_str(), content_type);
        let bytes = if index == 11 { br#"{"pretty": "\u007f"}"# } else { bytes };
        assert_eq!(copy.payload(), bytes, "{index}");
    }
}

async fn control_characters_are_escaped(site: &Site) {
    let nasty = "x\x1b[2J\x07\r\u{9b}\x7f\u{202e}";
    let mut outcomes = vec![
        site.ok(&format!("publish 'a.{nasty}' 1")).await,
        site.ok(&format!("declare 'q{nasty}' '{nasty}'")).await,
        site.ok(&format!("publish '{nasty}' '{nasty}' --id '{nasty}' -H '{nasty}={nasty}'")).await,
        site.ok(&format!("consume 'q{nasty}' --count 1 --attempts 1 -- false")).await,
    ];
    site.ok(&format!("publish '{nasty}' '{nasty}' -H '{nasty}={nasty}'")).await;
    for command in ["peek 'qN'", "dead list 'qN'", "route 'a.N'", "stats", "match 'N' 'N'"] {
        let command = command.replace('N', nasty);
        outcomes.extend([site.ok(&command).await, site.ok(&format!("{command} --json")).await]);
    }
    for outcome in outcomes.iter().map(|outcome| outcome.stdout.clone() + &outcome.stderr) {
        assert!(
            !outcome.contains(['\x1b', '\x07', '\r', '\u{9b}', '\x7f', '\u{202e}']),
            "{outcome}"
        );
    }
    assert!(outcomes[4].stdout.contains(r"x\u{1b}[2J"), "{:?}", outcomes[4]);
    assert_eq!(outcomes[5].object()["topic"], nasty);
}

async fn tail_hides_nothing_and_cleans_up(site: &Site) {
    for signal in [Signal::INT, Signal::TERM] {
        let mut tail = site.start("tail 'a.#' '#.b'").ready().await;
        site.ok(r#"publish a.b '{"n": 1}' -H k=v"#).await.says("no queue is bound");
        assert!(tail.line().await.ends_with(r#"Z  a.b  {"n": 1}  k=v"#));
        tail.signal(signal);
        let ended = tail.finish().await.ok();
        assert_eq!((&*ended.stdout, &*ended.stderr), ("", "ready\n"));
    }
    let mut tail = site.start("tail '#'").ready().await;
    tail.close_stdout();
    site.publish("a", 0..100).await;
    assert_eq!(tail.finish().await.ok().stderr, "ready\n");
    assert_eq!(site.ok("tail '#' --idle 0.1").await.stdout, "");
    assert_eq!(site.ok("stats --json").await.object()["queues"], json!([]));
}

async fn tail_says_what_it_dropped(site: &Site) {
    let mut tail = site.start("tail a --json --capacity 10").ready().await;
    tail.signal(Signal::STOP);
    site.publish("a", 1..=500).await;
    tail.signal(Signal::CONT);
    let mut seen = 1;
    while !tail.line().await.contains(r#""payload":500,"#) {
        seen += 1;
    }
    tail.await_stderr(&format!("fell behind, and dropped {} messages", 500 - seen)).await;
}
