//! What a payload's bytes are.

use std::fmt;

use compact_str::CompactString;
use serde::{Deserialize, Serialize};

use crate::{Result, name::check_name};

/// A payload's media type, which tells a subscriber how to decode it.
#[derive(Clone, PartialEq, Eq)]
pub struct ContentType(Kind);

#[derive(Clone, PartialEq, Eq)]
enum Kind {
    MessagePack,
    Json,
    Bytes,
    // Boxed, to keep every queued message small.
    Other(Box<CompactString>),
}

impl ContentType {
    /// `application/msgpack`
    pub const MESSAGE_PACK: Self = Self(Kind::MessagePack);
    /// `application/json`
    pub const JSON: Self = Self(Kind::Json);
    /// `application/octet-stream`
    pub const BYTES: Self = Self(Kind::Bytes);

    /// Checks that `text` has 1 to 255 bytes.
    pub fn new(text: &str) -> Result<Self> {
        check_name("content type", text)?;
        let mut known = [Self::MESSAGE_PACK, Self::JSON, Self::BYTES].into_iter();
        Ok(known
            .find(|known| known.as_str() == text)
            .unwrap_or_else(|| Self(Kind::Other(Box::new(text.into())))))
    }

    /// The text, as the publisher gave it.
    pub fn as_str(&self) -> &str {
        match &self.0 {
            Kind::MessagePack => "application/msgpack",
            Kind::Json => "application/json",
            Kind::Bytes => "application/octet-stream",
            Kind::Other(text) => text,
        }
    }

    /// Whether this is JSON in any spelling, such as `application/ld+json; charset=utf-8`.
    pub fn is_json(&self) -> bool {
        self.0 == Kind::Json || self.other_format_is("json")
    }

    /// Whether this is MessagePack in any spelling, such as `application/x-msgpack`.
    pub fn is_message_pack(&self) -> bool {
        self.0 == Kind::MessagePack || self.other_format_is("msgpack")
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
        Self::new(&CompactString::deserialize(from)?).map_err(serde::de::Error::custom)
    }
}
