//! `cargo xtask test`

use anyhow::Result;
use xshell::{Shell, cmd};

use crate::{browser, compat, promtool, python, redis_server};

/// Runs every test once, those of `integration` and `compat` and the short fault run among them.
pub(crate) fn run(sh: &Shell) -> Result<()> {
    // Most of them wait on servers, so more of them than there are cores can run at once.
    let threads = (2 * std::thread::available_parallelism()?.get()).min(16).to_string();
    let _redis = sh.push_env("DOTROUTE_REDIS_SERVER", redis_server::find_or_install(sh)?);
    let compat = compat::Prepared::new(sh)?;
    cmd!(sh, "cargo test --locked --workspace --all-features --no-fail-fast")
        .args(["--", "--include-ignored", "--test-threads", &threads])
        .envs(compat.variables())
        .env("DOTROUTE_CHROMIUM", browser::find_or_install(sh)?)
        .env("DOTROUTE_PROMTOOL", promtool::find_or_install(sh)?)
        .env("DOTROUTE_PYTHON", python::with_pyzmq(sh)?)
        .env_remove("DOTROUTE_REDIS_URL")
        .run()?;
    compat.test_release_examples(sh)
}
