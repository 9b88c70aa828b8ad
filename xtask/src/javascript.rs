//! Node's packages: ESLint, and amqplib for the gateway's tests.

use std::path::PathBuf;

use anyhow::Result;
use xshell::{Shell, cmd};

use crate::{python::AMQP_TESTS, system_package};

const ENVIRONMENT: &str = "target/javascript";
const PAGE: &str = "src/dashboard/page";
/// Pinned, so that a new rule cannot fail an old commit.
const PACKAGES: [&str; 3] = ["eslint@9.39.5", "@eslint/js@9.39.5", "globals@17.15.1"];
/// With what its own tests need.
const AMQPLIB: [&str; 2] = ["amqplib@0.10.9", "mocha@11.8.0"];
const INSTALLS: [&str; 3] =
    ["apt-get install -y --no-install-recommends npm", "dnf install -y npm", "brew install node"];

/// It has to lie beside the packages that it imports.
const CONFIG: &str = r#"import js from "@eslint/js";
import globals from "globals";

export default [
  js.configs.recommended,
  { files: ["**/*.js"], languageOptions: { globals: globals.browser } },
  { files: ["**/*.cjs"], languageOptions: { globals: globals.node } },
];
"#;

fn install(sh: &Shell, directory: &str, packages: &[&str]) -> Result<()> {
    let find = || cmd!(sh, "npm --version").ignore_stderr().read().ok().map(|_| "npm".to_owned());
    let npm = find().map_or_else(|| system_package::install(sh, "npm", &INSTALLS, find), Ok)?;
    Ok(cmd!(sh, "{npm} install --silent --prefix {directory} {packages...}").run()?)
}

/// Returns the directory of modules that has it.
pub(crate) fn with_amqplib(sh: &Shell) -> Result<PathBuf> {
    install(sh, "target/amqplib", &AMQPLIB)?;
    Ok(sh.current_dir().join("target/amqplib/node_modules"))
}

pub(crate) fn lint(sh: &Shell) -> Result<()> {
    let config = format!("{ENVIRONMENT}/eslint.config.mjs");
    sh.write_file(&config, CONFIG)?;
    install(sh, ENVIRONMENT, &PACKAGES)?;
    cmd!(sh, "{ENVIRONMENT}/node_modules/.bin/eslint --config {config} --max-warnings 0 {PAGE} {AMQP_TESTS}")
        .run()?;
    Ok(())
}
