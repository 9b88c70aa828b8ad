//! `cargo xtask test`

use std::{
    ffi::OsString,
    path::Path,
    thread::{self, JoinHandle},
};

use anyhow::{Result, anyhow, ensure};
use xshell::{Shell, cmd};

use crate::{
    browser, compat, integration::DIFFERENTIAL, javascript, promtool, python, redis_server,
};

#[derive(clap::Args)]
pub(crate) struct Test {
    /// Do `lint` too, with the processor time that the builds and tests leave.
    #[arg(long)]
    and_lint: bool,
}

impl Test {
    /// Runs every test once but that which needs RabbitMQ: those of `integration` and `compat`, and the
    /// short fault run, are among them.
    pub(crate) fn run(&self, sh: &Shell) -> Result<()> {
        // Most of them wait on servers, so more of them than there are cores can run at once.
        let threads = (2 * thread::available_parallelism()?.get()).min(16).to_string();
        let lint = |part| self.and_lint.then(|| thread::spawn(move || lint_at_low_priority(part)));
        let other_builds = lint("other-builds");
        let _redis = sh.push_env("DOTROUTE_REDIS_SERVER", redis_server::find_or_install(sh)?);
        let root = sh.current_dir();
        let installing = thread::spawn(move || install_programs(&root));

        let compat = compat::Prepared::new(sh)?;
        let release_examples = compat.release_examples(sh)?;
        let cargo_test = || cmd!(sh, "cargo test --locked --workspace --all-features");
        cargo_test().arg("--no-run").run()?;
        let tests = cargo_test()
            .args(["--no-fail-fast", "--", "--include-ignored", "--test-threads", &threads])
            .args(["--skip", DIFFERENTIAL])
            .envs(compat.variables())
            .envs(join(installing)?)
            .env("DOTROUTE_SHARE_SCENARIOS", "1")
            .env_remove("DOTROUTE_REDIS_URL");

        let workspace = lint("workspace");
        let tested = tests.run().and_then(|()| release_examples.run());
        let linted = [workspace, other_builds].map(|lint| lint.map_or(Ok(()), join));
        tested?;
        linted.into_iter().collect()
    }
}

fn join<T>(thread: JoinHandle<Result<T>>) -> Result<T> {
    thread.join().map_err(|_| anyhow!("a thread panicked"))?
}

/// Returns the variables that tell the tests where they are.
fn install_programs(root: &Path) -> Result<[(&'static str, OsString); 4]> {
    let sh = Shell::new()?;
    sh.change_dir(root);
    Ok([
        ("DOTROUTE_CHROMIUM", browser::find_or_install(&sh)?.into()),
        ("DOTROUTE_PROMTOOL", promtool::find_or_install(&sh)?.into()),
        ("DOTROUTE_PYTHON", python::with_clients(&sh)?.into()),
        ("DOTROUTE_NODE_MODULES", javascript::with_amqplib(&sh)?.into()),
    ])
}

/// Its output comes in one piece, at its end.
fn lint_at_low_priority(part: &str) -> Result<()> {
    let (sh, xtask) = (Shell::new()?, std::env::current_exe()?);
    let output = cmd!(sh, "nice -n 19 {xtask} lint {part}").ignore_status().output()?;
    let [out, log] = [&output.stdout, &output.stderr].map(|it| String::from_utf8_lossy(it));
    eprintln!("{out}{log}");
    ensure!(output.status.success(), "`cargo xtask lint` failed:\n{out}{}", last_lines(&log));
    Ok(())
}

fn last_lines(log: &str) -> &str {
    &log[log.rmatch_indices('\n').nth(60).map_or(0, |(start, _)| start)..]
}
