//! `cargo xtask integration`

use anyhow::{Result, ensure};
use clap::{Args, ValueEnum};
use xshell::{Cmd, Shell, cmd};

use crate::{javascript, python, redis_server};

/// The test that needs RabbitMQ 4.
pub(crate) const DIFFERENTIAL: &str = "differential::";

#[derive(Args, Default)]
pub(crate) struct Integration {
    /// What to test; all but `rabbitmq` if left out.
    transport: Option<Transport>,
    /// Run the conformance suite on your own Redis, in exchanges that are removed afterwards.
    #[arg(long, value_name = "redis://HOST:PORT")]
    url: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Transport {
    Mem,
    File,
    Redis,
    Zmq,
    /// The gateway, with real clients.
    Amqp,
    /// The gateway beside RabbitMQ 4, which must be installed.
    Rabbitmq,
}

impl Integration {
    pub(crate) fn run(&self, sh: &Shell) -> Result<()> {
        let chosen = self.transport.as_ref().map(std::slice::from_ref);
        let transports = chosen.unwrap_or(&[
            Transport::Mem,
            Transport::File,
            Transport::Redis,
            Transport::Zmq,
            Transport::Amqp,
        ]);
        ensure!(
            self.url.is_none() || transports.contains(&Transport::Redis),
            "--url names a Redis server; leave it out, or test `redis`"
        );
        for transport in transports {
            let tests = match (transport, &self.url) {
                (Transport::Mem, _) => tests(sh, "conformance"),
                (Transport::File, _) => tests(sh, "file"),
                // The other tests kill and flush their servers.
                (Transport::Redis, Some(url)) => {
                    tests(sh, "redis").arg("conformance::").env("DOTROUTE_REDIS_URL", url)
                }
                (Transport::Redis, None) => tests(sh, "redis")
                    .env("DOTROUTE_REDIS_SERVER", redis_server::find_or_install(sh)?)
                    .env_remove("DOTROUTE_REDIS_URL"),
                // These mostly wait, so more of them than there are cores can run at once.
                (Transport::Zmq, _) => tests(sh, "hub")
                    .arg("--test-threads=6")
                    .env("DOTROUTE_PYTHON", python::with_clients(sh)?),
                (Transport::Amqp, _) => tests(sh, "amqp")
                    .args(["--test-threads=4", "--skip", DIFFERENTIAL])
                    .env("DOTROUTE_REDIS_SERVER", redis_server::find_or_install(sh)?)
                    .env("DOTROUTE_PYTHON", python::with_clients(sh)?)
                    .env("DOTROUTE_NODE_MODULES", javascript::with_amqplib(sh)?),
                (Transport::Rabbitmq, _) => tests(sh, "amqp")
                    .args([DIFFERENTIAL, "--nocapture"])
                    .env("DOTROUTE_REDIS_SERVER", redis_server::find_or_install(sh)?),
            };
            tests.run()?;
            if (transport, &self.url) == (&Transport::Redis, &None) {
                // The command's tests that need Redis. Plain `cargo test` runs its others.
                let server = redis_server::find_or_install(sh)?;
                let command = self::tests(sh, "cli").arg("::redis::");
                command.env("DOTROUTE_REDIS_SERVER", server).run()?;
            }
        }
        Ok(())
    }
}

/// One test binary, built with the features of `cargo xtask test` so that both share one build.
fn tests<'a>(sh: &'a Shell, binary: &str) -> Cmd<'a> {
    cmd!(sh, "cargo test --locked --workspace --all-features --test {binary} -- --include-ignored")
}
