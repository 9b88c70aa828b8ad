//! A workspace under `target/compat` that has both the work tree's crates and the release's.
//!
//! It links to the work tree's members at their usual paths and starts from its lockfile. So cargo
//! picks the same versions and features, and reuses all that the main build has compiled.

use std::{
    os::unix::fs::symlink,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use xshell::{Shell, cmd};

use super::EVERYTHING;

const RELEASE: &str = "32cfb07a4b41207ffed365fd4a7c0d6109532da8";
const RELEASE_VERSION: &str = "version = \"0.1.0\"";
/// Two path packages of one name and version cannot share a lockfile, or safely a target directory.
const DISTINCT_VERSION: &str = "version = \"0.0.0\"";
const EXAMPLES: [&str; 7] =
    ["batch_writer", "dashboard", "distant_transport", "logs", "orders", "route", "shop"];

pub(super) struct ReleaseWorkspace {
    /// The main build's target directory.
    pub(super) target: PathBuf,
    /// The release's tree.
    pub(super) release: PathBuf,
    root: PathBuf,
}

impl ReleaseWorkspace {
    pub(super) fn create(sh: &Shell) -> Result<Self> {
        // First, so that cargo records the sources of the shared crates by their real paths.
        cmd!(sh, "cargo build --locked {EVERYTHING...} --example orders --bin compat-peer")
            .run()?;
        let metadata: Value =
            cmd!(sh, "cargo metadata --no-deps --format-version 1").read()?.parse()?;
        let target = metadata["target_directory"].as_str().context("cargo names no target")?;
        let folder = Path::new(target).join("compat");
        let workspace = Self {
            target: target.into(),
            release: folder.join("release"),
            root: folder.join("workspace"),
        };
        workspace.extract_release(sh)?;
        workspace.link_work_tree(sh)?;
        workspace.add_members(sh)?;
        Ok(workspace)
    }

    fn extract_release(&self, sh: &Shell) -> Result<()> {
        let release = &self.release;
        sh.remove_path(release)?;
        sh.create_dir(release)?;
        // The files get the commit's time, so cargo does not compile them again.
        let archive = release.with_extension("tar");
        cmd!(sh, "git archive --output {archive} {RELEASE}")
            .run()
            .context("cannot read the release; a shallow clone needs `git fetch --unshallow`")?;
        cmd!(sh, "tar -xf {archive} -C {release}").run()?;
        sh.remove_path(archive)?;
        for manifest in ["Cargo.toml", "chaos/Cargo.toml"].map(|it| release.join(it)) {
            let text = sh.read_file(&manifest)?;
            sh.write_file(manifest, replaced(&text, RELEASE_VERSION, DISTINCT_VERSION)?)?;
        }
        Ok(())
    }

    fn link_work_tree(&self, sh: &Shell) -> Result<()> {
        sh.remove_path(&self.root)?;
        sh.create_dir(&self.root)?;
        for entry in sh.read_dir(sh.current_dir().canonicalize()?)? {
            let name = entry.file_name().context("an entry of the work tree has no name")?;
            if !["Cargo.lock", "Cargo.toml", "target", ".cargo", ".git"]
                .iter()
                .any(|it| name == *it)
            {
                symlink(&entry, self.root.join(name))?;
            }
        }
        Ok(sh.copy_file("Cargo.lock", &self.root)?)
    }

    fn add_members(&self, sh: &Shell) -> Result<()> {
        let root = &self.root;
        let members = "\nmembers = [\"release-examples\", \"release-peer\", ";
        let manifest = replaced(&sh.read_file("Cargo.toml")?, "\nmembers = [", members)?;
        sh.write_file(root.join("Cargo.toml"), manifest)?;

        let peer = sh.create_dir(root.join("release-peer"))?;
        sh.copy_file("compat/release/peer.toml", peer.join("Cargo.toml"))?;
        sh.copy_file("compat/release/write_frames.rs", peer)?;

        // Prefixed, so that they do not replace the work tree's examples in the target directory.
        let mut manifest = sh.read_file("compat/release/examples.toml")?;
        for name in EXAMPLES {
            let path = format!("../../release/examples/{name}.rs");
            manifest += &format!("\n[[example]]\nname = \"release-{name}\"\npath = {path:?}\n");
        }
        Ok(sh.write_file(root.join("release-examples/Cargo.toml"), manifest)?)
    }

    pub(super) fn build_program(&self, sh: &Shell, name: &str) -> Result<PathBuf> {
        // Without an example or a test, cargo would leave out the features of dev-dependencies.
        executable(&self.build(sh, &["--bin", name, "--example", "orders"])?, name)
    }

    /// Builds the examples and their tests, and lays them out as the tests expect.
    pub(super) fn build_example_tests(&self, sh: &Shell) -> Result<PathBuf> {
        let built = self.build(sh, &["--test", "release-examples", "--example", "release-*"])?;
        let examples = sh.create_dir(self.root.join("built/examples"))?;
        for name in EXAMPLES {
            sh.hard_link(executable(&built, &format!("release-{name}"))?, examples.join(name))?;
        }
        let tests = sh.create_dir(self.root.join("built/deps"))?.join("release-examples");
        sh.hard_link(executable(&built, "release-examples")?, &tests)?;
        Ok(tests)
    }

    /// Returns cargo's messages.
    fn build(&self, sh: &Shell, targets: &[&str]) -> Result<Vec<Value>> {
        let (manifest, target) = (self.root.join("Cargo.toml"), &self.target);
        let messages = cmd!(sh, "cargo build {EVERYTHING...} {targets...}")
            .args(["--message-format", "json-render-diagnostics", "--manifest-path"])
            .args([&manifest, Path::new("--target-dir"), target])
            .read()?;
        Ok(messages.lines().map(str::parse).collect::<Result<_, _>>()?)
    }
}

fn executable(messages: &[Value], name: &str) -> Result<PathBuf> {
    let mut of_name = messages.iter().filter(|message| message["target"]["name"] == name);
    let path = of_name.find_map(|message| message["executable"].as_str());
    path.map(PathBuf::from).with_context(|| format!("cargo did not build {name}"))
}

fn replaced(manifest: &str, old: &str, new: &str) -> Result<String> {
    ensure!(manifest.contains(old), "a manifest lacks {old:?}");
    Ok(manifest.replace(old, new))
}
