//! Finding and starting a server of somebody else's.

use std::{
    env,
    fs::{self, File},
    net::{Ipv4Addr, TcpListener},
    path::{Path, PathBuf},
    process::{Command, Stdio},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};

use crate::Process;

const LONGEST_START: Duration = Duration::from_secs(120);

/// Ports on loopback that were free a moment ago.
pub fn free_ports<const N: usize>() -> Result<[u16; N]> {
    let (mut ports, mut held) = ([0; N], Vec::new());
    for port in &mut ports {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        *port = listener.local_addr()?.port();
        held.push(listener);
    }
    Ok(ports)
}

/// The directory `first`, and then those of the `PATH`.
pub fn directories(first: &str) -> Vec<PathBuf> {
    let path = env::var_os("PATH").unwrap_or_default();
    [PathBuf::from(first)].into_iter().chain(env::split_paths(&path)).collect()
}

/// Looks for `program` in those [`directories`]. `package` is Debian's that has it.
pub fn find(program: &str, first: &str, package: &str) -> Result<PathBuf> {
    directories(first)
        .into_iter()
        .map(|directory| directory.join(program))
        .find(|file| file.is_file())
        .with_context(|| {
            format!("there is no {program}; `sudo apt-get install {package}` installs it")
        })
}

/// Starts `command` with its output in `log`, and waits until that says `ready`.
pub fn launch(command: &mut Command, log: &Path, ready: &str) -> Result<Process> {
    let output = File::create(log)?;
    command.stdin(Stdio::null()).stdout(output.try_clone()?).stderr(output);
    let (mut process, began) = (Process::spawn(command)?, Instant::now());
    loop {
        let is_starting = process.ended()?.is_none() && began.elapsed() < LONGEST_START;
        let said = fs::read(log)?;
        let said = String::from_utf8_lossy(&said);
        ensure!(is_starting, "{:?} did not start:\n{said}", command.get_program());
        if said.contains(ready) {
            return Ok(process);
        }
        thread::sleep(Duration::from_millis(10));
    }
}
