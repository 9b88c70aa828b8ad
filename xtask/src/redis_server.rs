//! The program that the Redis tests start their throwaway servers from.

use anyhow::{Result, ensure};
use xshell::{Shell, cmd};

use crate::system_package;

const OLDEST_MAJOR_VERSION: u32 = 7;
/// Where a server from conda-forge goes.
const PREFIX: &str = "target/redis-server";

const INSTALLING: &str = "\
There is no redis-server 7 or later, or valkey-server, on the PATH: installing one.
If apt does it, that normally also enables a permanent service on port 6379. The tests do not use
it, and `sudo systemctl disable --now redis-server` turns it off.";

const APT: &str = "apt-get install -y --no-install-recommends redis-server";
const BREW: &str = "brew install redis";
const CONDAS: [&str; 3] = ["micromamba", "mamba", "conda"];

pub(crate) fn find_or_install(sh: &Shell) -> Result<String> {
    if let Ok(program) = sh.var("DOTROUTE_REDIS_SERVER") {
        ensure!(
            will_do(sh, &program),
            "DOTROUTE_REDIS_SERVER names {program:?}, which does not run as Redis 7 or later, or Valkey"
        );
        return Ok(program);
    }
    if let Some(program) = find(sh) {
        return Ok(program);
    }

    eprintln!("{INSTALLING}");
    let condas = CONDAS.map(from_conda_forge);
    let commands: Vec<_> =
        [APT, BREW].into_iter().chain(condas.iter().map(String::as_str)).collect();
    system_package::install(sh, "a Redis server", &commands, || find(sh))
}

fn find(sh: &Shell) -> Option<String> {
    let installed = sh.current_dir().join(PREFIX).join("bin/redis-server").display().to_string();
    let programs = ["redis-server".to_owned(), "valkey-server".to_owned(), installed];
    programs.into_iter().find(|program| will_do(sh, program))
}

fn will_do(sh: &Shell, program: &str) -> bool {
    let version = cmd!(sh, "{program} --version").ignore_stderr().read();
    version.is_ok_and(|text| major_version(&text) >= Some(OLDEST_MAJOR_VERSION))
}

fn major_version(text: &str) -> Option<u32> {
    text.split_once(" v=")?.1.split('.').next()?.parse().ok()
}

fn from_conda_forge(conda: &str) -> String {
    format!("{conda} create -y -p ./{PREFIX} --override-channels -c conda-forge redis-server")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_servers_version_is_read() {
        assert_eq!(major_version("Redis server v=6.0.16 sha=00000000:0 malloc=libc"), Some(6));
        assert_eq!(major_version("Valkey server v=10.1.0 sha=00000000:0"), Some(10));
        assert_eq!(major_version("redis-cli 7.0.15"), None);
    }
}
