//! The connections of plain ZeroMQ programs, which know only `[topic, payload]`.

use std::{collections::BTreeSet, convert::Infallible, future::pending};

use bytes::Bytes;
use dotroute_core::{
    ContentType, Envelope, Headers, MessageId, Topic,
    limits::{BATCH_MESSAGES, NAME_BYTES, NESTING, PAYLOAD_BYTES},
    transport::Timestamp,
};
use parking_lot::Mutex;
use serde::{Deserialize, de::IgnoredAny};

use super::{
    HangUp, Port,
    listener::Stream,
    peer::{self, Inbound, Outbound},
};
use crate::hub::shared::Shared;
use crate::zmtp::{self, Framing, Violation};

const PUBLISHER_FRAMING: Framing = Framing {
    own_type: "SUB",
    peer_types: &["PUB", "XPUB"],
    part_bytes: &[NAME_BYTES, PAYLOAD_BYTES, NAME_BYTES],
};
const SUBSCRIBER_FRAMING: Framing =
    Framing { own_type: "PUB", peer_types: &["SUB", "XSUB"], part_bytes: &[1 + NAME_BYTES] };

// A subscriber's message is one of these bytes, then a prefix.
const UNSUBSCRIBE: u8 = 0;
const SUBSCRIBE: u8 = 1;
const MAX_PREFIXES: usize = 1_024;

pub(super) async fn serve_publisher(port: &Port, stream: Stream) -> Result<Infallible, HangUp> {
    let (inbound, mut outbound) = peer::greet(port, stream, PUBLISHER_FRAMING).await?;
    outbound.send(0, |out| zmtp::write_message(out, &[&[SUBSCRIBE]])).await?;
    tokio::select! {
        end = route_messages(&port.shared, inbound) => end,
        // A publisher that has hung up cannot be answered, but its last messages can be read.
        Err(HangUp::Slow(at)) = outbound.rest_until(pending::<()>()) => Err(HangUp::Slow(at)),
    }
}

async fn route_messages(shared: &Shared, mut inbound: Inbound<'_>) -> Result<Infallible, HangUp> {
    let mut refused = 0_usize;
    loop {
        let mut messages = vec![read_message(&inbound.next().await?)?];
        // What came before a bad message is still routed.
        let gathered = gather(&mut inbound, &mut messages);
        let before = refused;
        refused += shared.with(|server, now| server.publish_plain(now, messages));
        if refused.checked_ilog2() > before.checked_ilog2() {
            tracing::warn!(refused, "a full queue or hub refused messages of a plain publisher");
        }
        gathered?;
    }
}

fn gather(inbound: &mut Inbound<'_>, messages: &mut Vec<Envelope>) -> Result<(), HangUp> {
    while messages.len() < BATCH_MESSAGES
        && let Some(parts) = inbound.buffered()?
    {
        messages.push(read_message(&parts)?);
    }
    Ok(())
}

fn read_message(parts: &[Bytes]) -> Result<Envelope, HangUp> {
    let text = |part, what| str::from_utf8(part).map_err(|_| Violation::Malformed(what));
    let (topic, payload, content_type) = match parts {
        [topic, payload] => (topic, payload, content_type_of(payload)),
        [topic, payload, stated] => {
            (topic, payload, ContentType::new(text(stated, "a content type that is not UTF-8")?)?)
        }
        _ => return Err(Violation::Malformed("one frame in place of [topic, payload]").into()),
    };
    let topic = Topic::new(text(topic, "a topic that is not UTF-8")?)?;
    // A slice would keep the whole read buffer alive for as long as the message is queued.
    let payload = Bytes::copy_from_slice(payload);
    let (id, time) = (MessageId::generate(), Timestamp::now());
    Ok(Envelope::new(id, topic, time, content_type, Headers::new(), payload)?)
}

/// A typed subscriber decodes by the content type, which a message of two frames cannot state.
/// Only a single digit is valid in both formats.
fn content_type_of(payload: &[u8]) -> ContentType {
    if serde_json::from_slice::<IgnoredAny>(payload).is_ok() {
        ContentType::JSON
    } else if is_message_pack(payload) {
        ContentType::MESSAGE_PACK
    } else {
        ContentType::BYTES
    }
}

/// Whether `payload` is exactly one MessagePack value.
fn is_message_pack(payload: &[u8]) -> bool {
    let mut rest = payload;
    let mut decoder = rmp_serde::Deserializer::new(&mut rest);
    decoder.set_max_depth(NESTING + 1);
    IgnoredAny::deserialize(&mut decoder).is_ok() && rest.is_empty()
}

/// A set and no counts, because libzmq sends every subscription but only the last cancellation.
type Prefixes = Mutex<BTreeSet<Vec<u8>>>;

pub(super) async fn serve_subscriber(port: &Port, stream: Stream) -> Result<Infallible, HangUp> {
    let (inbound, outbound) = peer::greet(port, stream, SUBSCRIBER_FRAMING).await?;
    let prefixes = Prefixes::default();
    tokio::select! {
        end = track_prefixes(inbound, &prefixes) => end,
        end = forward_broadcast(&port.shared, outbound, &prefixes) => end,
    }
}

async fn track_prefixes(mut from: Inbound<'_>, prefixes: &Prefixes) -> Result<Infallible, HangUp> {
    loop {
        let parts = from.next().await?;
        let mut prefixes = prefixes.lock();
        match &parts[0][..] {
            [SUBSCRIBE, prefix @ ..] => prefixes.insert(prefix.to_vec()),
            [UNSUBSCRIBE, prefix @ ..] => prefixes.remove(prefix),
            // An XSUB may send other messages, which a PUB is to discard (RFC 29).
            _ => continue,
        };
        if prefixes.len() > MAX_PREFIXES {
            return Err(Violation::Malformed("more than 1,024 subscriptions").into());
        }
    }
}

async fn forward_broadcast(
    shared: &Shared,
    mut to: Outbound<'_>,
    prefixes: &Prefixes,
) -> Result<Infallible, HangUp> {
    let mut news = shared.broadcast_news.subscribe();
    let reader = BroadcastReader::join(shared);
    loop {
        let chunk = shared.with(|server, _| server.broker().broadcast().read(reader.place));
        let chunk = chunk.ok_or(HangUp::Slow("keep up with the publishers"))?;
        if chunk.items.is_empty() {
            to.rest_until(news.changed()).await?.map_err(|_| HangUp::Ended)?;
            continue;
        }
        let write_wanted = |out: &mut Vec<u8>| {
            let prefixes = prefixes.lock();
            for message in &chunk.items {
                let topic = message.topic().as_str().as_bytes();
                if prefixes.iter().any(|prefix| topic.starts_with(prefix)) {
                    zmtp::write_message(out, &[topic, message.payload()]);
                }
            }
        };
        to.send(chunk.weight, write_wanted).await?;
        tokio::task::coop::consume_budget().await;
    }
}

/// Leaves the broadcast when it is dropped.
struct BroadcastReader<'a> {
    shared: &'a Shared,
    place: usize,
}

impl<'a> BroadcastReader<'a> {
    fn join(shared: &'a Shared) -> Self {
        Self { shared, place: shared.with(|server, _| server.broker().broadcast().join()) }
    }
}

impl Drop for BroadcastReader<'_> {
    fn drop(&mut self) {
        self.shared.with(|server, _| server.broker().broadcast().leave(self.place));
    }
}

#[test]
fn nesting_past_the_limit_passes_for_plain_bytes() {
    let nested = |depth| [vec![0x91; depth], vec![0xc0]].concat();
    assert_eq!(content_type_of(&nested(NESTING)), ContentType::MESSAGE_PACK);
    assert_eq!(content_type_of(&nested(100_000)), ContentType::BYTES);
}
