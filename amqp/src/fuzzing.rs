//! A way in for `cargo xtask fuzz`: a connection, with a client and a backend that the input steers. A fault
//! shows as a panic.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::{Duration, Instant},
};

use amq_protocol::{
    frame::{AMQPFrame, FRAME_HEADER_SIZE, WriteContext, gen_frame, parse_frame},
    protocol::{AMQPClass, basic, exchange, queue},
    types::{AMQPValue, FieldTable, ShortString},
};
use bytes::{BufMut, BytesMut};

use crate::{
    exception::Code,
    limits,
    mapping::{arguments::Arguments, exchange::Exchange, message::Content},
    protocol::{
        Connection, Users,
        calls::{Answer, Call, ConsumerId, Delivery, Published},
        methods::method,
    },
};

/// A connection whose deliveries are numbers, on a clock of its own.
pub(crate) struct Harness {
    pub(crate) connection: Connection<u64>,
    pub(crate) now: Instant,
    pub(crate) input: BytesMut,
    /// What the client has read.
    pub(crate) frames: Vec<AMQPFrame>,
    pub(crate) consumers: Vec<ConsumerId>,
    call: Option<Call<u64>>,
    batch: Option<usize>,
    deliveries: u64,
    unsettled: BTreeSet<u64>,
}

fn encode(channel: u16, method: AMQPClass) -> Vec<u8> {
    let encoded = gen_frame(&AMQPFrame::Method(channel, method))(WriteContext::from(Vec::new()));
    encoded.map_or_else(|cause| panic!("{cause}"), |it| it.write)
}

impl Harness {
    pub(crate) fn new() -> Self {
        let now = Instant::now();
        let connection = Connection::new(now, "id".into(), Arc::new(Users::new(Vec::new())));
        let (input, frames, consumers, call, batch, deliveries, unsettled) = Default::default();
        Self { connection, now, input, frames, consumers, call, batch, deliveries, unsettled }
    }

    /// With channel 1 open, and a heartbeat of ten seconds.
    pub(crate) fn open() -> Self {
        let mut harness = Self::new();
        harness.input.put_slice(b"AMQP\0\0\x09\x01");
        let capability = ("connection.blocked".into(), AMQPValue::Boolean(true));
        let capabilities = AMQPValue::FieldTable(table([capability]));
        let client_properties = table([("capabilities".into(), capabilities)]);
        let (mechanism, response, locale) = ("PLAIN".into(), "\0guest\0guest".into(), "".into());
        harness.send(
            0,
            method!(Connection::StartOk { client_properties, mechanism, response, locale }),
        );
        harness.send(
            0,
            method!(Connection::TuneOk { channel_max: 3, frame_max: 4_096, heartbeat: 10 }),
        );
        harness.send(0, method!(Connection::Open { virtual_host: "/".into() }));
        harness.answer(0);
        harness.send(1, method!(Channel::Open {}));
        harness.read();
        harness.frames.clear();
        harness
    }

    pub(crate) fn send(&mut self, channel: u16, method: AMQPClass) {
        self.input.put_slice(&encode(channel, method));
        self.turn();
    }

    pub(crate) fn send_frame(&mut self, kind: u8, channel: u16, payload: &[u8]) {
        self.input.put_u8(kind);
        self.input.put_u16(channel);
        self.input.put_u32(payload.len() as u32);
        self.input.put_slice(payload);
        self.input.put_u8(0xce);
        self.turn();
    }

    /// As the driver's loop.
    pub(crate) fn turn(&mut self) {
        self.connection.receive(&mut self.input, false);
        let due = self.connection.advance(self.now);
        assert!(due.is_none_or(|due| due > self.now), "it would spin");
        assert!(self.connection.output().len() <= 2 * limits::OUTPUT_BYTES);
        let mut settled =
            Vec::from_iter(self.connection.take_settlements().into_iter().map(|it| it.0));
        if let Some(call) = self.connection.next_call() {
            if let Call::Cancel { unacknowledged, .. } = &call {
                settled.extend(unacknowledged);
            }
            assert!(self.call.replace(call).is_none(), "two calls at once");
        }
        if let Some(batch) = self.connection.next_batch(self.now) {
            assert!(
                !batch.is_empty() && self.batch.replace(batch.len()).is_none(),
                "two batches at once"
            );
        }
        assert!(settled.iter().all(|number| self.unsettled.remove(number)), "settled twice");
    }

    pub(crate) fn pass(&mut self, time: Duration) {
        self.now += time;
        self.turn();
    }

    pub(crate) fn read(&mut self) {
        let (mut output, length) = (self.connection.output(), self.connection.output().len());
        while !output.is_empty() {
            let (rest, frame) =
                parse_frame(output).unwrap_or_else(|_| panic!("unreadable: {output:?}"));
            self.frames.push(frame);
            output = rest;
        }
        self.connection.sent(self.now, length);
        self.turn();
    }

    fn delivery(&mut self) -> Delivery<u64> {
        self.deliveries += 1;
        self.unsettled.insert(self.deliveries);
        let (exchange, routing_key) = ("\0".to_owned(), "k".to_owned());
        let content = Content {
            exchange,
            routing_key,
            properties: vec![0, 0].into(),
            body: vec![7; 5_000].into(),
        };
        Delivery { unsettled: self.deliveries, content, redelivered: false }
    }

    pub(crate) fn deliver(&mut self, consumer: ConsumerId) {
        let delivery = self.delivery();
        self.connection.deliver(consumer, delivery);
        self.turn();
    }

    /// Answers the call that is under way: 0 is a success.
    pub(crate) fn answer(&mut self, choice: u8) {
        let Some(call) = self.call.take() else { return };
        let answer = match (call, choice % 8) {
            (_, 6) => Err(Code::NotFound.because("\0")),
            (_, 7) => Err(Code::ConnectionForced.because("é".repeat(200))),
            (Call::DeclareQueue(declare), _) => Arguments::stated(&declare).map(|_| Answer::Done),
            (Call::DeclareExchange(declare), _) => {
                Exchange::declared(&declare).map(|_| Answer::Done)
            }
            (Call::Get { .. }, 0..3) => Ok(Answer::Taken { delivery: self.delivery(), left: 1 }),
            (Call::Consume(consume), _) => {
                self.consumers.push(consume.id);
                Ok(Answer::Done)
            }
            _ => Ok(Answer::Done),
        };
        self.connection.answered(answer);
        self.turn();
    }

    /// Gives the batch that is under way these outcomes, again and again.
    pub(crate) fn publish(&mut self, choices: &[u8]) {
        let Some(length) = self.batch.take() else { return };
        let outcomes =
            choices.iter().chain(&[0]).cycle().take(length).map(|choice| match choice % 8 {
                1 => Published::Unrouted,
                2 => Published::Refused,
                3 => Published::Blocked("full".into()),
                4 => Published::Failed(Code::ConnectionForced.because("away")),
                5 => Published::Invalid(Code::NotFound.because("no exchange")),
                _ => Published::Routed,
            });
        self.connection.published(self.now, outcomes.collect());
        self.turn();
    }

    /// The client falls silent. The connection must end, and have given back every delivery.
    pub(crate) fn finish(&mut self) {
        for _ in 0..10_000 {
            if self.connection.is_finished() {
                return assert!(self.unsettled.is_empty(), "it kept {:?}", self.unsettled);
            }
            self.answer(0);
            self.publish(&[]);
            self.pass(Duration::from_secs(1));
        }
        panic!("it never finished");
    }
}

fn table<const N: usize>(fields: [(ShortString, AMQPValue); N]) -> FieldTable {
    BTreeMap::from(fields).into()
}

/// Plays steps, each of which is a kind, a length and so many bytes.
pub fn connection(mut input: &[u8]) {
    let mut harness = if input.first() == Some(&0xff) { Harness::new() } else { Harness::open() };
    while let [kind, length, rest @ ..] = input {
        let bytes;
        (bytes, input) = rest.split_at(rest.len().min((*length).into()));
        let choice = bytes.first().copied().unwrap_or(0);
        let consumer = harness.consumers.get(usize::from(choice % 4)).copied();
        match kind % 16 {
            frame @ (1..=3 | 8) => harness.send_frame(frame, u16::from(kind / 16 % 5), bytes),
            0 | 4 => harness.answer(choice),
            5 => harness.publish(bytes),
            6 | 7 => consumer.into_iter().for_each(|consumer| harness.deliver(consumer)),
            9 => consumer.into_iter().for_each(|it| harness.connection.consumer_ended(it)),
            10 => harness.pass(Duration::from_millis(100) * choice.into()),
            11 => harness.connection.force_close(&Code::ConnectionForced.because("lapsed")),
            12 => harness.connection.receive(&mut harness.input, true),
            13 => harness.connection.cannot_send(),
            14 => harness.read(),
            _ => harness.input.put_slice(bytes),
        }
    }
    harness.read();
    harness.finish();
}

/// Steps for [`connection`] to start from, each of which makes sense alone or after the first.
pub fn samples() -> Vec<Vec<u8>> {
    let step = |kind: u8, bytes: &[u8]| [&[kind, bytes.len() as u8], bytes].concat();
    let on = |channel: u8, method| {
        let frame = encode(channel.into(), method);
        [step(16 * channel + 1, &frame[FRAME_HEADER_SIZE..frame.len() - 1]), step(0, &[])].concat()
    };
    let ttl = table([("x-message-ttl".into(), AMQPValue::LongInt(9))]);
    let publish = basic::Publish { mandatory: true, ..Default::default() };
    let content = [step(18, b"\0\x3c\0\0\0\0\0\0\0\0\0\x02\0\0"), step(19, b"hi")].concat();
    let methods = [
        method!(Basic::Consume(basic::Consume {
            queue: "q".into(),
            consumer_tag: "c".into(),
            ..Default::default()
        })),
        method!(Basic::Consume(basic::Consume {
            queue: "amq.rabbitmq.reply-to".into(),
            no_ack: true,
            ..Default::default()
        })),
        method!(Basic::Cancel { consumer_tag: "c".into(), nowait: false }),
        method!(Basic::Qos { prefetch_count: 1, global: true }),
        method!(Basic::Get { queue: "q".into(), no_ack: false }),
        method!(Basic::Ack { delivery_tag: 1, multiple: false }),
        method!(Basic::Nack { delivery_tag: 0, multiple: true, requeue: true }),
        method!(Basic::Recover { requeue: true }),
        method!(Confirm::Select { nowait: false }),
        method!(Queue::Declare(queue::Declare { arguments: ttl, ..Default::default() })),
        method!(Queue::Bind(queue::Bind::default())),
        method!(Exchange::Declare(exchange::Declare {
            kind: "topic".into(),
            ..Default::default()
        })),
        method!(Channel::Close(Default::default())),
        method!(Channel::CloseOk {}),
        method!(Channel::Open {}),
    ];
    let others = [
        [on(1, method!(Basic::Publish(publish))), content].concat(),
        on(0, method!(Connection::Close(Default::default()))),
        step(6, &[0]),
        step(5, &[0]),
    ];
    methods.map(|method| on(1, method)).into_iter().chain(others).collect()
}
