//! A private virtual environment for the Python example, its tests and its linters.

use std::path::PathBuf;

use anyhow::{Context, Result};
use xshell::{Shell, cmd};

const ENVIRONMENT: &str = "target/python";
const EXAMPLE: &str = "examples/python";
const TESTS: &str = "transport-zmq/tests";
/// Pinned, so that a new rule in a linter cannot fail an old commit.
const LINTERS: [&str; 3] = ["ruff==0.17.8", "mypy==2.5.0", "msgpack-types==0.8.0"];

/// Installs what the example needs, and returns the interpreter that has it.
pub(crate) fn with_pyzmq(sh: &Shell) -> Result<PathBuf> {
    let python = sh.current_dir().join(ENVIRONMENT).join("bin/python");
    if !sh.path_exists(python.with_file_name("pip")) || !sh.path_exists(&python) {
        cmd!(sh, "python3 -m venv --clear {ENVIRONMENT}")
            .run()
            .context("install Python 3 with its venv module (Debian: python3-venv)")?;
    }
    cmd!(
        sh,
        "{python} -m pip install -q --disable-pip-version-check -r {EXAMPLE}/requirements.txt"
    )
    .run()?;
    Ok(python)
}

pub(crate) fn lint(sh: &Shell) -> Result<()> {
    let python = with_pyzmq(sh)?;
    cmd!(sh, "{python} -m pip install -q --disable-pip-version-check {LINTERS...}").run()?;
    cmd!(sh, "{python} -m ruff check --no-cache {EXAMPLE} {TESTS}").run()?;
    cmd!(sh, "{python} -m ruff format --check --no-cache {EXAMPLE} {TESTS}").run()?;
    cmd!(sh, "{python} -m mypy --strict --cache-dir {ENVIRONMENT}/mypy {EXAMPLE}").run()?;
    Ok(())
}
