//! `cargo xtask fuzz`

use anyhow::{Context, Result, ensure};
use clap::Args;
use xshell::{Shell, cmd};

pub(crate) const MANIFEST: &str = "xtask/fuzz/Cargo.toml";

const TARGETS: [&str; 6] =
    ["amqp", "patterns", "urls", "frame_guard", "hub_messages", "redis_entries"];

/// Coverage for libFuzzer. With no unsafe code there is no need for a sanitizer, and so for nightly.
const RUSTFLAGS: &str = "--cfg fuzzing -Cpasses=sancov-module -Cllvm-args=-sanitizer-coverage-level=4 \
    -Cllvm-args=-sanitizer-coverage-inline-8bit-counters -Cllvm-args=-sanitizer-coverage-pc-table \
    -Cllvm-args=-sanitizer-coverage-trace-compares";

#[derive(Args)]
pub(crate) struct Fuzz {
    /// The targets to run side by side; all of them if left out.
    #[arg(value_parser = TARGETS)]
    targets: Vec<String>,
    /// How long they run.
    #[arg(long, default_value_t = 10)]
    minutes: u32,
}

impl Fuzz {
    pub(crate) fn run(&self, sh: &Shell) -> Result<()> {
        // Naming the target keeps the flags away from build scripts.
        let host = cmd!(sh, "rustc --print host-tuple").read()?;
        cmd!(sh, "cargo build --manifest-path {MANIFEST} --target {host} --target-dir target/fuzz")
            .env("RUSTFLAGS", RUSTFLAGS)
            .run()?;

        let seconds = (u64::from(self.minutes) * 60).max(1).to_string();
        let mut runs = Vec::new();
        for target in TARGETS
            .iter()
            .filter(|name| self.targets.is_empty() || self.targets.contains(&name.to_string()))
        {
            let findings = sh.create_dir(format!("target/fuzz/{target}"))?;
            let corpus = sh.create_dir(findings.join("corpus"))?;
            let log = std::fs::File::create(findings.join("log"))?;
            let fuzzer = cmd!(
                sh,
                "target/fuzz/{host}/debug/dotroute-fuzz {corpus} -max_total_time={seconds}"
            )
            .args(["-max_len=2048", "-timeout=60", "-malloc_limit_mb=256"])
            .arg(format!("-artifact_prefix={}/", findings.display()))
            .env("DOTROUTE_FUZZ_TARGET", target);
            runs.push((target, findings, std::process::Command::from(fuzzer).stderr(log).spawn()?));
        }
        let mut failed = Vec::new();
        for (target, findings, mut run) in runs {
            let passed = run.wait()?.success();
            let log =
                String::from_utf8_lossy(&sh.read_binary_file(findings.join("log"))?).into_owned();
            println!("{target}: {}", log.lines().last().context("the fuzzer logged nothing")?);
            failed.extend((!passed).then_some(findings));
        }
        ensure!(failed.is_empty(), "the input that failed, and its log, are in {failed:?}");
        Ok(())
    }
}
