//! Prometheus's `promtool`, which the manual's alerts are tested in.

use anyhow::Result;
use xshell::{Shell, cmd};

use crate::system_package;

const INSTALLS: [&str; 3] = [
    "apt-get install -y --no-install-recommends prometheus",
    "dnf install -y prometheus",
    "brew install prometheus",
];

pub(crate) fn find_or_install(sh: &Shell) -> Result<String> {
    let find = || {
        cmd!(sh, "promtool --version").ignore_stderr().read().ok().map(|_| "promtool".to_owned())
    };
    if let Some(program) = sh.var("DOTROUTE_PROMTOOL").ok().or_else(find) {
        return Ok(program);
    }
    eprintln!("There is no promtool on the PATH: installing it.");
    system_package::install(sh, "promtool", &INSTALLS, find)
}
