//! A message that is being put together.

use crate::{
    Bytes, ContentType, Envelope, Headers, IntoPayload, MessageId, QueueName, Result, Topic,
    publisher::PublishRequest,
    transport::{Publication, Timestamp},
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

    /// Gives it this id instead of a random one. Equal ids are not deduplicated.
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

    #[inline]
    pub(super) fn seal(self) -> Result<PublishRequest> {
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
        let (id, now) = (self.id.unwrap_or_else(MessageId::generate), Timestamp::now());
        let message = Envelope::new(id, topic, now, content_type, self.headers, payload)?;
        Ok(Publication::new(message, self.queue))
    }
}

impl<T: AsRef<str>, B: IntoPayload> From<(T, B)> for Outgoing {
    fn from((topic, body): (T, B)) -> Self {
        Self::new(topic, body)
    }
}
