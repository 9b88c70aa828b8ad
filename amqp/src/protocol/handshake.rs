//! The methods of channel 0.

use std::time::Duration;

use amq_protocol::{
    frame::{AMQPFrame, PROTOCOL_HEADER_SIZE, ProtocolVersion},
    protocol::{AMQPClass, connection},
    types::{AMQPValue, FieldTable},
};
use bytes::{Buf, BytesMut};

use super::{
    Connection, Phase,
    answering::{Caller, Reply},
    calls::Call,
    methods::{MethodId, method},
    users::MECHANISMS,
};
use crate::{
    exception::{Code, Result},
    limits,
};

/// Some clients send the second, which is that of version 0-9.
const PROTOCOL_HEADERS: [&[u8]; 2] = [b"AMQP\0\0\x09\x01", b"AMQP\x01\x01\0\x09"];

const CANCEL_NOTIFY: &str = "consumer_cancel_notify";
const BLOCKED: &str = "connection.blocked";
const CAPABILITIES: [&str; 7] = [
    CANCEL_NOTIFY,
    BLOCKED,
    "authentication_failure_close",
    "basic.nack",
    "direct_reply_to",
    "per_consumer_qos",
    "publisher_confirms",
];

/// As in the specification. Newer RabbitMQs want twice that, which older clients do not offer.
const LEAST_FRAME_BYTES: u32 = 4_096;

const TUNE: connection::Tune = connection::Tune {
    channel_max: limits::CHANNELS,
    frame_max: limits::FRAME_BYTES,
    heartbeat: limits::HEARTBEAT_SECONDS,
};

/// What the handshake has settled.
#[derive(Default)]
pub(super) struct Client {
    pub(super) user: String,
    pub(super) channels: u16,
    pub(super) hears_cancel: bool,
    pub(super) hears_blocked: bool,
}

fn start() -> AMQPClass {
    let (mut capabilities, mut server_properties) = <(FieldTable, FieldTable)>::default();
    for name in CAPABILITIES {
        capabilities.insert(name.into(), AMQPValue::Boolean(true));
    }
    server_properties
        .insert("product".into(), AMQPValue::LongString("dotroute".into()))
        .insert("version".into(), AMQPValue::LongString(env!("CARGO_PKG_VERSION").into()))
        .insert("capabilities".into(), AMQPValue::FieldTable(capabilities));
    method!(Connection::Start {
        version_major: 0,
        version_minor: 9,
        server_properties,
        mechanisms: MECHANISMS.into(),
        locales: "en_US".into(),
    })
}

impl<D> Connection<D> {
    /// `None` until it has all arrived.
    pub(super) fn receive_protocol_header(&mut self, input: &mut BytesMut) -> Option<()> {
        if PROTOCOL_HEADERS.contains(&input.get(..PROTOCOL_HEADER_SIZE)?) {
            input.advance(PROTOCOL_HEADER_SIZE);
            self.output.method(0, start());
            self.phase = Phase::StartOk;
        } else {
            self.output.frame(&AMQPFrame::ProtocolHeader(ProtocolVersion::amqp_0_9_1()));
            self.failure = Some("it does not speak AMQP 0-9-1, or expects TLS".into());
            self.leave(Phase::Hangup, Reply::Nothing);
        }
        Some(())
    }

    pub(super) fn receive_on_connection(&mut self, method: AMQPClass) -> Result<()> {
        let id = MethodId::of(&method);
        match (self.phase, method) {
            (Phase::CloseOk, method!(Connection::CloseOk(_))) => self.phase = Phase::Nothing,
            (_, method!(Connection::Close(_))) => {
                self.leave(Phase::Nothing, Reply::Method(method!(Connection::CloseOk {})));
            }
            (Phase::CloseOk, _) => {}
            (Phase::StartOk, method!(Connection::StartOk(start))) => self.log_in(&start)?,
            (Phase::TuneOk, method!(Connection::TuneOk(wishes))) => self.tune(&wishes)?,
            (Phase::Open, method!(Connection::Open { virtual_host })) => {
                let call = Call::Open { virtual_host: virtual_host.into() };
                self.calls.push_back((call, Caller { channel: 0, id, reply: Reply::Opened }));
            }
            // It renews a token, and RabbitMQ too ignores it after a login by password.
            (Phase::Methods, method!(Connection::UpdateSecret(_))) => {
                self.output.method(0, method!(Connection::UpdateSecretOk {}));
            }
            (_, AMQPClass::Connection(_)) => return Err(id.unexpected()),
            _ => return Err(Code::ChannelError.because("channel 0 is the connection's own")),
        }
        Ok(())
    }

    fn log_in(&mut self, start: &connection::StartOk) -> Result<()> {
        let user = self.users.log_in(start.mechanism.as_str(), start.response.as_bytes());
        let user = user.ok_or_else(|| {
            let cause = "Login was refused; check the user and the password, and use PLAIN";
            Code::AccessRefused.because(cause)
        })?;
        let capabilities = start.client_properties.inner().get("capabilities");
        let has = |name| {
            let value = capabilities.and_then(|it| it.as_field_table()?.inner().get(name));
            value == Some(&AMQPValue::Boolean(true))
        };
        self.client = Client {
            user,
            channels: 0,
            hears_cancel: has(CANCEL_NOTIFY),
            hears_blocked: has(BLOCKED),
        };
        self.output.method(0, method!(Connection::Tune(TUNE)));
        self.phase = Phase::TuneOk;
        Ok(())
    }

    fn tune(&mut self, wishes: &connection::TuneOk) -> Result<()> {
        let connection::Tune { channel_max, frame_max, .. } = TUNE;
        let is_allowed = wishes.channel_max <= channel_max
            && (wishes.frame_max == 0
                || (LEAST_FRAME_BYTES..=frame_max).contains(&wishes.frame_max));
        Code::NotAllowed.unless(is_allowed, || {
            format!("ask for a frame_max of {LEAST_FRAME_BYTES} to {frame_max}, and up to {channel_max} channels")
        })?;
        self.client.channels =
            if wishes.channel_max == 0 { channel_max } else { wishes.channel_max };
        self.output.frame_bytes = if wishes.frame_max == 0 { frame_max } else { wishes.frame_max };
        // The client has the last word here, and 0 is none.
        self.liveness.heartbeat =
            (wishes.heartbeat > 0).then(|| Duration::from_secs(wishes.heartbeat.into()));
        self.phase = Phase::Open;
        Ok(())
    }
}
