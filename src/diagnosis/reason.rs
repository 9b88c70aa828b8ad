//! What to show of the reason for a failure, which may be all that a program wrote as it died.

/// Its text, without the codes that colour it on a terminal.
pub(crate) fn without_colours(reason: &str) -> String {
    anstream::adapter::strip_str(reason).to_string()
}

/// The line of a failure's reason that names the error, without colour codes. It needs the `dashboard`
/// feature.
///
/// That is the line behind a Python traceback, or the last that starts like `TypeError`, or else the last
/// of all. Indented lines are taken for a stack, and passed over.
pub fn error_line(reason: &str) -> String {
    let text = without_colours(reason);
    let is_statement = |line: &&str| {
        line.starts_with(|c: char| !c.is_whitespace())
            && !line.starts_with("note: ")
            && !line.ends_with(':')
    };
    let names_error = |line: &&str| {
        let word = line.split([':', ' ']).next().unwrap_or_default();
        word.ends_with("Error") || word.ends_with("Exception")
    };
    let statements = || text.lines().rev().filter(is_statement);
    let last_frame = text.rsplit_once("\n  File \"").map(|(_, rest)| rest);
    let line = last_frame
        .and_then(|frame| frame.lines().skip(1).find(is_statement))
        .or_else(|| statements().find(names_error))
        .or_else(|| statements().next());
    line.or_else(|| text.trim().lines().next()).unwrap_or_default().trim_end().to_owned()
}

#[cfg(test)]
mod tests {
    use super::error_line;

    #[test]
    fn the_error_is_found_in_what_programs_write() {
        for (reason, line) in [
            ("card expired", "card expired"),
            ("", ""),
            (
                "0 errors\n  File \"a\"\nKeyError: 1\n\nDuring that:\n  File \"a\"\n    raise\nDeclined: 7",
                "Declined: 7",
            ),
            (
                "x ended: Traceback (most recent call last):\n  File \"errors.py\"\n\x1b[1;35mKeyError\x1b[0m: 'id'",
                "KeyError: 'id'",
            ),
            ("a.js:1\n^\n\nTypeError: no\n    at f (a.js:1)\n\nNode.js v22.1.0", "TypeError: no"),
            ("thread 'main' panicked at a.rs:1:1:\nno card\nnote: run with more", "no card"),
            ("no card\n\nCaused by:\n    it is gone", "no card"),
        ] {
            assert_eq!(error_line(reason), line);
        }
    }
}
