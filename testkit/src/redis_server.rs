//! A throwaway Redis or Valkey.

use std::{
    env,
    ffi::OsString,
    fs::{self, File},
    io::{self, ErrorKind},
    net::{Ipv4Addr, SocketAddr, TcpListener},
    path::Path,
    process::{Command, Stdio},
    time::Instant,
};

use tempfile::TempDir;

use crate::{
    Process, Server, async_trait,
    waiting::{POLL_INTERVAL, WAIT_TIMEOUT},
};

const PROGRAM_VARIABLE: &str = "DOTROUTE_REDIS_SERVER";
const PROGRAMS: [&str; 2] = ["redis-server", "valkey-server"];
/// A port that was free a moment ago can be taken by the time that the server binds it.
const TRIES: u32 = 5;

/// A server on a free loopback port, with a temporary directory. Dropping it removes both.
///
/// It is the program named by `DOTROUTE_REDIS_SERVER`, or else `redis-server` or `valkey-server` on
/// the `PATH`. Starting it blocks the thread, for some tens of milliseconds.
#[derive(Debug)]
pub struct RedisServer {
    // First, so that it is dropped before its directory.
    process: Process,
    address: SocketAddr,
    arguments: Vec<String>,
    directory: TempDir,
}

impl RedisServer {
    /// Starts one, and waits until it is ready. It saves nothing unless `arguments` say so, as
    /// `["--appendonly", "yes", "--appendfsync", "always"]` do. They can begin with variables, as `NAME=VALUE`.
    pub fn start(arguments: &[&str]) -> io::Result<Self> {
        let directory = tempfile::Builder::new().prefix("dotroute-redis-").tempdir()?;
        let arguments: Vec<_> = arguments.iter().map(ToString::to_string).collect();
        let (process, address) = retry_taken_ports(|| {
            let address = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?;
            Ok((launch(address, directory.path(), &arguments)?, address))
        })?;
        Ok(Self { process, address, arguments, directory })
    }

    /// Its working directory, which holds its data and relative paths such as a `--unixsocket`.
    pub fn directory(&self) -> &Path {
        self.directory.path()
    }

    /// Its process, to kill or freeze.
    pub fn process(&mut self) -> &mut Process {
        &mut self.process
    }

    /// Kills it, if it still runs, and starts it on the same port with whatever it had saved.
    pub fn restart(&mut self) -> io::Result<()> {
        self.process.kill()?;
        self.process =
            retry_taken_ports(|| launch(self.address, self.directory(), &self.arguments))?;
        Ok(())
    }
}

#[async_trait]
impl Server for RedisServer {
    fn address(&self) -> SocketAddr {
        self.address
    }

    fn url(&self, address: SocketAddr, options: &str) -> String {
        format!("redis://{address}?{options}")
    }

    async fn restart_empty(&mut self) -> io::Result<()> {
        self.process.kill()?;
        fs::remove_dir_all(self.directory())?;
        fs::create_dir(self.directory())?;
        self.restart()
    }
}

fn retry_taken_ports<T>(mut start: impl FnMut() -> io::Result<T>) -> io::Result<T> {
    for _ in 1..TRIES {
        match start() {
            Err(error) if error.kind() == ErrorKind::AddrInUse => std::thread::sleep(POLL_INTERVAL),
            result => return result,
        }
    }
    start()
}

fn launch(address: SocketAddr, directory: &Path, arguments: &[String]) -> io::Result<Process> {
    let log = directory.join("server.log");
    let mut process = spawn(arguments, |command, arguments| {
        let output = File::create(&log)?;
        command.args(["--bind", &address.ip().to_string(), "--port", &address.port().to_string()]);
        command.args(["--save", "", "--dir"]).arg(directory).args(arguments).current_dir(directory);
        command.stdin(Stdio::null()).stdout(output.try_clone()?).stderr(output);
        Ok(())
    })?;
    // An answer on the port could come from another server, but the log is this one's.
    let began = Instant::now();
    loop {
        let has_failed = process.ended()?.is_some() || began.elapsed() > WAIT_TIMEOUT;
        let log = fs::read_to_string(&log)?;
        if has_failed {
            let is_taken = log.contains("Address already in use");
            let kind = if is_taken { ErrorKind::AddrInUse } else { ErrorKind::Other };
            return Err(io::Error::new(kind, format!("the Redis server did not start:\n{log}")));
        }
        if log.to_lowercase().contains("ready to accept connections") {
            return Ok(process);
        }
        std::thread::sleep(POLL_INTERVAL);
    }
}

/// `prepare` is given the `arguments` that are no variables.
pub(crate) fn spawn(
    arguments: &[String],
    prepare: impl Fn(&mut Command, &[String]) -> io::Result<()>,
) -> io::Result<Process> {
    let variables = Vec::from_iter(arguments.iter().map_while(|it| it.split_once('=')));
    let programs = match env::var_os(PROGRAM_VARIABLE) {
        Some(program) => vec![program],
        None => PROGRAMS.map(OsString::from).into(),
    };
    for program in &programs {
        let mut command = Command::new(program);
        prepare(command.envs(variables.iter().copied()), &arguments[variables.len()..])?;
        match Process::spawn(&mut command) {
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            started => return started,
        }
    }
    let cause = format!(
        "found none of {programs:?}; install Redis 7 or Valkey, or name its program in {PROGRAM_VARIABLE}"
    );
    Err(io::Error::new(ErrorKind::NotFound, cause))
}
