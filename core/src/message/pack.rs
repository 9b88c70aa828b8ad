//! Messages that travel together, as the sequence `[heads, payload, payload, …]`.
//!
//! `heads` is binary and has all but the payloads, so that a decoder visits one value for each message.
//! `docs/reference/hub-protocol.md` gives its layout.

use std::fmt;

use bytes::{BufMut, Bytes};
use serde::{
    Deserializer, Serialize, Serializer,
    de::{DeserializeSeed, Error as _, SeqAccess, Visitor},
    ser::SerializeSeq,
};

use super::{ContentType, Envelope, Headers, MessageId};
use crate::{Error, Result, Topic, limits};

// A head begins with a byte of these, which say what follows.
const TOPIC: u8 = 0x01;
const TEXT_ID: u8 = 0x02;
const HEADERS: u8 = 0x04;
const KEY: u8 = 0x08;
const PRIORITY: u8 = 0x10;
/// The two bits from here on are a place in [`USUAL_TYPES`]. Behind its end, the type is spelled out.
const TYPE_SHIFT: u8 = 5;
const UNKNOWN: u8 = 0x80;

const USUAL_TYPES: [ContentType; 3] =
    [ContentType::MESSAGE_PACK, ContentType::JSON, ContentType::BYTES];
const USUAL_HEAD_BYTES: usize = 32;
/// A header of a few bytes takes over a hundred once it is decoded.
const MOST_HEADERS: usize = 256 * 1024;

/// Writes the messages that its function lists.
pub(crate) struct Pack<F>(pub(crate) F);

impl<'a, F: Fn() -> I, I: ExactSizeIterator<Item = &'a Envelope>> Serialize for Pack<F> {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        let (count, mut last_topic) = (self.0().len(), None);
        let mut heads = Vec::with_capacity(USUAL_HEAD_BYTES * (count + 1));
        for message in self.0() {
            let is_new_topic = last_topic.replace(message.topic()) != Some(message.topic());
            write_head(&mut heads, message, is_new_topic);
        }
        let mut items = to.serialize_seq(Some(1 + count))?;
        items.serialize_element(&Bytes::from(heads))?;
        self.0().try_for_each(|message| items.serialize_element(message.payload()))?;
        items.end()
    }
}

#[inline]
fn write_head(to: &mut Vec<u8>, message: &Envelope, is_new_topic: bool) {
    let (start, mut flags) = (to.len(), 0);
    to.push(flags);
    to.extend_from_slice(&u64::from(message.timestamp()).to_be_bytes());
    if is_new_topic {
        flags |= TOPIC;
        write_name(to, message.topic().as_str());
    }
    match message.id().as_uuid() {
        Some(id) => to.extend_from_slice(id.as_bytes()),
        None => {
            flags |= TEXT_ID;
            message.id().with_str(|id| write_name(to, id));
        }
    }
    let usual = message.content_type().as_usual();
    flags |= usual.map_or(USUAL_TYPES.len() as u8, |usual| usual as u8) << TYPE_SHIFT;
    if usual.is_none() {
        write_name(to, message.content_type().as_str());
    }
    if !message.headers().is_empty() {
        flags |= HEADERS;
        to.put_u32(message.headers().len() as u32);
        for (name, value) in message.headers() {
            write_name(to, name);
            to.put_u32(value.len() as u32);
            to.extend_from_slice(value.as_bytes());
        }
    }
    if let Some(key) = message.key() {
        flags |= KEY;
        write_name(to, key);
    }
    if message.priority() > 0 {
        flags |= PRIORITY;
        to.push(message.priority());
    }
    to[start] = flags;
}

fn write_name(to: &mut Vec<u8>, name: &str) {
    const { assert!(limits::NAME_BYTES <= u8::MAX as usize) };
    to.push(name.len() as u8);
    to.extend_from_slice(name.as_bytes());
}

/// Reads a pack, and gives each message to its function.
pub(crate) struct Unpack<F>(pub(crate) F);

impl<'de, F: FnMut(Envelope)> DeserializeSeed<'de> for Unpack<F> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, from: D) -> Result<(), D::Error> {
        from.deserialize_seq(self)
    }
}

impl<'de, F: FnMut(Envelope)> Visitor<'de> for Unpack<F> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a pack of heads and payloads")
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut items: A) -> Result<(), A::Error> {
        let rest = items.next_element()?.ok_or_else(|| A::Error::custom("a pack has no heads"))?;
        let mut heads = Heads { rest, topic: None, messages: 0, headers: 0 };
        while let Some(payload) = items.next_element::<&[u8]>()? {
            self.0(heads.read(payload).map_err(A::Error::custom)?);
        }
        match heads.rest {
            [] => Ok(()),
            _ => Err(A::Error::custom("a pack has more heads than payloads")),
        }
    }
}

struct Heads<'a> {
    rest: &'a [u8],
    /// That of the last message.
    topic: Option<Topic>,
    /// How many it has read.
    messages: usize,
    headers: usize,
}

impl<'a> Heads<'a> {
    #[inline]
    fn read(&mut self, payload: &[u8]) -> Result<Envelope> {
        self.messages += 1;
        let [flags] = self.array()?;
        if flags & UNKNOWN != 0 || self.messages > limits::BATCH_MESSAGES {
            return Err(malformed("an unknown flag, or too many messages"));
        }
        let time = u64::from_be_bytes(self.array()?).into();
        if flags & TOPIC != 0 {
            self.topic = Some(Topic::new(self.name()?)?);
        }
        let topic = self.topic.clone().ok_or_else(|| malformed("no first topic"))?;
        let id = match flags & TEXT_ID {
            0 => MessageId::of_uuid(uuid::Uuid::from_bytes(self.array()?)),
            _ => MessageId::new(self.name()?)?,
        };
        let content_type = match USUAL_TYPES.get(usize::from(flags >> TYPE_SHIFT)) {
            Some(usual) => usual.clone(),
            None => ContentType::new(self.name()?)?,
        };
        // A copy, or a payload that is kept would keep its whole frame.
        let payload = Bytes::copy_from_slice(payload);
        if flags & (HEADERS | KEY | PRIORITY) == 0 {
            return Envelope::without_headers(id, topic, time, content_type, payload);
        }
        let headers = if flags & HEADERS == 0 { Headers::new() } else { self.headers()? };
        let mut message = Envelope::new(id, topic, time, content_type, headers, payload)?;
        if flags & KEY != 0 {
            message = message.with_key(self.name()?)?;
        }
        let [priority] = if flags & PRIORITY == 0 { [0] } else { self.array()? };
        Ok(message.with_priority(priority))
    }

    fn headers(&mut self) -> Result<Headers> {
        let count = u32::from_be_bytes(self.array()?) as usize;
        self.headers = self.headers.saturating_add(count);
        if self.headers > MOST_HEADERS {
            return Err(malformed("too many headers"));
        }
        let mut header = || {
            let (name, length) = (self.name()?, u32::from_be_bytes(self.array()?));
            Ok((name.to_owned(), self.text(length as usize)?.to_owned()))
        };
        (0..count).map(|_| header()).collect()
    }

    #[inline]
    fn array<const N: usize>(&mut self) -> Result<[u8; N]> {
        let (first, rest) = self.rest.split_first_chunk().ok_or_else(cut_short)?;
        self.rest = rest;
        Ok(*first)
    }

    fn name(&mut self) -> Result<&'a str> {
        let [length] = self.array()?;
        self.text(length.into())
    }

    fn text(&mut self, length: usize) -> Result<&'a str> {
        let text = self.rest.split_off(..length).ok_or_else(cut_short)?;
        str::from_utf8(text).map_err(|_| malformed("text that is not UTF-8"))
    }
}

#[cold]
fn cut_short() -> Error {
    malformed("a head that is cut short")
}

#[cold]
fn malformed(what: &str) -> Error {
    Error::invalid(format!("a pack has {what}"))
}

#[cfg(test)]
mod tests {
    use proptest::{collection::*, option, prelude::*, test_runner::RngSeed};

    use super::*;

    fn pack(messages: &[Envelope]) -> Vec<u8> {
        rmp_serde::to_vec(&Pack(|| messages.iter())).unwrap()
    }

    fn unpack(bytes: &[u8]) -> Result<Vec<Envelope>, rmp_serde::decode::Error> {
        let (mut messages, mut decoder) =
            (Vec::new(), rmp_serde::Deserializer::from_read_ref(bytes));
        Unpack(|message| messages.push(message)).deserialize(&mut decoder)?;
        Ok(messages)
    }

    prop_compose! {
        fn message()(
            id in "[a-zü]{1,9}|[0-9a-f]{8}-(0000-){3}0{12}|A{255}",
            topic in "|a|a\\.ü",
            time in any::<u64>(),
            kind in "application/(json|msgpack|octet-stream)|text/plain",
            headers in btree_map("[a-c]", "|ü|x{300}", 0..3),
            payload in vec(any::<u8>(), 0..9),
            key in option::of("|k"),
            priority in 0..3_u8,
        ) -> Envelope {
            let (id, kind) = (MessageId::new(&id).unwrap(), ContentType::new(&kind).unwrap());
            let message =
                Envelope::new(id, topic.parse().unwrap(), time.into(), kind, headers, payload.into());
            let message = message.unwrap().with_priority(priority);
            key.iter().fold(message, |message, key| message.with_key(key).unwrap())
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn every_field_comes_back(messages in vec(message(), 0..6)) {
            let in_full = |all: &[Envelope]| serde_json::to_string(all).unwrap();
            prop_assert_eq!(in_full(&unpack(&pack(&messages)).unwrap()), in_full(&messages));
        }

        #[test]
        fn damage_gives_an_error_or_as_many_messages_as_were_announced(
            messages in vec(message(), 1..6),
            (place, byte) in any::<(prop::sample::Index, u8)>(),
        ) {
            let mut bytes = pack(&messages);
            *place.get_mut(&mut bytes[1..]) = byte;
            prop_assert!(unpack(&bytes).ok().is_none_or(|read| read.len() == messages.len()));
        }
    }

    #[test]
    fn a_pack_that_would_swell_is_refused() {
        let with = |headers: usize| {
            let headers = (0..headers).map(|n| (format!("{n:x}"), String::new())).collect();
            let (id, topic) = (MessageId::generate(), "a".parse().unwrap());
            Envelope::new(id, topic, 0.into(), ContentType::BYTES, headers, Bytes::new()).unwrap()
        };
        let reads = |message, count| unpack(&pack(&vec![message; count])).is_ok();
        assert!(
            reads(with(0), limits::BATCH_MESSAGES) && !reads(with(0), limits::BATCH_MESSAGES + 1)
        );
        assert!(reads(with(MOST_HEADERS / 32), 32) && !reads(with(MOST_HEADERS / 32), 33));
    }
}
