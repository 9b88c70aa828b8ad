//! Ways in for `cargo xtask fuzz`. A fault shows as a panic.

use crate::format::{entry, handout, record};

/// Reads a URL, and connects to nothing.
pub fn url(url: &str) {
    drop(crate::connection::url::parse(url));
}

/// Reads a handout. Then reads an entry's id from the first line, its index from the second, and its text
/// from the rest.
pub fn entry(input: &[u8]) {
    drop(handout::read(input));
    let mut lines = input.splitn(3, |&byte| byte == b'\n');
    let [id, index, text] = [(); 3].map(|()| lines.next().unwrap_or_default().to_vec());
    check(&text);
    let row = (String::from_utf8_lossy(&id).into_owned(), 250, 1, index, text, None);
    drop(entry::each_record(vec![row], |_, _, _, record| {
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
    entry(b"1-0\n\n{\"topic\":\"a.b\",\"id\":\"a\",\"time\":1,\"type\":\"application/json\"}\n7\n");
    entry(b"1-0\n00000009000000010000000A\n\xff\n{");
    entry(b"-");
}
