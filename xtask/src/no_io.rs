//! The check that `core` can reach no network, file or process.

use anyhow::{Result, ensure};
use xshell::{Shell, cmd};

const IO_CRATES: [&str; 5] = ["mio", "socket2", "signal-hook-registry", "rustix", "nix"];
const IO_FEATURES_OF_TOKIO: [&str; 5] = ["net", "fs", "process", "signal", "io-std"];
const IO_MODULES: [&str; 8] = ["net", "fs", "process", "os", "io", "path", "env", "thread"];

pub(crate) fn check(sh: &Shell) -> Result<()> {
    let format = "{p}|{f}";
    let tree = cmd!(
        sh,
        "cargo tree --locked -p dotroute-core --all-features -e normal --prefix none -f {format}"
    )
    .read()?;
    let dependencies: Vec<_> = tree.lines().filter(|line| is_io_dependency(line)).collect();
    ensure!(dependencies.is_empty(), "core must not depend on I/O, but has {dependencies:#?}");

    let mut paths = sh.read_dir("core/src")?;
    while let Some(path) = paths.pop() {
        if path.is_dir() {
            paths.extend(sh.read_dir(&path)?);
        } else if let Some(module) = io_module_in(&sh.read_file(&path)?) {
            anyhow::bail!("{} uses `{module}`; move that to a transport", path.display());
        }
    }
    eprintln!("core uses no network, file or process API");
    Ok(())
}

fn is_io_dependency(line: &str) -> bool {
    let name = line.split(' ').next().unwrap_or_default();
    let mut features = line.split(['|', ',', ' ']).skip(1);
    IO_CRATES.contains(&name)
        || (name == "tokio" && features.any(|feature| IO_FEATURES_OF_TOKIO.contains(&feature)))
}

/// The standard library is always there, so only the source can show that it is not used.
fn io_module_in(source: &str) -> Option<&str> {
    let code = source.lines().filter_map(|line| line.split("//").next());
    // That one only reads a flag.
    let code = code.flat_map(|line| line.split("std::thread::panicking"));
    let outside_strings = code.flat_map(|line| line.split('"').step_by(2));
    let mut words =
        outside_strings.flat_map(|code| code.split(|c: char| !c.is_alphanumeric() && c != '_'));
    words.find(|word| IO_MODULES.contains(word))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn io_is_noticed() {
        assert!(is_io_dependency("tokio v1.50.0|default,net,rt (*)"));
        assert!(is_io_dependency("mio v1.0.0|"));
        assert!(!is_io_dependency("tokio v1.50.0|default,rt,sync,time"));
        assert_eq!(io_module_in("use std::{fmt, fs};"), Some("fs"));
        assert_eq!(io_module_in("std::process::exit(1)"), Some("process"));
        assert_eq!(io_module_in("log(\"this process\"); // not a net"), None);
    }
}
