//! A blocking client that sends whatever it is told to.

use std::{
    io::{ErrorKind, Read, Write},
    net::{SocketAddr, TcpStream},
    time::Duration,
};

use amq_protocol::{
    frame::{AMQPContentHeader, AMQPFrame, WriteContext, frame_len, gen_frame, parse_frame},
    protocol::{AMQPClass, BasicProperties, basic, channel, confirm, connection, exchange, queue},
    types::{AMQPValue, FieldTable},
};
use anyhow::{Context, Result, anyhow, bail, ensure};

const PATIENCE: Duration = Duration::from_secs(30);

/// A method by its class and name, with some of its fields.
macro_rules! method {
    ($class:ident $module:ident::$name:ident { $($field:ident $(: $value:expr)?),* $(,)? }) => {
        amq_protocol::protocol::AMQPClass::$class(amq_protocol::protocol::$module::AMQPMethod::$name(
            #[allow(clippy::needless_update)]
            amq_protocol::protocol::$module::$name { $($field $(: $value.into())?,)* ..Default::default() },
        ))
    };
}

pub(crate) use method;

pub(crate) fn table<const N: usize>(fields: [(&str, AMQPValue); N]) -> FieldTable {
    std::collections::BTreeMap::from(fields.map(|(name, value)| (name.into(), value))).into()
}

pub(crate) fn text(text: &str) -> AMQPValue {
    AMQPValue::LongString(text.into())
}

/// A method, with its content if it has any.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Received {
    pub(crate) channel: u16,
    pub(crate) method: AMQPClass,
    pub(crate) properties: BasicProperties,
    pub(crate) body: String,
}

impl Received {
    /// The reply code and text, if it closes a channel or the connection.
    pub(crate) fn closure(&self) -> Option<(u16, &str)> {
        match &self.method {
            AMQPClass::Channel(channel::AMQPMethod::Close(it)) => {
                Some((it.reply_code, it.reply_text.as_str()))
            }
            AMQPClass::Connection(connection::AMQPMethod::Close(it)) => {
                Some((it.reply_code, it.reply_text.as_str()))
            }
            _ => None,
        }
    }
}

pub(crate) struct Client {
    pub(crate) socket: TcpStream,
    input: Vec<u8>,
}

impl Client {
    /// Returns the answer to its `connection.open` too, or the close that came first.
    pub(crate) fn log_in(
        address: SocketAddr,
        login: &str,
        host: &str,
        heartbeat: u16,
    ) -> Result<(Self, Received)> {
        let mut client = Self { socket: TcpStream::connect(address)?, input: Vec::new() };
        client.socket.set_nodelay(true)?;
        client.socket.set_read_timeout(Some(PATIENCE))?;
        client.socket.write_all(b"AMQP\0\0\x09\x01")?;
        client.next()?;
        let hears = ["consumer_cancel_notify", "connection.blocked"]
            .map(|it| (it, AMQPValue::Boolean(true)));
        let client_properties = table([("capabilities", AMQPValue::FieldTable(table(hears)))]);
        let response = format!("\0{}", login.replace(':', "\0"));
        client.send(0, method!(Connection connection::StartOk { client_properties, mechanism: "PLAIN", response: response, locale: "en_US" }))?;
        let mut answer = client.next()?;
        if answer.closure().is_none() {
            client.send(0, method!(Connection connection::TuneOk { channel_max: 100_u16, frame_max: 131_072_u32, heartbeat }))?;
            client.send(0, method!(Connection connection::Open { virtual_host: host }))?;
            answer = client.next()?;
        }
        Ok((client, answer))
    }

    /// With channel 1 open, and its publishes confirmed.
    pub(crate) fn open(address: SocketAddr) -> Result<Self> {
        let (mut client, _) = Self::log_in(address, "guest:guest", "/", 0)?;
        client.open_channel(1)?;
        Ok(client)
    }

    pub(crate) fn open_channel(&mut self, channel: u16) -> Result<()> {
        self.send(channel, method!(Channel channel::Open {}))?;
        self.send(channel, AMQPClass::Confirm(confirm::AMQPMethod::Select(Default::default())))?;
        self.next().and(self.next()).map(drop)
    }

    pub(crate) fn send_frames(&mut self, frames: &[AMQPFrame]) -> Result<()> {
        let mut bytes = Vec::new();
        for frame in frames {
            bytes.extend(gen_frame(frame)(WriteContext::from(Vec::new()))?.write);
        }
        Ok(self.socket.write_all(&bytes)?)
    }

    pub(crate) fn send(&mut self, channel: u16, method: AMQPClass) -> Result<()> {
        self.send_frames(&[AMQPFrame::Method(channel, method)])
    }

    pub(crate) fn send_message(
        &mut self,
        channel: u16,
        method: AMQPClass,
        properties: BasicProperties,
        body: &str,
    ) -> Result<()> {
        let header = AMQPContentHeader {
            class_id: basic::CLASS_ID,
            body_size: body.len() as u64,
            properties,
        };
        let parts =
            body.as_bytes().chunks(100_000).map(|part| AMQPFrame::Body(channel, part.to_vec()));
        let head = [AMQPFrame::Method(channel, method), AMQPFrame::Header(channel, header)];
        self.send_frames(&Vec::from_iter(head.into_iter().chain(parts)))
    }

    fn frame(&mut self, waits: bool) -> Result<Option<AMQPFrame>> {
        while !frame_len(&self.input[..]).is_ok_and(|length| length <= self.input.len() as u64) {
            let mut buffer = [0; 16 * 1024];
            self.socket.set_nonblocking(!waits)?;
            let read = self.socket.read(&mut buffer);
            self.socket.set_nonblocking(false)?;
            match read {
                Ok(0) => bail!("the server hung up"),
                Ok(read) => self.input.extend(&buffer[..read]),
                Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(None),
                Err(error) => return Err(error.into()),
            }
        }
        let (rest, frame) = parse_frame(&self.input[..]).map_err(|cause| anyhow!("{cause}"))?;
        self.input.drain(..self.input.len() - rest.len());
        Ok(Some(frame))
    }

    fn method(&mut self, waits: bool) -> Result<Option<Received>> {
        let (channel, method) = loop {
            match self.frame(waits)? {
                Some(AMQPFrame::Method(channel, method)) => break (channel, method),
                Some(AMQPFrame::Heartbeat) => {}
                Some(other) => bail!("expected a method, but got {other:?}"),
                None => return Ok(None),
            }
        };
        let (mut properties, mut body) = (BasicProperties::default(), Vec::new());
        if method.has_content() {
            let Some(AMQPFrame::Header(_, header)) = self.frame(true)? else { bail!("no header") };
            while (body.len() as u64) < header.body_size {
                let Some(AMQPFrame::Body(_, part)) = self.frame(true)? else { bail!("no body") };
                body.extend(part);
            }
            properties = header.properties;
        }
        Ok(Some(Received {
            channel,
            method,
            properties,
            body: String::from_utf8_lossy(&body).into(),
        }))
    }

    pub(crate) fn next(&mut self) -> Result<Received> {
        self.method(true)?.context("nothing came")
    }

    pub(crate) fn next_if_any(&mut self) -> Result<Option<Received>> {
        self.method(false)
    }

    /// Calls a method on channel 1, and fails if that closes it.
    pub(crate) fn call(&mut self, method: AMQPClass) -> Result<Received> {
        self.send(1, method)?;
        let answer = self.next()?;
        ensure!(answer.closure().is_none(), "{answer:?}");
        Ok(answer)
    }

    /// The text with which a method closes channel 1, which is then opened again.
    pub(crate) fn refusal(&mut self, method: AMQPClass) -> Result<String> {
        self.send(1, method)?;
        let answer = self.next()?;
        let (code, text) = answer.closure().with_context(|| format!("{answer:?}"))?;
        if answer.channel == 1 {
            self.send(1, method!(Channel channel::CloseOk {}))?;
            self.open_channel(1)?;
        }
        Ok(format!("{code} {text}"))
    }

    /// Returns how many messages it has.
    pub(crate) fn declare(&mut self, name: &str, arguments: FieldTable) -> Result<u32> {
        match self
            .call(method!(Queue queue::Declare { queue: name, durable: true, arguments }))?
            .method
        {
            AMQPClass::Queue(queue::AMQPMethod::DeclareOk(declared)) => Ok(declared.message_count),
            other => bail!("{other:?}"),
        }
    }

    pub(crate) fn declare_exchange(&mut self, name: &str, kind: &str) -> Result<()> {
        let declare = exchange::Declare {
            exchange: name.into(),
            kind: kind.into(),
            durable: true,
            ..Default::default()
        };
        self.call(AMQPClass::Exchange(exchange::AMQPMethod::Declare(declare))).map(drop)
    }

    pub(crate) fn bind(&mut self, queue: &str, exchange: &str, key: &str) -> Result<()> {
        self.call(method!(Queue queue::Bind { queue: queue, exchange: exchange, routing_key: key }))
            .map(drop)
    }

    /// Returns what came next, which is its confirm if nothing else is under way.
    pub(crate) fn publish(&mut self, exchange: &str, key: &str, body: &str) -> Result<Received> {
        let publish = method!(Basic basic::Publish { exchange: exchange, routing_key: key });
        self.send_message(1, publish, BasicProperties::default(), body)?;
        self.next()
    }

    /// Takes all that a queue has.
    pub(crate) fn drain(&mut self, name: &str) -> Result<Vec<Received>> {
        let mut taken = Vec::new();
        loop {
            match self.call(method!(Basic basic::Get { queue: name, no_ack: true }))? {
                message if message.method.has_content() => taken.push(message),
                _ => return Ok(taken),
            }
        }
    }
}
