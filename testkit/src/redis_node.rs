//! One `redis-server` of a Sentinel set-up or a Cluster.

use std::{
    fs::{self, File},
    io,
    net::{IpAddr, Ipv4Addr, SocketAddr, TcpListener},
    path::Path,
    process::Stdio,
    thread::sleep,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail, ensure};
use redis::{FromRedisValue, InfoDict};
use tempfile::TempDir;

use crate::{
    Process,
    redis_server::spawn,
    waiting::{POLL_INTERVAL, WAIT_TIMEOUT},
};

/// How long a node may be silent before the others give it up, in milliseconds.
pub(crate) const DOWN_AFTER: u32 = 1_500;
/// A frozen node accepts connections, and never answers.
const ANSWER_TIME: Duration = Duration::from_secs(3);
/// A port that was free a moment ago can be taken by the time that the server binds it.
const TRIES: u32 = 5;

/// Given where a node listens, says where others are to reach it, such as at a
/// [`Proxy`](crate::Proxy).
pub type Front<'a> = &'a mut dyn FnMut(SocketAddr) -> io::Result<SocketAddr>;

/// A server on a free loopback port that keeps its role in a configuration file, and so across a
/// restart. Dropping it removes the process and its directory. Its methods block the thread.
#[derive(Debug)]
pub struct RedisNode {
    // First, so that it is dropped before its directory.
    process: Process,
    address: SocketAddr,
    announced: SocketAddr,
    arguments: Vec<String>,
    directory: TempDir,
}

impl RedisNode {
    /// `configure` is given the announced address and `front`, and returns lines for the configuration file.
    pub(crate) fn start(
        arguments: &[&str],
        front: Front<'_>,
        configure: impl Fn(SocketAddr, Front<'_>) -> io::Result<String>,
    ) -> Result<Self> {
        let arguments: Vec<_> = arguments.iter().map(ToString::to_string).collect();
        retry_taken_ports(|| {
            let directory = tempfile::Builder::new().prefix("dotroute-redis-").tempdir()?;
            let address = free_address()?;
            let announced = front(address)?;
            let (ip, port, lines) = (address.ip(), address.port(), configure(announced, front)?);
            let source = if announced == address { ip } else { source_for(announced) };
            fs::write(
                directory.path().join("redis.conf"),
                format!("bind {ip}\nbind-source-addr {source}\nport {port}\n{lines}"),
            )?;
            let process = launch(directory.path(), &arguments)?;
            Ok(Self { process, address, announced, arguments: arguments.clone(), directory })
        })
    }

    /// Where it listens. A restart does not change that.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Where clients and the other nodes are told that it is.
    pub fn announced(&self) -> SocketAddr {
        self.announced
    }

    /// Where its own connections come from, if it is announced elsewhere. That needs Linux.
    pub fn source(&self) -> IpAddr {
        source_for(self.announced)
    }

    /// Its working directory, which holds its data and `server.log`.
    pub fn directory(&self) -> &Path {
        self.directory.path()
    }

    /// Its process, to kill or freeze.
    pub fn process(&mut self) -> &mut Process {
        &mut self.process
    }

    /// Kills it, if it still runs, and starts it on the same port with whatever it had saved.
    pub fn restart(&mut self) -> Result<()> {
        self.process.kill()?;
        self.process = retry_taken_ports(|| launch(self.directory(), &self.arguments))?;
        Ok(())
    }

    /// Runs one command, on a connection of its own.
    pub fn call<T: FromRedisValue>(&self, command: &[&str]) -> Result<T> {
        call_redis(self.address, command)
    }

    /// One field of `INFO`.
    pub(crate) fn info(&self, section: &str, field: &str) -> Result<Option<String>> {
        Ok(self.call::<InfoDict>(&["INFO", section])?.get(field))
    }

    pub(crate) fn is_master(&self) -> Result<bool> {
        Ok(self.info("replication", "role")?.as_deref() == Some("master"))
    }

    /// Whether it has a copy of `master`'s data, and gets its writes.
    pub(crate) fn follows(&self, master: &Self) -> Result<bool> {
        let info: InfoDict = self.call(&["INFO", "replication"])?;
        Ok(info.get("master_port") == Some(master.announced.port())
            && info.get::<String>("master_link_status").as_deref() == Some("up")
            && master.streams_to(self)?)
    }

    fn streams_to(&self, replica: &Self) -> Result<bool> {
        let online = format!("port={},state=online", replica.announced.port());
        Ok(self.call::<String>(&["INFO", "replication"])?.contains(&online))
    }
}

/// Runs one command on the Redis at `address`, on a connection of its own. It blocks the thread.
pub fn call_redis<T: FromRedisValue>(address: SocketAddr, command: &[&str]) -> Result<T> {
    let call = || {
        let client = redis::Client::open((address.ip().to_string(), address.port()))?;
        let mut connection = client.get_connection_with_timeout(ANSWER_TIME)?;
        connection.set_read_timeout(Some(ANSWER_TIME))?;
        redis::Cmd::new().arg(command).query(&mut connection)
    };
    call().with_context(|| format!("{command:?} failed at {address}"))
}

/// What every node that holds data is told.
pub(crate) fn replication_lines(announced: SocketAddr) -> String {
    format!(
        "save \"\"\nrepl-diskless-sync-delay 0\nreplica-announce-ip {}\nreplica-announce-port {}\n",
        announced.ip(),
        announced.port()
    )
}

fn source_for(announced: SocketAddr) -> IpAddr {
    let [high, low] = announced.port().to_be_bytes();
    Ipv4Addr::new(127, high, low, 2).into()
}

pub(crate) fn free_address() -> io::Result<SocketAddr> {
    TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()
}

/// The announced addresses of `nodes`, as a URL lists them.
pub(crate) fn hosts(nodes: &[RedisNode]) -> String {
    nodes.iter().map(|node| node.announced.to_string()).collect::<Vec<_>>().join(",")
}

/// Tries `look` until it succeeds. Nodes that are down or disagree are what it is waiting out.
pub(crate) fn with_retries<T>(what: &str, mut look: impl FnMut() -> Result<T>) -> Result<T> {
    let began = Instant::now();
    loop {
        match look() {
            Err(_) if began.elapsed() < WAIT_TIMEOUT => sleep(2 * POLL_INTERVAL),
            result => return result.with_context(|| format!("waited {WAIT_TIMEOUT:?} for {what}")),
        }
    }
}

fn retry_taken_ports<T>(mut start: impl FnMut() -> Result<T>) -> Result<T> {
    for _ in 1..TRIES {
        match start() {
            Err(error) if error.to_string().contains("already in use") => sleep(POLL_INTERVAL),
            result => return result,
        }
    }
    start()
}

fn launch(directory: &Path, arguments: &[String]) -> Result<Process> {
    let path = directory.join("server.log");
    let earlier = fs::read(&path).map_or(0, |log| log.len());
    let mut process = spawn(arguments, |command, arguments| {
        let output = File::options().create(true).append(true).open(&path)?;
        command.arg(directory.join("redis.conf")).args(arguments).current_dir(directory);
        command.stdin(Stdio::null()).stdout(output.try_clone()?).stderr(output);
        Ok(())
    })?;
    // An answer on the port could come from another server, but the log is this one's.
    let began = Instant::now();
    loop {
        let has_ended = process.ended()?.is_some();
        let log = String::from_utf8_lossy(&fs::read(&path)?[earlier..]).into_owned();
        ensure!(!has_ended, "the Redis server did not start:\n{log}");
        if log.contains("eady to accept connections") || log.contains("Sentinel ID is") {
            return Ok(process);
        }
        if began.elapsed() > WAIT_TIMEOUT {
            bail!("the Redis server is still not ready:\n{log}");
        }
        sleep(POLL_INTERVAL);
    }
}
