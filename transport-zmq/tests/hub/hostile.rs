//! Peers that break the rules, against a hub in a process with a memory cap.

use std::{fs, future::pending, time::Duration};

use anyhow::{Context, Result};
use dotroute_testkit::{eventually, in_time};
use futures::{FutureExt, StreamExt, future::try_join_all};
use serde_json::{Value, json};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

use crate::{
    ANY_PORT,
    child::{self, Child},
    connect, local_hub, location,
};

const TEST: &str = "hostile::each_is_disconnected_and_nobody_else_notices";
const MIB: usize = 1024 * 1024;
// The flags of a frame.
const LAST: u8 = 0;
const MORE: u8 = 1;
const COMMAND: u8 = 4;

async fn run_hub() -> Result<()> {
    tracing_subscriber::fmt().init();
    let hub = local_hub().plain_in(ANY_PORT).plain_out(ANY_PORT).patience(Duration::from_secs(5));
    let hub = hub.start().await?;
    let ports = [Some(hub.url()), hub.plain_in(), hub.plain_out()].map(Option::unwrap_or_default);
    println!("listening at {}", ports.join(" "));
    pending().await
}

fn header(flags: u8, length: u64) -> Vec<u8> {
    [[flags | 2].as_slice(), &length.to_be_bytes()].concat()
}

fn frame(flags: u8, body: &[u8]) -> Vec<u8> {
    [&header(flags, body.len() as u64), body].concat()
}

fn handshake(socket_type: &str) -> Vec<u8> {
    let mut greeting = b"\xff\0\0\0\0\0\0\0\0\x7f\x03\x01NULL".to_vec();
    greeting.resize(64, 0);
    let mut ready = b"\x05READY\x0bSocket-Type\0\0\0".to_vec();
    ready.push(socket_type.len() as u8);
    ready.extend(socket_type.bytes());
    [greeting, frame(COMMAND, &ready)].concat()
}

fn packed(value: Value) -> Result<Vec<u8>> {
    Ok(frame(LAST, &rmp_serde::to_vec(&value)?))
}

/// What a client sends to be admitted, followed by `rest`.
fn admitted(client: &str, rest: &[u8]) -> Result<Vec<u8>> {
    let hello = json!({
        "protocol": 1, "client": client, "exchange": "default",
        "liveness_ms": 600_000, "timeout_ms": 1_000,
    });
    Ok([&handshake("DEALER"), &packed(hello)?, rest].concat())
}

/// A peer that sends `opening`, then `refrain` for as long as it can, and reads nothing meanwhile.
struct Attack {
    url: String,
    opening: Vec<u8>,
    refrain: Vec<u8>,
    /// What the hub is to log.
    reason: &'static str,
}

impl Attack {
    fn new(url: &str, opening: Vec<u8>, reason: &'static str) -> Self {
        Self { url: url.to_owned(), opening, refrain: Vec::new(), reason }
    }

    fn then_for_ever(self, refrain: &[u8]) -> Self {
        Self { refrain: refrain.repeat(4_096), ..self }
    }

    async fn is_repelled_by(&self, hub: &Child) -> Result<()> {
        let mut stream = TcpStream::connect(location(&self.url)).await?;
        let origin = format!("origin=\"{}\"", stream.local_addr()?);
        let until_closed = async {
            stream.write_all(&self.opening).await?;
            while !self.refrain.is_empty() {
                stream.write_all(&self.refrain).await?;
            }
            stream.read_to_end(&mut Vec::new()).await
        };
        // A reset and an end of file both mean that the hub hung up.
        drop(in_time(self.reason, until_closed).await?);
        let tells_why = |line: &String| line.contains(&origin) && line.contains(self.reason);
        let logged = eventually(self.reason, async || Ok(hub.lines().iter().any(tells_why))).await;
        logged.with_context(|| format!("for {origin}, the log is {:#?}", hub.lines()))
    }
}

fn attacks_on_any_port(url: &str, socket_type: &str) -> [Attack; 6] {
    let greeted = |rest: Vec<u8>| [handshake(socket_type), rest].concat();
    let noise = (0..4_096_u32).map(|n| (n.wrapping_mul(2_654_435_761) >> 13) as u8).collect();
    [
        Attack::new(url, b"GET / HTTP/1.1\r\n\r\n".into(), "does not speak ZeroMQ"),
        Attack::new(url, noise, "does not speak ZeroMQ"),
        Attack::new(url, Vec::new(), "too slow to greet"),
        Attack::new(url, handshake("REQ"), "only sockets of the types"),
        Attack::new(url, greeted(header(LAST, 1 << 40)), "frame of 1099511627776 bytes"),
        Attack::new(url, greeted(Vec::new()), "message of more than").then_for_ever(&[MORE, 0]),
    ]
}

fn attacks_on_clients_port(url: &str) -> Result<[Attack; 6]> {
    let stats = packed(json!([1, {"inspect": "stats"}]))?;
    let stranger = |rest: Vec<u8>| [handshake("DEALER"), rest].concat();
    Ok([
        Attack::new(url, stranger(Vec::new()), "too slow to say hello"),
        Attack::new(url, stranger(header(LAST, MIB as u64)), "the limit is 4096"),
        Attack::new(url, admitted("a", &header(LAST, 1 << 40))?, "the limit is 25165824"),
        Attack::new(url, admitted("b", &header(LAST, 20 << 20))?, "too slow to finish"),
        Attack::new(url, admitted("d", &[])?, "not follow the protocol").then_for_ever(&[LAST, 0]),
        Attack::new(url, admitted("e", &[])?, "too slow to read").then_for_ever(&stats),
    ])
}

/// A list of 16 MiB that would take 192 MiB once decoded.
fn swelling_list(url: &str) -> Result<Attack> {
    let mut request = b"\x92\x01\x81\xa7inspect\x81\xa5depth\xdd\x00\x80\x00\x00".to_vec();
    request.extend(b"\xa1q".repeat(8 * MIB));
    Ok(Attack::new(url, admitted("c", &frame(LAST, &request))?, "over 524288 values"))
}

fn resident_bytes(hub: &Child) -> Result<usize> {
    let status = fs::read_to_string(format!("/proc/{}/status", hub.process.id()))?;
    let line = status.lines().find_map(|line| line.strip_prefix("VmRSS:")).context("no VmRSS")?;
    Ok(line.trim_end_matches("kB").trim().parse::<usize>()? * 1024)
}

#[tokio::test]
#[ignore = "waits out real timeouts"]
async fn each_is_disconnected_and_nobody_else_notices() -> Result<()> {
    if child::role().is_some() {
        return run_hub().await;
    }
    let hub = Child::playing(TEST, "hub")?;
    let urls = hub.says("listening at ").await?;
    let [clients, plain_in, plain_out] = urls.split(' ').collect::<Vec<_>>()[..] else {
        anyhow::bail!("the hub listens at {urls}");
    };
    let mut attacks = Vec::from(attacks_on_clients_port(clients)?);
    for (url, socket_type) in [(clients, "DEALER"), (plain_in, "PUB"), (plain_out, "SUB")] {
        attacks.extend(attacks_on_any_port(url, socket_type));
    }
    let one_frame = [handshake("PUB"), frame(LAST, b"topic payload")].concat();
    attacks.push(Attack::new(plain_in, one_frame, "one frame in place of"));
    let prefixes = (0..2_000).flat_map(|n| frame(LAST, format!("\x01{n}").as_bytes()));
    let subscriptions = handshake("SUB").into_iter().chain(prefixes).collect();
    attacks.push(Attack::new(plain_out, subscriptions, "more than 1,024 subscriptions"));

    let bystander = connect(clients).await?;
    let mut events = bystander.events();
    let mut numbers = bystander.subscribe("number").stream::<u64>().await?;
    let mut echoed = 0_u64;
    let mut echo = async || {
        bystander.publish("number", &echoed).await?;
        let number = in_time("an echo", numbers.next()).await?.context("the stream ended")??;
        assert_eq!((*number.body(), number.deliveries()), (echoed, 1));
        number.ack();
        echoed += 1;
        anyhow::Ok(())
    };
    echo().await?;
    let before = resident_bytes(&hub)?;
    let mut siege = Box::pin(async {
        // Alone, because a busy debug build takes so long over it that other handshakes time out.
        swelling_list(clients)?.is_repelled_by(&hub).await?;
        try_join_all(attacks.iter().map(|attack| attack.is_repelled_by(&hub))).await
    });
    while tokio::time::timeout(Duration::from_millis(20), &mut siege)
        .await
        .ok()
        .transpose()?
        .is_none()
    {
        echo().await?;
    }
    echo().await?;

    let news = events.next().now_or_never();
    assert!(news.is_none(), "{news:?}");
    let grown = resident_bytes(&hub)?.saturating_sub(before);
    assert!(grown < 24 * MIB, "the hub grew by {grown} bytes");
    Ok(())
}

/// Sends `bytes`, and returns the open connection once the hub has said `text` on it.
async fn hear_back(url: &str, bytes: &[u8], text: &str) -> Result<TcpStream> {
    let mut stream = TcpStream::connect(location(url)).await?;
    stream.write_all(bytes).await?;
    let mut heard = Vec::new();
    while !String::from_utf8_lossy(&heard).contains(text) {
        let count = in_time(text, stream.read_buf(&mut heard)).await??;
        anyhow::ensure!(count > 0, "the hub hung up without saying {text:?}");
    }
    Ok(stream)
}

#[tokio::test]
async fn a_client_that_breaks_the_protocol_is_told_how() -> Result<()> {
    let hub = local_hub().start().await?;
    let misspelt = admitted("a", &packed(json!([1, {"inspekt": "stats"}]))?)?;
    hear_back(&hub.url(), &misspelt, "unknown variant `inspekt`").await?;
    hear_back(&hub.url(), &admitted("b", &header(LAST, 1 << 30))?, "the limit is 25165824").await?;
    Ok(())
}

#[tokio::test]
async fn a_request_of_a_later_version_is_unsupported_and_the_connection_stays() -> Result<()> {
    let hub = local_hub().start().await?;
    let known = packed(json!([2, {"inspect": "stats"}]))?;
    let publish = json!({"publish": {"sequence": 2, "messages": [], "follows": 1}});
    let later = [json!({"teleport": [1]}), json!({"inspect": "mood"}), publish];
    for (client, request) in later.into_iter().enumerate() {
        let opening = admitted(&client.to_string(), &packed(json!([1, request]))?)?;
        let mut stream = hear_back(&hub.url(), &opening, "unsupported").await?;
        stream.write_all(&known).await?;
        let mut heard = Vec::new();
        while !String::from_utf8_lossy(&heard).contains("other_topics") {
            let count = in_time("the stats", stream.read_buf(&mut heard)).await??;
            anyhow::ensure!(count > 0, "the hub hung up after {request}");
        }
    }
    Ok(())
}

#[tokio::test]
async fn a_client_that_waits_for_the_hubs_buffers_keeps_its_session() -> Result<()> {
    let liveness = Duration::from_secs(2);
    let hub = local_hub().patience(Duration::from_secs(600)).start().await?;
    let mut uploads = Vec::new();
    for client in ["a", "b", "c", "d", "e", "f", "g", "h"] {
        let unfinished = admitted(client, &header(LAST, 16 * MIB as u64 - 9))?;
        uploads.push(hear_back(&hub.url(), &unfinished, "welcome").await?);
    }
    let bus = connect(&format!("{}?liveness={liveness:?}", hub.url())).await?;
    let mut events = bus.events();
    let mut publish = Box::pin(bus.publish("large", vec![0; MIB]).into_future());
    let early = tokio::time::timeout(liveness * 3 / 2, &mut publish).await;
    assert!(early.is_err(), "the uploads left room: {early:?}");
    drop(uploads);
    publish.await?;
    while let Some(Some(event)) = events.next().now_or_never() {
        assert!(!matches!(event, dotroute_zmq::Event::Lapsed { .. }), "the session lapsed");
    }
    Ok(())
}
