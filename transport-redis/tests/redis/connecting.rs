//! Logins, and servers that will not do.

use std::{io::Write, net::Ipv4Addr, sync::Arc};

use anyhow::{Context, Result};
use dotroute_redis::{Error, ErrorKind, Message, RedisTransport};
use dotroute_testkit::{Proxy, Server, in_time};
use futures::StreamExt;
use parking_lot::Mutex;
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    net::TcpListener,
};
use tracing::instrument::WithSubscriber;

use crate::site::{JOB, JOBS, Site, connect};

pub(crate) const SECRET: &str = "hunter2";
pub(crate) const MANUAL: &str = include_str!("../../../docs/redis.md");
pub(crate) const PRODUCTION_MANUAL: &str = include_str!("../../../docs/redis-production.md");

/// The words of the command with which a page of the manual sets up `user`.
pub(crate) fn acl_rule<'a>(page: &'a str, user: &str) -> Result<Vec<&'a str>> {
    let start = page.find(&format!("ACL SETUSER {user} ")).context("the page has no such ACL")?;
    let words = page[start..].split_whitespace().take_while(|&word| word != "```");
    let words = words.filter(|&word| word != "\\").map(|word| word.trim_matches('\''));
    Ok(words.map(|word| if word == ">PASSWORD" { ">hunter2" } else { word }).collect())
}

/// Checks the refusal's kind and cause, and that it keeps the secret.
pub(crate) async fn assert_refused(url: &str, kind: ErrorKind, cause: &str) -> Result<()> {
    let error: Error = in_time("a refusal", connect(url)).await?.err().context("it connected")?;
    let text = format!("{error:?}");
    assert!(error.kind() == kind && text.contains(cause) && !text.contains(SECRET), "{text}");
    Ok(())
}

/// Uses most of what the scripts can do.
pub(crate) async fn exercise(url: &str) -> Result<()> {
    let bus = connect(url).await?;
    let mut jobs = bus.queue(JOBS).bind(JOB).stream::<u32>().await?;
    bus.subscribe("#").handle(|_: Message| async { Ok(()) }).await?;
    bus.publish(JOB, &1).await?;
    in_time("a delivery", jobs.next()).await?.context("no delivery")??.reject("no");
    bus.idle().await?;
    assert_eq!(bus.dead_letters(JOBS).redrive_all().await?, 1);
    in_time("the redriven one", jobs.next()).await?.context("no delivery")??.ack();
    bus.idle().await?;
    assert_eq!(bus.stats().await?.published(), 1);
    assert!(bus.shutdown(std::time::Duration::from_secs(20)).await?.is_clean());
    Ok(())
}

#[derive(Clone, Default)]
struct Log(Arc<Mutex<Vec<u8>>>);

impl Write for Log {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        Write::write(&mut *self.0.lock(), bytes)
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

async fn log_of_connecting(url: &str) -> Result<String> {
    let log = Log::default();
    let writer = log.clone();
    let subscriber = tracing_subscriber::fmt().with_writer(move || writer.clone()).finish();
    RedisTransport::connect(url).with_subscriber(subscriber).await?;
    Ok(String::from_utf8(log.0.lock().clone())?)
}

#[tokio::test]
#[ignore = "needs Redis: run `cargo xtask integration redis`"]
async fn a_password_a_database_and_a_socket_are_used() -> Result<()> {
    let site = Site::start(&["--requirepass", "p@ss/word", "--unixsocket", "redis.sock"])?;
    let (address, socket) = (site.server.address(), site.server.directory().join("redis.sock"));
    exercise(&format!("redis://:p%40ss%2Fword@{address}/3")).await?;
    // Its counts would show the first one's publish, were it in the same database.
    exercise(&format!("redis+unix://{}?pass=p%40ss/word&db=4", socket.display())).await?;

    assert_refused(&format!("redis://{address}"), ErrorKind::Unauthorized, "needs a password")
        .await?;
    let wrong = format!("redis://:{SECRET}@{address}");
    assert_refused(&wrong, ErrorKind::Unauthorized, "refused the user name or password").await?;
    let beyond = format!("redis://:p%40ss%2Fword@{address}/99");
    assert_refused(&beyond, ErrorKind::Backend, "DB index is out of range").await
}

#[tokio::test]
#[ignore = "needs Redis: run `cargo xtask integration redis`"]
async fn the_manuals_acl_is_enough_and_a_missing_right_is_named() -> Result<()> {
    let site = Site::start(&[])?;
    site.tell(&acl_rule(MANUAL, "dotroute")?)?;
    let url = format!("redis://dotroute:{SECRET}@{}", site.server.address());
    exercise(&url).await?;
    assert_eq!(log_of_connecting(&url).await?, "");

    site.tell(&["ACL", "SETUSER", "dotroute", "resetchannels", "-info"])?;
    assert!(log_of_connecting(&url).await?.contains("may not subscribe"));
    exercise(&format!("{url}?exchange=polled")).await?;

    site.tell(&["ACL", "SETUSER", "dotroute", "-xdel", "-zrem"])?;
    assert_refused(&url, ErrorKind::Unauthorized, "may not run XDEL, ZREM").await?;
    site.tell(&["ACL", "SETUSER", "dotroute", "+@all", "resetkeys"])?;
    assert_refused(&url, ErrorKind::Unauthorized, "key").await
}

#[tokio::test]
#[ignore = "needs Redis: run `cargo xtask integration redis`"]
async fn an_evicting_memory_policy_is_warned_of() -> Result<()> {
    let site = Site::start(&["--maxmemory-policy", "volatile-lru"])?;
    let log = log_of_connecting(&site.url("")).await?;
    assert!(log.contains("WARN") && log.contains("maxmemory-policy volatile-lru"), "{log}");
    Ok(())
}

#[tokio::test]
#[ignore = "needs Redis: run `cargo xtask integration redis`"]
async fn a_server_that_cannot_hold_an_exchange_is_refused() -> Result<()> {
    let mut site = Site::start(&[])?;
    let meta = "dotroute:{default:0}:meta";
    site.tell(&["HSET", meta, "format", "3"])?;
    assert_refused(&site.url(""), ErrorKind::Unsupported, "stored in format 3").await?;
    assert_eq!(site.ask::<Vec<String>>(&["KEYS", "*"])?, [meta]);
    assert_eq!(site.ask::<Vec<String>>(&["HGETALL", meta])?, ["format", "3"]);

    let master = Proxy::start(site.server.address()).await?;
    master.refuse();
    site.tell(&["REPLICAOF", "127.0.0.1", &master.address().port().to_string()])?;
    assert_refused(&site.url("exchange=b"), ErrorKind::Disconnected, "read-only replica").await?;

    site.server.process().kill()?;
    let gone = format!("redis://:{SECRET}@{}", master.address());
    assert_refused(&gone, ErrorKind::Disconnected, &master.address().to_string()).await
}

/// Answers `HELLO` with `hello`, and every other command with OK.
async fn fake_server(hello: &'static str) -> Result<String> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
    let url = format!("redis://:{SECRET}@{}", listener.local_addr()?);
    tokio::spawn(async move {
        while let Ok((socket, _)) = listener.accept().await {
            tokio::spawn(async move {
                let mut lines = BufReader::new(socket).lines();
                while let Ok(Some(line)) = lines.next_line().await {
                    let answer = match line.as_str() {
                        "HELLO" => hello,
                        "CLIENT" => "+OK\r\n",
                        _ => "",
                    };
                    lines.get_mut().write_all(answer.as_bytes()).await?;
                }
                std::io::Result::Ok(())
            });
        }
    });
    Ok(url)
}

#[tokio::test]
async fn an_old_server_is_refused() -> Result<()> {
    let six = fake_server("%1\r\n$7\r\nversion\r\n$6\r\n6.2.14\r\n").await?;
    assert_refused(&six, ErrorKind::Unsupported, "version 6.2.14; use Redis 7.0").await?;
    for answer in [
        "-ERR unknown command `HELLO`, with args beginning with: `3`, `AUTH`, `hunter2`\r\n",
        "-ERR unknown command 'HELLO', with args beginning with: '3' 'AUTH' 'hunter2'\r\n",
    ] {
        assert_refused(&fake_server(answer).await?, ErrorKind::Unsupported, "use Redis 7.0")
            .await?;
    }
    Ok(())
}
