//! The patterns that a topic almost matches: an edit distance over words that knows the wildcards.

use std::{cmp::Reverse, collections::BTreeMap, fmt};

use super::sentence::{Name, Sentences};
use crate::{Pattern, QueueName, Stats, Topic};

const LISTED: usize = 3;
/// What it costs to correct a typo, and to add, drop or replace a whole word.
const TYPO: u32 = 2;
const WORD: u32 = 5;

/// A bound pattern that a topic does not match. It displays as the place where the two part, such
/// as `word 2 is "craeted", not "created"`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NearMiss {
    pattern: Pattern,
    queues: Vec<QueueName>,
    word: usize,
    found: Option<String>,
    wanted: Option<String>,
    is_typo: bool,
}

impl NearMiss {
    /// The pattern.
    pub fn pattern(&self) -> &Pattern {
        &self.pattern
    }

    /// The queues that it binds, in order of name.
    pub fn queues(&self) -> &[QueueName] {
        &self.queues
    }

    /// The first word of the topic that has to change, counting from 0. It is one past the last if
    /// the topic ends too soon.
    pub fn word(&self) -> usize {
        self.word
    }

    /// Whether a typo in one word, such as a swapped pair of letters, is all that is wrong.
    pub fn is_typo(&self) -> bool {
        self.is_typo
    }

    /// What `topic` would be without its typo.
    pub(super) fn correction(&self, topic: &Topic) -> Option<Topic> {
        let mut words = Vec::from_iter(topic.words());
        *words.get_mut(self.word)? = self.wanted.as_deref().filter(|_| self.is_typo)?;
        words.join(".").parse().ok()
    }

    /// Where the two part, for a sentence.
    pub(super) fn clause(&self) -> String {
        let place = self.word + 1;
        match (self.found.as_ref().map(Name), self.wanted.as_deref()) {
            (Some(found), Some(wanted)) => format!("word {place} is {found}, not {}", Name(wanted)),
            (Some(found), None) => format!("word {place}, {found}, is one too many"),
            (None, Some("*") | None) => format!("word {place} is missing"),
            (None, Some(wanted)) => format!("word {place}, {}, is missing", Name(wanted)),
        }
    }

    pub(crate) fn reason(&self) -> Sentences {
        Sentences::new(self.clause())
    }
}

impl fmt::Display for NearMiss {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.reason().plain())
    }
}

/// The bound patterns, three at most, that `topic` comes nearest to without matching, nearest first.
///
/// Observers are left out, since they are no route. Patterns that share no word with the topic are
/// listed only if all are like that.
pub fn near_misses(topic: &Topic, stats: &Stats) -> Vec<NearMiss> {
    Bindings::of(stats).near_misses(topic)
}

/// The patterns that route, each with its queues.
pub(super) struct Bindings<'a>(BTreeMap<&'a Pattern, Vec<&'a QueueName>>);

impl<'a> Bindings<'a> {
    pub(super) fn of(stats: &'a Stats) -> Self {
        let mut patterns = BTreeMap::<_, Vec<_>>::new();
        for queue in stats.queues.iter().filter(|queue| !queue.spec.observer()) {
            for pattern in &queue.spec.bindings {
                patterns.entry(pattern).or_default().push(&queue.name);
            }
        }
        Self(patterns)
    }

    pub(super) fn patterns(&self) -> impl Iterator<Item = &'a Pattern> {
        self.0.keys().copied()
    }

    pub(super) fn near_misses(&self, topic: &Topic) -> Vec<NearMiss> {
        let words: Vec<_> = topic.words().collect();
        let mut misses: Vec<_> = (self.0.iter())
            .map(|(&pattern, queues)| (align(pattern, &words), pattern, queues))
            .filter(|(alignment, ..)| alignment.cost > 0)
            .collect();
        if misses.iter().any(|(alignment, ..)| alignment.shared > 0) {
            misses.retain(|(alignment, ..)| alignment.shared > 0);
        }
        misses.sort_by_key(|(alignment, ..)| alignment.rank());
        let nearest = misses.into_iter().take(LISTED);
        nearest
            .map(|(Alignment { cost, first, .. }, pattern, queues)| NearMiss {
                pattern: pattern.clone(),
                queues: queues.iter().copied().cloned().collect(),
                word: first.word,
                found: first.found.map(str::to_owned),
                wanted: first.wanted.map(str::to_owned),
                is_typo: cost == TYPO,
            })
            .collect()
    }
}

/// The cheapest way to make a topic's last words match a pattern's last words.
#[derive(Clone, Copy, Default)]
struct Alignment<'a> {
    cost: u32,
    /// The words that both have, give or take a typo.
    shared: u32,
    first: Edit<'a>,
}

#[derive(Clone, Copy, Default)]
struct Edit<'a> {
    word: usize,
    found: Option<&'a str>,
    wanted: Option<&'a str>,
}

impl<'a> Alignment<'a> {
    fn rank(&self) -> (u32, Reverse<u32>) {
        (self.cost, Reverse(self.shared))
    }

    fn after(self, cost: u32, first: Edit<'a>) -> Self {
        Self { cost: self.cost + cost, first, ..self }
    }

    fn sharing(self) -> Self {
        Self { shared: self.shared + 1, ..self }
    }

    fn or(self, other: Self) -> Self {
        if other.rank() < self.rank() { other } else { self }
    }
}

/// Works back from the ends, one word of the pattern at a time. `row[at]` aligns the pattern's words
/// so far with the topic's from `at` on.
fn align<'a>(pattern: &'a Pattern, topic: &[&'a str]) -> Alignment<'a> {
    let end = topic.len();
    let extra = |word| Edit { word, found: Some(topic[word]), wanted: None };
    let mut row = vec![Alignment::default(); end + 1];
    for at in (0..end).rev() {
        row[at] = row[at + 1].after(WORD, extra(at));
    }
    for wanted in pattern.words().collect::<Vec<_>>().into_iter().rev() {
        if wanted == "#" {
            for at in (0..end).rev() {
                row[at] = row[at].or(row[at + 1]);
            }
            continue;
        }
        let edit = |word, found| Edit { word, found, wanted: Some(wanted) };
        let mut past_both = row[end];
        row[end] = past_both.after(WORD, edit(end, None));
        for (at, &found) in topic.iter().enumerate().rev() {
            let paired = match wanted {
                "*" => past_both,
                _ if wanted == found => past_both.sharing(),
                _ if is_typo_of(wanted, found) => {
                    past_both.sharing().after(TYPO, edit(at, Some(found)))
                }
                _ => past_both.after(WORD, edit(at, Some(found))),
            };
            past_both = row[at];
            row[at] = paired
                .or(row[at].after(WORD, edit(at, None)))
                .or(row[at + 1].after(WORD, extra(at)));
        }
    }
    row[0]
}

/// Whether two different words differ only in case, in the space around them, in a swapped pair, or
/// in one letter. Numbers and short codes, such as `v1` and `v2` or `uk` and `us`, differ on purpose.
fn is_typo_of(a: &str, b: &str) -> bool {
    if a.trim().eq_ignore_ascii_case(b.trim()) {
        return true;
    }
    if a.len().abs_diff(b.len()) > char::MAX.len_utf8() {
        return false;
    }
    let same = |(a, b): &(char, char)| a == b;
    let head = a.chars().zip(b.chars()).take_while(same).map(|(c, _)| c.len_utf8()).sum();
    let (a, b) = (&a[head..], &b[head..]);
    let tail: usize =
        a.chars().rev().zip(b.chars().rev()).take_while(same).map(|(c, _)| c.len_utf8()).sum();
    let (a, b) = (&a[..a.len() - tail], &b[..b.len() - tail]);
    match (a.chars().count(), b.chars().count()) {
        _ if a.contains(char::is_numeric) && b.contains(char::is_numeric) => false,
        (0..=1, 0..=1) => head + tail >= 2,
        (2, 2) => a.chars().eq(b.chars().rev()),
        _ => false,
    }
}
