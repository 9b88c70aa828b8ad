//! A throwaway RabbitMQ that shares nothing with one that the machine may already run.

use std::{
    fs,
    net::{Ipv4Addr, SocketAddr},
    process::Command,
};

use anyhow::Result;
use tempfile::TempDir;

use crate::{
    Process,
    launching::{directories, find, free_ports, launch},
};

/// For the server, and for the short-lived Erlang nodes that it starts. Left alone, they would listen
/// on every interface, and start a port mapper that outlives them.
const ERLANG_FLAGS: &str = "-start_epmd false -kernel inet_dist_use_interface {127,0,0,1}";

/// It stops when it is dropped.
#[derive(Debug)]
pub struct RabbitMq {
    /// Where it speaks AMQP.
    pub address: SocketAddr,
    /// The Erlang node.
    pub process: Process,
    _mapper: Process,
    _directory: TempDir,
}

impl RabbitMq {
    /// Blocks until it is ready. `DOTROUTE_RABBITMQ_BIN` can name a directory with `rabbitmq-server` and `epmd`.
    pub fn start() -> Result<Self> {
        let chosen = std::env::var("DOTROUTE_RABBITMQ_BIN").ok();
        // Debian's program on the `PATH` is a wrapper that switches to the system's own RabbitMQ user.
        let program = find(
            "rabbitmq-server",
            chosen.as_deref().unwrap_or("/usr/lib/rabbitmq/bin"),
            "rabbitmq-server",
        )?;
        let directory = tempfile::Builder::new().prefix("dotroute-rabbitmq-").tempdir()?;
        let file = |name: &str| directory.path().join(name);
        let [port, mapper_port, distribution_port] = free_ports()?;
        fs::write(file("rabbitmq.conf"), format!("listeners.tcp.1 = 127.0.0.1:{port}\n"))?;
        fs::write(file("enabled_plugins"), "[].\n")?;

        let mut command =
            Command::new(find("epmd", chosen.as_deref().unwrap_or("/usr/bin"), "rabbitmq-server")?);
        command.args(["-d", "-address", "127.0.0.1", "-port", &mapper_port.to_string()]);
        let mapper = launch(&mut command, &file("epmd.log"), "epmd running")?;

        let mut command = Command::new(program);
        command
            .current_dir(&directory)
            .env(
                "PATH",
                std::env::join_paths(directories(chosen.as_deref().unwrap_or("/usr/bin")))?,
            )
            .env("HOME", directory.path())
            .env("ERL_AFLAGS", ERLANG_FLAGS)
            .env("ERL_EPMD_PORT", mapper_port.to_string())
            .env("RABBITMQ_DIST_PORT", distribution_port.to_string())
            .env("RABBITMQ_NODENAME", "bench@localhost")
            .env("RABBITMQ_CONF_ENV_FILE", file("rabbitmq-env.conf"))
            .env("RABBITMQ_CONFIG_FILE", file("rabbitmq.conf"))
            .env("RABBITMQ_ADVANCED_CONFIG_FILE", file("advanced.config"))
            .env("RABBITMQ_ENABLED_PLUGINS_FILE", file("enabled_plugins"))
            .env("RABBITMQ_MNESIA_BASE", file("data"))
            .env("RABBITMQ_LOG_BASE", file("logs"))
            .env("RABBITMQ_LOGS", "-")
            // With this the script becomes the server instead of forking it, so our handle can kill it.
            .env("RABBITMQ_ALLOW_INPUT", "true")
            .args(["-noinput", "+Bd"]);
        let server = launch(&mut command, &file("server.log"), "Server startup complete")?;
        let address = (Ipv4Addr::LOCALHOST, port).into();
        Ok(Self { address, process: server, _mapper: mapper, _directory: directory })
    }
}
