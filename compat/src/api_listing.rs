//! A crate's public API as lines, such that a breaking change removes or alters one.

use std::{
    collections::BTreeSet,
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use serde_json::Value;

/// The published libraries that are checked.
pub const CRATES: [&str; 5] =
    ["dotroute", "dotroute_core", "dotroute_mem", "dotroute_redis", "dotroute_zmq"];

/// No program can rely on a type having these.
const IGNORED_TRAITS: [&str; 4] = [
    "core::Drop for",
    "core::Freeze for",
    "core::StructuralPartialEq for",
    "core::UnsafeUnpin for",
];

/// Where the release's listing of a crate is kept.
pub fn fixture(name: &str) -> PathBuf {
    PathBuf::from(format!("{}/fixtures/api/{name}.txt", env!("CARGO_MANIFEST_DIR")))
}

/// Lists a crate from the JSON that `cargo xtask compat` had rustdoc write.
pub fn list(name: &str) -> Result<BTreeSet<String>> {
    list_file(&crate::prepared("DOTROUTE_RUSTDOC_JSON")?.join(format!("{name}.json")))
}

/// Lists the crate in a file of rustdoc's JSON.
pub fn list_file(path: &Path) -> Result<BTreeSet<String>> {
    let api = public_api::Builder::from_rustdoc_json(path).omit_blanket_impls(true).build();
    let api = api.with_context(|| {
        format!("cannot read {path:?}; a new toolchain may need a newer `public-api`")
    })?;
    let json: Value = fs::read_to_string(path)?.parse()?;
    let inner = |id: u32| &json["index"][id.to_string()]["inner"];
    // The line of a trait's impl stands for its methods, whichever of them it overrides.
    let items = api.items().filter(|item| {
        let is_of_trait =
            item.parent_id().is_some_and(|id| inner(id.0)["impl"]["trait"].is_object());
        !(is_of_trait && inner(item.id().0)["function"].is_object())
    });
    let mut lines: BTreeSet<_> =
        items.map(|item| without_private_fields(without_modules(&item.to_string()))).collect();
    lines.retain(|line| {
        // Gaining an auto trait breaks nobody.
        let is_negative = line.starts_with("impl") && line.contains(" !core::");
        !is_negative && !IGNORED_TRAITS.iter().any(|ignored| line.contains(ignored))
    });

    let items = json["index"].as_object().context("rustdoc's JSON has no index")?.values();
    for item in items.filter(|item| item["crate_id"] == 0) {
        lines.extend(closed_sets(item, &json["index"]));
    }
    Ok(lines)
}

/// Signatures name a type by the private module that defines it, which may change. So every path
/// but the item's own keeps only its crate and what follows the modules.
fn without_modules(line: &str) -> String {
    let is_in_path = |letter: char| letter.is_alphanumeric() || letter == '_' || letter == ':';
    let mut is_own_path = !line.starts_with("impl");
    let mut shortened = String::new();
    for piece in line.split_inclusive(|letter| !is_in_path(letter)) {
        match piece.split_once("::") {
            Some((root, mut rest)) if !std::mem::take(&mut is_own_path) => {
                while let Some((module, inner)) = rest.split_once("::")
                    && module.starts_with(char::is_lowercase)
                {
                    rest = inner;
                }
                shortened.extend([root, "::", rest]);
            }
            _ => shortened.push_str(piece),
        }
    }
    shortened
}

/// A tuple struct with only private fields, `Bus(_, _)`, is free to change its shape.
fn without_private_fields(line: String) -> String {
    match line.split_once("(_") {
        Some((name, fields))
            if name.contains("pub struct ") && fields.trim_matches([',', ' ', '_']) == ")" =>
        {
            name.to_owned()
        }
        _ => line,
    }
}

/// Some additions break programs: a required method, or a variant or field where there can be an
/// exhaustive match or a literal. Each such set is one line, so that an addition alters it.
fn closed_sets(item: &Value, index: &Value) -> Vec<String> {
    let (name, inner) = (item["name"].as_str().unwrap_or_default(), &item["inner"]);
    let members = |ids: &Value| -> Vec<&Value> {
        ids.as_array().into_iter().flatten().map(|id| &index[id.to_string()]).collect()
    };
    let names = |members: Vec<&Value>| {
        let names: BTreeSet<_> = members.iter().filter_map(|it| it["name"].as_str()).collect();
        Vec::from_iter(names).join(", ")
    };

    let mut lines = Vec::new();
    if let Some(definition) = inner.get("trait") {
        let mut required = members(&definition["items"]);
        required.retain(|member| !has_default(&member["inner"]));
        lines.push(format!("trait {name} requires only [{}]", names(required)));
        if definition["is_dyn_compatible"] == true {
            lines.push(format!("trait {name} is dyn compatible"));
        }
    }
    if item["attrs"].as_array().is_some_and(|all| all.contains(&"non_exhaustive".into())) {
        return lines;
    }
    if let Some(definition) = inner.get("enum") {
        lines.push(format!("enum {name} has only [{}]", names(members(&definition["variants"]))));
    }
    if let Some(fields) = inner["struct"]["kind"]["tuple"].as_array()
        && !fields.contains(&Value::Null)
    {
        lines.push(format!("struct {name} has only {} fields", fields.len()));
    }
    for (kind, fields) in [
        ("struct", &inner["struct"]["kind"]["plain"]),
        ("variant", &inner["variant"]["kind"]["struct"]),
    ] {
        if fields["has_stripped_fields"] == false {
            lines.push(format!("{kind} {name} has only [{}]", names(members(&fields["fields"]))));
        }
    }
    lines
}

fn has_default(member: &Value) -> bool {
    member["function"]["has_body"] == true
        || !member["assoc_type"]["type"].is_null()
        || !member["assoc_const"]["value"].is_null()
}

#[test]
fn only_an_items_own_path_keeps_its_modules() {
    assert_eq!(
        without_modules("pub fn a::b::C::d(&a::e::f::G) -> core::option::Option<T::Item>"),
        "pub fn a::b::C::d(&a::G) -> core::Option<T::Item>"
    );
    assert_eq!(without_modules("impl core::fmt::Debug for a::b::C"), "impl core::Debug for a::C");
}
