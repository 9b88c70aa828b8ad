//! ESLint, for the dashboard's page.

use anyhow::Result;
use xshell::{Shell, cmd};

use crate::system_package;

const ENVIRONMENT: &str = "target/javascript";
const PAGE: &str = "src/dashboard/page";
/// Pinned, so that a new rule cannot fail an old commit.
const PACKAGES: [&str; 3] = ["eslint@9.39.5", "@eslint/js@9.39.5", "globals@17.15.1"];
const INSTALLS: [&str; 3] =
    ["apt-get install -y --no-install-recommends npm", "dnf install -y npm", "brew install node"];

/// It has to lie beside the packages that it imports.
const CONFIG: &str = r#"import js from "@eslint/js";
import globals from "globals";

export default [js.configs.recommended, { languageOptions: { globals: globals.browser } }];
"#;

pub(crate) fn lint(sh: &Shell) -> Result<()> {
    let find = || cmd!(sh, "npm --version").ignore_stderr().read().ok().map(|_| "npm".to_owned());
    let npm = find().map_or_else(|| system_package::install(sh, "npm", &INSTALLS, find), Ok)?;
    let config = format!("{ENVIRONMENT}/eslint.config.mjs");
    sh.write_file(&config, CONFIG)?;
    cmd!(sh, "{npm} install --silent --prefix {ENVIRONMENT} {PACKAGES...}").run()?;
    cmd!(sh, "{ENVIRONMENT}/node_modules/.bin/eslint --config {config} --max-warnings 0 {PAGE}")
        .run()?;
    Ok(())
}
