//! A message that is being put together.

use std::{
    fmt::Display,
    time::{Duration, Instant, SystemTime},
};

use compact_str::{CompactString, format_compact};

use crate::{
    Bytes, ContentType, Envelope, Error, FromPayload, Headers, IntoPayload, Message, MessageId,
    QueueName, Result, Topic,
    duration::{check_delay, check_lifetime},
    publisher::PublishRequest,
    transport::{Publication, Timestamp, Timing},
};

/// A message for [`Bus::publish_all`](crate::Bus::publish_all). A mistake in it is reported as that
/// message's answer.
#[derive(Clone, Debug)]
#[must_use]
pub struct Outgoing(Result<Parts>);

#[derive(Clone, Debug)]
struct Parts {
    topic: Topic,
    content_type: ContentType,
    payload: Bytes,
    /// Boxed, because most messages have none and all are moved about.
    extras: Option<Box<Extras>>,
    mandatory: bool,
}

#[derive(Clone, Debug, Default)]
struct Extras {
    id: Option<MessageId>,
    headers: Headers,
    queue: Option<QueueName>,
    timing: Option<Box<Timing>>,
    key: Option<CompactString>,
    priority: u8,
}

impl Outgoing {
    /// Encodes `body` now, as [`IntoPayload`] describes.
    #[inline]
    pub fn new(topic: impl AsRef<str>, body: impl IntoPayload) -> Self {
        Self(Topic::new(topic.as_ref()).and_then(|topic| {
            let (content_type, payload) = body.into_payload()?;
            Ok(Parts { topic, content_type, payload, extras: None, mandatory: false })
        }))
    }

    fn with(self, change: impl FnOnce(&mut Extras) -> Result<()>) -> Self {
        Self(
            self.0
                .and_then(|mut parts| change(parts.extras.get_or_insert_default()).map(|()| parts)),
        )
    }

    /// Gives it this id instead of a random one. Equal ids are deduplicated only with [`once`](Self::once).
    pub fn id(self, id: impl AsRef<str>) -> Self {
        self.with(|extras| MessageId::new(id.as_ref()).map(|id| extras.id = Some(id)))
    }

    /// Sets a header.
    pub fn header(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        if let Ok(parts) = &mut self.0 {
            parts.extras.get_or_insert_default().headers.insert(name.into(), value.into());
        }
        self
    }

    /// Keeps it in order with the others of this key, in a queue with
    /// [`partitions`](crate::QueueBuilder::partitions). A key has at most 255 bytes.
    pub fn key(self, key: impl Display) -> Self {
        self.with(|extras| {
            extras.key = Some(format_compact!("{key}"));
            Ok(())
        })
    }

    /// Has it pass those of a lower priority, in a queue with
    /// [`priorities`](crate::QueueBuilder::priorities). It has 0 unless set.
    pub fn priority(self, priority: u8) -> Self {
        self.with(|extras| {
            extras.priority = priority;
            Ok(())
        })
    }

    /// Makes the publish fail with [`Unrouted`](crate::ErrorKind::Unrouted) if it matches no queue
    /// and none catches it.
    pub fn mandatory(mut self) -> Self {
        if let Ok(parts) = &mut self.0 {
            parts.mandatory = true;
        }
        self
    }

    /// Offers it to this queue alone, whatever the bindings say: the way to make up for a copy that
    /// one full queue refused.
    pub fn to_queue(self, queue: impl AsRef<str>) -> Self {
        self.with(|extras| QueueName::new(queue.as_ref()).map(|queue| extras.queue = Some(queue)))
    }

    fn timed(self, change: impl FnOnce(&mut Timing) -> Result<()>) -> Self {
        self.with(|extras| change(extras.timing.get_or_insert_default()))
    }

    /// Makes it due so long after it is stored, by the backend's clock. It is routed now, and waits in
    /// each queue as scheduled, where [`Bus::cancel`](crate::Bus::cancel) can reach it.
    pub fn delay(self, delay: Duration) -> Self {
        self.timed(|timing| {
            (timing.delay, timing.at) = (Some(check_delay("a delay", delay)?), None);
            Ok(())
        })
    }

    /// Makes it due at this time, in place of any [`delay`](Self::delay). One in the past is due at once.
    pub fn at(self, time: SystemTime) -> Self {
        self.timed(|timing| {
            check_delay("a delay", time.duration_since(SystemTime::now()).unwrap_or_default())?;
            (timing.delay, timing.at) = (None, Some(time.into()));
            Ok(())
        })
    }

    /// Has it expire so long after it is due, unless its queue's [`ttl`](crate::QueueBuilder::ttl) is
    /// shorter. No handler starts on it after that.
    pub fn ttl(self, ttl: Duration) -> Self {
        self.timed(|timing| check_lifetime("a ttl", ttl).map(|ttl| timing.ttl = Some(ttl)))
    }

    /// Like [`ttl`](Self::ttl), but counted from `now`, however long it then takes to store.
    pub(in crate::bus) fn expiring_in(self, now: Instant, ttl: Duration) -> Self {
        self.timed(|timing| check_lifetime("a ttl", ttl).map(|ttl| timing.expire_in(now, ttl)))
    }

    /// Has each queue take its [`id`](Self::id) only once, from now until `window` after it is due. The
    /// publish of a duplicate succeeds, and its [receipt](crate::Receipt::duplicates) says so.
    pub fn once(self, window: Duration) -> Self {
        self.timed(|timing| check_lifetime("a window", window).map(|it| timing.once = Some(it)))
    }

    /// The message as a handler would get it on its first attempt, to call one in a test.
    ///
    /// ```
    /// # use dotroute_core::{Message, Outgoing};
    /// let order = Outgoing::new("order.created", &7).id("order-7").header("tenant", "acme");
    /// let order: Message<u32> = order.into_message()?.with_attempt(3);
    /// assert_eq!((*order.body(), order.header("tenant"), order.attempt()), (7, Some("acme"), 3));
    /// # Ok::<(), dotroute_core::Error>(())
    /// ```
    pub fn into_message<T: FromPayload>(self) -> Result<Message<T>> {
        Message::open(self.seal()?.publication.message, 1, 1)
    }

    /// Lets `change` see its topic and change its headers, unless it is a mistake already.
    pub(in crate::bus) fn change_headers<R>(
        &mut self,
        change: impl FnOnce(&Topic, &mut Headers) -> R,
    ) -> Option<R> {
        let Parts { topic, extras, .. } = self.0.as_mut().ok()?;
        let mut headers =
            extras.as_mut().map(|it| std::mem::take(&mut it.headers)).unwrap_or_default();
        let result = change(topic, &mut headers);
        if !headers.is_empty() {
            extras.get_or_insert_default().headers = headers;
        }
        Some(result)
    }

    #[inline(always)]
    pub(crate) fn seal(self) -> Result<PublishRequest> {
        let Parts { topic, content_type, payload, extras, mandatory } = self.0?;
        let publication = match extras {
            None => {
                let (id, now) = (MessageId::generate(), Timestamp::now());
                Publication::new(
                    Envelope::without_headers(id, topic, now, content_type, payload)?,
                    None,
                )
            }
            Some(extras) => extras.seal(topic, content_type, payload)?,
        };
        Ok(PublishRequest { publication, mandatory })
    }
}

impl Extras {
    #[inline(never)]
    fn seal(self, topic: Topic, content_type: ContentType, payload: Bytes) -> Result<Publication> {
        if self.id.is_none() && self.timing.as_ref().is_some_and(|timing| timing.once.is_some()) {
            return Err(Error::invalid(
                "`once` tells duplicates by their id; give the message an `id`",
            ));
        }
        let (id, now) = (self.id.unwrap_or_else(MessageId::generate), Timestamp::now());
        let message = Envelope::new(id, topic, now, content_type, self.headers, payload)?;
        let message = self
            .key
            .iter()
            .try_fold(message.with_priority(self.priority), |it, key| it.with_key(key))?;
        Ok(Publication { message, queue: self.queue, timing: self.timing })
    }
}

impl<T: AsRef<str>, B: IntoPayload> From<(T, B)> for Outgoing {
    fn from((topic, body): (T, B)) -> Self {
        Self::new(topic, body)
    }
}
