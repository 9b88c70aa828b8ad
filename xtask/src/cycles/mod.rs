//! The check that the modules of a crate do not import each other in a circle.
//!
//! Siblings are compared at each level, and each stands for all the modules inside it. A module and
//! its own children may use each other. A re-exported name counts for the module that defines it,
//! and for each that it is imported through. Code under `#[cfg(test)]` does not count.

mod modules;
#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
};

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use xshell::{Shell, cmd};

use self::modules::{ModulePath, Modules};

/// Which siblings each module uses, and one place where it does.
type Imports = BTreeMap<ModulePath, BTreeMap<ModulePath, String>>;

/// Checks every crate of these workspaces, their tests and examples included.
pub(crate) fn check(sh: &Shell, manifests: &[&str]) -> Result<()> {
    let mut report = String::new();
    for manifest in manifests {
        let metadata =
            cmd!(sh, "cargo metadata --no-deps --format-version 1 --manifest-path {manifest}");
        let metadata: Value = metadata.read()?.parse()?;
        let packages = metadata["packages"].as_array().context("cargo lists no packages")?;
        for target in packages.iter().filter_map(|package| package["targets"].as_array()).flatten()
        {
            let root = target["src_path"].as_str().context("a target has no source")?;
            for cycle in cycles(&Modules::read(Path::new(root))?) {
                report += &format!("\n\nin {root}:\n  {}", cycle.join("\n  "));
            }
        }
    }
    ensure!(
        report.is_empty(),
        "these modules import each other in a circle; move what they share to a module below them{report}"
    );
    eprintln!("no modules import each other in a circle");
    Ok(())
}

/// For each group of siblings that all lead to each other, the imports among them.
fn cycles(modules: &Modules) -> Vec<Vec<String>> {
    let imports = sibling_imports(modules);
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for (from, used) in &imports {
        let mut group = reachable(&imports, from);
        group.retain(|other| reachable(&imports, other).contains(from));
        for (to, place) in used.iter().filter(|(to, _)| group.contains(to)) {
            let import = format!("{} -> {} ({place})", from.join("::"), to.join("::"));
            groups.entry(group.clone()).or_default().push(import);
        }
    }
    groups.into_values().collect()
}

fn sibling_imports(modules: &Modules) -> Imports {
    let mut imports = Imports::new();
    for (user, path) in modules.references() {
        for used in modules.resolve(user, path) {
            if let Some(level) = user.iter().zip(&used).position(|(one, other)| one != other) {
                let place = || format!("{} uses {}", user.join("::"), path.join("::"));
                let siblings = imports.entry(user[..=level].to_vec()).or_default();
                siblings.entry(used[..=level].to_vec()).or_insert_with(place);
            }
        }
    }
    imports
}

fn reachable<'a>(imports: &'a Imports, from: &'a ModulePath) -> BTreeSet<&'a ModulePath> {
    let (mut found, mut pending) = (BTreeSet::new(), vec![from]);
    while let Some(module) = pending.pop() {
        let used = imports.get(module).into_iter().flat_map(BTreeMap::keys);
        pending.extend(used.filter(|used| found.insert(*used)));
    }
    found
}
