//! A message as one line of output, for people or for scripts.

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use dotroute::{Envelope, Message};

use super::{json_line::Written, message_pack, text};
use crate::output::Output;

pub(crate) fn print(out: &mut Output, message: &Message) -> Result<()> {
    if out.is_json() {
        return out.object(&Written::new(message, Some(message.deliveries())));
    }
    let headers = message.headers().iter().map(|(name, value)| format!("  {name}={value}"));
    let (time, topic) = (text::time(message.time()), message.topic());
    out.line(format_args!("{time}  {topic}  {}{}", payload(message), headers.collect::<String>()));
    Ok(())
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
