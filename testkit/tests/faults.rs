//! The scenarios prove nothing unless the faults are real.

use std::{
    io,
    net::{Ipv4Addr, SocketAddr},
    process::{Command, Stdio},
    time::Duration,
};

use anyhow::{Context, Result};
use dotroute_testkit::{Process, Proxy, RedisServer, Server, eventually, in_time};
use rustix::process::{Pid, test_kill_process};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
    time::timeout,
};

/// How long to listen for what must not come.
const QUIET: Duration = Duration::from_millis(200);

async fn proxied() -> Result<(Proxy, TcpListener)> {
    let server = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
    Ok((Proxy::start(server.local_addr()?).await?, server))
}

/// The client's end and the server's.
async fn connect(proxy: &Proxy, server: &TcpListener) -> Result<(TcpStream, TcpStream)> {
    let client = TcpStream::connect(proxy.address()).await?;
    Ok((client, in_time("a connection", server.accept()).await??.0))
}

/// The next byte, or `None` if the connection was closed.
async fn read_byte(stream: &mut TcpStream) -> Result<Option<u8>> {
    Ok(in_time("a byte or a close", stream.read_u8()).await?.ok())
}

async fn is_quiet(stream: &mut TcpStream) -> bool {
    timeout(QUIET, stream.read_u8()).await.is_err()
}

#[tokio::test]
async fn a_cut_closes_both_ends_and_spares_later_connections() -> Result<()> {
    let (proxy, server) = proxied().await?;
    let (mut near, mut far) = connect(&proxy, &server).await?;
    proxy.cut();
    assert_eq!((read_byte(&mut near).await?, read_byte(&mut far).await?), (None, None));

    let (mut near, mut far) = connect(&proxy, &server).await?;
    near.write_u8(1).await?;
    far.write_u8(2).await?;
    assert_eq!((read_byte(&mut far).await?, read_byte(&mut near).await?), (Some(1), Some(2)));
    Ok(())
}

#[tokio::test]
async fn refused_connections_are_counted_and_never_reach_the_server() -> Result<()> {
    let (proxy, server) = proxied().await?;
    proxy.refuse();
    for _ in 0..3 {
        assert_eq!(read_byte(&mut TcpStream::connect(proxy.address()).await?).await?, None);
    }
    assert!(timeout(QUIET, server.accept()).await.is_err());
    assert_eq!(proxy.connections(), 3);
    Ok(())
}

#[tokio::test]
async fn silence_holds_back_bytes_closes_and_new_connections_until_healed() -> Result<()> {
    let (proxy, server) = proxied().await?;
    let (mut near, mut far) = connect(&proxy, &server).await?;
    proxy.silence();
    far.write_u8(1).await?;
    near.shutdown().await?;
    let mut newcomer = TcpStream::connect(proxy.address()).await?;
    assert!(is_quiet(&mut near).await && is_quiet(&mut far).await && is_quiet(&mut newcomer).await);
    assert!(timeout(QUIET, server.accept()).await.is_err());

    proxy.heal();
    assert_eq!((read_byte(&mut near).await?, read_byte(&mut far).await?), (Some(1), None));
    in_time("the newcomer", server.accept()).await??;
    Ok(())
}

#[tokio::test]
async fn stranding_silences_only_old_connections() -> Result<()> {
    let (proxy, server) = proxied().await?;
    let (mut old_near, mut old_far) = connect(&proxy, &server).await?;
    proxy.strand();
    let (mut near, mut far) = connect(&proxy, &server).await?;
    old_near.write_u8(1).await?;
    near.write_u8(2).await?;
    assert_eq!(read_byte(&mut far).await?, Some(2));
    assert!(is_quiet(&mut old_far).await);
    Ok(())
}

#[tokio::test]
async fn a_connection_that_lost_a_reply_passes_requests_until_healing_closes_it() -> Result<()> {
    let (proxy, server) = proxied().await?;
    let (mut near, mut far) = connect(&proxy, &server).await?;
    proxy.lose_replies();
    far.write_u8(1).await?;
    assert!(is_quiet(&mut near).await);
    near.write_u8(2).await?;
    assert_eq!(read_byte(&mut far).await?, Some(2));

    proxy.heal();
    assert_eq!(read_byte(&mut near).await?, None);
    Ok(())
}

#[tokio::test]
async fn a_frozen_process_does_nothing_until_it_is_thawed() -> Result<()> {
    // It would end as soon as its input does.
    let (input, writer) = io::pipe()?;
    let mut process = Process::spawn(Command::new("cat").stdin(input))?;
    process.freeze()?;
    drop(writer);
    tokio::time::sleep(QUIET).await;
    assert_eq!(process.ended()?, None);

    process.thaw()?;
    eventually("the process to end", async || Ok(process.ended()?.is_some())).await?;
    assert!(process.freeze().is_err());
    Ok(())
}

#[test]
fn a_dropped_process_is_killed_and_reaped_even_if_frozen() -> Result<()> {
    let mut process = Process::spawn(Command::new("cat").stdin(Stdio::piped()))?;
    let id = Pid::from_raw(process.id().try_into()?).context("the id is 0")?;
    process.freeze()?;
    assert!(test_kill_process(id).is_ok());
    drop(process);
    assert!(test_kill_process(id).is_err());
    Ok(())
}

async fn increment(redis: SocketAddr) -> Result<String> {
    let mut stream = TcpStream::connect(redis).await?;
    stream.write_all(b"INCR counter\r\nQUIT\r\n").await?;
    let mut replies = String::new();
    in_time("the replies", stream.read_to_string(&mut replies)).await??;
    Ok(replies.lines().take(1).collect())
}

#[tokio::test]
#[ignore = "needs a Redis server on the PATH; run it with --include-ignored"]
async fn redis_restarts_with_or_without_its_data_and_leaves_nothing() -> Result<()> {
    let mut redis = RedisServer::start(&["--appendonly", "yes", "--appendfsync", "always"])?;
    let (address, directory) = (redis.address(), redis.directory().to_owned());
    assert_eq!(increment(address).await?, ":1");
    redis.restart()?;
    assert_eq!(increment(address).await?, ":2");
    redis.restart_empty().await?;
    assert_eq!(increment(address).await?, ":1");
    drop(redis);
    assert!(!directory.exists());

    let refusal = RedisServer::start(&["--no-such-option", "1"]).unwrap_err().to_string();
    assert!(refusal.contains("no-such-option"), "{refusal}");
    Ok(())
}
