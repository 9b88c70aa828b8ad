//! Sentences that know where the names in them begin and end.

use std::{fmt, time::Duration};

/// Stands on both sides of a name. No name has it, since control characters are spelled out.
const MARK: char = '\u{1}';

/// Text that was formatted with [`Name`]s.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Sentences {
    marked: String,
    plain: String,
}

impl Sentences {
    pub(super) fn new(marked: impl Into<String>) -> Self {
        let marked = marked.into();
        Self { plain: marked.replace(MARK, "\""), marked }
    }

    /// With its names in quotes.
    pub(super) fn plain(&self) -> &str {
        &self.plain
    }

    /// Our own text and a name, in turn.
    #[cfg(feature = "dashboard")]
    pub(crate) fn parts(&self) -> Vec<&str> {
        self.marked.split(MARK).collect()
    }

    pub(super) fn and(&self, more: &str) -> Self {
        Self::new(format!("{} {more}", self.marked))
    }
}

/// A user's text, as part of [`Sentences`].
pub(super) struct Name<T>(pub(super) T);

impl<T: AsRef<str>> fmt::Display for Name<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{MARK}")?;
        for (c, is_visible) in with_visibility(self.0.as_ref()) {
            if is_visible { write!(f, "{c}") } else { write!(f, "{}", c.escape_default()) }?;
        }
        write!(f, "{MARK}")
    }
}

/// Each character, and whether a reader can tell that it is there.
pub(super) fn with_visibility(text: &str) -> impl Iterator<Item = (char, bool)> {
    text.chars().scan(' ', |previous, c| {
        // These shape emoji and several scripts, but between Latin letters they only hide.
        let is_joiner = matches!(c, '\u{200c}' | '\u{200d}' | '\u{e0020}'..='\u{e007f}');
        let joins = !std::mem::replace(previous, c).is_ascii() && is_joiner;
        // Rust knows what is printable, and spares an accent only behind a letter.
        let is_printable = c.is_ascii_graphic() || format!("a{c}").escape_debug().count() == 2;
        Some((c, joins || is_printable))
    })
}

pub(super) fn count(number: u64, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

pub(super) fn age(age: Duration) -> String {
    match age.as_secs() {
        seconds @ ..120 => format!("{seconds} s"),
        seconds @ ..7_200 => format!("{} min", seconds / 60),
        seconds => format!("{} h", seconds / 3_600),
    }
}

/// The first few, and how many more there are.
pub(super) fn some_of(items: impl ExactSizeIterator<Item = impl fmt::Display>) -> String {
    const LISTED: usize = 3;
    let more = items.len().saturating_sub(LISTED);
    let mut listed = Vec::from_iter(items.take(LISTED).map(|item| item.to_string()));
    let last = if more > 0 { Some(format!("{more} more")) } else { listed.pop() };
    let and = if listed.is_empty() { "" } else { " and " };
    format!("{}{and}{}", listed.join(", "), last.unwrap_or_default())
}
