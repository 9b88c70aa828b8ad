//! Commands that a person can paste into a shell, whatever the names in them.

use super::sentence::with_visibility;
use crate::Stats;

/// Writes commands for one exchange.
#[derive(Clone, Copy)]
pub(super) struct Commands<'a> {
    url: Option<&'a str>,
}

impl<'a> Commands<'a> {
    pub(super) fn of(stats: &'a Stats) -> Self {
        Self { url: stats.url.as_deref() }
    }

    /// `dotroute VERB ARGUMENTS...`, where `verb` is ours and `arguments` are users' text. There is none
    /// if it could not run: no other process reaches a memory exchange, and no argument holds a NUL.
    pub(super) fn line(self, verb: &str, arguments: &[&str]) -> Option<String> {
        let has = |is_so: fn(&str) -> bool| arguments.iter().any(|argument| is_so(argument));
        if self.url.is_some_and(|url| url.starts_with("mem:")) || has(|it| it.contains('\0')) {
            return None;
        }
        let mut words = vec![format!("dotroute {verb}")];
        words.extend(self.url.map(|url| format!("--url {}", quote(url))));
        words.extend(has(|it| it.starts_with('-')).then(|| "--".to_owned()));
        words.extend(arguments.iter().map(|argument| quote(argument)));
        Some(words.join(" "))
    }
}

/// One command that runs all of these, if there are any and each can run.
pub(super) fn in_turn(lines: impl IntoIterator<Item = Option<String>>) -> Option<String> {
    let lines: Vec<_> = lines.into_iter().collect::<Option<_>>()?;
    (!lines.is_empty()).then(|| lines.join(" && "))
}

fn quote(text: &str) -> String {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "._-/:".contains(c);
    if !text.is_empty() && text.chars().all(is_plain) {
        text.to_owned()
    } else if with_visibility(text).all(|(_, is_visible)| is_visible) {
        format!("'{}'", text.replace('\'', r"'\''"))
    } else {
        format!("$'{}'", text.as_bytes().escape_ascii())
    }
}
