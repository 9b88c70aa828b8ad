//! Rustdoc's JSON of a workspace's libraries, from a stable toolchain.

use std::{
    fs::{self, Permissions},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use anyhow::Result;
use xshell::{Shell, cmd};

use super::{EVERYTHING, LIBRARIES};

/// Only rustdoc may see the variable: build scripts watch it, and would compile everything again.
const WRAPPER: &str = "#!/bin/sh\nRUSTC_BOOTSTRAP=1 exec rustdoc \"$@\"\n";

/// Documents the workspace in the current directory, and returns the folder with the files.
pub(super) fn write(sh: &Shell, target: &Path, options: &[&str]) -> Result<PathBuf> {
    let wrapper = target.join("compat/rustdoc");
    sh.write_file(&wrapper, WRAPPER)?;
    fs::set_permissions(&wrapper, Permissions::from_mode(0o755))?;

    // An earlier run's files, perhaps the release's, must not stand in for this one's.
    let folder = sh.create_dir(target.join("doc"))?;
    for file in sh.read_dir(&folder)? {
        if file.extension().is_some_and(|extension| extension == "json") {
            sh.remove_path(file)?;
        }
    }
    cmd!(sh, "cargo doc {options...} {EVERYTHING...} {LIBRARIES...} --target-dir {target}")
        .env("RUSTDOC", wrapper)
        .env("RUSTDOCFLAGS", "-Z unstable-options --output-format json")
        .run()?;
    Ok(folder)
}
