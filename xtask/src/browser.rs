//! The browser that the dashboard's page is tested in.

use anyhow::Result;
use xshell::{Shell, cmd};

use crate::system_package;

const PROGRAMS: [&str; 4] = [
    "chromium",
    "google-chrome",
    "chromium-browser",
    "/Applications/Google Chrome.app/Contents/MacOS/Google Chrome",
];

const INSTALLS: [&str; 3] = [
    "apt-get install -y --no-install-recommends chromium",
    "dnf install -y chromium",
    "brew install --cask google-chrome",
];

pub(crate) fn find_or_install(sh: &Shell) -> Result<String> {
    let runs = |program: &&str| cmd!(sh, "{program} --version").ignore_stderr().read().is_ok();
    let find = || PROGRAMS.into_iter().find(runs).map(str::to_owned);
    if let Some(program) = sh.var("DOTROUTE_CHROMIUM").ok().or_else(find) {
        return Ok(program);
    }
    eprintln!("There is no Chromium or Chrome on the PATH: installing one.");
    system_package::install(sh, "Chromium", &INSTALLS, find)
}
