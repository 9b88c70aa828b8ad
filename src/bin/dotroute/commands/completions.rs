//! `dotroute completions`

use anyhow::Result;
use clap::CommandFactory;
use clap_complete::Shell;

use crate::{Cli, output::Output};

/// Print the completion script for a shell
#[derive(clap::Args)]
#[command(after_help = "\
Example:
  dotroute completions bash > ~/.local/share/bash-completion/completions/dotroute")]
pub(crate) struct Completions {
    shell: Shell,
}

impl Completions {
    pub(super) fn run(self, out: &mut Output) -> Result<()> {
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut Cli::command(), "dotroute", &mut script);
        out.block(str::from_utf8(&script)?);
        Ok(())
    }
}
