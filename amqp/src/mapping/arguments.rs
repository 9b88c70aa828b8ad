//! A queue's AMQP options. Each is kept as a label, and most set an option too.

use std::{collections::BTreeMap, time::Duration};

use amq_protocol::{protocol::queue::Declare, types::AMQPValue};
use dotroute_core::{OnExpiry, Overflow, QueueBuilder, QueueSpec, limits};

use super::message::ttl;
use crate::exception::{Code, Result};

const PREFIX: &str = "amqp.";
/// The label that names the connection whose exclusive queue it is.
pub(crate) const OWNER: &str = "amqp.owner";
/// The label that says when a queue with `x-expires` was last used, in milliseconds since 1970.
pub(crate) const USED: &str = "amqp.used";

/// How many dead letters a queue keeps, and their bytes. Without a dead-letter exchange RabbitMQ keeps none, so
/// no AMQP program would ever clear them.
const TO_FORWARD: (u64, u64) = (limits::QUEUE_MESSAGES, limits::QUEUE_BYTES);
const TO_LOOK_AT: (u64, u64) = (100, 256 * 1024);

const DURABLE: &str = "durable";
const AUTO_DELETE: &str = "auto_delete";
const DEAD_LETTER_EXCHANGE: &str = "x-dead-letter-exchange";
const DEAD_LETTER_KEY: &str = "x-dead-letter-routing-key";
const DELIVERY_LIMIT: &str = "x-delivery-limit";
const EXPIRES: &str = "x-expires";
const MAX_BYTES: &str = "x-max-length-bytes";
const MAX_LENGTH: &str = "x-max-length";
const MAX_PRIORITY: &str = "x-max-priority";
const MESSAGE_TTL: &str = "x-message-ttl";
const OVERFLOW: &str = "x-overflow";
const QUEUE_TYPE: &str = "x-queue-type";
const SINGLE_ACTIVE: &str = "x-single-active-consumer";

/// Turns a value into a label, if it is valid.
type Reader = fn(&AMQPValue) -> Option<String>;

/// With what each must be. Others are ignored, as RabbitMQ ignores those that it does not know.
const KNOWN: [(&str, &str, Reader); 11] = [
    (DEAD_LETTER_EXCHANGE, "a name", name),
    (DEAD_LETTER_KEY, "a routing key", name),
    (DELIVERY_LIMIT, "a number", |value| integer(value).map(|limit| limit.to_string())),
    (EXPIRES, "1 ms to ten years", |value| lifetime(value).filter(|it| it != "0")),
    (MAX_BYTES, "a size", count),
    (MAX_LENGTH, "a count", count),
    (MAX_PRIORITY, "0 to 255", |value| Some(u8::try_from(integer(value)?).ok()?.to_string())),
    (MESSAGE_TTL, "0 ms to ten years", lifetime),
    (OVERFLOW, "drop-head or reject-publish", |value| {
        one_of(value, &["drop-head", "reject-publish", "reject-publish-dlx"])
    }),
    (QUEUE_TYPE, "classic or quorum", |value| one_of(value, &["classic", "quorum", "stream"])),
    (SINGLE_ACTIVE, "a boolean", |value| value.as_bool().map(|on| on.to_string())),
];

pub(crate) fn integer(value: &AMQPValue) -> Option<i64> {
    match *value {
        AMQPValue::ShortShortInt(number) => Some(number.into()),
        AMQPValue::ShortShortUInt(number) => Some(number.into()),
        AMQPValue::ShortInt(number) => Some(number.into()),
        AMQPValue::ShortUInt(number) => Some(number.into()),
        AMQPValue::LongInt(number) => Some(number.into()),
        AMQPValue::LongUInt(number) => Some(number.into()),
        AMQPValue::LongLongInt(number) => Some(number),
        _ => None,
    }
}

fn count(value: &AMQPValue) -> Option<String> {
    integer(value).filter(|&count| count >= 0).map(|count| count.to_string())
}

fn lifetime(value: &AMQPValue) -> Option<String> {
    count(value).filter(|milliseconds| milliseconds.parse().ok().and_then(ttl).is_some())
}

fn name(value: &AMQPValue) -> Option<String> {
    let bytes = value.as_long_string()?.as_bytes();
    str::from_utf8(bytes).ok().filter(|it| it.len() <= limits::NAME_BYTES).map(str::to_owned)
}

fn one_of(value: &AMQPValue, choices: &[&str]) -> Option<String> {
    name(value).filter(|name| choices.contains(&name.as_str()))
}

/// By their names in AMQP.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Arguments(BTreeMap<&'static str, String>);

/// Where a queue's dead letters are published.
pub(crate) struct DeadLetterRoute<'a> {
    pub(crate) exchange: &'a str,
    /// Without one, each keeps its own.
    pub(crate) routing_key: Option<&'a str>,
}

fn all_names() -> impl Iterator<Item = &'static str> {
    [DURABLE, AUTO_DELETE].into_iter().chain(KNOWN.map(|(name, ..)| name))
}

impl Arguments {
    pub(crate) fn stated(declare: &Declare) -> Result<Self> {
        let flags =
            [(DURABLE, declare.durable && !declare.exclusive), (AUTO_DELETE, declare.auto_delete)];
        let mut stated = BTreeMap::from(flags.map(|(name, on)| (name, on.to_string())));
        for (name, expected, read) in KNOWN {
            let Some(value) = declare.arguments.inner().get(name) else { continue };
            let queue = &declare.queue;
            let invalid = || format!("invalid arg '{name}' for queue '{queue}'; give {expected}");
            stated.insert(
                name,
                read(value).ok_or_else(|| Code::PreconditionFailed.because(invalid()))?,
            );
        }
        stated.retain(|&name, value| (name, value.as_str()) != (QUEUE_TYPE, "classic"));
        let stated = Self(stated);
        stated.check().map(|()| stated)
    }

    /// `None` if the queue was not declared through AMQP.
    pub(crate) fn of(spec: &QueueSpec) -> Option<Self> {
        let label = |name| Some((name, spec.labels.get(&format!("{PREFIX}{name}"))?.clone()));
        label(DURABLE).map(|_| Self(all_names().filter_map(label).collect()))
    }

    fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str)
    }

    fn number(&self, name: &str) -> Option<u64> {
        self.get(name)?.parse().ok()
    }

    fn drops_head(&self) -> bool {
        self.get(MAX_LENGTH).or(self.get(MAX_BYTES)).is_some()
            && self.get(OVERFLOW).is_none_or(|overflow| overflow == "drop-head")
    }

    fn check(&self) -> Result<()> {
        let is_forwarded = self.dead_letter_route().is_some();
        Code::PreconditionFailed
            .unless(is_forwarded || self.get(DEAD_LETTER_KEY).is_none(), || {
                format!("invalid arg '{DEAD_LETTER_KEY}'; give '{DEAD_LETTER_EXCHANGE}' too")
            })?;
        let missing = if self.get(QUEUE_TYPE) == Some("stream") {
            "dotroute has no streams; use a classic or quorum queue"
        } else if self.get(OVERFLOW) == Some("reject-publish-dlx")
            || (is_forwarded && self.drops_head())
        {
            "dotroute does not dead-letter what a full queue drops or refuses; set x-overflow to reject-publish"
        } else if [MAX_LENGTH, MAX_BYTES].iter().any(|name| self.number(name) == Some(0)) {
            "a dotroute queue holds at least one message; raise its greatest length"
        } else if self.number(MAX_PRIORITY) > Some(limits::PRIORITIES.into()) {
            "a dotroute queue has up to ten priorities; set x-max-priority to 10 or less"
        } else {
            return Ok(());
        };
        Err(Code::NotImplemented.because(missing))
    }

    /// Fails unless `stated` declares this queue.
    pub(crate) fn check_equivalent(&self, queue: &str, stated: &Self) -> Result<()> {
        let quote = |value: Option<&str>| value.map_or("none".to_owned(), |it| format!("'{it}'"));
        all_names().try_for_each(|name| {
            Code::PreconditionFailed.unless(self.get(name) == stated.get(name), || {
                let (received, current) = (quote(stated.get(name)), quote(self.get(name)));
                format!(
                    "inequivalent arg '{name}' for queue '{queue}': received {received} but current is {current}"
                )
            })
        })
    }

    /// Whether there is none but the flags, so that any native queue will do.
    pub(crate) fn are_plain(&self) -> bool {
        self.0.keys().all(|name| [DURABLE, AUTO_DELETE, QUEUE_TYPE].contains(name))
    }

    pub(crate) fn dead_letter_route(&self) -> Option<DeadLetterRoute<'_>> {
        let exchange = self.get(DEAD_LETTER_EXCHANGE)?;
        Some(DeadLetterRoute { exchange, routing_key: self.get(DEAD_LETTER_KEY) })
    }

    /// How long it may go unused.
    pub(crate) fn expires(&self) -> Option<Duration> {
        self.number(EXPIRES).map(Duration::from_millis)
    }

    pub(crate) fn state(&self, mut queue: QueueBuilder) -> QueueBuilder {
        for (name, value) in &self.0 {
            queue = queue.label(format!("{PREFIX}{name}"), value);
        }
        queue = self.number(MAX_LENGTH).into_iter().fold(queue, QueueBuilder::capacity);
        queue = self.number(MAX_BYTES).into_iter().fold(queue, QueueBuilder::max_bytes);
        queue = self.number(MESSAGE_TTL).and_then(ttl).into_iter().fold(queue, QueueBuilder::ttl);
        let highest = self.number(MAX_PRIORITY).filter(|&highest| highest > 0);
        let priorities = highest.map(|highest| (highest as u32 + 1).min(limits::PRIORITIES));
        queue = priorities.into_iter().fold(queue, QueueBuilder::priorities);
        // AMQP counts the deliveries after the first.
        let returns = self.number(DELIVERY_LIMIT).and_then(|limit| u32::try_from(limit).ok());
        let is_forwarded = self.dead_letter_route().is_some();
        let (letters, bytes) = if is_forwarded { TO_FORWARD } else { TO_LOOK_AT };
        queue
            .keep_dead_letters(letters, bytes)
            .delivery_limit(returns.unwrap_or(u32::MAX).saturating_add(1))
            .overflow(if self.drops_head() { Overflow::DropOldest } else { Overflow::Reject })
            .on_expiry(if is_forwarded { OnExpiry::DeadLetter } else { OnExpiry::Drop })
            .single_active(self.get(SINGLE_ACTIVE) == Some("true"))
            .auto_delete(self.get(AUTO_DELETE) == Some("true"))
    }
}
