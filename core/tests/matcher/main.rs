//! The trie against RabbitMQ's recorded answers and against a naive matcher.
#![cfg(test)]

use std::collections::BTreeSet;

use dotroute_core::{Pattern, Topic, exchange::Matcher};
use proptest::{collection::vec, prelude::*, sample::select, test_runner::RngSeed};
use serde::Deserialize;

#[derive(Deserialize)]
struct Recording {
    patterns: Vec<Pattern>,
    keys: Vec<Row>,
}

#[derive(Deserialize)]
struct Row {
    key: Topic,
    matches: Vec<usize>,
}

/// Sorted, with any repeats kept.
fn matches<V: Ord + Clone>(matcher: &mut Matcher<V>, topic: &Topic) -> Vec<V> {
    let mut found = Vec::new();
    matcher.for_each_match(topic, |value| found.push(value.clone()));
    found.sort();
    found
}

#[test]
fn every_answer_is_rabbitmqs() {
    let files = [
        include_str!("rabbitmq/everyday.json"),
        include_str!("rabbitmq/exhaustive.json"),
        include_str!("rabbitmq/odd.json"),
    ];
    let mut pairs = 0;
    for file in files {
        let Recording { patterns, keys } = serde_json::from_str(file).unwrap();
        let mut matcher = Matcher::default();
        for (index, pattern) in patterns.iter().enumerate() {
            matcher.insert(pattern, index);
        }
        for Row { key, matches: expected } in keys {
            assert_eq!(matches(&mut matcher, &key), expected, "{key:?}");
            for (index, pattern) in patterns.iter().enumerate() {
                assert_eq!(
                    pattern.matches(&key),
                    expected.contains(&index),
                    "{pattern:?} alone, {key:?}"
                );
                pairs += 1;
            }
        }
    }
    assert_eq!(pairs, 36_152);
}

#[test]
fn matching_allocates_nothing() {
    let mut matcher = Matcher::default();
    for pattern in ["#", "order.*.eu.#", "#.eu.#.de", "order.created.eu.de", "*.*.*.*", "user.#"] {
        matcher.insert(&pattern.parse().unwrap(), ());
    }
    let (topic, mut found) = ("order.created.eu.de".parse().unwrap(), 0);
    let allocations =
        allocation_counter::measure(|| matcher.for_each_match(&topic, |()| found += 1));
    assert_eq!((found, allocations.count_total), (5, 0));
}

#[test]
fn the_deepest_pattern_fits_a_small_stack() {
    let deepest = || {
        [".".repeat(255), ["#"; 128].join(".")].map(|pattern| {
            Pattern::new(&pattern).unwrap().matches(&".".repeat(255).parse().unwrap())
        })
    };
    let thread = std::thread::Builder::new().stack_size(256 << 10).spawn(deepest).unwrap();
    assert_eq!(thread.join().unwrap(), [true, true]);
}

fn naive(pattern: &[&str], topic: &[&str]) -> bool {
    match (pattern, topic) {
        ([], _) => topic.is_empty(),
        (["#", rest @ ..], _) => (0..=topic.len()).any(|skipped| naive(rest, &topic[skipped..])),
        ([word, rest @ ..], [first, others @ ..]) => {
            (*word == "*" || word == first) && naive(rest, others)
        }
        (_, []) => false,
    }
}

fn text(most_words: usize) -> impl Strategy<Value = String> {
    vec(
        select(&["a", "a", "b", "", "*", "#", "#", "a*", "\0a", "sevenby", "eightbyt"][..]),
        0..=most_words,
    )
    .prop_map(|words| words.join("."))
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn the_trie_agrees_with_a_naive_matcher_as_bindings_come_and_go(
        patterns in vec(text(6), 1..16),
        toggles in vec((any::<prop::sample::Index>(), 0..3_u8), 1..60),
        topics in vec(text(7), 8),
    ) {
        let mut matcher = Matcher::default();
        let mut bound = BTreeSet::new();
        for (index, queue) in toggles {
            let pattern = Pattern::new(index.get(&patterns).as_str()).unwrap();
            let binding = (pattern.clone(), queue);
            if bound.remove(&binding) {
                prop_assert!(!matcher.insert(&pattern, binding.clone()));
                prop_assert!(matcher.remove(&pattern, &binding));
            } else {
                prop_assert!(!matcher.remove(&pattern, &binding));
                prop_assert!(matcher.insert(&pattern, binding.clone()));
                bound.insert(binding);
            }
            for topic in &topics {
                let topic = Topic::new(topic).unwrap();
                let words: Vec<_> = topic.words().collect();
                let expected = bound.iter().filter(|(pattern, _)| naive(&pattern.words().collect::<Vec<_>>(), &words));
                prop_assert_eq!(matches(&mut matcher, &topic), expected.cloned().collect::<Vec<_>>());
            }
        }
        for binding in bound {
            prop_assert!(!matcher.is_empty());
            prop_assert!(matcher.remove(&binding.0, &binding));
        }
        prop_assert!(matcher.is_empty());
    }
}
