//! A private virtual environment for the Python example, the tests and the linters.

use std::path::PathBuf;

use anyhow::{Context, Result};
use xshell::{Shell, cmd};

const ENVIRONMENT: &str = "target/python";
const EXAMPLE: &str = "examples/python";
pub(crate) const AMQP_TESTS: &str = "tests/amqp/scripts";
const TESTS: [&str; 2] = ["transport-zmq/tests", AMQP_TESTS];
/// Pinned, so that a new rule in a linter cannot fail an old commit.
const LINTERS: [&str; 3] = ["ruff==0.17.8", "mypy==2.5.0", "msgpack-types==0.8.0"];

/// Installs what the example and the tests need, and returns the interpreter that has it.
pub(crate) fn with_clients(sh: &Shell) -> Result<PathBuf> {
    let python = sh.current_dir().join(ENVIRONMENT).join("bin/python");
    if !sh.path_exists(python.with_file_name("pip")) || !sh.path_exists(&python) {
        cmd!(sh, "python3 -m venv --clear {ENVIRONMENT}")
            .run()
            .context("install Python 3 with its venv module (Debian: python3-venv)")?;
    }
    cmd!(
        sh,
        "{python} -m pip install -q --disable-pip-version-check -r {EXAMPLE}/requirements.txt -r {AMQP_TESTS}/requirements.txt"
    )
    .run()?;
    Ok(python)
}

pub(crate) fn lint(sh: &Shell) -> Result<()> {
    let python = with_clients(sh)?;
    cmd!(sh, "{python} -m pip install -q --disable-pip-version-check {LINTERS...}").run()?;
    cmd!(sh, "{python} -m ruff check --no-cache {EXAMPLE} {TESTS...}").run()?;
    cmd!(sh, "{python} -m ruff format --check --no-cache {EXAMPLE} {TESTS...}").run()?;
    cmd!(sh, "{python} -m mypy --strict --cache-dir {ENVIRONMENT}/mypy {EXAMPLE}").run()?;
    Ok(())
}
