//! The troubles and notes of `dotroute stats`.

use dotroute::diagnosis::{Note, Trouble};
use serde_json::{Value, json};

use crate::format::text::printable;

/// The first `shown` items under a heading, each in the lines that `describe` gives.
fn list<T>(heading: &str, items: &[T], shown: usize, describe: fn(&T) -> Vec<String>) -> String {
    let lines = items.iter().take(shown).flat_map(describe);
    let mut lines = Vec::from_iter(lines.map(|line| printable(&line).into_owned()));
    if items.len() > shown {
        lines.push(format!("… and {} more; --all shows them", items.len() - shown));
    }
    if lines.is_empty() { String::new() } else { format!("{heading}\n{}", lines.join("\n")) }
}

fn indented(command: &str) -> String {
    format!("    {command}")
}

pub(super) fn trouble_list(troubles: &[Trouble], shown: usize) -> String {
    if troubles.is_empty() {
        return "No trouble found.".to_owned();
    }
    list("TROUBLE", troubles, shown, |trouble| {
        let commands = trouble.inspect().into_iter().chain(trouble.command()).map(indented);
        let sentences = [format!("! {}", trouble.problem()), format!("  {}", trouble.remedy())];
        sentences.into_iter().chain(commands).collect()
    })
}

pub(super) fn note_list(notes: &[Note], shown: usize) -> String {
    list("NOTES", notes, shown, |note| {
        [format!("- {}", note.text())].into_iter().chain(note.command().map(indented)).collect()
    })
}

pub(super) fn trouble_as_json(trouble: &Trouble) -> Value {
    json!({
        "kind": trouble.kind().as_str(),
        "topic": trouble.topic(),
        "queue": trouble.queue(),
        "problem": trouble.problem(),
        "remedy": trouble.remedy(),
        "command": trouble.command(),
        "inspect": trouble.inspect(),
    })
}

pub(super) fn note_as_json(note: &Note) -> Value {
    json!({ "kind": note.kind(), "queue": note.queue(), "text": note.text(), "command": note.command() })
}
