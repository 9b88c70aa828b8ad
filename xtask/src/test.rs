//! `cargo xtask test`

use anyhow::Result;
use xshell::{Shell, cmd};

pub(crate) fn run(sh: &Shell) -> Result<()> {
    cmd!(sh, "cargo test --locked --workspace --all-features").run()?;
    crate::integration::Integration::default().run(sh)
}
