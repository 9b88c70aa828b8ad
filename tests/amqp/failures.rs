//! Killed gateways, lost and full backends, clients that break the rules, and who may log in.

use std::{
    collections::BTreeSet,
    io::{Read, Write},
    net::{SocketAddr, TcpStream},
};

use amq_protocol::{
    protocol::{AMQPClass, BasicProperties, basic, connection},
    types::FieldTable,
};
use anyhow::Result;
use dotroute::Hub;
use dotroute_testkit::eventually;

use crate::{
    client::{Client, method},
    site::{Backend, Site, command, gateway_on, spawn},
};

fn confirmed_through(method: &AMQPClass) -> Option<u64> {
    match method {
        AMQPClass::Basic(basic::AMQPMethod::Ack(ack)) => Some(ack.delivery_tag),
        _ => None,
    }
}

/// Publishes while a consumer holds messages, and kills the gateway amid that. Returns what was confirmed.
fn publish_until_killed(url: &str, round: u64) -> Result<Vec<String>> {
    let (mut gateway, address) = spawn(url, &[])?;
    let (mut publisher, mut holder) = (Client::open(address)?, Client::open(address)?);
    publisher.declare("jobs", FieldTable::default())?;
    holder.call(method!(Basic basic::Qos { prefetch_count: 20_u16 }))?;
    holder.call(method!(Basic basic::Consume { queue: "jobs" }))?;
    let (body, mut confirmed) = (|number| format!("{round}-{number}"), 0);
    for number in 1..=300 {
        let publish = method!(Basic basic::Publish { routing_key: "jobs" });
        publisher.send_message(1, publish, BasicProperties::default(), &body(number))?;
        while number - confirmed > 100 {
            confirmed = confirmed_through(&publisher.next()?.method).unwrap();
        }
    }
    holder.next()?;
    gateway.kill()?;
    while let Ok(late) = publisher.next() {
        confirmed = confirmed_through(&late.method).unwrap();
    }
    Ok((1..=confirmed).map(body).collect())
}

fn receives_all(mut consumer: Client, confirmed: Vec<String>) -> Result<()> {
    let (mut missing, mut marked) = (BTreeSet::from_iter(confirmed), 0);
    assert!(missing.len() >= 600);
    consumer.call(method!(Basic basic::Consume { queue: "jobs", no_ack: true }))?;
    while !missing.is_empty() {
        let message = consumer.next()?;
        missing.remove(&message.body);
        marked += u32::from(
            matches!(message.method, AMQPClass::Basic(basic::AMQPMethod::Deliver(it)) if it.redelivered),
        );
    }
    assert!(marked > 0, "what the killed gateway held was not marked");
    Ok(())
}

#[tokio::test]
async fn a_killed_gateway_on_a_file_loses_nothing_that_was_confirmed() -> Result<()> {
    let (url, _directory) = Backend::File.start().await?;
    let confirmed =
        (0..3).map(|round| publish_until_killed(&url, round)).collect::<Result<Vec<_>>>()?;
    let (_gateway, address) = spawn(&url, &[])?;
    receives_all(Client::open(address)?, confirmed.concat())
}

#[tokio::test]
#[ignore = "needs a Redis server"]
async fn nor_does_one_of_two_on_redis() -> Result<()> {
    let (url, _server) = Backend::Redis.start().await?;
    let ((_survivor, address), url) = (spawn(&url, &[])?, format!("{url}?liveness=3s"));
    let consumer = Client::open(address)?;
    let confirmed =
        (0..3).map(|round| publish_until_killed(&url, round)).collect::<Result<Vec<_>>>()?;
    receives_all(consumer, confirmed.concat())
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn lost_state_and_a_shutdown_close_connections_with_320() -> Result<()> {
    let hub = Hub::builder().listen("127.0.0.1:0").start().await?;
    let (url, gateway) = (hub.url(), gateway_on(&hub.url()).await?);
    let mut client = Client::open(gateway.address())?;
    hub.shutdown().await;
    let _hub = Hub::builder().listen(url.trim_start_matches("zmq://")).start().await?;
    assert_eq!(client.next()?.closure().map(|it| it.0), Some(320));

    let (mut client, bus) = (Client::open(gateway.address())?, dotroute::connect(&url).await?);
    client.declare("jobs", FieldTable::default())?;
    client.publish("", "jobs", "x")?;
    client.call(method!(Basic basic::Get { queue: "jobs" }))?;
    let stopping = tokio::spawn(gateway.shutdown());
    assert_eq!(
        client.next()?.closure(),
        Some((320, "CONNECTION_FORCED - the gateway is shutting down"))
    );
    drop(client);
    stopping.await??;
    assert_eq!(bus.peek("jobs", 9).await?[0].deliveries(), 1);
    Ok(())
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_full_backend_blocks_a_publisher_until_it_is_drained() -> Result<()> {
    let hub = Hub::builder().listen("127.0.0.1:0").max_memory(4 << 20).start().await?;
    let gateway = gateway_on(&hub.url()).await?;
    let (mut publisher, body) = (Client::open(gateway.address())?, "x".repeat(500_000));
    publisher.declare("jobs", FieldTable::default())?;
    let mut stored = 0;
    while confirmed_through(&publisher.publish("", "jobs", &body)?.method).is_some() {
        stored += 1;
    }
    let taken = Client::open(gateway.address())?.drain("jobs")?.len();
    assert!(matches!(
        publisher.next()?.method,
        AMQPClass::Connection(connection::AMQPMethod::Unblocked(_))
    ));
    assert_eq!(confirmed_through(&publisher.next()?.method), Some(stored as u64 + 1));
    assert_eq!(taken + publisher.drain("jobs")?.len(), stored + 1);
    Ok(())
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_bad_client_costs_only_its_own_connection() -> Result<()> {
    let site = Site::on(Backend::Memory).await?;
    let mut bystander = site.client()?;
    let nested = (0..100).fold(vec![0; 4], |inner, _| {
        [&(inner.len() as u32 + 3).to_be_bytes()[..], b"\x01kF", &inner].concat()
    });
    let declare = [&b"\0\x32\0\x0a\0\0\x01q\0"[..], &nested].concat();
    let deep =
        [&b"\x01\0\x01"[..], &(declare.len() as u32).to_be_bytes(), &declare, b"\xce"].concat();
    for frame in [
        &b"\x01\0\x01\0\0\0\x01?\xce"[..],
        b"\x08\0\0\0\0\0\0?",
        b"\x03\0\x01\x7f\xff\xff\xff",
        &deep,
    ] {
        let mut client = site.client()?;
        client.socket.write_all(frame)?;
        assert_eq!(client.next()?.closure().map(|it| it.0), Some(501));
    }

    let (mut stranger, mut answer) = (TcpStream::connect(site.gateway.address())?, [0; 8]);
    stranger.write_all(b"GET / HTTP/1.1\r\n\r\n")?;
    stranger.read_exact(&mut answer)?;
    assert_eq!(&answer, b"AMQP\0\0\x09\x01");

    let (mut silent, _) = Client::log_in(site.gateway.address(), "guest:guest", "/", 1)?;
    assert_eq!(silent.next().unwrap_err().to_string(), "the server hung up");
    bystander.declare("jobs", FieldTable::default()).map(drop)
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_client_that_never_reads_leaves_its_backlog_in_the_queue() -> Result<()> {
    let site = Site::on(Backend::Memory).await?;
    let (mut publisher, mut idler) = (site.client()?, site.client()?);
    publisher.declare("jobs", FieldTable::default())?;
    idler.call(method!(Basic basic::Consume { queue: "jobs" }))?;
    for _ in 0..60 {
        site.bus.publish("", vec![0; 1 << 20]).to_queue("jobs").await?;
    }
    assert_eq!(
        publisher.call(method!(Basic basic::Get { queue: "jobs", no_ack: true }))?.body.len(),
        1 << 20
    );
    assert!(site.bus.queue_stats("jobs").await?.ready >= 40);
    drop(idler);
    eventually("all to be back", async || Ok(site.bus.queue_stats("jobs").await?.ready == 59)).await
}

#[test]
fn users_replace_guest_and_virtual_hosts_are_apart() -> Result<()> {
    let (_gateway, address) =
        spawn("mem://?exchange=main", &["--user", "app:secret\r\nops:other\n"])?;
    let log_in = |address: SocketAddr, login, host| Client::log_in(address, login, host, 0);
    for wrong in ["guest:guest", "app:other", "app:"] {
        assert_eq!(log_in(address, wrong, "/")?.1.closure().map(|it| it.0), Some(403));
    }
    let mut clients = Vec::new();
    for (login, host) in [("app:secret", "a&b"), ("ops:other", "a&b"), ("ops:other", "/")] {
        let (mut client, _) = log_in(address, login, host)?;
        client.open_channel(1)?;
        clients.push(client.declare("jobs", FieldTable::default())?);
        client.publish("", "jobs", "x")?;
    }
    assert_eq!(clients, [0, 1, 0]);
    Ok(())
}

#[test]
fn a_start_that_cannot_work_names_its_cause() -> Result<()> {
    for (arguments, cause) in [
        ("--listen 0.0.0.0:0", "could log in as guest"),
        ("--listen 127.0.0.1", "choose another ADDRESS:PORT"),
        ("--listen 127.0.0.1:0 --user hunter2", "NAME:PASSWORD"),
        ("--listen 127.0.0.1:0 --tls-cert Cargo.toml --tls-key Cargo.toml", "TLS certificate"),
    ] {
        let output = command("mem://").args(arguments.split(' ')).output()?;
        let said = String::from_utf8(output.stderr)?;
        assert!(
            output.status.code() == Some(1) && said.contains(cause) && !said.contains("hunter2"),
            "{said}"
        );
    }
    Ok(())
}
