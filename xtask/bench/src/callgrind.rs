//! Instructions for each message, which do not depend on how busy the machine is.

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use tokio::process::Command;

use crate::{
    measurements::flow::COUNTED_BURST,
    reading::{Metric, Reading},
};

/// The bursts of a short run and a long one. Starting and warming up cancel out in the difference.
pub(crate) const BURSTS: [usize; 2] = [1, 6];
const PROFILES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/target/callgrind");

/// Where the profile of this name goes.
pub(crate) fn profile_path(name: &str) -> Result<PathBuf> {
    fs::create_dir_all(PROFILES)?;
    let name = name.replace(|letter: char| !letter.is_ascii_alphanumeric(), "-");
    Ok(Path::new(PROFILES).join(name + ".out"))
}

/// Runs `program` under callgrind, which writes to `profile`.
pub(crate) fn command(program: &Path, profile: &Path) -> Command {
    let mut command = Command::new("valgrind");
    command.args(["--quiet", "--tool=callgrind", "--fair-sched=yes"]);
    command.arg(format!("--callgrind-out-file={}", profile.display())).arg(program);
    // Otherwise there is one for each core, and the count depends on the machine.
    command.env("TOKIO_WORKER_THREADS", "2");
    command
}

/// The instructions of all threads in `profile`.
pub(crate) fn total(profile: &Path) -> Result<u64> {
    let text = fs::read_to_string(profile)?;
    let total = text.lines().find_map(|line| line.strip_prefix("summary: "));
    Ok(total.with_context(|| format!("{} has no summary", profile.display()))?.parse()?)
}

/// From the totals of the runs with each of [`BURSTS`].
pub(crate) fn reading([short, long]: [u64; 2]) -> Result<Reading> {
    let more = long.checked_sub(short).context("more messages took fewer instructions")?;
    let messages = (BURSTS[1] - BURSTS[0]) * COUNTED_BURST;
    Ok([(Metric::Instructions, more as f64 / messages as f64)].into())
}
