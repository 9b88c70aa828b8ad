//! A dead letter as RabbitMQ publishes it, with its history in `x-death`.

use std::time::UNIX_EPOCH;

use amq_protocol::{
    protocol::BasicProperties,
    types::{AMQPValue, FieldTable},
};
use dotroute_core::{DeadLetter, Failure};

use super::{
    arguments::{DeadLetterRoute, integer},
    message::{Content, decode, encode},
};
use crate::{exception::Result, short_string::short};

const DEATHS: &str = "x-death";
const REJECTED: &str = "rejected";

/// A dead letter that is ready to be published.
pub(crate) struct Forwarded {
    pub(crate) content: Content,
    pub(crate) properties: BasicProperties,
    /// The queues that it has died in since a consumer last rejected it. If it went to one of them again,
    /// it would go round for ever.
    pub(crate) cycle: Vec<String>,
}

fn text(text: &str) -> AMQPValue {
    AMQPValue::LongString(text.into())
}

fn field<'a>(death: &'a AMQPValue, name: &str) -> Option<&'a AMQPValue> {
    death.as_field_table()?.inner().get(name)
}

fn reason(failure: &Failure) -> &'static str {
    if failure.reason.starts_with(&Failure::expired(None).reason) {
        "expired"
    } else if *failure == Failure::exhausted(failure.attempts) {
        "delivery_limit"
    } else {
        REJECTED
    }
}

pub(crate) fn forwarded(
    letter: &DeadLetter,
    queue: &str,
    route: &DeadLetterRoute<'_>,
) -> Result<Forwarded> {
    let original = Content::of(&letter.message)?;
    let properties = decode(&original.properties).unwrap_or_default();
    let mut headers = properties.headers().clone().unwrap_or_default();
    let earlier = headers.inner().get(DEATHS).and_then(AMQPValue::as_array);
    let mut deaths = earlier.map(|deaths| deaths.as_slice().to_vec()).unwrap_or_default();

    let facts =
        [("queue", queue), ("reason", reason(&letter.failure)), ("exchange", &original.exchange)];
    let is_same = |death: &AMQPValue| {
        facts[..2].iter().all(|(name, fact)| field(death, name) == Some(&text(fact)))
    };
    let mut death = match deaths.iter().position(is_same).map(|index| deaths.remove(index)) {
        Some(AMQPValue::FieldTable(death)) => death,
        _ => first_death(letter, &original, &properties, &facts),
    };
    let count = death.inner().get("count").and_then(integer).unwrap_or(0);
    death.insert("count".into(), AMQPValue::LongLongInt(count.saturating_add(1)));
    deaths.insert(0, AMQPValue::FieldTable(death));
    let cycle = (deaths.iter().take_while(|death| field(death, "reason") != Some(&text(REJECTED))))
        .filter_map(|death| Some(field(death, "queue")?.as_long_string()?.to_string()))
        .collect();

    headers.insert(DEATHS.into(), AMQPValue::FieldArray(deaths.into()));
    for (name, fact) in facts {
        let first = format!("x-first-death-{name}");
        if !headers.contains_key(&first) {
            headers.insert(short(&first), text(fact));
        }
        headers.insert(short(&format!("x-last-death-{name}")), text(fact));
    }
    let properties = without_expiration(&properties).with_headers(headers);
    let content = Content {
        exchange: route.exchange.to_owned(),
        routing_key: route.routing_key.map_or(original.routing_key, str::to_owned),
        properties: encode(&properties)?,
        body: original.body,
    };
    Ok(Forwarded { content, properties, cycle })
}

fn first_death(
    letter: &DeadLetter,
    original: &Content,
    properties: &BasicProperties,
    facts: &[(&str, &str)],
) -> FieldTable {
    let mut death = FieldTable::default();
    let seconds = letter.time().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs();
    let keys = vec![text(&original.routing_key)];
    death.insert("time".into(), AMQPValue::Timestamp(seconds));
    death.insert("routing-keys".into(), AMQPValue::FieldArray(keys.into()));
    let expiration = properties.expiration().iter().map(|it| ("original-expiration", it.as_str()));
    for (name, fact) in facts.iter().copied().chain(expiration) {
        death.insert(short(name), text(fact));
    }
    death
}

/// A property can be set, but not removed.
fn without_expiration(properties: &BasicProperties) -> BasicProperties {
    macro_rules! keep {
        ($($get:ident $set:ident),*) => {{
            let kept = BasicProperties::default();
            $(let kept = properties.$get().clone().into_iter().fold(kept, BasicProperties::$set);)*
            kept
        }};
    }
    keep!(
        content_type with_content_type, content_encoding with_content_encoding,
        delivery_mode with_delivery_mode, priority with_priority,
        correlation_id with_correlation_id, reply_to with_reply_to, message_id with_message_id,
        timestamp with_timestamp, kind with_type, user_id with_user_id, app_id with_app_id,
        cluster_id with_cluster_id
    )
}
