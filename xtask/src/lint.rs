//! `cargo xtask lint`

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use xshell::{Shell, cmd};

use crate::{bench, compat::LIBRARIES, cycles, fuzz, javascript, no_io, python};

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub(crate) enum Part {
    /// All that can use what the tests have built.
    Workspace,
    /// The benchmark, the fuzz targets, and each feature alone.
    OtherBuilds,
}

pub(crate) fn run(sh: &Shell, part: Option<Part>) -> Result<()> {
    if part != Some(Part::OtherBuilds) {
        check_workspace(sh)?;
    }
    if part != Some(Part::Workspace) {
        let target = sh.var("CARGO_TARGET_DIR").unwrap_or_else(|_| "target".to_owned());
        // Of its own, so that these builds and those of the tests need not take turns.
        let _target = sh.push_env("CARGO_TARGET_DIR", format!("{target}/lint"));
        check_other_workspaces(sh)?;
        check_each_feature_alone(sh)?;
    }
    Ok(())
}

fn check_workspace(sh: &Shell) -> Result<()> {
    cmd!(sh, "cargo fmt --all --check").run()?;
    for manifest in [bench::MANIFEST, fuzz::MANIFEST] {
        cmd!(sh, "cargo fmt --check --manifest-path {manifest}").run()?;
    }
    cycles::check(sh, &["Cargo.toml", bench::MANIFEST, fuzz::MANIFEST])?;
    cmd!(sh, "cargo clippy --locked --workspace --all-targets --all-features -- -D warnings")
        .run()?;
    cmd!(sh, "cargo doc --locked --workspace --all-features {LIBRARIES...}")
        .env("RUSTDOCFLAGS", "-D warnings")
        .run()?;
    check_default_build_is_light(sh)?;
    python::lint(sh)?;
    javascript::lint(sh)?;
    no_io::check(sh)
}

fn check_other_workspaces(sh: &Shell) -> Result<()> {
    let clippy = |manifest: &str| cmd!(sh, "cargo clippy --locked --manifest-path {manifest}");
    clippy(bench::MANIFEST).args(["--all-targets", "--", "-D", "warnings"]).run()?;
    // Naming the target keeps the flag away from build scripts, and so lets those be shared.
    let host = cmd!(sh, "rustc --print host-tuple").read()?;
    clippy(fuzz::MANIFEST)
        .args(["--no-default-features", "--target", &host, "--config", "profile.dev.opt-level=0"])
        .args(["--", "-D", "warnings"])
        .env("RUSTFLAGS", "--cfg fuzzing")
        .run()?;
    Ok(())
}

fn check_each_feature_alone(sh: &Shell) -> Result<()> {
    let metadata: Value =
        cmd!(sh, "cargo metadata --no-deps --format-version 1").read()?.parse()?;
    let packages = metadata["packages"].as_array().context("cargo metadata lists no packages")?;
    let facade = packages.iter().find(|package| package["name"] == "dotroute");
    let features = facade.and_then(|it| it["features"].as_object()).context("no features")?;
    // Each of these only turns on a part of core that uses no other, so they go together.
    let of_core = ["cron", "opentelemetry", "tower"];
    let named = features.keys().filter(|it| *it != "default" && !of_core.contains(&it.as_str()));
    let of_facade = named.cloned().chain([of_core.join(","), String::new()]);
    // Those lint the crates behind each feature too, which leaves the test suite.
    let suite = ("dotroute-core", "conformance".to_owned());
    for (name, feature) in of_facade.map(|feature| ("dotroute", feature)).chain([suite]) {
        cmd!(sh, "cargo clippy --locked -p {name} --no-default-features --features={feature} -- -D warnings")
            .run()?;
    }
    Ok(())
}

fn check_default_build_is_light(sh: &Shell) -> Result<()> {
    let tree = cmd!(sh, "cargo tree --locked -p dotroute -e normal,build --prefix none").read()?;
    for heavy in [
        "amq-protocol",
        "redis ",
        "zeromq ",
        "clap ",
        "axum ",
        "tower",
        "opentelemetry",
        "croner ",
        "rusqlite ",
    ] {
        ensure!(
            !tree.lines().any(|line| line.starts_with(heavy)),
            "the default build compiles {heavy}"
        );
    }
    let crates = BTreeSet::from_iter(tree.lines().map(|line| line.split(" (").next())).len();
    ensure!(crates <= 70, "the default build compiles {crates} crates; keep it to 70");
    Ok(())
}
