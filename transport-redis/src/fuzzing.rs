//! Ways in for `cargo xtask fuzz`. A fault shows as a panic.

use dotroute_core::Bytes;

use crate::entry::{self, Entry};

/// Reads a URL, and connects to nothing.
pub fn url(url: &str) {
    drop(crate::url::parse(url));
}

/// Reads an entry's id, topic, meta and payload, one on each line.
pub fn entry(input: &[u8]) {
    let mut lines = input.splitn(4, |&byte| byte == b'\n');
    let [id, topic, meta, payload] = [(); 4].map(|()| lines.next().unwrap_or_default().to_vec());
    drop(entry::tag_of(&id));
    let stored = Entry { topic, meta, payload: Bytes::from(payload) };
    assert!(stored.salvage().is_ok(), "an operator could not see this entry");

    let Ok(message) = stored.read() else { return };
    drop(message.decode::<serde_json::Value>());
    let mut command = redis::Cmd::new();
    entry::write(&mut command, &message);
    let Some(redis::Arg::Simple(meta)) = command.args_iter().nth(1) else {
        panic!("no meta was written")
    };
    let again = Entry { meta: meta.to_vec(), ..stored }.read().ok();
    assert_eq!(serde_json::json!(again), serde_json::json!(message), "it changed on its way");
}

#[test]
fn the_ways_in_take_good_and_bad_input() {
    url("redis://[");
    entry(b"1-0\na.b\n{\"size\":1,\"id\":\"a\",\"time\":1,\"type\":\"application/json\"}\n7");
    entry(b"-\n\xff\n{");
}
