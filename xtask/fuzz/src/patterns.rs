//! A topic and some patterns, one on each line: the trie must agree with a table.

use dotroute_core::{Pattern, Topic, exchange::Matcher};

pub(crate) fn run(input: &[u8]) {
    let text = String::from_utf8_lossy(input);
    let mut lines = text.split('\n');
    let Some(Ok(topic)) = lines.next().map(Topic::new) else { return };
    let patterns: Vec<_> = lines.flat_map(Pattern::new).take(8).enumerate().collect();

    let (mut matcher, mut found) = (Matcher::default(), Vec::new());
    assert!(patterns.iter().all(|(number, pattern)| matcher.insert(pattern, *number)));
    matcher.for_each_match(&topic, |&number| found.push(number));
    found.sort_unstable();
    let expected = patterns.iter().filter(|(_, pattern)| matches(pattern, &topic));
    assert!(expected.map(|(number, _)| number).eq(&found));
    assert!(patterns.iter().all(|(number, pattern)| matcher.remove(pattern, number)));
    assert!(matcher.is_empty());
}

fn matches(pattern: &Pattern, topic: &Topic) -> bool {
    let words: Vec<_> = topic.words().collect();
    // Whether the pattern so far matches the first so many words.
    let mut reach: Vec<_> = (0..=words.len()).map(|count| count == 0).collect();
    for wanted in pattern.words() {
        let first = reach.iter().position(|&reached| reached);
        let reached = |count: usize| match wanted {
            "#" => first.is_some_and(|first| first <= count),
            _ => count > 0 && reach[count - 1] && (wanted == "*" || wanted == words[count - 1]),
        };
        reach = (0..=words.len()).map(reached).collect();
    }
    reach[words.len()]
}
