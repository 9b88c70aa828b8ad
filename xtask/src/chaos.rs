//! `cargo xtask chaos`

use anyhow::Result;
use clap::Args;
use xshell::{Shell, cmd};

use crate::redis_server;

const SERVER_VARIABLE: &str = "DOTROUTE_REDIS_SERVER";

/// The fault run reads its own arguments, `--help` included.
#[derive(Args)]
#[command(disable_help_flag = true)]
pub(crate) struct Chaos {
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    arguments: Vec<String>,
}

impl Chaos {
    pub(crate) fn run(self, sh: &Shell) -> Result<()> {
        let arguments = &self.arguments;
        let profile =
            if arguments.iter().any(|it| it == "--full-speed") { "simulation" } else { "dev" };
        let mut run = cmd!(
            sh,
            "cargo run --locked --profile {profile} --package dotroute-chaos -- {arguments...}"
        );
        let needs_no_redis =
            ["hub", "--setup=hub", "durable-hub", "--setup=durable-hub", "check", "--help", "-h"];
        if !arguments.iter().any(|argument| needs_no_redis.contains(&argument.as_str())) {
            run = run.env(SERVER_VARIABLE, redis_server::find_or_install(sh)?);
        }
        Ok(run.quiet().run()?)
    }
}
