//! Prints every kind of frame of protocol 1, as the release's codec encodes it. The values are
//! written as JSON and read into the release's own types.

// The codec is private, so its source is compiled in. The path is relative to where
// `cargo xtask compat` copies this file.
#[allow(dead_code, unused_imports)]
#[path = "../../release/transport-zmq/src/protocol/mod.rs"]
mod protocol;

use anyhow::{Context, Result};
use protocol::{Hello, Reply, Request};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

const ERROR_KINDS: &str = "invalid_input too_large codec not_found unrouted queue_full \
    backend_full timeout disconnected unauthorized unsupported closed backend";

fn main() -> Result<()> {
    println!("# Written by the release: `cargo xtask compat --regenerate`. KIND NAME HEX");
    let hello = |token: Option<&str>| {
        json!({"protocol": 1, "client": "c1", "exchange": "shop", "token": token,
            "liveness_ms": 30_000, "timeout_ms": 5_000})
    };
    print::<Hello>("hello", json!({"plain": hello(None), "token": hello(Some("secret"))}))?;
    print::<(u64, Request)>("request", requests())?;
    print::<(u64, Reply)>("reply", replies())?;
    let failures = ERROR_KINDS.split(' ').map(|kind| {
        (format!("failed_{kind}"), json!([1, {"failed": {"kind": kind, "message": "why"}}]))
    });
    print::<(u64, Reply)>("reply", failures.collect())
}

fn print<T: Serialize + DeserializeOwned>(kind: &str, frames: Value) -> Result<()> {
    for (name, value) in frames.as_object().context("the frames have no names")? {
        let value: T = serde_json::from_str(&value.to_string()).context(name.clone())?;
        let mut frame = Vec::new();
        protocol::encode(&value, &mut frame)?;
        let hex: String = frame.iter().map(|byte| format!("{byte:02x}")).collect();
        println!("{kind} {name} {hex}");
    }
    Ok(())
}

fn messages() -> [Value; 2] {
    let (uuid, time) = ("67e55044-10b1-426f-9247-bb680e5fe0c8", 1_700_000_000_000_001_u64);
    [
        json!([uuid, "a.b", time, "application/msgpack", {}, [7]]),
        json!(["m2", "", time, "text/plain", {"a": "", "shop": "Zürich"}, [0, 10, 255]]),
    ]
}

fn spec() -> Value {
    json!({"bindings": ["a.#", "*.b"], "capacity": 100, "max_bytes": 70_000, "overflow": "wait",
        "single_active": true, "observer": false, "catch_unrouted": true})
}

fn requests() -> Value {
    let [plain, with_headers] = messages();
    json!({
        "heartbeat": [0, "heartbeat"],
        "declare": [1, {"declare": {"queue": "q", "spec": spec(), "exact": true}}],
        "declare_nothing": [2, {"declare": {"queue": "~private"}}],
        "publish": [3, {"publish": {"sequence": 9, "messages": [[plain, null]]}}],
        "publish_to_queue": [4, {"publish":
            {"sequence": 10, "messages": [[with_headers, "q"]], "blocked": ["r"]}}],
        "consume": [5, {"consume": {"queue": "q", "id": 2, "name": "worker"}}],
        "consume_resume": [6, {"consume":
            {"queue": "q", "id": 2, "name": "worker", "resume": [[3, 4]]}}],
        "trade": [7, {"trade": {"consumer": 2, "window": {"messages": 8, "bytes": 16_777_216},
            "outcomes": [[[1, 0], "ack"], [[2, 0], "release"],
                [[3, 4], {"dead_letter": {"reason": "why", "attempts": 5}}]]}}],
        "close": [8, {"close": {"consumer": 2}}],
        "stats": [9, {"inspect": "stats"}],
        "route": [10, {"inspect": {"route": "a.b"}}],
        "depth": [11, {"inspect": {"depth": ["q", "r"]}}],
        "peek": [12, {"inspect": {"peek": {"queue": "q", "after": null, "limit": 5}}}],
        "peek_after": [13, {"inspect": {"peek": {"queue": "q", "after": [3, 4], "limit": 5}}}],
        "dead_letters": [14, {"inspect": {"dead_letters": {"queue": "q", "after": 1, "limit": 5}}}],
        "unbind": [15, {"manage": {"unbind": {"queue": "q", "pattern": "a.#"}}}],
        "purge": [16, {"manage": {"purge": "q"}}],
        "delete": [17, {"manage": {"delete": "q"}}],
        "redrive": [18, {"manage": {"redrive": {"queue": "q", "ids": [1, 2]}}}],
        "redrive_all": [19, {"manage": {"redrive": {"queue": "q", "ids": null}}}],
        "purge_dead": [20, {"manage": {"purge_dead": {"queue": "q", "ids": [1, 2]}}}],
        "purge_dead_all": [21, {"manage": {"purge_dead": {"queue": "q", "ids": null}}}],
        "goodbye": [u64::MAX, "goodbye"],
    })
}

fn replies() -> Value {
    let [plain, with_headers] = messages();
    let full = ["reject", "wait", "drop-oldest"].map(|it| json!({"queue": "q", "overflow": it}));
    let routes = ["bound", "observer", "catcher"]
        .map(|role| json!({"queue": "q", "bindings": ["a.#"], "role": role}));
    let queue = json!({"name": "q", "spec": spec(), "consumers": [{"name": "worker", "held": 2}],
        "ready": 1, "in_flight": 2, "bytes": 300, "oldest": {"secs": 4, "nanos": 5}, "dead": 6,
        "counters": {"enqueued": 17, "redriven": 4, "acked": 3, "dead_lettered": 7, "dropped": 2,
            "purged": 6, "rejected": 8, "dead_dropped": 1}});
    json!({
        "welcome": [0, {"welcome": {"epoch": "e1", "session": 3, "max_request_bytes": 25_165_824}}],
        "heartbeat": [0, "heartbeat"],
        "deliveries": [0, {"deliveries":
            {"consumer": 2, "deliveries": [[[1, 0], plain, 1], [[3, 4], with_headers, 2]]}}],
        "gone": [0, {"gone": {"consumer": 2}}],
        "done": [1, "done"],
        "declared": [2, {"declared": spec()}],
        "declared_defaults": [3, {"declared": {}}],
        "published": [4, {"published": [[3, {"matched": 1}], [1, {"catchers": 3, "full": full}]]}],
        "stats": [5, {"answer": {"stats": {"queues": [queue],
            "topics": [{"topic": "a.b", "publishes": {"published": 9, "unrouted": 1}}],
            "other_topics": {"published": 3, "unrouted": 2}}}}],
        "route": [6, {"answer": {"route": routes}}],
        "depth": [7, {"answer": {"depth": 3}}],
        "peek": [8, {"answer": {"peek": [[[3, 4], plain, 0]]}}],
        "dead_letters": [9, {"answer": {"dead_letters": [{"id": 1, "message": with_headers,
            "failure": {"reason": "why", "attempts": 5}, "time": 1_700_000_000_000_002_u64}]}}],
        "count": [10, {"count": 4}],
    })
}
