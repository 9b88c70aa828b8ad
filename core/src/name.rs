//! Topics, patterns and queue names: short texts that are checked once, when they are made.

use std::{borrow::Borrow, fmt, str::FromStr};

use compact_str::{CompactString, format_compact};
use serde::{Deserialize, Serialize};

use crate::{Error, ErrorKind, Result, limits};

#[inline]
pub(crate) fn check_length(what: &str, text: &str) -> Result<()> {
    if text.len() <= limits::NAME_BYTES { Ok(()) } else { too_long(what, text) }
}

#[cold]
fn too_long(what: &str, text: &str) -> Result<()> {
    let start = &text[..text.floor_char_boundary(32)];
    let (length, limit) = (text.len(), limits::NAME_BYTES);
    Err(Error::new(
        ErrorKind::TooLarge,
        format!("the {what} {start:?}… has {length} bytes; shorten it to {limit} or fewer"),
    ))
}

pub(crate) fn check_name(what: &str, text: &str) -> Result<()> {
    if text.is_empty() {
        return Err(Error::invalid(format!("the {what} is empty; give it some text")));
    }
    check_length(what, text)
}

/// Makes a value of a text while the decoder still has it, which spares a copy.
pub(crate) fn deserialize_text<'de, D: serde::Deserializer<'de>, T>(
    from: D,
    make: impl FnOnce(&str) -> Result<T>,
) -> Result<T, D::Error> {
    struct Text<F>(F);

    impl<T, F: FnOnce(&str) -> Result<T>> serde::de::Visitor<'_> for Text<F> {
        type Value = T;

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("a string")
        }

        fn visit_str<E: serde::de::Error>(self, text: &str) -> Result<T, E> {
            self.0(text).map_err(E::custom)
        }

        fn visit_bytes<E: serde::de::Error>(self, bytes: &[u8]) -> Result<T, E> {
            self.visit_str(str::from_utf8(bytes).map_err(E::custom)?)
        }
    }

    from.deserialize_str(Text(make))
}

macro_rules! checked_text {
    ($(#[$doc:meta])* $name:ident, $check:ident, $what:literal) => {
        $(#[$doc])*
        #[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
        #[serde(transparent)]
        pub struct $name(CompactString);

        impl $name {
            #[doc = concat!("Checks that `text` is a valid ", $what, ".")]
            #[inline]
            pub fn new(text: &str) -> Result<Self> {
                $check($what, text).map(|()| Self(text.into()))
            }

            /// The text.
            #[inline] pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl<'de> Deserialize<'de> for $name {
            fn deserialize<D: serde::Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
                deserialize_text(from, Self::new)
            }
        }

        impl FromStr for $name {
            type Err = Error;

            fn from_str(text: &str) -> Result<Self> {
                Self::new(text)
            }
        }

        impl AsRef<str> for $name {
            fn as_ref(&self) -> &str {
                &self.0
            }
        }

        impl Borrow<str> for $name {
            fn borrow(&self) -> &str {
                &self.0
            }
        }

        impl PartialEq<str> for $name {
            fn eq(&self, other: &str) -> bool {
                self.0 == other
            }
        }

        impl PartialEq<&str> for $name {
            fn eq(&self, other: &&str) -> bool {
                self.0 == *other
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }

        impl fmt::Debug for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }
    };
}

checked_text! {
    /// Where a message is sent: words between dots, such as `order.created.eu.de`.
    ///
    /// Topics are compared exactly. `*` and `#` are plain text here.
    Topic, check_length, "topic"
}

checked_text! {
    /// The topics that a queue wants. The word `*` matches one word, and `#` zero or more.
    Pattern, check_length, "pattern"
}

checked_text! {
    /// The name of a queue. Names that start with `~` belong to private queues.
    QueueName, check_name, "queue name"
}

/// The empty text has no words, though an empty word between dots is a word.
pub(crate) fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split('.').skip(usize::from(text.is_empty()))
}

impl Topic {
    /// The words, in order. The empty topic has none.
    pub fn words(&self) -> impl Iterator<Item = &str> {
        words(&self.0)
    }
}

impl Pattern {
    /// The words, in order. The empty pattern has none.
    pub fn words(&self) -> impl Iterator<Item = &str> {
        words(&self.0)
    }
}

impl QueueName {
    pub(crate) fn new_private() -> Self {
        // 88 random bits, which keeps the name short enough to need no allocation.
        let (high, low) = uuid::Uuid::new_v4().as_u64_pair();
        Self(format_compact!("~{:08x}{:014x}", high >> 32, low << 8 >> 8))
    }

    /// Whether the queue belongs to one subscription, and goes when that ends.
    pub fn is_private(&self) -> bool {
        self.0.starts_with('~')
    }
}
