//! `cargo xtask bench`

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use xshell::{Shell, cmd};

use crate::{redis_server, system_package};

pub(crate) const MANIFEST: &str = "xtask/bench/Cargo.toml";
const WORKSPACE: &str = "xtask/bench";
/// Builds against other commits share it, so that the dependencies are compiled once.
const TARGET: &str = "xtask/bench/target";
const PROGRAM: &str = "xtask/bench/target/release/dotroute-bench";
const LIGHT: &str = "--light";

#[derive(clap::Args)]
#[command(after_help = "\
Options, in any place:
  --light        Build only the quick peers: tokio's channels, HashMap, redis-rs and NATS
  --against REV  Compare with dotroute at this commit, and with no peer
  --list         Name the cases
  --rounds N     Take the median of N measurements [default: 9]
  --millis N     Let one measurement last about this long [default: 500]
  --json         Print JSON, with the reading of every round
  --markdown     Print the table as Markdown
  --chart FILE   Also draw the ratios, as SVG

The cases named `instructions` leave their callgrind profiles in xtask/bench/target/callgrind/.")]
pub(crate) struct Bench {
    /// Run only these: a case such as `redis/pipe`, or half a name such as `redis` or `latency`.
    #[arg(value_name = "CASE", allow_hyphen_values = true)]
    arguments: Vec<String>,
}

impl Bench {
    pub(crate) fn run(self, sh: &Shell) -> Result<()> {
        let has = |option| self.arguments.iter().any(|argument| argument == option);
        let peers = (!has(LIGHT)).then_some("all-peers");
        let latest = self.against()?.is_none().then_some("latest");
        let features = Vec::from_iter(peers.into_iter().chain(latest)).join(",");
        let build = |manifest: &Path| {
            cmd!(sh, "cargo build --release --manifest-path {manifest} --target-dir {TARGET} --no-default-features --features={features}").run()
        };
        let mut arguments = self.arguments.clone();
        arguments.retain(|argument| argument != LIGHT);

        // First, since both builds leave their program in the same place.
        if let Some(revision) = self.against()? {
            let tree = export(sh, revision)?;
            build(&tree.join(MANIFEST))
                .with_context(|| format!("cannot build the benchmark against {revision}"))?;
            let program = tree.join("dotroute-bench");
            sh.copy_file(PROGRAM, &program)?;
            arguments.push(format!("--against-program={}", program.display()));
        }
        build(Path::new(MANIFEST))?;

        let (program, arguments) = (sh.current_dir().join(PROGRAM), &arguments);
        let mut run = cmd!(sh, "{program} {arguments...}").quiet();
        if !has("--list") {
            let cases = cmd!(sh, "{program} {arguments...} --list").read()?;
            let has_group = |group| cases.lines().any(|case| case.starts_with(group));
            if ["redis/", "disk/", "shards/"].into_iter().any(has_group) {
                run = run.env("DOTROUTE_REDIS_SERVER", redis_server::find_or_install(sh)?);
            }
            if has_group("instructions/") {
                install_valgrind_if_missing(sh)?;
            }
        }
        Ok(run.run()?)
    }

    fn against(&self) -> Result<Option<&str>> {
        let mut arguments = self.arguments.iter().map(String::as_str);
        while let Some(argument) = arguments.next() {
            if argument == "--against" {
                return arguments.next().context("--against needs a commit").map(Some);
            } else if let Some(revision) = argument.strip_prefix("--against=") {
                return Ok(Some(revision));
            }
        }
        Ok(None)
    }
}

/// The files of `revision`, with the working tree's benchmark in place of its own.
fn export(sh: &Shell, revision: &str) -> Result<PathBuf> {
    let name = format!("{revision}^{{commit}}");
    let commit = cmd!(sh, "git rev-parse --verify --quiet --end-of-options {name}").read();
    let commit = commit.with_context(|| format!("git knows no commit {revision:?}"))?;
    let tree = sh.create_dir(format!("{TARGET}/against"))?.join(&commit);
    if !sh.path_exists(&tree) {
        // Under another name until it is whole, in case this is interrupted.
        let (archive, partial) = (tree.with_extension("tar"), tree.with_extension("partial"));
        cmd!(sh, "git archive --output {archive} {commit}").run()?;
        sh.create_dir(&partial)?;
        cmd!(sh, "tar -xf {archive} -C {partial}").run()?;
        sh.remove_path(archive)?;
        std::fs::rename(partial, &tree)?;
    }
    let copy = tree.join(WORKSPACE);
    sh.remove_path(&copy)?;
    sh.create_dir(&copy)?;
    // With their times, so that cargo compiles only what has changed.
    let parts = ["Cargo.toml", "Cargo.lock", "src"].map(|part| format!("{WORKSPACE}/{part}"));
    cmd!(sh, "cp -Rp {parts...} {copy}").quiet().run()?;
    adapt_manifests(sh, &tree, &commit)?;
    Ok(tree)
}

/// Cargo refuses a feature that the commit lacks, even if it is off. The test kit is the working tree's, and brings
/// its own core, so the commit's needs a version that differs.
fn adapt_manifests(sh: &Shell, tree: &Path, commit: &str) -> Result<()> {
    let test_kit = format!("dotroute-testkit.path = {:?}", sh.current_dir().join("testkit"));
    let bench = replace_entry(&sh.read_file(MANIFEST)?, "latest", "latest = []")?;
    sh.write_file(tree.join(MANIFEST), replace_entry(&bench, "dotroute-testkit", &test_kit)?)?;

    let root = cmd!(sh, "git show {commit}:Cargo.toml").read()?;
    let version = find_entry(&root, "version")?.trim_end_matches('"');
    let root = replace_entry(&root, "version", &format!("{version}+against\""))?;
    Ok(sh.write_file(tree.join("Cargo.toml"), root)?)
}

fn find_entry<'a>(manifest: &'a str, key: &str) -> Result<&'a str> {
    let line = manifest.lines().find(|line| line.split(" = ").next() == Some(key));
    line.with_context(|| format!("a manifest has no line for `{key}`"))
}

fn replace_entry(manifest: &str, key: &str, entry: &str) -> Result<String> {
    Ok(manifest.replacen(&format!("\n{}", find_entry(manifest, key)?), &format!("\n{entry}"), 1))
}

fn install_valgrind_if_missing(sh: &Shell) -> Result<()> {
    let find = || cmd!(sh, "valgrind --version").ignore_stderr().read().ok();
    if find().is_none() {
        eprintln!("There is no valgrind on the PATH: installing it.");
        let commands =
            ["apt-get install -y --no-install-recommends valgrind", "dnf install -y valgrind"];
        system_package::install(sh, "valgrind", &commands, find)?;
    }
    Ok(())
}
