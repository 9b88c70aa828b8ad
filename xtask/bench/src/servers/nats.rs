//! A throwaway NATS server, with JetStream.

use std::{fs, process::Command};

use anyhow::Result;
use dotroute_testkit::launching::{find, free_ports, launch};

use super::Server;

/// The limits are raised so that it never drops a subscriber that falls a whole burst behind.
const SETTINGS: &str = "
max_payload: 2MB
max_pending: 1GB
write_deadline: \"60s\"
jetstream { store_dir: \".\", max_memory_store: 4GB }
";

pub(super) fn start() -> Result<Server> {
    let program = find("nats-server", "/usr/sbin", "nats-server")?;
    let directory = tempfile::Builder::new().prefix("dotroute-nats-").tempdir()?;
    let [port] = free_ports()?;
    fs::write(directory.path().join("nats.conf"), format!("listen: 127.0.0.1:{port}{SETTINGS}"))?;

    let mut command = Command::new(program);
    command.args(["--config", "nats.conf"]).current_dir(&directory);
    let process = launch(&mut command, &directory.path().join("log"), "Server is ready")?;
    Ok(Server {
        url: format!("nats://127.0.0.1:{port}"),
        process: None,
        _parts: Box::new((process, directory)),
    })
}
