//! The program that the Redis tests start their throwaway servers from.

use anyhow::{Result, bail, ensure};
use xshell::{Shell, cmd};

const OLDEST_MAJOR_VERSION: u32 = 7;
/// Where a server from conda-forge goes.
const PREFIX: &str = "target/redis-server";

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

    eprintln!(
        "There is no redis-server 7 or later, or valkey-server, on the PATH: installing one."
    );
    for steps in ways_to_install(sh) {
        let outcome = steps.iter().try_for_each(|step| {
            let mut words = step.split(' ');
            let program = words.next().unwrap_or_default();
            cmd!(sh, "{program} {words...}").run()
        });
        match (find(sh), outcome) {
            (Some(program), _) => return Ok(program),
            (None, Ok(())) => eprintln!("That gave no server that is new enough."),
            (None, Err(error)) => eprintln!("That did not work: {error}"),
        }
    }
    bail!(
        "cannot install a Redis server; run one of these, and try again:\n  sudo {APT}\n  {BREW}\n  {}",
        from_conda_forge(CONDAS[0])
    )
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

/// The commands to run, for each package manager that this machine has.
fn ways_to_install(sh: &Shell) -> impl Iterator<Item = Vec<String>> {
    let is_root = cmd!(sh, "id -u").read().is_ok_and(|id| id == "0");
    let sudo = if is_root { "" } else { "sudo " };
    let apt = vec![format!("{sudo}apt-get update"), format!("{sudo}{APT}")];
    let condas = CONDAS.map(|conda| (conda, vec![from_conda_forge(conda)]));
    let ways = [("apt-get", apt), ("brew", vec![BREW.to_owned()])].into_iter().chain(condas);
    let is_there = |manager: &str| cmd!(sh, "{manager} --version").ignore_stderr().read().is_ok();
    ways.filter_map(move |(manager, steps)| is_there(manager).then_some(steps))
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
