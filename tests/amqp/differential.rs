//! The same random methods, wrong ones included, to a gateway and to a real RabbitMQ 4.
//!
//! The generator keeps clear of the differences that `docs/rabbitmq.md` lists, and of what AMQP leaves
//! open: which of two consumers gets a message, and the order between the consumers of one channel.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::SocketAddr,
    time::{Duration, Instant},
};

use amq_protocol::{
    protocol::{AMQPClass, BasicProperties, basic, channel},
    types::{AMQPValue, FieldTable},
};
use anyhow::{Context, Result, ensure};
use dotroute_testkit::RabbitMq;
use fastrand::Rng;

use crate::{
    client::{Client, Received, method, table, text},
    site::{Backend, Site},
};

const STEPS: usize = 100;
/// Each of two connections has two.
const CHANNELS: [Place; 4] = [(0, 1), (0, 2), (1, 1), (1, 2)];

/// A connection and a channel.
type Place = (usize, u16);

#[derive(Clone, Debug)]
struct Step {
    place: Place,
    method: AMQPClass,
    content: Option<(BasicProperties, String)>,
}

/// What has come on each channel, by kind, since replies and deliveries can pass each other.
type Heard = BTreeMap<(Place, bool), Vec<String>>;

struct Broker {
    address: SocketAddr,
    clients: [Client; 2],
    heard: Heard,
    closed: BTreeSet<Place>,
    tags: Vec<(Place, u64)>,
}

fn connect(address: SocketAddr) -> Result<Client> {
    let mut client = Client::open(address)?;
    client.open_channel(2).map(|()| client)
}

/// A method that changes nothing, and has an answer that no other has.
fn probe() -> AMQPClass {
    method!(Channel channel::Flow { active: true })
}

impl Broker {
    fn connect(address: SocketAddr) -> Result<Self> {
        let clients = [connect(address)?, connect(address)?];
        Ok(Self {
            address,
            clients,
            heard: Heard::new(),
            closed: BTreeSet::new(),
            tags: Vec::new(),
        })
    }

    fn send(&mut self, Step { place, method, content }: Step) -> Result<()> {
        let client = &mut self.clients[place.0];
        match content {
            Some((properties, body)) => client.send_message(place.1, method, properties, &body)?,
            None => client.send(place.1, method)?,
        }
        client.send(place.1, probe())?;
        loop {
            let received = self.clients[place.0].next()?;
            let is_probe =
                matches!(received.method, AMQPClass::Channel(channel::AMQPMethod::FlowOk(_)));
            let is_closed =
                matches!(received.method, AMQPClass::Channel(channel::AMQPMethod::CloseOk(_)));
            if is_probe || self.note(place.0, received) || is_closed {
                return Ok(());
            }
        }
    }

    /// Says whether it closes anything.
    fn note(&mut self, connection: usize, mut received: Received) -> bool {
        let place = (connection, received.channel);
        let is_closure = received.closure().is_some();
        let is_unasked = matches!(
            received.method,
            AMQPClass::Basic(basic::AMQPMethod::Deliver(_) | basic::AMQPMethod::Cancel(_))
        );
        match &mut received.method {
            AMQPClass::Basic(basic::AMQPMethod::Ack(ack)) => ack.multiple = false,
            AMQPClass::Basic(basic::AMQPMethod::Deliver(it)) => {
                self.tags.push((place, it.delivery_tag))
            }
            AMQPClass::Basic(basic::AMQPMethod::GetOk(it)) => {
                self.tags.push((place, it.delivery_tag))
            }
            _ => {}
        }
        let line = match received.closure() {
            Some((code, _)) => format!("closed with {code}"),
            None => format!("{:?} {} {:?}", received.method, received.body, received.properties),
        };
        self.closed.extend(is_closure.then_some(place));
        self.heard.entry((place, is_unasked)).or_default().push(line);
        is_closure
    }

    fn listen(&mut self) -> Result<()> {
        for connection in 0..2 {
            while !self.closed.contains(&(connection, 0))
                && let Some(received) = self.clients[connection].next_if_any()?
            {
                self.note(connection, received);
            }
        }
        Ok(())
    }

    fn reopen(&mut self, (connection, channel): Place) -> Result<()> {
        self.closed.remove(&(connection, channel));
        let client = &mut self.clients[connection];
        if channel == 0 {
            client.send(0, method!(Connection connection::CloseOk {}))?;
            *client = connect(self.address)?;
            // RabbitMQ cleans up after a connection in the background.
            std::thread::sleep(Duration::from_millis(100));
            return Ok(());
        }
        client.send(channel, method!(Channel channel::CloseOk {}))?;
        client.send(channel, method!(Channel channel::Open {}))?;
        client.send(channel, method!(Confirm confirm::Select {}))?;
        while !matches!(self.heard.get(&((connection, channel), false)).and_then(|it| it.last()), Some(last) if last.contains("SelectOk"))
        {
            let received = self.clients[connection].next()?;
            self.note(connection, received);
        }
        Ok(())
    }
}

struct Generator {
    random: Rng,
    /// It begins each name, so that no two sequences meet.
    prefix: String,
    /// The queue that each channel has a consumer for, as far as is known.
    consumed: BTreeMap<Place, String>,
    /// The tags that each has had.
    delivered: BTreeMap<Place, Vec<u64>>,
    published: u32,
}

impl Generator {
    fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.random.usize(..choices.len())].clone()
    }

    fn rarely(&mut self) -> bool {
        self.random.u8(..12) == 0
    }

    fn queue(&mut self) -> String {
        let name = self.pick(&["a", "a", "a", "b", "b", "b", "own", "temporary", "missing"]);
        format!("{}{name}", self.prefix)
    }

    fn exchange(&mut self) -> String {
        match self.pick(&["topic", "topic", "topic", "direct", "direct", "fanout", "missing", ""]) {
            "" => String::new(),
            name => format!("{}{name}", self.prefix),
        }
    }

    fn key(&mut self, exchange: &str) -> &'static str {
        if exchange.ends_with("fanout") {
            ""
        } else {
            self.pick(&["a", "a.b", "a.*", "#", "", "*.b.#", "é"])
        }
    }

    fn arguments(&mut self) -> FieldTable {
        let wrong_or_other = [
            table([("x-message-ttl", AMQPValue::LongInt(600_000))]),
            table([("x-message-ttl", AMQPValue::LongInt(-1))]),
            table([("x-expires", text("soon"))]),
            table([("x-max-priority", AMQPValue::ShortInt(3))]),
            table([("x-overflow", text("explode"))]),
            table([("x-dead-letter-routing-key", text("k"))]),
            table([("x-unknown", text("ignored"))]),
        ];
        if self.rarely() { self.pick(&wrong_or_other) } else { FieldTable::default() }
    }

    fn declare_queue(&mut self, queue: String) -> AMQPClass {
        let queue = if self.rarely() && self.rarely() { "amq.reserved".into() } else { queue };
        method!(Queue queue::Declare {
            passive: queue.ends_with("missing") || self.rarely(),
            durable: !self.rarely(),
            exclusive: queue.ends_with("own") != self.rarely(),
            auto_delete: queue.ends_with("temporary") != self.rarely(),
            arguments: self.arguments(),
            queue: queue,
        })
    }

    fn declare_exchange(&mut self, exchange: String) -> AMQPClass {
        let usual = exchange.strip_prefix(&self.prefix).unwrap_or("direct");
        let kind = if self.rarely() { self.pick(&["topic", "direct", "nonsense"]) } else { usual };
        let (passive, durable, internal) =
            (usual == "missing" || self.rarely(), !self.rarely(), self.rarely());
        let exchange =
            if self.rarely() { self.pick(&["amq.direct", "amq.reserved"]) } else { &exchange };
        method!(Exchange exchange::Declare { exchange: exchange, kind: kind, passive, durable, internal })
    }

    fn publish(&mut self, place: Place) -> Step {
        let exchange = if self.random.bool() { self.exchange() } else { String::new() };
        let key = if exchange.is_empty() { self.queue() } else { self.key(&exchange).into() };
        let plain = BasicProperties::default();
        let properties = match self.random.u8(..30) {
            0 => plain.with_expiration("never".into()),
            1 => plain.with_user_id("somebody".into()),
            2 => plain.with_reply_to("amq.rabbitmq.reply-to".into()),
            3..8 => plain.with_priority(self.random.u8(..5)).with_expiration("600000".into()),
            8..12 => {
                plain.with_headers(table([("n", AMQPValue::ShortInt(7))])).with_delivery_mode(2)
            }
            _ => plain,
        };
        self.published += 1;
        let method = method!(Basic basic::Publish { exchange: exchange, routing_key: key, mandatory: self.random.bool() });
        Step { place, method, content: Some((properties, self.published.to_string())) }
    }

    fn step(&mut self, number: usize) -> Step {
        let (place, queue, exchange) = (self.pick(&CHANNELS), self.queue(), self.exchange());
        let (delivery_tag, multiple, requeue) =
            (self.random.u64(..3), self.random.bool(), self.random.bool());
        let known = self.delivered.get(&place).and_then(|tags| self.random.choice(tags).copied());
        let delivery_tag = known.unwrap_or(delivery_tag);
        let is_free = !self.consumed.contains_key(&place);
        let named = |name: &str| format!("{}{name}", self.prefix);
        // A sequence begins with queues, exchanges and bindings.
        let (choice, queue, exchange) = match number {
            0..4 => (0, named(["a", "b", "own", "temporary"][number]), exchange),
            4..7 => (4, queue, named(["topic", "direct", "fanout"][number - 4])),
            7..14 => (6, queue, exchange),
            _ => (self.random.usize(..56), queue, exchange),
        };
        let method = match choice {
            0..4 => self.declare_queue(queue),
            4..6 => self.declare_exchange(exchange),
            6..11 => {
                method!(Queue queue::Bind { routing_key: self.key(&exchange), queue: queue, exchange: exchange })
            }
            11 => {
                method!(Queue queue::Unbind { routing_key: self.key(&exchange), queue: queue, exchange: exchange })
            }
            12 => method!(Queue queue::Purge { queue: queue }),
            13 => method!(Queue queue::Delete { queue: queue, if_unused: multiple }),
            14 => method!(Exchange exchange::Delete { exchange: exchange, if_unused: multiple }),
            15..19 => method!(Basic basic::Get { queue: queue, no_ack: self.rarely() }),
            19..22 if is_free => {
                let exclusive = self.consumed.values().any(|it| *it == queue) || self.rarely();
                self.consumed.insert(place, queue.clone());
                method!(Basic basic::Consume { queue: queue, consumer_tag: "c", no_ack: self.rarely(), exclusive })
            }
            22 => {
                self.consumed.remove(&place);
                method!(Basic basic::Cancel { consumer_tag: "c" })
            }
            23 | 24 if is_free => {
                method!(Basic basic::Qos { prefetch_count: self.random.u16(..3) })
            }
            25 | 26 => method!(Basic basic::Ack { delivery_tag, multiple }),
            27 | 28 => method!(Basic basic::Nack { delivery_tag, multiple, requeue }),
            29 => method!(Basic basic::Reject { delivery_tag, requeue }),
            30 => method!(Basic basic::Recover { requeue: !self.rarely() }),
            31 if self.rarely() || self.rarely() => self.pick(&[
                method!(Channel channel::Open {}),
                method!(Channel channel::Flow { active: false }),
                method!(Basic basic::Consume { queue: "amq.rabbitmq.reply-to", consumer_tag: "c" }),
                method!(Queue queue::Purge { queue: "" }),
            ]),
            _ => return self.publish(place),
        };
        Step { place, method, content: None }
    }
}

/// Waits until both have said the same, and then nothing more for a moment.
fn agree(brokers: &mut [Broker; 2]) -> Result<()> {
    let (began, mut agreements) = (Instant::now(), 0);
    while agreements < 2 {
        std::thread::sleep(Duration::from_millis(2));
        brokers.iter_mut().try_for_each(Broker::listen)?;
        let [gateway, rabbitmq] = [&brokers[0].heard, &brokers[1].heard];
        agreements = if gateway == rabbitmq { agreements + 1 } else { 0 };
        ensure!(
            began.elapsed() < Duration::from_secs(2),
            "the gateway: {gateway:?}\nRabbitMQ: {rabbitmq:?}"
        );
    }
    Ok(())
}

/// Returns how many methods, closures and deliveries they agreed on.
fn play(seed: u64, addresses: [SocketAddr; 2], steps: &mut Vec<Step>) -> Result<[usize; 3]> {
    let mut brokers = [Broker::connect(addresses[0])?, Broker::connect(addresses[1])?];
    let (random, prefix) = (Rng::with_seed(seed), format!("{seed}."));
    let (mut generator, mut closures) = (
        Generator {
            random,
            prefix,
            consumed: BTreeMap::new(),
            delivered: BTreeMap::new(),
            published: 0,
        },
        0,
    );
    let mut deliveries = 0;
    for number in 0..STEPS {
        let step = generator.step(number);
        steps.push(step.clone());
        brokers.iter_mut().try_for_each(|broker| broker.send(step.clone()))?;
        // RabbitMQ requeues what a failed channel held only when its client has answered the close.
        for place in &brokers[0].closed & &brokers[1].closed {
            generator.delivered.retain(|&it, _| it != place && (it.0, 0) != place);
            generator.consumed.retain(|&it, _| it != place && (it.0, 0) != place);
            brokers.iter_mut().try_for_each(|broker| broker.reopen(place))?;
            closures += 1;
        }
        agree(&mut brokers)?;
        for (place, tag) in brokers[0].tags.drain(..) {
            generator.delivered.entry(place).or_default().push(tag);
            deliveries += 1;
        }
        brokers.iter_mut().for_each(|broker| broker.heard.clear());
    }
    Ok([STEPS, closures, deliveries])
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs RabbitMQ; `cargo xtask integration rabbitmq` runs it"]
async fn the_gateway_answers_as_rabbitmq_does() -> Result<()> {
    let seeds = std::env::var("DOTROUTE_SEEDS").unwrap_or_else(|_| "0..50".to_owned());
    let (first, end) = seeds.split_once("..").context("write DOTROUTE_SEEDS as FIRST..END")?;
    let (rabbitmq, mut sites) = (RabbitMq::start()?, Vec::new());
    for backend in [Backend::Memory, Backend::File, Backend::Hub, Backend::Redis] {
        sites.push(Site::on(backend).await?);
    }
    let (mut agreed, mut differing) = ([0; 3], Vec::new());
    for seed in first.parse()?..end.parse()? {
        let (gateway, mut steps) =
            (sites[seed as usize % sites.len()].gateway.address(), Vec::new());
        match play(seed, [gateway, rabbitmq.address], &mut steps) {
            Ok(counts) => agreed = [0, 1, 2].map(|index| agreed[index] + counts[index]),
            Err(difference) => {
                steps.iter().for_each(|step| println!("{:?} {:?}", step.place, step.method));
                println!("seed {seed} differs after that: {difference:#}\n");
                differing.push(seed);
            }
        }
    }
    let [methods, closures, deliveries] = agreed;
    println!(
        "they agreed on {methods} methods, with {closures} closures and {deliveries} deliveries"
    );
    ensure!(differing.is_empty(), "these seeds differ: {differing:?}");
    Ok(())
}
