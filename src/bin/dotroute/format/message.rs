//! A message as one line of output for people.

use base64::prelude::{BASE64_STANDARD, Engine};
use dotroute::{Envelope, Message};

use super::{message_pack, text};

pub(crate) fn line(message: &Message) -> String {
    let headers = message.headers().iter().map(|(name, value)| format!("  {name}={value}"));
    let (time, topic) = (text::time(message.time()), message.topic());
    format!("{time}  {topic}  {}{}", payload(message), headers.collect::<String>())
}

/// The payload as it reads best: as JSON, as text, or else in base64.
pub(crate) fn payload(message: &Envelope) -> String {
    let bytes = message.payload();
    let readable = if message.content_type().is_message_pack() {
        message_pack::to_json(bytes)
    } else {
        super::json_line::json_payload(message).or_else(|| String::from_utf8(bytes.to_vec()).ok())
    };
    readable.unwrap_or_else(|| format!("base64:{}", BASE64_STANDARD.encode(bytes)))
}
