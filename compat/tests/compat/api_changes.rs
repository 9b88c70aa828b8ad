//! The API check itself, on a small crate: it must notice what breaks programs, and allow additions.

use std::{collections::BTreeSet, fs, process::Command};

use anyhow::{Result, ensure};
use dotroute_compat::api_listing;

const ORIGINAL: &str = "
mod inner { #[derive(Clone)] pub struct Bus(u8); }
pub use inner::Bus;
impl Bus { pub fn depth(&self, queue: &str) -> u64 { 0 } }
pub fn publish<T: Send>(body: T) {}
pub struct Key { pub id: u64 }
pub struct Tag(pub u64);
pub enum Verdict { Ack, Reject { attempts: u32 } }
#[non_exhaustive] pub struct Stats { pub ready: u64 }
#[non_exhaustive] pub enum Event { Lapsed }
pub trait Transport { fn close(&self); fn flush(&self) {} }
";

#[test]
fn each_breaking_change_loses_a_line() -> Result<()> {
    let original = list(ORIGINAL)?;
    for change in [
        ("pub fn depth", "fn depth"),
        ("pub fn depth", "#[doc(hidden)] pub fn depth"),
        ("queue: &str", "queue: String"),
        ("-> u64", "-> u32"),
        ("T: Send", "T: Send + Sync"),
        ("pub use inner::Bus", "pub mod moved { pub use crate::inner::Bus; } use inner::Bus"),
        ("#[derive(Clone)]", ""),
        ("Bus(u8)", "Bus(std::rc::Rc<u8>)"),
        ("pub id: u64", "pub id: u64, pub session: u64"),
        ("pub id: u64", "pub id: u64, session: u64"),
        ("Tag(pub u64)", "Tag(pub u64, u64)"),
        ("Ack,", "Ack, Release,"),
        ("attempts: u32", "attempts: u32, reason: String"),
        ("pub enum Verdict", "#[non_exhaustive] pub enum Verdict"),
        ("fn close(&self);", "fn close(&self); fn open(&self);"),
        ("fn flush(&self) {}", "fn flush(&self);"),
        ("fn close(&self);", "fn close(&self); fn with<T>(&self, it: T) {}"),
    ] {
        assert!(!original.is_subset(&list(&changed(&[change]))?), "{change:?} passes");
    }
    Ok(())
}

#[test]
fn additions_and_private_changes_lose_none() -> Result<()> {
    let source = changed(&[
        ("inner", "renamed"),
        ("#[derive(Clone)]", "#[derive(Clone, Debug)]"),
        ("Bus(u8);", "Bus { link: String }"),
        ("queue: &str", "name: &str"),
        ("impl Bus {", "impl Bus { pub fn idle(&self) {} #[doc(hidden)] pub fn hidden(&self) {}"),
        ("pub ready: u64", "pub ready: u64, pub dead: u64"),
        ("Lapsed", "Lapsed, Reconnected"),
        ("fn close(&self);", "fn close(&self); fn capabilities(&self) {}"),
    ]);
    let (original, extended) = (list(ORIGINAL)?, list(&source)?);
    assert_eq!(Vec::from_iter(original.difference(&extended)), [""; 0]);
    assert!(extended.iter().any(|line| line.contains("idle")), "{extended:#?}");
    assert!(!extended.iter().any(|line| line.contains("hidden")), "{extended:#?}");
    Ok(())
}

fn changed(replacements: &[(&str, &str)]) -> String {
    replacements.iter().fold(ORIGINAL.to_owned(), |source, (old, new)| {
        assert!(source.contains(old), "the crate lacks {old:?}");
        source.replace(old, new)
    })
}

fn list(source: &str) -> Result<BTreeSet<String>> {
    let folder = tempfile::tempdir()?;
    let file = folder.path().join("sample.rs");
    fs::write(&file, source)?;
    let output = Command::new("rustdoc")
        .args(["--edition=2024", "-Zunstable-options", "--output-format=json", "--out-dir"])
        .args([folder.path(), &file])
        .env("RUSTC_BOOTSTRAP", "1")
        .output()?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    api_listing::list_file(&file.with_extension("json"))
}
