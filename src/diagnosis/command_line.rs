//! Commands that a person can paste into a shell, whatever the names in them.

/// `dotroute VERB ARGUMENTS...`, where `verb` is ours and `arguments` are users' text.
pub(super) fn command_line(verb: &str, arguments: &[&str]) -> String {
    let has_dash = arguments.iter().any(|argument| argument.starts_with('-'));
    let words: Vec<_> = arguments.iter().map(|argument| quote(argument)).collect();
    format!("dotroute {verb} {}{}", if has_dash { "-- " } else { "" }, words.join(" "))
}

fn quote(text: &str) -> String {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "._-/:".contains(c);
    // Rust's escaping knows which characters a terminal would hide or obey.
    let is_visible = |c: char| "'\"\\".contains(c) || c.escape_debug().len() == 1;
    if !text.is_empty() && text.chars().all(is_plain) {
        text.to_owned()
    } else if text.chars().all(is_visible) {
        format!("'{}'", text.replace('\'', r"'\''"))
    } else {
        format!("$'{}'", text.as_bytes().escape_ascii())
    }
}
