//! AMQP's short strings, which have up to 255 bytes and no NUL.

use amq_protocol::types::ShortString;

/// As much of `text` as can be sent.
pub(crate) fn short(text: &str) -> ShortString {
    ShortString::truncated(if text.contains('\0') { text.replace('\0', "?") } else { text.into() })
}

pub(crate) fn text_of(property: &Option<ShortString>) -> Option<&str> {
    property.as_ref().map(ShortString::as_str).filter(|text| !text.is_empty())
}
