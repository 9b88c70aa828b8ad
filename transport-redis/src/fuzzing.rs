//! Ways in for `cargo xtask fuzz`. A fault shows as a panic.

use crate::{entry, record};

/// Reads a URL, and connects to nothing.
pub fn url(url: &str) {
    drop(crate::url::parse(url));
}

/// Reads an entry's id from the first line, and a record from the rest.
pub fn entry(input: &[u8]) {
    let mut lines = input.splitn(2, |&byte| byte == b'\n');
    let [id, records] = [(); 2].map(|()| lines.next().unwrap_or_default());
    let id = String::from_utf8_lossy(id).into_owned();
    let row = (id, u8::MAX, 1, vec![records.len(), 1], records.to_vec());
    drop(entry::each_record(vec![row], |_, _, record| {
        check(record);
        Ok(())
    }));
}

fn check(stored: &[u8]) {
    assert!(record::salvage(stored).is_ok(), "an operator could not see this record");
    let Ok(message) = record::read(stored) else { return };
    drop(message.decode::<serde_json::Value>());
    let mut written = Vec::new();
    record::write(&mut written, &message);
    let again = record::read(&written).ok();
    assert_eq!(serde_json::json!(again), serde_json::json!(message), "it changed on its way");
}

#[test]
fn the_ways_in_take_good_and_bad_input() {
    url("redis://[");
    entry(b"1-0\n{\"topic\":\"a.b\",\"id\":\"a\",\"time\":1,\"type\":\"application/json\"}\n7\n");
    entry(b"1-0\n\xff\n{");
    entry(b"-");
}
