//! A message as transports move and store it.

use std::{collections::BTreeMap, fmt, sync::Arc, time::SystemTime};

use bytes::Bytes;
use compact_str::CompactString;
use serde::{
    Deserialize, Serialize,
    de::{Error as _, IgnoredAny, SeqAccess, Visitor},
};

use super::{ContentType, FromPayload, MessageId, content_type::UsualType, meter::Meter};
use crate::{
    Error, ErrorKind, Result, Topic, limits,
    name::{check_length, check_name},
    timestamp::Timestamp,
};

/// A message's headers, by name.
pub type Headers = BTreeMap<String, String>;

// Roughly what a stored message occupies beyond its size: in any case, if it has extras, if it
// has headers, and for each of them.
const MESSAGE_OVERHEAD: u64 = 200;
const EXTRAS_OVERHEAD: u64 = 130;
const HEADER_MAP_OVERHEAD: u64 = 500;
const HEADER_OVERHEAD: u64 = 160;

static NO_HEADERS: Headers = Headers::new();

/// A message with its payload still in bytes. Clones share one copy.
#[derive(Clone)]
pub struct Envelope(Arc<Contents>);

/// Every queued message pays for these fields, and allocators are quickest up to 128 bytes.
#[derive(Clone)]
struct Contents {
    id: MessageId,
    topic: Topic,
    time: Timestamp,
    payload: Bytes,
    size: u32,
    /// The content type, unless `extras` has it.
    usual_type: UsualType,
    /// Whether a [`Meter`] counts the payload, so that its copies need not.
    is_metered: bool,
    extras: Option<Box<Extras>>,
}

/// What most messages lack.
#[derive(Clone)]
struct Extras {
    content_type: ContentType,
    headers: Headers,
    key: Option<CompactString>,
    priority: u8,
}

impl Contents {
    fn extras(&mut self) -> &mut Extras {
        self.extras.get_or_insert_with(|| {
            let content_type = self.usual_type.in_full().clone();
            Box::new(Extras { content_type, headers: Headers::new(), key: None, priority: 0 })
        })
    }
}

impl Envelope {
    /// Puts a message together, refusing a payload or headers past the [`limits`].
    pub fn new(
        id: MessageId,
        topic: Topic,
        time: Timestamp,
        content_type: ContentType,
        headers: Headers,
        payload: Bytes,
    ) -> Result<Self> {
        let mut header_bytes = 0;
        for (name, value) in &headers {
            check_name("header name", name)?;
            header_bytes += name.len() + value.len();
        }
        check_size("headers", header_bytes, limits::HEADER_BYTES)?;
        let (usual_type, extras) = match content_type.as_usual() {
            Some(usual) if headers.is_empty() => (usual, None),
            _ => (
                UsualType::Bytes,
                Some(Box::new(Extras { content_type, headers, key: None, priority: 0 })),
            ),
        };
        Self::of(Contents {
            id,
            topic,
            time,
            payload,
            size: header_bytes as u32,
            usual_type,
            is_metered: false,
            extras,
        })
    }

    /// The same for a message with no headers, which most are.
    #[inline(always)]
    pub(crate) fn without_headers(
        id: MessageId,
        topic: Topic,
        time: Timestamp,
        content_type: ContentType,
        payload: Bytes,
    ) -> Result<Self> {
        match content_type.as_usual() {
            Some(usual_type) => Self::of(Contents {
                id,
                topic,
                time,
                payload,
                size: 0,
                usual_type,
                is_metered: false,
                extras: None,
            }),
            None => Self::new(id, topic, time, content_type, Headers::new(), payload),
        }
    }

    /// So far, the size of `contents` counts only its headers.
    #[inline(always)]
    fn of(mut contents: Contents) -> Result<Self> {
        let Contents { id, topic, payload, size, .. } = &mut contents;
        check_size("payload", payload.len(), limits::PAYLOAD_BYTES)?;
        *size += (id.len() + topic.as_str().len() + payload.len()) as u32;
        Ok(Self(Arc::new(contents)))
    }

    /// The same message with this [`key`](Self::key).
    pub fn with_key(mut self, key: &str) -> Result<Self> {
        check_length("key", key)?;
        let size = self.0.size - self.key().map_or(0, str::len) as u32 + key.len() as u32;
        let contents = Arc::make_mut(&mut self.0);
        contents.size = size;
        contents.extras().key = Some(key.into());
        Ok(self)
    }

    /// The same message with this [`priority`](Self::priority).
    #[must_use]
    pub fn with_priority(mut self, priority: u8) -> Self {
        if priority != self.priority() {
            Arc::make_mut(&mut self.0).extras().priority = priority;
        }
        self
    }

    /// What keeps it in order with others in a queue with partitions.
    #[inline]
    pub fn key(&self) -> Option<&str> {
        self.0.extras.as_ref()?.key.as_deref()
    }

    /// How urgent it is in a queue with priorities: 0 unless set.
    #[inline]
    pub fn priority(&self) -> u8 {
        self.0.extras.as_ref().map_or(0, |extras| extras.priority)
    }

    #[inline]
    pub(crate) fn has_key_or_priority(&self) -> bool {
        self.0.extras.as_ref().is_some_and(|extras| extras.key.is_some() || extras.priority > 0)
    }

    /// The id.
    pub fn id(&self) -> &MessageId {
        &self.0.id
    }

    /// The topic that it was published to.
    pub fn topic(&self) -> &Topic {
        &self.0.topic
    }

    /// When it was published, by the publisher's clock, to the microsecond.
    pub fn time(&self) -> SystemTime {
        self.0.time.into()
    }

    /// [`time`](Self::time) as transports store it.
    pub fn timestamp(&self) -> Timestamp {
        self.0.time
    }

    /// What the payload is.
    #[inline]
    pub fn content_type(&self) -> &ContentType {
        self.0.extras.as_ref().map_or(self.0.usual_type.in_full(), |extras| &extras.content_type)
    }

    /// All headers.
    pub fn headers(&self) -> &Headers {
        self.0.extras.as_ref().map_or(&NO_HEADERS, |extras| &extras.headers)
    }

    /// The value of one header.
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers().get(name).map(String::as_str)
    }

    /// The payload's bytes.
    #[inline]
    pub fn payload(&self) -> &Bytes {
        &self.0.payload
    }

    /// Decodes the payload by its content type.
    pub fn decode<T: FromPayload>(&self) -> Result<T> {
        T::from_payload(self.content_type(), self.payload())
    }

    /// What it counts for in a queue's byte limit: its id, topic, key, headers and payload.
    #[inline]
    pub fn size(&self) -> u64 {
        self.0.size.into()
    }

    /// An estimate of the memory that it takes in a queue. With many short headers that is far more
    /// than its [`size`](Self::size).
    #[doc(hidden)]
    #[inline]
    pub fn footprint(&self) -> u64 {
        let metered = if self.0.is_metered { self.0.payload.len() as u64 } else { 0 };
        self.size() + self.overhead() - metered
    }

    /// The same for its clones, and for no other message while this one lives.
    pub(crate) fn address(&self) -> usize {
        Arc::as_ptr(&self.0).addr()
    }

    /// The same message, whose payload counts once on `meter` for as long as any copy lives.
    pub(crate) fn metered(&self, meter: &Meter) -> Self {
        let payload = meter.track(self.0.payload.clone());
        Self(Arc::new(Contents { payload, is_metered: true, ..Contents::clone(&self.0) }))
    }

    #[inline]
    fn overhead(&self) -> u64 {
        let of_extras = |extras: &Extras| match extras.headers.len() as u64 {
            0 => EXTRAS_OVERHEAD,
            headers => EXTRAS_OVERHEAD + HEADER_MAP_OVERHEAD + HEADER_OVERHEAD * headers,
        };
        MESSAGE_OVERHEAD + self.0.extras.as_deref().map_or(0, of_extras)
    }
}

#[inline]
fn check_size(what: &str, bytes: usize, limit: usize) -> Result<()> {
    if bytes <= limit { Ok(()) } else { too_large(what, bytes, limit) }
}

#[cold]
fn too_large(what: &str, bytes: usize, limit: usize) -> Result<()> {
    Err(Error::new(
        ErrorKind::TooLarge,
        format!(
            "{bytes} bytes of {what} are over the limit of {limit}; \
             store large data elsewhere and publish a reference to it"
        ),
    ))
}

impl fmt::Debug for Envelope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Envelope")
            .field("id", self.id())
            .field("topic", self.topic())
            .field("content_type", self.content_type())
            .field("payload_bytes", &self.payload().len())
            .finish_non_exhaustive()
    }
}

/// The sequence `[id, topic, time, content type, headers, payload]`, and then `key, priority` if it has
/// either. A reader ignores further items.
impl Serialize for Envelope {
    fn serialize<S: serde::Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        let Contents { id, topic, time, payload, .. } = &*self.0;
        let (content_type, headers) = (self.content_type(), self.headers());
        if self.has_key_or_priority() {
            return (id, topic, time, content_type, headers, payload, self.key(), self.priority())
                .serialize(to);
        }
        (id, topic, time, content_type, headers, payload).serialize(to)
    }
}

impl<'de> Deserialize<'de> for Envelope {
    fn deserialize<D: serde::Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_seq(EnvelopeVisitor)
    }
}

struct EnvelopeVisitor;

impl<'de> Visitor<'de> for EnvelopeVisitor {
    type Value = Envelope;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a message's id, topic, time, content type, headers and payload")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Envelope, A::Error> {
        fn next<'de, T: Deserialize<'de>, A: SeqAccess<'de>>(items: &mut A) -> Result<T, A::Error> {
            items
                .next_element()?
                .ok_or_else(|| A::Error::custom("a message has fewer than six items"))
        }
        let items = &mut items;
        let mut envelope = Envelope::new(
            next(items)?,
            next(items)?,
            next(items)?,
            next(items)?,
            next(items)?,
            next(items)?,
        );
        if let Some(key) = items.next_element::<Option<CompactString>>()? {
            let priority = items.next_element()?.unwrap_or(0);
            envelope = envelope.map(|it| it.with_priority(priority));
            envelope = key.iter().fold(envelope, |envelope, key| envelope?.with_key(key));
            while items.next_element::<IgnoredAny>()?.is_some() {}
        }
        envelope.map_err(A::Error::custom)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn items_that_a_later_version_adds_are_ignored() {
        let read = |json| serde_json::from_str::<Envelope>(json);
        assert_eq!(
            read(r#"["id", "a", 1, "text/plain", {}, "hi", null, 0, {"expires": 2}]"#)
                .unwrap()
                .payload(),
            "hi"
        );
        assert!(read(r#"["id", "a", 1, "text/plain", {}]"#).is_err());
    }
}
