//! Wall clocks of servers that can be made to jump.

use std::{
    fs,
    net::SocketAddr,
    path::{Path, PathBuf},
    process::Command,
    thread::sleep,
    time::{Duration, UNIX_EPOCH},
};

use anyhow::{Context, Result, bail, ensure};
use dotroute_testkit::call_redis;

/// In a server's working directory.
const FILE: &str = "clock";

/// Builds the library that does it. Returns the variables that a server needs.
pub(super) fn prepare(directory: &Path) -> Result<[(&'static str, PathBuf); 2]> {
    let (source, library) = (directory.join("clock.c"), directory.join("clock.so"));
    fs::write(&source, include_str!("clock.c"))?;
    let mut compile = Command::new("cc");
    compile.args(["-Wall", "-Wextra", "-Werror", "-O2", "-shared", "-fPIC", "-o"]);
    let status = compile
        .args([&library, &source])
        .status()
        .context("cannot run cc; install a C compiler")?;
    ensure!(status.success(), "cannot compile {}", source.display());
    Ok([("LD_PRELOAD", library), ("DOTROUTE_CLOCK", FILE.into())])
}

/// Puts the clock of the server in `directory` so many seconds ahead of the machine's.
pub(super) fn shift(directory: &Path, seconds: i64) -> Result<()> {
    Ok(fs::write(directory.join(FILE), seconds.to_string())?)
}

/// Waits until the Redis at `server` tells that time. Otherwise the fault could pass without having happened.
pub(super) fn await_shift(server: SocketAddr, seconds: i64) -> Result<()> {
    for _ in 0..100 {
        let (told, _): (i64, u64) = call_redis(server, &["TIME"])?;
        if (told - seconds).abs_diff(UNIX_EPOCH.elapsed()?.as_secs().try_into()?) <= 1 {
            return Ok(());
        }
        sleep(Duration::from_millis(20));
    }
    bail!("the clock of {server} does not jump")
}
