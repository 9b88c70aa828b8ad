//! A publish, from its frames to its confirm.

use std::{
    collections::VecDeque,
    sync::Arc,
    time::{Duration, Instant},
};

use amq_protocol::{
    frame::{AMQPContentHeader, FRAME_HEADER_SIZE},
    protocol::{AMQPSoftError, basic},
};
use bytes::Bytes;
use dotroute_core::limits::{BATCH_BYTES, BATCH_MESSAGES, PAYLOAD_BYTES};

use super::{
    Connection, Phase,
    calls::{DIRECT_REPLIES, Publish, Published},
    channel::{Arriving, Header},
    methods::{MethodId, method},
};
use crate::{
    exception::{Code, Exception, Result},
    limits,
    mapping::message::{Content, PROPERTY_BYTES, encode, expiration},
    short_string::{short, text_of},
};

/// In a content header, they come after the class, the weight and the body's size.
const PROPERTIES_START: usize = FRAME_HEADER_SIZE + 12;
const PAUSE_WHILE_BLOCKED: Duration = Duration::from_millis(250);

/// The publishes of all channels, in order, until the client has been told of each.
#[derive(Default)]
pub(super) struct Publishes {
    pending: VecDeque<Pending>,
    pending_bytes: usize,
    /// Those that are announced by the headers of messages that are still arriving.
    arriving_bytes: usize,
    is_batch_out: bool,
    /// When to try again, while the backend is full.
    blocked_until: Option<Instant>,
}

struct Pending {
    publish: Arc<Publish>,
    mandatory: bool,
    /// Its number, if it is to be confirmed.
    tag: Option<u64>,
    outcome: Option<Published>,
}

impl Pending {
    fn bytes(&self) -> usize {
        self.publish.content.body.len() + self.publish.content.properties.len()
    }
}

impl Header {
    fn bytes(&self) -> usize {
        self.body_bytes + self.encoded.len()
    }
}

impl Publishes {
    pub(super) fn is_empty(&self) -> bool {
        self.pending.is_empty()
    }

    /// One batch can gather while another is stored.
    pub(super) fn is_full(&self) -> bool {
        self.pending.len() >= 2 * BATCH_MESSAGES || self.pending_bytes as u64 >= 2 * BATCH_BYTES
    }

    pub(super) fn is_blocked(&self) -> bool {
        self.blocked_until.is_some()
    }

    pub(super) fn retry_at(&self, now: Instant) -> Option<Instant> {
        self.blocked_until.filter(|&until| until > now)
    }

    pub(super) fn forget_arriving(&mut self, arriving: Option<&Arriving>) {
        self.arriving_bytes -= arriving.and_then(|it| it.header.as_ref()).map_or(0, Header::bytes);
    }

    fn without_outcome(&mut self) -> impl Iterator<Item = &mut Pending> {
        self.pending.iter_mut().filter(|pending| pending.outcome.is_none())
    }
}

impl<D> Connection<D> {
    pub(super) fn begin_publish(&mut self, channel: u16, method: basic::Publish) -> Result<()> {
        Code::NotImplemented
            .unless(!method.immediate, || "immediate=true; set an expiration of 0")?;
        self.channel(channel)?.arriving =
            Some(Box::new(Arriving { method, header: None, body: Vec::new() }));
        Ok(())
    }

    pub(super) fn receive_header(
        &mut self,
        channel: u16,
        header: AMQPContentHeader,
        frame: &[u8],
    ) -> Result<()> {
        let others = self.publishes.arriving_bytes;
        let arriving = self.channel(channel)?.arriving.as_mut();
        let arriving =
            arriving.filter(|it| it.header.is_none() && header.class_id == basic::CLASS_ID);
        let arriving = arriving.ok_or_else(|| {
            Code::UnexpectedFrame.because("a content header must follow a publish")
        })?;
        let AMQPContentHeader { body_size, properties, .. } = header;
        Code::PreconditionFailed.unless(body_size <= PAYLOAD_BYTES as u64, || {
            format!("message size {body_size} is larger than configured max size {PAYLOAD_BYTES}")
        })?;
        let encoded = Bytes::copy_from_slice(
            frame.get(PROPERTIES_START..frame.len() - 1).unwrap_or_default(),
        );
        let header = Header { body_bytes: body_size as usize, encoded, properties };
        let all = others + header.bytes();
        Code::ResourceError.unless(all <= limits::INCOMPLETE_BYTES, || {
            format!(
                "over {} bytes of messages are arriving; send one after another",
                limits::INCOMPLETE_BYTES
            )
        })?;
        arriving.header = Some(header);
        self.publishes.arriving_bytes = all;
        self.receive_body(channel, Vec::new())
    }

    pub(super) fn receive_body(&mut self, channel: u16, mut part: Vec<u8>) -> Result<()> {
        let unexpected = || Code::UnexpectedFrame.because("a content body must follow its header");
        let slot = &mut self.channel(channel)?.arriving;
        let Arriving { header, body, .. } = slot.as_deref_mut().ok_or_else(unexpected)?;
        let announced = header.as_ref().ok_or_else(unexpected)?.body_bytes;
        Code::FrameError.unless(
            body.len() + part.len() <= announced,
            || "a body is longer than its header says",
        )?;
        if body.is_empty() {
            *body = part;
        } else {
            body.reserve_exact(announced - body.len());
            body.append(&mut part);
        }
        let is_whole = body.len() == announced;
        let whole = slot.take_if(|_| is_whole);
        self.publishes.forget_arriving(whole.as_deref());
        match whole.map(|it| *it) {
            Some(Arriving { method, header: Some(header), body }) => {
                self.accept(channel, method, header, body)
            }
            _ => Ok(()),
        }
    }

    fn accept(
        &mut self,
        channel: u16,
        method: basic::Publish,
        header: Header,
        body: Vec<u8>,
    ) -> Result<()> {
        let Header { mut encoded, mut properties, .. } = header;
        let mut checked = self.check(&properties, encoded.len());
        let state = self.channel(channel)?;
        if text_of(properties.reply_to()) == Some(DIRECT_REPLIES) {
            let queue = state.reply_queue();
            checked = checked.and(
                Code::PreconditionFailed
                    .unless(queue.is_some(), || "fast reply consumer does not exist"),
            );
            properties = properties.with_reply_to(short(queue.unwrap_or_default()));
            encoded = encode(&properties)?;
        }
        state.publishes = state.publishes.map(|count| count + 1);
        let content = Content {
            exchange: method.exchange.into(),
            routing_key: method.routing_key.into(),
            properties: encoded,
            body: body.into(),
        };
        let publish = Arc::new(Publish { channel, content, properties, mistake: checked.err() });
        let pending =
            Pending { publish, mandatory: method.mandatory, tag: state.publishes, outcome: None };
        self.publishes.pending_bytes += pending.bytes();
        self.publishes.pending.push_back(pending);
        Ok(())
    }

    fn check(&self, properties: &basic::AMQPProperties, bytes: usize) -> Result<()> {
        Code::PreconditionFailed.unless(bytes <= PROPERTY_BYTES, || {
            format!("{bytes} bytes of properties are over the limit of {PROPERTY_BYTES}; move some to the body")
        })?;
        let user = &self.client.user;
        if let Some(stated) = properties.user_id().as_ref().filter(|stated| stated.as_str() != user)
        {
            let cause =
                format!("user_id property set to '{stated}' but authenticated user was '{user}'");
            return Err(Code::PreconditionFailed.because(cause));
        }
        let has = |name| properties.headers().as_ref().is_some_and(|it| it.contains_key(name));
        Code::NotImplemented.unless(
            !has("CC") && !has("BCC"),
            || "dotroute does not route by the headers CC and BCC; publish once for each key",
        )?;
        expiration(properties).map(drop)
    }

    /// The next publishes to store, once the last have been [reported](Self::published).
    pub(crate) fn next_batch(&mut self, now: Instant) -> Option<Vec<Arc<Publish>>> {
        let publishes = &mut self.publishes;
        if publishes.is_batch_out || publishes.is_empty() || publishes.retry_at(now).is_some() {
            return None;
        }
        publishes.is_batch_out = true;
        Some(
            publishes
                .without_outcome()
                .take(BATCH_MESSAGES)
                .map(|it| Arc::clone(&it.publish))
                .collect(),
        )
    }

    pub(crate) fn published(&mut self, now: Instant, outcomes: Vec<Published>) {
        let mut blocked = None;
        for (pending, outcome) in self.publishes.without_outcome().zip(outcomes) {
            match outcome {
                Published::Blocked(reason) => blocked = Some(reason),
                outcome => pending.outcome = Some(outcome),
            }
        }
        self.publishes.is_batch_out = false;
        let retry_at = blocked.as_ref().map(|_| now + PAUSE_WHILE_BLOCKED);
        let was_blocked = std::mem::replace(&mut self.publishes.blocked_until, retry_at).is_some();
        if was_blocked != blocked.is_some()
            && self.client.hears_blocked
            && self.phase == Phase::Methods
        {
            let blocking = |reason: String| method!(Connection::Blocked { reason: short(&reason) });
            self.output.method(0, blocked.map_or(method!(Connection::Unblocked {}), blocking));
        }
        self.report_outcomes();
    }

    /// In order, so that one confirm can stand for all before it.
    fn report_outcomes(&mut self) {
        let mut run: Option<Confirms> = None;
        while let Some(pending) = self.publishes.pending.pop_front_if(|it| it.outcome.is_some()) {
            self.publishes.pending_bytes -= pending.bytes();
            let Pending { publish, mandatory, tag, outcome: Some(outcome) } = pending else {
                continue;
            };
            let channel = publish.channel;
            let is_taken = matches!(outcome, Published::Routed | Published::Unrouted);
            self.confirm(run.take_if(|run| run.channel != channel || !is_taken));
            let is_open = self.channels.get(&channel).is_some_and(|it| !it.is_closing);
            match (outcome, tag.filter(|_| is_open)) {
                (Published::Unrouted, _) if mandatory && is_open => self.send_back(&publish),
                // Without confirms, nothing else would tell the client of the loss.
                (Published::Invalid(exception), _) | (Published::Failed(exception), None) => {
                    self.refuse(channel, &exception);
                }
                (Published::Refused | Published::Failed(_), Some(delivery_tag)) => {
                    let nack =
                        method!(Basic::Nack { delivery_tag, multiple: false, requeue: false });
                    self.output.method(channel, nack);
                }
                _ => {}
            }
            if let Some(last) = tag.filter(|_| is_taken && is_open) {
                run = Some(Confirms { channel, last, are_several: run.is_some() });
            }
        }
        self.confirm(run);
    }

    /// Closes the channel, and drops what it has published since.
    fn refuse(&mut self, channel: u16, exception: &Exception) {
        if self.phase > Phase::Methods {
            self.failure.get_or_insert_with(|| format!("a publish failed: {exception}"));
        }
        self.fail(channel, MethodId::PUBLISH, exception);
        let Publishes { pending, pending_bytes, .. } = &mut self.publishes;
        pending.retain(|it| it.publish.channel != channel);
        *pending_bytes = pending.iter().map(Pending::bytes).sum();
    }

    fn confirm(&mut self, run: Option<Confirms>) {
        if let Some(Confirms { channel, last, are_several }) = run {
            self.output
                .method(channel, method!(Basic::Ack { delivery_tag: last, multiple: are_several }));
        }
    }

    fn send_back(&mut self, Publish { channel, content, .. }: &Publish) {
        let returned = method!(Basic::Return {
            reply_code: AMQPSoftError::NOROUTE.get_id(),
            reply_text: "NO_ROUTE".into(),
            exchange: short(&content.exchange),
            routing_key: short(&content.routing_key),
        });
        self.output.message(*channel, returned, content);
    }
}

/// Successive publishes of one channel that are yet to be confirmed.
struct Confirms {
    channel: u16,
    last: u64,
    are_several: bool,
}
