//! `cargo xtask simulate`

use anyhow::Result;
use clap::Args;
use xshell::{Shell, cmd};

/// The simulation reads its own arguments, `--help` included.
#[derive(Args)]
#[command(disable_help_flag = true)]
pub(crate) struct Simulate {
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    arguments: Vec<String>,
}

impl Simulate {
    pub(crate) fn run(self, sh: &Shell) -> Result<()> {
        let cargo = cmd!(sh, "cargo run --locked --profile simulation -p dotroute-simulation --");
        Ok(cargo.args(self.arguments).quiet().run()?)
    }
}
