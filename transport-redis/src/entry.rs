//! A message as a stream entry: its topic, a `meta` in JSON, and its payload.

use std::borrow::Cow;

use dotroute_core::{
    Bytes, ContentType, Envelope, Headers, MessageId, Result, Topic, limits,
    transport::{RawDelivery, Tag, Timestamp},
};
use redis::{Cmd, RedisWrite, Value};
use serde::{Deserialize, Serialize};

use crate::refusal::unreadable;

#[derive(Serialize, Deserialize)]
struct Meta<'a> {
    /// First, because the scripts read it without parsing the rest.
    size: u64,
    id: Cow<'a, MessageId>,
    time: Timestamp,
    #[serde(rename = "type")]
    content_type: Cow<'a, ContentType>,
    #[serde(default, skip_serializing_if = "Headers::is_empty")]
    headers: Cow<'a, Headers>,
}

/// Adds the message to a command, as three arguments.
pub(crate) fn write(command: &mut Cmd, message: &Envelope) {
    let meta = Meta {
        size: message.size(),
        id: Cow::Borrowed(message.id()),
        time: message.timestamp(),
        content_type: Cow::Borrowed(message.content_type()),
        headers: Cow::Borrowed(message.headers()),
    };
    command.write_arg(message.topic().as_str().as_bytes());
    write_json(command, &meta);
    command.write_arg(message.payload());
}

/// Adds one argument, in JSON.
pub(crate) fn write_json(command: &mut Cmd, value: &impl Serialize) {
    let written = serde_json::to_writer(command.writer_for_next_arg(), value);
    debug_assert!(written.is_ok(), "text, numbers and lists of them always go into memory");
}

/// The fields of an entry, which anyone may have written.
pub(crate) struct Entry {
    pub(crate) topic: Vec<u8>,
    pub(crate) meta: Vec<u8>,
    pub(crate) payload: Bytes,
}

impl Entry {
    /// The message, or why there is none.
    pub(crate) fn read(&self) -> Result<Envelope, Box<dyn std::error::Error>> {
        let topic = Topic::new(str::from_utf8(&self.topic)?)?;
        let Meta { id, time, content_type, headers, .. } = serde_json::from_slice(&self.meta)?;
        let (id, content_type) = (id.into_owned(), content_type.into_owned());
        Ok(Envelope::new(
            id,
            topic,
            time,
            content_type,
            headers.into_owned(),
            self.payload.clone(),
        )?)
    }

    /// The message, or for an operator's eyes what can be saved of one that cannot be read.
    pub(crate) fn salvage(&self) -> Result<Envelope> {
        self.read().or_else(|_| {
            Envelope::new(
                MessageId::new("unreadable")?,
                Topic::new(&String::from_utf8_lossy(&self.topic)).or_else(|_| Topic::new(""))?,
                Timestamp::default(),
                ContentType::BYTES,
                Headers::new(),
                self.payload.slice(..self.payload.len().min(limits::PAYLOAD_BYTES)),
            )
        })
    }
}

/// An entry that a consumer was handed, or that was peeked at.
pub(crate) struct Listed {
    pub(crate) tag: Tag,
    deliveries: u32,
    pub(crate) entry: Entry,
}

impl Listed {
    /// Reads the flat list that `trade.lua` and `peek.lua` return.
    pub(crate) fn all(values: Vec<Value>) -> impl Iterator<Item = Result<Self>> {
        let mut values = values.into_iter();
        std::iter::from_fn(move || {
            use Value::{BulkString as Text, Int};
            let row = (values.next()?, values.next(), values.next(), values.next(), values.next());
            let (Text(id), Some(Int(count)), Some(Text(topic)), Some(Text(meta)), Some(Text(body))) =
                row
            else {
                return Some(Err(unreadable("a list of messages")));
            };
            let entry = Entry { topic, meta, payload: body.into() };
            let deliveries = count.try_into().unwrap_or(u32::MAX);
            Some(tag_of(&id).map(|tag| Self { tag, deliveries, entry }))
        })
    }

    pub(crate) fn deliver(&self, message: Envelope) -> RawDelivery {
        RawDelivery::new(self.tag, message, self.deliveries)
    }
}

/// A tag is the two halves of the entry's id.
pub(crate) fn tag_of(id: &[u8]) -> Result<Tag> {
    let halves = str::from_utf8(id).ok().and_then(|id| id.split_once('-'));
    let tag = halves.and_then(|(time, serial)| Some(Tag(time.parse().ok()?, serial.parse().ok()?)));
    tag.ok_or_else(|| unreadable("an entry's id"))
}

/// Shows a tag as its entry's id.
pub(crate) struct Id(pub(crate) Tag);

impl std::fmt::Display for Id {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}-{}", self.0.0, self.0.1)
    }
}

impl Serialize for Id {
    fn serialize<S: serde::Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.collect_str(self)
    }
}

impl redis::ToRedisArgs for Id {
    fn write_redis_args<W: ?Sized + RedisWrite>(&self, out: &mut W) {
        out.write_arg_fmt(self);
    }
}
