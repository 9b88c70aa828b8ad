//! Talking to the person at the terminal, on standard error.

use std::{
    fmt::Display,
    io::{self, IsTerminal, Write},
    sync::LazyLock,
};

use anyhow::{Result, bail, ensure};
use indicatif::MultiProgress;

use crate::{exit::Exit, format::text::printable};

/// Progress bars go here, so that notes can appear above them. It draws only on a terminal.
pub(crate) static PROGRESS: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);

pub(crate) fn note(text: impl Display) {
    let line = format!("{}\n", printable(&text.to_string()));
    // A failure of standard error has nowhere to be reported.
    PROGRESS.suspend(|| io::stderr().write_all(line.as_bytes())).ok();
}

pub(crate) fn warn(text: impl Display) {
    note(format_args!("warning: {text}"));
}

/// Tells a script that waits for this line that it can go on.
pub(crate) fn ready() {
    note("ready");
}

/// The flag of the commands that destroy messages.
#[derive(clap::Args)]
pub(crate) struct Consent {
    /// Do not ask first
    #[arg(long, short)]
    yes: bool,
}

impl Consent {
    /// Fails unless the user agrees to `action`, which reads on from "This will".
    pub(crate) async fn to(&self, action: impl Display) -> Result<()> {
        if self.yes {
            return Ok(());
        }
        if !io::stdin().is_terminal() {
            bail!(Exit::Usage(format!("this would {action}; pass --yes to go ahead")));
        }
        write!(io::stderr(), "This will {}. Go ahead? [y/N] ", printable(&action.to_string()))?;
        let answer = tokio::task::spawn_blocking(|| io::stdin().lines().next()).await?;
        let answer = answer.transpose()?.unwrap_or_default().trim().to_lowercase();
        ensure!(answer == "y" || answer == "yes", "nothing was changed");
        Ok(())
    }
}
