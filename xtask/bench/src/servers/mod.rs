//! Throwaway servers on free loopback ports. Each stops when it is dropped.

mod nats;

use std::{
    any::Any,
    io::{BufRead, BufReader},
    path::Path,
    process::{Command, Stdio},
};

use anyhow::{Context, Result};
use dotroute_testkit::{Process, RabbitMq, RedisCluster, RedisServer, Server as _};
use tokio::io::AsyncReadExt;

use crate::durability::Durability;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Kind {
    Redis,
    /// With `appendfsync always`.
    SyncedRedis,
    Cluster {
        masters: usize,
        shards: usize,
    },
    Hub,
    DurableHub(Durability),
    /// Only a directory.
    File(Durability),
    Nats,
    RabbitMq,
    /// One that no earlier trial has used.
    NewRabbitMq,
    /// In memory, or on a file.
    Gateway(Option<Durability>),
}

struct Server {
    url: String,
    /// Only where a trial looks at it.
    process: Option<u32>,
    /// Its processes, and then its directory.
    _parts: Box<dyn Any>,
}

#[derive(Default)]
pub(crate) struct Servers {
    current: Option<Server>,
    /// It takes seconds to start, so it serves all the rounds of a case. Its queues go with their
    /// consumers, so a trial leaves none behind.
    rabbitmq: Option<Server>,
}

impl Servers {
    /// Returns the URL of an empty one of this kind. A hub is
    /// a copy of `program`.
    pub(crate) fn prepare(&mut self, kind: Option<Kind>, program: &Path) -> Result<String> {
        let server = match kind {
            None => return Ok("mem://bench".to_owned()),
            Some(Kind::Redis) => self.current.insert(start_redis(&[])?),
            Some(Kind::SyncedRedis) => self.current.insert(start_redis(&[
                "--appendonly",
                "yes",
                "--appendfsync",
                "always",
            ])?),
            Some(Kind::Cluster { masters, shards }) => {
                self.current.insert(start_cluster(masters, shards)?)
            }
            Some(Kind::Hub) => self.current.insert(start_copy(program, "--hub", None)?),
            Some(Kind::DurableHub(it)) => {
                self.current.insert(start_copy(program, "--hub", Some(it))?)
            }
            Some(Kind::File(it)) => self.current.insert(make_directory(it)?),
            Some(Kind::Gateway(it)) => self.current.insert(start_copy(program, "--gateway", it)?),
            Some(Kind::NewRabbitMq) => self.current.insert(start_rabbitmq()?),
            Some(Kind::Nats) => self.current.insert(nats::start()?),
            Some(Kind::RabbitMq) => {
                let running = self.rabbitmq.take().map_or_else(start_rabbitmq, Ok)?;
                self.rabbitmq.insert(running)
            }
        };
        Ok(server.url.clone())
    }

    pub(crate) fn process(&self) -> Option<u32> {
        self.current.as_ref()?.process
    }

    pub(crate) fn stop_current(&mut self) {
        self.current = None;
    }

    pub(crate) fn stop(&mut self) {
        *self = Self::default();
    }
}

fn start_redis(arguments: &[&str]) -> Result<Server> {
    let mut redis = RedisServer::start(arguments)?;
    Ok(Server {
        url: format!("redis://{}", redis.address()),
        process: Some(redis.process().id()),
        _parts: Box::new(redis),
    })
}

/// Its URL names every master.
fn start_cluster(masters: usize, shards: usize) -> Result<Server> {
    let cluster = RedisCluster::without_replicas(masters, &[], &mut Ok)?;
    let hosts =
        Vec::from_iter(cluster.nodes.iter().map(|node| node.address().to_string())).join(",");
    let url = format!("redis+cluster://{hosts}?shards={shards}");
    Ok(Server { url, process: None, _parts: Box::new(cluster) })
}

fn make_directory(durability: Durability) -> Result<Server> {
    let directory = tempfile::tempdir()?;
    let url = format!("file://{}?sync={}", directory.path().display(), durability.sync());
    Ok(Server { url, process: None, _parts: Box::new(directory) })
}

fn start_rabbitmq() -> Result<Server> {
    let rabbitmq = RabbitMq::start()?;
    let (url, process) = (format!("amqp://{}/%2f", rabbitmq.address), Some(rabbitmq.process.id()));
    Ok(Server { url, process, _parts: Box::new(rabbitmq) })
}

/// Starts `program` as the server that `role` makes it.
fn start_copy(program: &Path, role: &str, durability: Option<Durability>) -> Result<Server> {
    let (mut command, directory) = (Command::new(program), tempfile::tempdir()?);
    command
        .current_dir(&directory)
        .args(durability.into_iter().flat_map(|it| ["--sync", it.sync()]));
    let mut copy = Process::spawn(command.arg(role).stdin(Stdio::piped()).stdout(Stdio::piped()))?;
    let mut lines = BufReader::new(copy.take_stdout().context("the server has no output")?).lines();
    Ok(Server {
        url: lines.next().context("the server did not start")??,
        process: Some(copy.id()),
        _parts: Box::new((copy, directory)),
    })
}

/// Runs a hub with default options, until standard input closes.
pub(crate) async fn serve_hub(sync: Option<&str>) -> Result<()> {
    let hub = dotroute::Hub::builder().listen("127.0.0.1:0");
    let hub = match sync {
        None => hub.start().await?,
        #[cfg(feature = "latest")]
        Some(sync) => hub.data(".").sync(sync.parse()?).start().await?,
        #[cfg(not(feature = "latest"))]
        Some(_) => anyhow::bail!("this build leaves it out"),
    };
    println!("{}", hub.url());
    tokio::io::stdin().read_to_end(&mut Vec::new()).await?;
    Ok(())
}

/// The same for a gateway.
#[cfg(feature = "latest")]
pub(crate) async fn serve_gateway(sync: Option<&str>) -> Result<()> {
    let url = sync.map_or("mem://".to_owned(), |sync| format!("file://.?sync={sync}"));
    let gateway = dotroute::Gateway::builder(dotroute::connect(url).await?);
    let gateway = gateway.listen("127.0.0.1:0").start().await?;
    println!("{}/%2f", gateway.url());
    tokio::io::stdin().read_to_end(&mut Vec::new()).await?;
    Ok(())
}
