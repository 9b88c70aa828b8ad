//! Message ids.

use std::fmt;

use serde::{Deserialize, Serialize};
use uuid::{Uuid, fmt::Hyphenated};

use crate::{
    Result,
    name::{check_name, deserialize_text},
};

/// A message's id: the publisher's text, or else a random UUID. It is the same in every queue.
#[derive(Clone)]
pub struct MessageId(Id);

#[derive(Clone)]
enum Id {
    /// Spelled out only when someone reads it.
    Generated(Uuid),
    Text(Box<str>),
}

impl MessageId {
    /// Checks that `text` has 1 to 255 bytes.
    pub fn new(text: &str) -> Result<Self> {
        // Most ids that arrive were generated, and need no room of their own.
        if text.len() == Hyphenated::LENGTH
            && !text.bytes().fold(false, |found, byte| found | byte.is_ascii_uppercase())
            && let Ok(id) = Uuid::try_parse(text)
        {
            return Ok(Self(Id::Generated(id)));
        }
        check_name("message id", text).map(|()| Self(Id::Text(text.into())))
    }

    /// Makes a random id.
    #[inline]
    pub fn generate() -> Self {
        Self(Id::Generated(Uuid::new_v4()))
    }

    #[inline]
    pub(super) fn of_uuid(id: Uuid) -> Self {
        Self(Id::Generated(id))
    }

    #[inline]
    pub(super) fn as_uuid(&self) -> Option<&Uuid> {
        match &self.0 {
            Id::Generated(id) => Some(id),
            Id::Text(_) => None,
        }
    }

    /// Lends the id's text to `read` without allocating.
    pub fn with_str<R>(&self, read: impl FnOnce(&str) -> R) -> R {
        match &self.0 {
            Id::Generated(id) => read(id.hyphenated().encode_lower(&mut [0; Hyphenated::LENGTH])),
            Id::Text(text) => read(text),
        }
    }

    pub(crate) fn len(&self) -> usize {
        match &self.0 {
            Id::Generated(_) => Hyphenated::LENGTH,
            Id::Text(text) => text.len(),
        }
    }
}

impl fmt::Display for MessageId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.with_str(|text| text.fmt(f))
    }
}

impl fmt::Debug for MessageId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.with_str(|text| text.fmt(f))
    }
}

impl PartialEq<str> for MessageId {
    fn eq(&self, other: &str) -> bool {
        self.with_str(|text| text == other)
    }
}

impl PartialEq for MessageId {
    fn eq(&self, other: &Self) -> bool {
        other.with_str(|text| self == text)
    }
}

impl Eq for MessageId {}

impl std::hash::Hash for MessageId {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        self.with_str(|text| text.hash(state));
    }
}

impl Serialize for MessageId {
    fn serialize<S: serde::Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        self.with_str(|text| to.serialize_str(text))
    }
}

impl<'de> Deserialize<'de> for MessageId {
    fn deserialize<D: serde::Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        deserialize_text(from, Self::new)
    }
}

#[test]
fn an_id_keeps_its_spelling() {
    let id = MessageId::generate().to_string();
    for text in [id.to_uppercase(), id.replace('-', ""), format!("{{{id}}}"), id] {
        assert_eq!(MessageId::new(&text).unwrap().to_string(), text);
    }
}
