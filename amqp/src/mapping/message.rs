//! An AMQP message as a dotroute message. One header keeps what AMQP said, byte for byte, and native
//! programs get readable copies.

use std::time::{Duration, UNIX_EPOCH};

use amq_protocol::{
    frame::WriteContext,
    protocol::{BasicProperties, basic},
    types::{AMQPValue, FieldTable},
};
use base64::{Engine, prelude::BASE64_STANDARD};
use bytes::{Buf, BufMut, Bytes};
use dotroute_core::{
    ContentType, Envelope, Outgoing,
    internal::{CORRELATION_ID, REPLY_TO},
    limits::LONGEST_DELAY,
};

use super::exchange::{Destination, NATIVE};
use crate::{
    exception::{Code, Result},
    short_string::{short, text_of},
};

/// In base64: the exchange and the routing key as short strings, and then the properties as they were sent.
const ORIGINAL: &str = "amqp";
/// The most properties that a publish can have. That leaves room for `x-death`.
pub(crate) const PROPERTY_BYTES: usize = 44 * 1024;
/// Above this, headers get no readable copies, which would not fit.
const COPIED_BYTES: usize = 24 * 1024;
const PERSISTENT: u8 = 2;
/// What a time to live of 0 stands for: enough to reach a consumer that is waiting.
const ZERO_TTL: Duration = Duration::from_millis(50);

/// A message as AMQP has it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Content {
    pub(crate) exchange: String,
    pub(crate) routing_key: String,
    /// Encoded, from the flags on.
    pub(crate) properties: Bytes,
    pub(crate) body: Bytes,
}

pub(crate) fn encode(properties: &BasicProperties) -> Result<Bytes> {
    let encoded = basic::gen_properties(properties)(WriteContext::from(Vec::new()));
    let unsendable = |cause| Code::PreconditionFailed.because(format!("bad properties: {cause}"));
    Ok(encoded.map_err(unsendable)?.write.into())
}

pub(crate) fn decode(properties: &[u8]) -> Option<BasicProperties> {
    basic::parse_properties(properties).ok().filter(|(rest, _)| rest.is_empty()).map(|it| it.1)
}

/// A time to live, if AMQP allows it.
pub(crate) fn ttl(milliseconds: u64) -> Option<Duration> {
    let ttl = if milliseconds == 0 { ZERO_TTL } else { Duration::from_millis(milliseconds) };
    (ttl <= LONGEST_DELAY).then_some(ttl)
}

pub(crate) fn expiration(properties: &BasicProperties) -> Result<Option<Duration>> {
    let Some(text) = properties.expiration() else { return Ok(None) };
    let invalid = || {
        Code::PreconditionFailed
            .because(format!("invalid expiration '{text}'; give milliseconds, up to ten years"))
    };
    text.as_str().parse().ok().and_then(ttl).map(Some).ok_or_else(invalid)
}

impl Content {
    /// `properties` are its own, decoded.
    pub(crate) fn to_outgoing(
        &self,
        properties: &BasicProperties,
        destination: &Destination,
        default_type: &ContentType,
    ) -> Result<Outgoing> {
        let stated_type = text_of(properties.content_type()).map(ContentType::new).transpose()?;
        let body = (stated_type.unwrap_or_else(|| default_type.clone()), self.body.clone());
        let mut message = match destination {
            Destination::Topic(topic) => Outgoing::new(topic, body),
            Destination::Queue(queue) => Outgoing::new(queue, body).to_queue(queue),
        };
        let (reply_to, correlation_id) =
            (text_of(properties.reply_to()), text_of(properties.correlation_id()));
        // A native replier answers with the id of the request.
        let id = reply_to.and(correlation_id).or(text_of(properties.message_id()));
        message = id.into_iter().fold(message, Outgoing::id);
        message = expiration(properties)?.into_iter().fold(message, Outgoing::ttl);
        message = properties.priority().iter().copied().fold(message, Outgoing::priority);

        let copied = properties.headers().iter().filter(|_| self.properties.len() <= COPIED_BYTES);
        let texts = copied.flatten().filter_map(|(name, value)| {
            let text = str::from_utf8(value.as_long_string()?.as_bytes()).ok()?;
            Some((name.as_str(), text)).filter(|_| !name.is_empty())
        });
        let addresses = [(REPLY_TO, reply_to), (CORRELATION_ID, correlation_id)];
        let addresses = addresses.into_iter().filter_map(|(name, value)| Some((name, value?)));
        let message =
            texts.chain(addresses).fold(message, |it, (name, text)| it.header(name, text));
        Ok(message.header(ORIGINAL, self.original()))
    }

    fn original(&self) -> String {
        let names = [&self.exchange, &self.routing_key];
        let mut bytes = Vec::with_capacity(64 + self.properties.len());
        for name in names {
            bytes.put_u8(name.len() as u8);
            bytes.put_slice(name.as_bytes());
        }
        bytes.put_slice(&self.properties);
        BASE64_STANDARD.encode(bytes)
    }

    pub(crate) fn of(message: &Envelope) -> Result<Self> {
        Self::from_original(message).map_or_else(|| Self::from_native(message), Ok)
    }

    /// A native program can put anything in that header, and no client must be sent a broken frame.
    fn from_original(message: &Envelope) -> Option<Self> {
        let mut bytes = Bytes::from(BASE64_STANDARD.decode(message.header(ORIGINAL)?).ok()?);
        let mut name = || {
            let length = usize::from(bytes.try_get_u8().ok()?);
            let name = str::from_utf8(bytes.get(..length)?).ok()?.to_owned();
            bytes.advance(length);
            Some(name)
        };
        let (exchange, routing_key) = (name()?, name()?);
        decode(&bytes)?;
        Some(Self { exchange, routing_key, properties: bytes, body: message.payload().clone() })
    }

    fn from_native(message: &Envelope) -> Result<Self> {
        let id = message.id().to_string();
        let seconds = message.time().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs();
        let mut headers = FieldTable::default();
        for (name, value) in message.headers() {
            if ![REPLY_TO, CORRELATION_ID].contains(&name.as_str()) {
                headers.insert(short(name), AMQPValue::LongString(value.as_str().into()));
            }
        }
        let mut properties = BasicProperties::default()
            .with_content_type(short(message.content_type().as_str()))
            .with_headers(headers)
            .with_delivery_mode(PERSISTENT)
            .with_message_id(short(&id))
            .with_timestamp(seconds);
        let reply_to = message.header(REPLY_TO);
        let correlation_id = reply_to.map(|_| id.as_str()).or(message.header(CORRELATION_ID));
        let priority = Some(message.priority()).filter(|&priority| priority > 0);
        properties =
            reply_to.map(short).into_iter().fold(properties, BasicProperties::with_reply_to);
        properties = (correlation_id.map(short).into_iter())
            .fold(properties, BasicProperties::with_correlation_id);
        properties = priority.into_iter().fold(properties, BasicProperties::with_priority);
        Ok(Self {
            exchange: NATIVE.to_owned(),
            routing_key: message.topic().to_string(),
            properties: encode(&properties)?,
            body: message.payload().clone(),
        })
    }
}

#[cfg(test)]
mod tests {
    use dotroute_core::Message;

    use super::*;

    #[test]
    fn what_amqp_said_comes_back_exactly_and_has_readable_copies() {
        let mut headers = FieldTable::default();
        headers.insert("tenant".into(), AMQPValue::LongString("acme".into()));
        headers.insert("tries".into(), AMQPValue::ShortInt(-3));
        let properties = BasicProperties::default().with_headers(headers);
        let properties = properties.with_reply_to("inbox".into()).with_correlation_id("7".into());
        let content = Content {
            exchange: "logs".into(),
            routing_key: "é".into(),
            properties: encode(&properties).unwrap(),
            body: "1".into(),
        };
        let topic = Destination::Topic("logs.é".into());
        let outgoing = content.to_outgoing(&properties, &topic, &ContentType::JSON).unwrap();
        let message: Message<u8> = outgoing.into_message().unwrap();
        assert_eq!(Content::of(&message).unwrap(), content);
        let names = Vec::from_iter(message.headers().keys());
        assert_eq!(names, ["amqp", "correlation-id", "reply-to", "tenant"]);
        assert_eq!((message.id().to_string().as_str(), *message.body()), ("7", 1));
    }

    #[test]
    fn a_header_that_only_has_the_name_is_passed_on_as_text() {
        for junk in ["", "not base64", "AWEBYv//", "/w=="] {
            let message = Outgoing::new("a.b", &1).header(ORIGINAL, junk).header("nul\0", "\0");
            let message: Message = message.into_message().unwrap();
            let content = Content::of(&message).unwrap();
            assert_eq!((&*content.exchange, &*content.routing_key), (NATIVE, "a.b"));
            let headers = decode(&content.properties).unwrap().headers().clone().unwrap();
            assert_eq!(headers.inner().len(), 2);
        }
    }
}
