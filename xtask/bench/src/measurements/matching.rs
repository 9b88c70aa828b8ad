//! The matcher alone, on seeded patterns and topics.

use std::{
    collections::{HashMap, HashSet},
    hash::{BuildHasher, RandomState},
    hint::black_box,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use dotroute::{Pattern, Topic, exchange::Matcher};
use fastrand::Rng;

use super::footprint::resident_bytes;
use crate::{
    reading::{Metric, Reading},
    trial::Index,
};

const TOPICS: usize = 100_000;
const CHECKED_TOPICS: usize = 5_000;
/// For each word of a topic, its stem and how many words have that stem.
const VOCABULARY: [(&str, u32); 5] =
    [("app", 50), ("item", 200), ("act", 20), ("zone", 30), ("id", 100_000)];

trait Lookup: Default {
    /// A topic, parsed before the clock starts.
    type Key;
    const HAS_WILDCARDS: bool = true;

    fn key(topic: &str) -> Result<Self::Key>;
    fn add(&mut self, pattern: &str, number: usize) -> Result<()>;
    fn find(&mut self, topic: &Self::Key, found: impl FnMut(usize));
}

pub(crate) fn measure(index: Index, patterns: usize, length: Duration) -> Result<Reading> {
    match index {
        Index::Dotroute => measure_with::<Matcher<usize>>(patterns, length),
        Index::HashMap => measure_with::<HashMap<String, usize>>(patterns, length),
        #[cfg(feature = "all-peers")]
        Index::Zenoh => measure_with::<zenoh::Tree>(patterns, length),
        #[cfg(not(feature = "all-peers"))]
        Index::Zenoh => anyhow::bail!("zenoh-keyexpr is not in this build"),
    }
}

fn measure_with<L: Lookup>(count: usize, length: Duration) -> Result<Reading> {
    let mut random = Rng::with_seed(1);
    // `seen` lives on, or the index would reuse its memory and look smaller.
    let (hasher, mut seen) = (RandomState::new(), HashSet::with_capacity(count));
    let mut patterns = Vec::with_capacity(count);
    let fresh = std::iter::repeat_with(|| pattern(&mut random));
    patterns.extend(fresh.filter(|pattern| seen.insert(hasher.hash_one(pattern))).take(count));

    let before = resident_bytes()?;
    let mut index = L::default();
    for (number, pattern) in patterns.iter().enumerate() {
        index.add(pattern, number)?;
    }
    let bytes = resident_bytes()? - before;

    let topics = topics(&patterns, &mut random);
    let keys = topics.iter().map(|(topic, _)| L::key(topic)).collect::<Result<Vec<_>>>()?;
    for ((topic, source), key) in topics.iter().zip(&keys).take(CHECKED_TOPICS) {
        let mut found = Vec::new();
        index.find(key, |number| found.push(number));
        let due = source.filter(|&number| L::HAS_WILDCARDS || patterns[number] == *topic);
        ensure!(due.is_none_or(|number| found.contains(&number)), "{topic} missed its pattern");
        for pattern in found.into_iter().map(|number| &patterns[number]) {
            ensure!(Pattern::new(pattern)?.matches(&Topic::new(topic)?), "{topic} found {pattern}");
        }
    }

    let (began, mut lookups) = (Instant::now(), 0);
    for batch in keys.chunks(1_000).cycle().take_while(|_| began.elapsed() < length) {
        for key in batch {
            index.find(black_box(key), |number| _ = black_box(number));
        }
        lookups += batch.len();
    }
    let each = began.elapsed().as_nanos() as f64 / lookups as f64;
    // Freeing a million patterns takes longer than the measurement, and the process is ending.
    std::mem::forget(index);
    Ok([(Metric::Nanoseconds, each), (Metric::Bytes, bytes)].into())
}

fn word(place: usize, random: &mut Rng) -> String {
    let (stem, choices) = VOCABULARY[place];
    format!("{stem}{}", random.u32(..choices))
}

/// Of 20 patterns, 10 are exact, 5 have one `*`, 1 has two, 3 end in `#` and 1 begins with it.
fn pattern(random: &mut Rng) -> String {
    let mut words: Vec<_> = (0..VOCABULARY.len()).map(|place| word(place, random)).collect();
    match random.u8(..20) {
        0..10 => {}
        10..15 => words[random.usize(..VOCABULARY.len())] = "*".to_owned(),
        15 => (words[1], words[3]) = ("*".to_owned(), "*".to_owned()),
        16..19 => drop(words.splice(random.usize(3..=4).., ["#".to_owned()])),
        _ => drop(words.splice(..2, ["#".to_owned()])),
    }
    words.join(".")
}

/// Distinct topics. Every other one is made to match a pattern, whose number comes with it.
fn topics(patterns: &[String], random: &mut Rng) -> Vec<(String, Option<usize>)> {
    let (mut seen, mut topics) = (HashSet::new(), Vec::new());
    while topics.len() < TOPICS {
        let source = (topics.len() % 2 == 0).then(|| random.usize(..patterns.len()));
        let fixed: Vec<_> = source.map_or("#", |number| &patterns[number]).split('.').collect();
        let word_at =
            |place: usize| match fixed.iter().find(|word| word.starts_with(VOCABULARY[place].0)) {
                Some(&fixed) => fixed.to_owned(),
                None => word(place, random),
            };
        let topic = (0..VOCABULARY.len()).map(word_at).collect::<Vec<_>>().join(".");
        if seen.insert(topic.clone()) {
            topics.push((topic, source));
        }
    }
    random.shuffle(&mut topics);
    topics
}

impl Lookup for Matcher<usize> {
    type Key = Topic;

    fn key(topic: &str) -> Result<Topic> {
        Ok(Topic::new(topic)?)
    }

    fn add(&mut self, pattern: &str, number: usize) -> Result<()> {
        self.insert(&Pattern::new(pattern)?, number);
        Ok(())
    }

    fn find(&mut self, topic: &Topic, mut found: impl FnMut(usize)) {
        self.for_each_match(topic, |number| found(*number));
    }
}

impl Lookup for HashMap<String, usize> {
    type Key = String;
    const HAS_WILDCARDS: bool = false;

    fn key(topic: &str) -> Result<String> {
        Ok(topic.to_owned())
    }

    fn add(&mut self, pattern: &str, number: usize) -> Result<()> {
        self.insert(pattern.to_owned(), number);
        Ok(())
    }

    fn find(&mut self, topic: &String, found: impl FnMut(usize)) {
        self.get(topic).copied().into_iter().for_each(found);
    }
}

#[cfg(feature = "all-peers")]
mod zenoh {
    use anyhow::{Result, anyhow};
    use zenoh_keyexpr::{
        OwnedKeyExpr,
        keyexpr_tree::{IKeyExprTree, IKeyExprTreeMut, IKeyExprTreeNode, KeBoxTree},
    };

    pub(super) type Tree = KeBoxTree<usize>;

    impl super::Lookup for Tree {
        type Key = OwnedKeyExpr;

        fn key(text: &str) -> Result<OwnedKeyExpr> {
            let text = text.replace('.', "/").replace('#', "**");
            OwnedKeyExpr::autocanonize(text).map_err(|cause| anyhow!("{cause}"))
        }

        fn add(&mut self, pattern: &str, number: usize) -> Result<()> {
            self.insert(&Self::key(pattern)?, number);
            Ok(())
        }

        fn find(&mut self, topic: &OwnedKeyExpr, found: impl FnMut(usize)) {
            self.nodes_including(topic).filter_map(|node| node.weight().copied()).for_each(found);
        }
    }
}
