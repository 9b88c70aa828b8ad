//! A message as a line of JSON. What is written here is read back here, with nothing lost.

use std::{borrow::Cow, collections::BTreeMap};

use anyhow::{Context, Result, anyhow, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use dotroute::{
    ContentType, Envelope, Headers, MessageId, Topic, limits::PAYLOAD_BYTES, transport::Timestamp,
};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::value::RawValue;

use super::{message_pack, options::MessageOptions, text};

/// Room for the largest payload both as JSON and in base64, and for the other fields.
pub(crate) const LONGEST: usize = PAYLOAD_BYTES * 5 / 2;
const EXAMPLE: &str = r#"{"topic": "order.created", "payload": {"id": 7}}"#;

#[derive(Serialize)]
pub(crate) struct Written<'a> {
    topic: &'a Topic,
    #[serde(skip_serializing_if = "Option::is_none")]
    payload: Option<Box<RawValue>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    payload_base64: Option<String>,
    content_type: &'a ContentType,
    headers: &'a Headers,
    id: &'a MessageId,
    time: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    deliveries: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    options: Option<WrittenOptions<'a>>,
}

#[derive(Serialize)]
struct WrittenOptions<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    key: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    priority: Option<u8>,
}

impl<'a> Written<'a> {
    pub(crate) fn new(message: &'a Envelope, deliveries: Option<u32>) -> Self {
        let (bytes, content_type) = (message.payload(), message.content_type());
        let is_message_pack = content_type.is_message_pack();
        let json =
            if is_message_pack { message_pack::to_json(bytes) } else { json_payload(message) };
        let payload = json
            .filter(|json| text::printable_json(json).len() <= PAYLOAD_BYTES)
            .and_then(|json| RawValue::from_string(json).ok());
        let says_it_all = payload.as_ref().is_some_and(|json| {
            !is_message_pack || message_pack::from_json(json.get()).is_ok_and(|back| back == *bytes)
        });
        let (key, priority) = (message.key(), Some(message.priority()).filter(|&it| it > 0));
        Self {
            options: (key.is_some() || priority.is_some())
                .then_some(WrittenOptions { key, priority }),
            topic: message.topic(),
            payload,
            payload_base64: (!says_it_all).then(|| BASE64_STANDARD.encode(bytes)),
            content_type,
            headers: message.headers(),
            id: message.id(),
            time: text::time(message.time()),
            deliveries,
        }
    }
}

/// The payload on one line, if it is JSON in name and in fact.
pub(super) fn json_payload(message: &Envelope) -> Option<String> {
    if !message.content_type().is_json() {
        return None;
    }
    let json: &RawValue = serde_json::from_slice(message.payload()).ok()?;
    Some(text::printable_json(json.get()).into_owned())
}

/// What a line has unless it says otherwise.
#[derive(Default)]
pub(crate) struct Defaults {
    pub(crate) content_type: Option<ContentType>,
    pub(crate) headers: Headers,
    pub(crate) options: MessageOptions,
}

/// Values stay as text, so that no number passes through a float.
#[derive(Deserialize)]
struct Fields<'a> {
    topic: Topic,
    #[serde(borrow, default, deserialize_with = "even_null")]
    payload: Option<&'a RawValue>,
    #[serde(borrow)]
    payload_base64: Option<Cow<'a, str>>,
    content_type: Option<ContentType>,
    #[serde(borrow)]
    headers: Option<BTreeMap<String, &'a RawValue>>,
    #[serde(borrow)]
    id: Option<&'a RawValue>,
    options: Option<MessageOptions>,
}

fn even_null<'de, D: Deserializer<'de>>(from: D) -> Result<Option<&'de RawValue>, D::Error> {
    Deserialize::deserialize(from).map(Some)
}

/// Reads one line, and checks it against every limit of a message.
pub(crate) fn read(line: &str, defaults: &Defaults) -> Result<(Envelope, MessageOptions)> {
    ensure!(line.trim_start().starts_with('{'), "expected one object a line, such as {EXAMPLE}");
    let fields: Fields<'_> = parse(line)?;

    let stated = fields.content_type.or_else(|| defaults.content_type.clone());
    let (content_type, payload) = match (fields.payload, fields.payload_base64) {
        (Some(json), None) => {
            let content_type = stated.unwrap_or(ContentType::JSON);
            let payload = encode(json, &content_type)?;
            (content_type, payload)
        }
        (json, Some(base64)) => {
            let payload =
                BASE64_STANDARD.decode(&*base64).context("`payload_base64` is invalid")?;
            ensure!(
                json.is_none_or(|json| shows(json, &payload)),
                "`payload` and `payload_base64` differ; remove the one that you do not mean"
            );
            (stated.unwrap_or(ContentType::BYTES), payload)
        }
        (None, None) => bail!("there is no `payload` or `payload_base64`; write it like {EXAMPLE}"),
    };
    let mut headers = defaults.headers.clone();
    for (name, value) in fields.headers.unwrap_or_default() {
        let value = scalar(value).with_context(|| format!("the header {name:?}"))?;
        headers.insert(name, value);
    }
    let options = fields.options.unwrap_or_default().or(&defaults.options)?;
    ensure!(options.once.is_none() || fields.id.is_some(), "`once` needs an `id` in the line");
    let id = match fields.id {
        Some(id) => MessageId::new(&scalar(id).context("`id`")?)?,
        None => MessageId::generate(),
    };
    let message =
        Envelope::new(id, fields.topic, Timestamp::now(), content_type, headers, payload.into())?;
    Ok((options.label(message)?, options))
}

fn encode(json: &RawValue, content_type: &ContentType) -> Result<Vec<u8>> {
    let json = json.get();
    if content_type.is_message_pack() {
        message_pack::from_json(json)
    } else if !content_type.is_json() && json.starts_with('"') {
        Ok(parse::<String>(json)?.into())
    } else {
        Ok(json.into())
    }
}

/// Whether `json` is still what was written beside this MessagePack, so that no edit is ignored.
fn shows(json: &RawValue, payload: &[u8]) -> bool {
    let value = |json| serde_json::from_str::<serde_json::Value>(json).ok();
    message_pack::to_json(payload).as_deref().is_some_and(|shown| {
        text::printable_json(shown) == json.get()
            || value(shown).is_some_and(|shown| Some(shown) == value(json.get()))
    })
}

/// The text of a string, or a number or boolean as it is written.
fn scalar(json: &RawValue) -> Result<String> {
    match json.get().as_bytes().first() {
        Some(b'"') => parse(json.get()),
        Some(b'{' | b'[' | b'n') => bail!("expected a string, a number or a boolean"),
        _ => Ok(json.get().to_owned()),
    }
}

fn parse<'a, T: Deserialize<'a>>(json: &'a str) -> Result<T> {
    serde_json::from_str(json).map_err(|error| {
        if error.is_eof() {
            return anyhow!("the JSON is cut short; each message must be whole on one line");
        }
        // The parser sees each line alone, and would call every one line 1.
        let cause = error.to_string().replace(" at line 1 column ", " at column ");
        let (before, rest) = json.split_at(json.floor_char_boundary(error.column().max(1) - 1));
        if before.ends_with('\r') {
            anyhow!("{cause}; end each line with LF or CRLF, not with CR alone")
        } else if error.is_syntax() {
            anyhow!("not JSON: {cause}, at `{rest:.20}`")
        } else {
            anyhow!(cause)
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parsed(line: &str) -> Result<Envelope> {
        read(line, &Defaults::default()).map(|(message, _)| message)
    }

    #[test]
    fn ids_and_headers_may_be_numbers() {
        let line =
            r#"{"topic":"a","payload":null,"id":12345678901234567890123,"headers":{"n":1.10}}"#;
        let message = parsed(line).unwrap();
        assert_eq!(message.id().to_string(), "12345678901234567890123");
        assert_eq!((message.header("n"), &message.payload()[..]), (Some("1.10"), &b"null"[..]));
    }

    #[test]
    fn a_string_is_its_own_text_under_another_content_type() {
        let message = parsed(r#"{"topic":"a","payload":"x\ny","content_type":"text/plain"}"#);
        assert_eq!(message.unwrap().payload(), "x\ny");
    }

    #[test]
    fn a_refusal_names_the_cause() {
        for (line, cause) in [
            (r#"["a", 1]"#, "one object a line"),
            (r#"{"topic":"é","payload":NaN}"#, "at `NaN}`"),
            ("{\"topic\":\"a\",\"payload\":1}\r{}", "CR alone"),
            ("{", "whole on one line"),
            (r#"{"payload":1}"#, "missing field `topic` at column 13"),
            (r#"{"topic":"a","paylaod":1}"#, "no `payload`"),
            (r#"{"topic":"a","payload":1,"payload":2}"#, "duplicate field"),
            (r#"{"topic":"a","payload":1} {}"#, "trailing characters"),
            (r#"{"topic":"a","payload_base64":"!"}"#, "`payload_base64` is invalid"),
            (r#"{"topic":"a","payload":2,"payload_base64":"AQ=="}"#, "differ"),
            (r#"{"topic":"a","payload":1,"headers":{"h":[]}}"#, "the header \"h\""),
            (r#"{"topic":"a","payload":1,"id":""}"#, "id is empty"),
            (r#"{"topic":"a","payload":1,"options":{"once":"1h"}}"#, "needs an `id`"),
            (r#"{"topic":"a","payload":1,"options":{"dealy":"1h"}}"#, "unknown field `dealy`"),
            (r#"{"topic":"a","payload":1,"options":{"ttl":0}}"#, "more than 0"),
            (r#"{"topic":"a","payload":1,"options":{"delay":"soon"}}"#, "like 90s"),
            (r#"{"topic":"a","payload":1,"options":{"at":"2030-01-31 09:00"}}"#, "offset"),
        ] {
            let error = format!("{:#}", parsed(line).unwrap_err());
            assert!(error.contains(cause), "{line}: {error}");
        }
    }
}
