//! `cargo xtask test`

use anyhow::Result;
use xshell::{Shell, cmd};

pub(crate) fn run(sh: &Shell) -> Result<()> {
    cmd!(sh, "cargo test --locked --workspace --all-features").run()?;
    cmd!(sh, "cargo test --locked --workspace --all-features --test dashboard -- --ignored")
        .env("DOTROUTE_CHROMIUM", crate::browser::find_or_install(sh)?)
        .run()?;
    crate::integration::Integration::default().run(sh)?;
    crate::chaos::test(sh)
}
