//! What a payload's bytes are.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{
    Result,
    name::{check_name, deserialize_text},
};

/// A payload's media type, which tells a subscriber how to decode it.
#[derive(Clone, PartialEq, Eq)]
pub struct ContentType(Kind);

#[derive(Clone, PartialEq, Eq)]
enum Kind {
    Usual(UsualType),
    Other(Box<str>),
}

/// The content types that nearly all messages have, in one byte. A pack numbers them in this order.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum UsualType {
    MessagePack,
    Json,
    Bytes,
}

impl UsualType {
    pub(super) fn in_full(self) -> &'static ContentType {
        match self {
            Self::MessagePack => &ContentType::MESSAGE_PACK,
            Self::Json => &ContentType::JSON,
            Self::Bytes => &ContentType::BYTES,
        }
    }
}

impl ContentType {
    /// `application/msgpack`
    pub const MESSAGE_PACK: Self = Self(Kind::Usual(UsualType::MessagePack));
    /// `application/json`
    pub const JSON: Self = Self(Kind::Usual(UsualType::Json));
    /// `application/octet-stream`
    pub const BYTES: Self = Self(Kind::Usual(UsualType::Bytes));

    pub(super) fn as_usual(&self) -> Option<UsualType> {
        match self.0 {
            Kind::Usual(usual) => Some(usual),
            Kind::Other(_) => None,
        }
    }

    /// Checks that `text` has 1 to 255 bytes.
    pub fn new(text: &str) -> Result<Self> {
        check_name("content type", text)?;
        let mut known = [Self::MESSAGE_PACK, Self::JSON, Self::BYTES].into_iter();
        Ok(known
            .find(|known| known.as_str() == text)
            .unwrap_or_else(|| Self(Kind::Other(text.into()))))
    }

    /// The text, as the publisher gave it.
    pub fn as_str(&self) -> &str {
        match &self.0 {
            Kind::Usual(UsualType::MessagePack) => "application/msgpack",
            Kind::Usual(UsualType::Json) => "application/json",
            Kind::Usual(UsualType::Bytes) => "application/octet-stream",
            Kind::Other(text) => text,
        }
    }

    /// Whether this is JSON in any spelling, such as `application/ld+json; charset=utf-8`.
    pub fn is_json(&self) -> bool {
        *self == Self::JSON || self.other_format_is("json")
    }

    /// Whether this is MessagePack in any spelling, such as `application/x-msgpack`.
    pub fn is_message_pack(&self) -> bool {
        *self == Self::MESSAGE_PACK || self.other_format_is("msgpack")
    }

    fn other_format_is(&self, format: &str) -> bool {
        let Kind::Other(text) = &self.0 else {
            return false;
        };
        let essence = text.split(';').next().unwrap_or_default().trim();
        let last = essence.rsplit(['/', '+', '.', '-']).next();
        last.is_some_and(|last| last.eq_ignore_ascii_case(format))
    }
}

impl fmt::Display for ContentType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.as_str().fmt(f)
    }
}

impl fmt::Debug for ContentType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.as_str().fmt(f)
    }
}

impl Serialize for ContentType {
    fn serialize<S: serde::Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.serialize_str(self.as_str())
    }
}

impl<'de> Deserialize<'de> for ContentType {
    fn deserialize<D: serde::Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        deserialize_text(from, Self::new)
    }
}
