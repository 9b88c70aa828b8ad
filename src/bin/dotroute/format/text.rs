//! Text that is safe on a terminal, and the wording of counts and times.

use std::{
    borrow::Cow,
    time::{Duration, SystemTime},
};

use dotroute::{QueueSpec, Topic};

/// Control characters, and those that break or reorder a line.
fn steers_a_terminal(c: char) -> bool {
    c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

fn escape(text: &str, spell: impl Fn(char, &mut String)) -> Cow<'_, str> {
    if !text.contains(steers_a_terminal) {
        return text.into();
    }
    let mut escaped = String::with_capacity(text.len());
    for c in text.chars() {
        if steers_a_terminal(c) { spell(c, &mut escaped) } else { escaped.push(c) }
    }
    escaped.into()
}

/// `text` on one line, with escapes such as `\n` and `\u{1b}`.
pub(crate) fn printable(text: &str) -> Cow<'_, str> {
    escape(text, |c, to| to.extend(c.escape_default()))
}

/// Valid JSON on one line, with the same value. In valid JSON a raw tab or line break is outside
/// every string, and any other control character is inside one.
pub(crate) fn printable_json(json: &str) -> Cow<'_, str> {
    escape(json, |c, to| {
        if !c.is_ascii_whitespace() {
            to.push_str(&format!("\\u{:04x}", u32::from(c)));
        }
    })
}

/// `1 queue`, `2 queues`.
pub(crate) fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

pub(crate) fn listed(items: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    let name = |item: &str| if item.is_empty() { "\"\"".to_owned() } else { item.to_owned() };
    items.into_iter().map(|item| name(item.as_ref())).collect::<Vec<_>>().join(", ")
}

/// The two largest units, such as `3m 20s`.
pub(crate) fn age(age: Duration) -> String {
    let whole = humantime::format_duration(Duration::from_secs(age.as_secs())).to_string();
    whole.split(' ').take(2).collect::<Vec<_>>().join(" ")
}

pub(crate) fn time(time: SystemTime) -> String {
    humantime::format_rfc3339_micros(time).to_string()
}

/// `text` as one word of a command that the reader may paste into a shell.
pub(crate) fn shell_word(text: impl AsRef<str>) -> String {
    let text = printable(text.as_ref());
    shell_words::quote(&text).into_owned()
}

/// The command that explains where `topic` goes.
pub(crate) fn route_command(topic: &Topic) -> String {
    let dashes = if topic.as_str().starts_with('-') { "-- " } else { "" };
    format!("dotroute route {dashes}{}", shell_word(topic))
}

/// What a queue receives, in words.
pub(crate) fn sources(spec: &QueueSpec) -> String {
    match (listed(&spec.bindings), spec.catch_unrouted()) {
        (bindings, false) if bindings.is_empty() => "nothing".to_owned(),
        (bindings, true) if bindings.is_empty() => "unrouted messages".to_owned(),
        (bindings, false) => bindings,
        (bindings, true) => format!("{bindings} and unrouted messages"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nothing_that_steers_a_terminal_is_left() {
        assert_eq!(printable("é\x1b[2J\r\n\u{9b}\u{202e}"), r"é\u{1b}[2J\r\n\u{9b}\u{202e}");
        let json = "{\r\n\t\"a\": \"\\n\x7f\u{9b}\u{202e}\"}";
        let line = printable_json(json);
        assert_eq!(line, r#"{"a": "\n\u007f\u009b\u202e"}"#);
        let value = |text: &str| serde_json::from_str::<serde_json::Value>(text).unwrap();
        assert_eq!(value(&line), value(json));
    }
}
