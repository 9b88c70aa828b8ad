//! A message as Redis stores it: a line of JSON, and a line with the payload's bytes.

use dotroute_core::{
    Bytes, ContentType, Envelope, Headers, MessageId, Result, Topic, limits, transport::Timestamp,
};

use super::head::{self, Head};

/// Room for the record of a message with few headers.
pub(crate) fn usual_length(message: &Envelope) -> usize {
    const BYTES_AROUND: usize = 96;
    BYTES_AROUND + message.size() as usize
}

/// Appends the message's record.
pub(crate) fn write(to: &mut Vec<u8>, message: &Envelope) {
    head::write(to, message);
    to.push(b'\n');
    to.extend_from_slice(message.payload());
    to.push(b'\n');
}

/// The message, or why there is none: anyone may have written the record.
pub(crate) fn read(record: &[u8]) -> Result<Envelope, Box<dyn std::error::Error>> {
    let line = memchr::memchr(b'\n', record).ok_or("it has no line of JSON")?;
    let payload = record[line + 1..].strip_suffix(b"\n").ok_or("its payload is cut short")?;
    let Head { topic, id, time, content_type, headers, key, priority } =
        head::read(str::from_utf8(&record[..line])?)?;
    let message = Envelope::new(
        id,
        topic,
        time,
        content_type,
        headers,
        // A copy, or a payload that a program keeps would keep its whole pack.
        Bytes::copy_from_slice(payload),
    )?
    .with_priority(priority.unwrap_or(0));
    Ok(key.iter().try_fold(message, |message, key| message.with_key(key))?)
}

/// The message, or for an operator's eyes one whose payload is the record that cannot be read.
pub(crate) fn salvage(record: &[u8]) -> Result<Envelope> {
    read(record).or_else(|_| {
        Envelope::new(
            MessageId::new("unreadable")?,
            Topic::new("")?,
            Timestamp::default(),
            ContentType::BYTES,
            Headers::new(),
            Bytes::copy_from_slice(&record[..record.len().min(limits::PAYLOAD_BYTES)]),
        )
    })
}
