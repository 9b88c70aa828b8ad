//! Installing a program that the tests need, with a package manager that this machine has.

use anyhow::{Result, bail};
use xshell::{Shell, cmd};

/// Runs one after another of the `commands` whose package manager is here, until `find` succeeds.
/// If it never does, the error lists them for a person to run.
pub(crate) fn install(
    sh: &Shell,
    what: &str,
    commands: &[&str],
    find: impl Fn() -> Option<String>,
) -> Result<String> {
    let is_root = cmd!(sh, "id -u").read().is_ok_and(|id| id == "0");
    let sudo = if is_root { "" } else { "sudo " };
    let mut lines = Vec::new();
    for &command in commands {
        let manager = command.split(' ').next().unwrap_or_default();
        let steps = match manager {
            "apt-get" => vec![format!("{sudo}apt-get update"), format!("{sudo}{command}")],
            "dnf" => vec![format!("{sudo}{command}")],
            _ => vec![command.to_owned()],
        };
        lines.push(steps.join(" && "));
        if cmd!(sh, "{manager} --version").ignore_stderr().read().is_err() {
            continue;
        }
        let outcome = steps.iter().try_for_each(|step| {
            let mut words = step.split(' ');
            let program = words.next().unwrap_or_default();
            cmd!(sh, "{program} {words...}").run()
        });
        match (find(), outcome) {
            (Some(program), _) => return Ok(program),
            (None, Ok(())) => eprintln!("That gave nothing that will do."),
            (None, Err(error)) => eprintln!("That did not work: {error}"),
        }
    }
    bail!("cannot install {what}; run one of these, and try again:\n  {}", lines.join("\n  "))
}
