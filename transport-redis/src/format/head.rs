//! The line of JSON that begins a record.
//!
//! Most have four fields and nothing to escape. Going through serde for those would be a quarter of all
//! that a client does for a message.

use dotroute_core::{ContentType, Envelope, Headers, MessageId, Topic, transport::Timestamp};
use serde::{Deserialize, Serialize};

const TOPIC: &str = r#"{"topic":"#;
const ID: &str = r#","id":"#;
const TIME: &str = r#","time":"#;
const TYPE: &str = r#","type":"#;

#[derive(Debug, PartialEq, Deserialize)]
pub(super) struct Head {
    pub(super) topic: Topic,
    pub(super) id: MessageId,
    pub(super) time: Timestamp,
    #[serde(rename = "type")]
    pub(super) content_type: ContentType,
    #[serde(default)]
    pub(super) headers: Headers,
    pub(super) key: Option<String>,
    pub(super) priority: Option<u8>,
}

pub(super) fn write(to: &mut Vec<u8>, message: &Envelope) {
    write_text(to, TOPIC, message.topic().as_str());
    message.id().with_str(|id| write_text(to, ID, id));
    write_value(to, TIME, &message.timestamp());
    write_text(to, TYPE, message.content_type().as_str());
    if !message.headers().is_empty() {
        write_value(to, r#","headers":"#, message.headers());
    }
    if let Some(key) = message.key() {
        write_text(to, r#","key":"#, key);
    }
    if message.priority() > 0 {
        write_value(to, r#","priority":"#, &message.priority());
    }
    to.push(b'}');
}

fn write_value(to: &mut Vec<u8>, name: &str, value: &impl Serialize) {
    to.extend_from_slice(name.as_bytes());
    let written = serde_json::to_writer(to, value);
    debug_assert!(written.is_ok(), "text and numbers always go into memory");
}

#[inline]
fn write_text(to: &mut Vec<u8>, name: &str, text: &str) {
    if text.bytes().fold(false, |found, byte| found | (byte == b'"') | is_escaped(byte)) {
        return write_value(to, name, &text);
    }
    to.extend_from_slice(name.as_bytes());
    to.push(b'"');
    to.extend_from_slice(text.as_bytes());
    to.push(b'"');
}

/// So is a quote, within a text.
fn is_escaped(byte: u8) -> bool {
    (byte < b' ') | (byte == b'\\')
}

pub(super) fn read(line: &str) -> serde_json::Result<Head> {
    read_usual(line).map_or_else(|| serde_json::from_str(line), Ok)
}

fn read_usual(line: &str) -> Option<Head> {
    if line.bytes().fold(false, |found, byte| found | is_escaped(byte)) {
        return None;
    }
    let (topic, rest) = split_text(line, TOPIC)?;
    let (id, rest) = split_text(rest, ID)?;
    let rest =
        rest.strip_prefix(TIME).filter(|time| time.starts_with(|it| matches!(it, '1'..='9')))?;
    let (time, rest) = rest.split_at(memchr::memchr(b',', rest.as_bytes())?);
    let (content_type, "}") = split_text(rest, TYPE)? else { return None };
    Some(Head {
        topic: Topic::new(topic).ok()?,
        id: MessageId::new(id).ok()?,
        time: time.parse::<u64>().ok()?.into(),
        content_type: ContentType::new(content_type).ok()?,
        headers: Headers::new(),
        key: None,
        priority: None,
    })
}

/// The text of the field that `line` begins with, and what follows it.
#[inline]
fn split_text<'a>(line: &'a str, name: &str) -> Option<(&'a str, &'a str)> {
    let rest = line.strip_prefix(name)?.strip_prefix('"')?;
    let end = memchr::memchr(b'"', rest.as_bytes())?;
    Some((&rest[..end], &rest[end + 1..]))
}

#[cfg(test)]
mod tests {
    use dotroute_core::Bytes;
    use serde_json::{Value, json};

    use super::*;

    fn awkward(random: &mut fastrand::Rng) -> char {
        random.choice("ab.019+- ,:{}\"\\\n\u{7f}é".chars().collect::<Vec<_>>()).unwrap()
    }

    #[test]
    fn a_head_is_written_and_read_as_serde_would() {
        let (mut random, mut usual) = (fastrand::Rng::with_seed(1), 0);
        for time in 0..5_000_u64 {
            let [topic, id, kind] =
                [(); 3].map(|()| String::from_iter([(); 2].map(|()| awkward(&mut random))));
            let (id, topic) = (MessageId::new(&id).unwrap(), Topic::new(&topic).unwrap());
            let kind = ContentType::new(&kind).unwrap();
            let expected = json!({ "topic": topic, "id": id, "time": time, "type": kind });
            let message = Envelope::new(id, topic, time.into(), kind, Headers::new(), Bytes::new());
            let mut line = Vec::new();
            write(&mut line, &message.unwrap());
            assert_eq!(serde_json::from_slice::<Value>(&line).unwrap(), expected);

            let mut line: Vec<char> = String::from_utf8(line).unwrap().chars().collect();
            for _ in 0..3 {
                let text = String::from_iter(&line);
                usual += usize::from(read_usual(&text).is_some());
                assert_eq!(read(&text).ok(), serde_json::from_str(&text).ok(), "{text}");
                line.insert(random.usize(..=line.len()), awkward(&mut random));
            }
        }
        assert!(usual > 1_000);
    }
}
