//! `cargo xtask compat`

mod release_workspace;
mod rustdoc_json;

use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::Args;
use release_workspace::ReleaseWorkspace;
use xshell::{Cmd, Shell, cmd};

use crate::redis_server;

/// The selection of `cargo xtask test`. Any other would compile dependencies with other features.
const EVERYTHING: [&str; 2] = ["--workspace", "--all-features"];
/// With an example, cargo takes the features of dev-dependencies, and so shares its work with clippy.
pub(crate) const LIBRARIES: [&str; 3] = ["--lib", "--example=orders", "--no-deps"];
const FRAMES: &str = "transport-zmq/tests/protocol-1-frames.txt";

#[derive(Args)]
pub(crate) struct Compat {
    /// Have the release write the API listings, the Redis dump and the hub's frames again.
    #[arg(long)]
    regenerate: bool,
}

impl Compat {
    pub(crate) fn run(&self, sh: &Shell) -> Result<()> {
        let _redis = sh.push_env("DOTROUTE_REDIS_SERVER", redis_server::find_or_install(sh)?);
        if self.regenerate {
            return regenerate(sh);
        }
        let prepared = Prepared::new(sh)?;
        // Most of them wait on other processes.
        cmd!(sh, "cargo test --locked {EVERYTHING...} --test compat")
            .args(["--", "--include-ignored", "--test-threads=6"])
            .envs(prepared.variables())
            .run()?;
        test_frames(sh)?;
        Ok(prepared.release_examples(sh)?.run()?)
    }
}

/// What the tests in `compat/` need, and cargo does not build for them.
pub(crate) struct Prepared {
    workspace: ReleaseWorkspace,
    peer: PathBuf,
    rustdoc_json: PathBuf,
}

impl Prepared {
    pub(crate) fn new(sh: &Shell) -> Result<Self> {
        let workspace = ReleaseWorkspace::create(sh)?;
        let peer = workspace.build_program(sh, "release-peer")?;
        let rustdoc_json = rustdoc_json::write(sh, &workspace.target, &["--locked"])?;
        Ok(Self { workspace, peer, rustdoc_json })
    }

    pub(crate) fn variables(&self) -> [(&str, &PathBuf); 2] {
        [("DOTROUTE_RELEASE_PEER", &self.peer), ("DOTROUTE_RUSTDOC_JSON", &self.rustdoc_json)]
    }

    /// Builds the release's `tests/examples.rs`, which includes the tests inside its examples.
    pub(crate) fn release_examples<'a>(&self, sh: &'a Shell) -> Result<Cmd<'a>> {
        let tests = self.workspace.build_example_tests(sh)?;
        Ok(cmd!(sh, "{tests} --include-ignored --test-threads=4"))
    }
}

/// The codec is private, so this test is one of its crate's own. A filter that matches none passes.
fn test_frames(sh: &Shell) -> Result<()> {
    let tests = cmd!(sh, "cargo test --locked {EVERYTHING...} --lib release_frames");
    let listed = cmd!(sh, "cargo test --locked {EVERYTHING...} --lib release_frames -- --list");
    ensure!(listed.read()?.contains(": test"), "there is no test named release_frames");
    Ok(tests.run()?)
}

fn regenerate(sh: &Shell) -> Result<()> {
    let workspace = ReleaseWorkspace::create(sh)?;
    let write_frames = workspace.build_program(sh, "release-write-frames")?;
    sh.write_file(FRAMES, cmd!(sh, "{write_frames}").read()? + "\n")?;

    let peer = workspace.build_program(sh, "release-peer")?;
    let write_fixtures = workspace.build_program(sh, "compat-write-fixtures")?;
    let rustdoc_json = {
        let _in_release = sh.push_dir(&workspace.release);
        rustdoc_json::write(sh, &workspace.target, &[])?
    };
    let prepared = Prepared { workspace, peer, rustdoc_json };
    Ok(cmd!(sh, "{write_fixtures}").envs(prepared.variables()).run()?)
}
