//! The rules by which a queue divides its ready messages into lanes.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};

use crate::{Envelope, Error, Result, limits, name::check_name};

/// What decides a message's partition. A message that lacks it goes by its id.
///
/// The partition is the CRC-32 (as in zlib) of the first 255 bytes of that text, modulo the count.
/// It is written as `key`, `header:NAME` or `word:N`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
#[non_exhaustive]
pub enum PartitionBy {
    /// Its [`key`](crate::Outgoing::key).
    #[default]
    Key,
    /// The value of this header.
    Header(String),
    /// This word of its topic, counted from 1.
    Word(usize),
}

impl PartitionBy {
    pub(crate) fn check(&self) -> Result<()> {
        match self {
            Self::Header(name) => check_name("header name", name),
            Self::Word(0) => Err(Error::invalid("there is no word 0; a topic's first word is 1")),
            Self::Key | Self::Word(_) => Ok(()),
        }
    }

    pub(crate) fn hash(&self, message: &Envelope) -> u32 {
        let of =
            |text: &str| crc32fast::hash(&text.as_bytes()[..text.len().min(limits::NAME_BYTES)]);
        let text = match self {
            Self::Key => message.key(),
            Self::Header(name) => message.header(name),
            Self::Word(number) => message.topic().words().nth(number.saturating_sub(1)),
        };
        text.map_or_else(|| message.id().with_str(of), of)
    }
}

impl fmt::Display for PartitionBy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Key => f.write_str("key"),
            Self::Header(name) => write!(f, "header:{name}"),
            Self::Word(number) => write!(f, "word:{number}"),
        }
    }
}

impl FromStr for PartitionBy {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let by = match text.split_once(':') {
            Some(("header", name)) => Some(Self::Header(name.to_owned())),
            Some(("word", number)) => number.parse().ok().map(Self::Word),
            _ => (text == "key").then_some(Self::Key),
        };
        let by =
            by.ok_or_else(|| Error::invalid("partition by `key`, `header:NAME` or `word:N`"))?;
        by.check().map(|()| by)
    }
}

impl TryFrom<String> for PartitionBy {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        text.parse()
    }
}

impl From<PartitionBy> for String {
    fn from(by: PartitionBy) -> Self {
        by.to_string()
    }
}

/// How many lanes a queue has, and which of them a message joins.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum LaneRule {
    Partitions(u32, PartitionBy),
    /// Lane 0 has the highest.
    Priorities(u32),
}

impl LaneRule {
    pub fn count(&self) -> u32 {
        match *self {
            Self::Partitions(count, _) | Self::Priorities(count) => count.max(1),
        }
    }

    pub fn lane_of(&self, message: &Envelope) -> u32 {
        match self {
            Self::Partitions(_, by) => by.hash(message) % self.count(),
            Self::Priorities(_) => (self.count() - 1).saturating_sub(message.priority().into()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{ContentType, MessageId, transport::Timestamp};

    #[test]
    fn the_hash_is_the_documented_one() {
        // The check value of CRC-32.
        let (text, hash) = ("123456789", 0xCBF4_3926);
        let message = |id, topic: &str, header: &str| {
            let (id, headers) =
                (MessageId::new(id).unwrap(), [("h".to_owned(), header.to_owned())]);
            let (topic, time) = (topic.parse().unwrap(), Timestamp::default());
            Envelope::new(id, topic, time, ContentType::BYTES, headers.into(), [].as_slice().into())
                .unwrap()
        };
        let by = |rule: &str, message| rule.parse::<PartitionBy>().unwrap().hash(&message);
        assert_eq!(by("key", message("i", "a", "").with_key(text).unwrap()), hash);
        assert_eq!(by("header:h", message("i", "a", text)), hash);
        assert_eq!(by("word:2", message("i", "a.123456789.c", "")), hash);
        for rule in ["key", "header:other", "word:2"] {
            assert_eq!(by(rule, message(text, "a", "")), hash);
        }
    }
}
