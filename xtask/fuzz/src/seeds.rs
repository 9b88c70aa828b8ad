//! Valid inputs for the fuzzer to start from.

use serde_json::json;

fn texts<const N: usize>(texts: [&str; N]) -> Vec<Vec<u8>> {
    texts.map(Vec::from).into()
}

pub(crate) fn patterns() -> Vec<Vec<u8>> {
    texts([
        "order.created.eu.de\norder.*.eu.#\n#.de\n#.#.*\n\na..b",
        "a.international\n#.international",
    ])
}

pub(crate) fn urls() -> Vec<Vec<u8>> {
    texts([
        "redis://app:p%40ss@localhost:6379/2?exchange=a%20b&liveness=2s&timeout=1m30s",
        "redis+unix:///run/redis.sock?db=1&user=a&pass=b",
        "redis+sentinel://:p@localhost:26379,[::1]:26380/main?replicas=1",
        "redis+cluster://localhost:7000,localhost:7001?client=a",
        "zmq://[::1]:7470?token=a",
        "zmq+ipc:///run/hub.sock",
    ])
}

pub(crate) fn frames() -> Vec<Vec<u8>> {
    let mut greeting = b"\xff\0\0\0\0\0\0\0\0\x7f\x03\x01NULL".to_vec();
    greeting.resize(64, 0);
    let ready = b"\x04\x1c\x05READY\x0bSocket-Type\0\0\0\x06DEALER";
    let traffic = b"\x01\x01a\x02\0\0\0\0\0\0\0\x02hi\x04\x08\x04PING\0\0x";
    vec![[&greeting[..], ready, traffic].concat()]
}

pub(crate) fn hub_messages() -> Vec<Vec<u8>> {
    let message = json!([["id", "a.b", 1, "application/json", {"h": "v"}, "7"], null]);
    let dead = json!({"dead_letter": {"reason": "no", "attempts": 1}});
    let spec = json!({"bindings": ["a.#"], "capacity": 3, "overflow": "drop-oldest", "single_active": true});
    let window = json!({"messages": 2, "bytes": 999});
    let requests = [
        json!({"declare": {"queue": "q", "spec": spec, "exact": true}}),
        json!({"publish": {"sequence": 1, "messages": [message, message, message], "blocked": []}}),
        json!({"consume": {"queue": "q", "id": 1, "name": "n"}}),
        json!({"trade": {"consumer": 1, "outcomes": [], "window": window}}),
        json!({"trade": {"consumer": 1, "outcomes": [[[1, 0], dead], [[2, 0], "release"]], "window": window}}),
        json!({"consume": {"queue": "q", "id": 1, "name": "n", "resume": [[2, 0]]}}),
        json!({"inspect": {"peek": {"queue": "q", "after": [1, 0], "limit": 9}}}),
        json!({"inspect": {"dead_letters": {"queue": "q", "after": 0, "limit": 9}}}),
        json!({"manage": {"redrive": {"queue": "q", "ids": [1]}}}),
        json!({"inspect": "stats"}),
        json!({"close": {"consumer": 1}}),
        json!({"manage": {"delete": "q"}}),
        json!("goodbye"),
    ];
    let frame = |value| rmp_serde::to_vec(&value).expect("JSON is always MessagePack");
    let frames: Vec<_> = requests.into_iter().map(|request| frame(json!([1, request]))).collect();
    let hello = json!({"protocol": 1, "client": "c", "exchange": "e", "liveness_ms": 900, "timeout_ms": 900});
    let deliveries =
        json!([0, {"deliveries": {"consumer": 1, "deliveries": [[[1, 0], message[0], 1]]}}]);
    vec![frames.join(&0xc1), frame(hello), frame(deliveries)]
}

pub(crate) fn redis_entries() -> Vec<Vec<u8>> {
    let head = r#"{"topic":"a.b","id":"a","time":1,"type":"application/json","headers":{"h":"v"}}"#;
    let index = [0, 9 << 32 | (head.len() as u64 + 5)].map(u64::to_be_bytes).concat();
    let pack = [&b"17-0\n"[..], &index, format!("\n{head}\n[7]\n").as_bytes()].concat();
    vec![pack, b"1-1\n\n\n".to_vec()]
}
