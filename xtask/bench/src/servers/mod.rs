//! Throwaway servers on free loopback ports. Each stops when it is dropped.

mod nats;
mod rabbitmq;

use std::{
    any::Any,
    env,
    fs::{self, File},
    io::{BufRead, BufReader},
    net::{Ipv4Addr, TcpListener},
    path::{Path, PathBuf},
    process::{Command, Stdio},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use dotroute_testkit::{Process, RedisServer, Server as _};
use tokio::io::AsyncReadExt;

use crate::trial::Durability;

const LONGEST_START: Duration = Duration::from_secs(120);

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Kind {
    Redis,
    /// With `appendfsync always`.
    SyncedRedis,
    Hub,
    DurableHub(Durability),
    /// Only a directory.
    File(Durability),
    Nats,
    RabbitMq,
}

struct Server {
    url: String,
    /// Only for dotroute's backends.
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
    /// Stops the last trial's server, and returns the URL of an empty one of this kind. A hub is
    /// a copy of `program`.
    pub(crate) fn prepare(&mut self, kind: Option<Kind>, program: &Path) -> Result<String> {
        self.current = None;
        let server = match kind {
            None => return Ok("mem://bench".to_owned()),
            Some(Kind::Redis) => self.current.insert(start_redis(&[])?),
            Some(Kind::SyncedRedis) => self.current.insert(start_redis(&[
                "--appendonly",
                "yes",
                "--appendfsync",
                "always",
            ])?),
            Some(Kind::Hub) => self.current.insert(start_hub(program, None)?),
            Some(Kind::DurableHub(it)) => self.current.insert(start_hub(program, Some(it))?),
            Some(Kind::File(it)) => self.current.insert(make_directory(it)?),
            Some(Kind::Nats) => self.current.insert(nats::start()?),
            Some(Kind::RabbitMq) => {
                let running = self.rabbitmq.take().map_or_else(rabbitmq::start, Ok)?;
                self.rabbitmq.insert(running)
            }
        };
        Ok(server.url.clone())
    }

    pub(crate) fn process(&self) -> Option<u32> {
        self.current.as_ref()?.process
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

fn make_directory(durability: Durability) -> Result<Server> {
    let directory = tempfile::tempdir()?;
    let url = format!("file://{}?sync={}", directory.path().display(), durability.sync());
    Ok(Server { url, process: None, _parts: Box::new(directory) })
}

fn start_hub(program: &Path, durability: Option<Durability>) -> Result<Server> {
    let (mut command, directory) = (Command::new(program), tempfile::tempdir()?);
    command
        .current_dir(&directory)
        .args(durability.into_iter().flat_map(|it| ["--sync", it.sync()]));
    let mut hub =
        Process::spawn(command.arg("--hub").stdin(Stdio::piped()).stdout(Stdio::piped()))?;
    let mut lines = BufReader::new(hub.take_stdout().context("the hub has no output")?).lines();
    Ok(Server {
        url: lines.next().context("the hub did not start")??,
        process: Some(hub.id()),
        _parts: Box::new((hub, directory)),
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

fn free_ports<const N: usize>() -> Result<[u16; N]> {
    let (mut ports, mut held) = ([0; N], Vec::new());
    for port in &mut ports {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        *port = listener.local_addr()?.port();
        held.push(listener);
    }
    Ok(ports)
}

/// Looks where Debian puts `program`, and then on the `PATH`.
fn find(program: &str, debian_directory: &str, package: &str) -> Result<PathBuf> {
    let path = env::var_os("PATH").unwrap_or_default();
    let directories = [PathBuf::from(debian_directory)].into_iter().chain(env::split_paths(&path));
    directories.map(|directory| directory.join(program)).find(|file| file.is_file()).with_context(
        || format!("there is no {program}; `sudo apt-get install {package}` installs it"),
    )
}

/// Starts `command` with its output in `log`, and waits until that says `ready`.
fn launch(command: &mut Command, log: &Path, ready: &str) -> Result<Process> {
    let output = File::create(log)?;
    command.stdin(Stdio::null()).stdout(output.try_clone()?).stderr(output);
    let (mut process, began) = (Process::spawn(command)?, Instant::now());
    loop {
        let is_starting = process.ended()?.is_none() && began.elapsed() < LONGEST_START;
        let said = fs::read(log)?;
        let said = String::from_utf8_lossy(&said);
        ensure!(is_starting, "{:?} did not start:\n{said}", command.get_program());
        if said.contains(ready) {
            return Ok(process);
        }
        thread::sleep(Duration::from_millis(10));
    }
}
