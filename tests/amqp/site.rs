//! A gateway on a backend of a test's own: in this process, or as the command.

use std::{
    any::Any,
    io::{BufRead, BufReader},
    net::SocketAddr,
    process::{Command, Stdio},
};

use anyhow::{Context, Result};
use dotroute::{Bus, Gateway, Hub};
use dotroute_testkit::{Process, RedisServer, Server};

use crate::client::Client;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Backend {
    Memory,
    File,
    Hub,
    Redis,
}

impl Backend {
    /// Its URL, and what keeps it there.
    pub(crate) async fn start(self) -> Result<(String, Box<dyn Any>)> {
        Ok(match self {
            Self::Memory => (format!("mem://{}", fastrand::u64(..)), Box::new(())),
            Self::File => {
                let directory = tempfile::tempdir()?;
                (format!("file://{}", directory.path().display()), Box::new(directory))
            }
            Self::Hub => {
                let hub = Hub::builder().listen("127.0.0.1:0").start().await?;
                (hub.url(), Box::new(hub))
            }
            Self::Redis => {
                let server = RedisServer::start(&[])?;
                (format!("redis://{}", server.address()), Box::new(server))
            }
        })
    }
}

pub(crate) struct Site {
    pub(crate) gateway: Gateway,
    /// A native program's.
    pub(crate) bus: Bus,
    pub(crate) backend_url: String,
    _backend: Box<dyn Any>,
}

impl Site {
    pub(crate) async fn on(backend: Backend) -> Result<Self> {
        let (backend_url, _backend) = backend.start().await?;
        let gateway = gateway_on(&backend_url).await?;
        Ok(Self { gateway, bus: dotroute::connect(&backend_url).await?, backend_url, _backend })
    }

    pub(crate) fn url(&self) -> String {
        format!("amqp://guest:guest@{}/%2F", self.gateway.address())
    }

    pub(crate) fn client(&self) -> Result<Client> {
        Client::open(self.gateway.address())
    }
}

pub(crate) async fn gateway_on(url: &str) -> Result<Gateway> {
    Ok(Gateway::builder(dotroute::connect(url).await?).listen("127.0.0.1:0").start().await?)
}

pub(crate) fn command(url: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_dotroute"));
    command.args(["--url", url, "amqp"]).env_remove("DOTROUTE_AMQP_USERS");
    command
}

/// Runs `dotroute amqp`.
pub(crate) fn spawn(url: &str, arguments: &[&str]) -> Result<(Process, SocketAddr)> {
    let mut command = command(url);
    let mut process = Process::spawn(
        command.args(["--listen", "127.0.0.1:0"]).args(arguments).stdout(Stdio::piped()),
    )?;
    let mut lines = BufReader::new(process.take_stdout().context("it has no output")?).lines();
    let url = lines.next().context("the gateway did not start")??;
    Ok((process, url.split_once("://").context("that is no URL")?.1.parse()?))
}
