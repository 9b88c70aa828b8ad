//! A trie of patterns.

use std::hash::BuildHasher;

use hashbrown::{DefaultHashBuilder, HashTable};
use slab::Slab;
use smallvec::SmallVec;

use super::words::{LONG, Words};
use crate::{Pattern, Topic};

type NodeId = u32;

/// The root is nobody's child, so its id also stands for "no child".
const ROOT: NodeId = 0;

/// Finds the values whose patterns match a topic, without allocating, in a time that does not
/// depend on the patterns that cannot match.
#[derive(Debug)]
pub struct Matcher<V> {
    nodes: Slab<Node<V>>,
    /// For each node, all that a search reads on its way through. Kept apart, far more of it is in a cache.
    forks: Vec<Fork>,
    /// Every child under a plain word, keyed by its parent and that word. One table for the whole
    /// trie costs far less memory than one in each node.
    plain_children: HashTable<Edge>,
    hasher: DefaultHashBuilder,
    /// Numbers the matches, so that marks on nodes need no clearing.
    search: u64,
    /// Counts the places at which the rest of a pattern was tried behind a `#`.
    pub(super) backtracked: u64,
    #[cfg(test)]
    visits: usize,
}

/// It has the key, so that following a short word reads no node and compares no text.
#[derive(Debug)]
struct Edge {
    key: u64,
    parent: NodeId,
    child: NodeId,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
struct Fork {
    star: NodeId,
    hash: NodeId,
    plain_children: u32,
    /// Has the [`bit_of`] each plain child that it has had, so that most other words need no lookup.
    filter: u32,
}

impl Fork {
    fn is_leaf(self) -> bool {
        self == Self::default()
    }
}

#[inline]
fn bit_of(key: u64) -> u32 {
    const GOLDEN_RATIO: u64 = 0x9e37_79b9_7f4a_7c15;
    1 << (key.wrapping_mul(GOLDEN_RATIO) >> (u64::BITS - u32::BITS.ilog2()))
}

#[derive(Debug)]
struct Node<V> {
    /// The word that leads here, if its key cannot stand for it.
    long_word: Box<[u8]>,
    key: u64,
    parent: NodeId,
    /// For a `#` node: the last search that entered it.
    entered_by: u64,
    /// The values of the pattern that ends here, sorted.
    values: SmallVec<[V; 2]>,
}

impl<V> Node<V> {
    fn new(parent: NodeId, key: u64, word: &[u8]) -> Self {
        Self {
            long_word: if key & LONG == 0 { Box::default() } else { word.into() },
            key,
            parent,
            entered_by: 0,
            values: SmallVec::new(),
        }
    }
}

impl<V> Default for Matcher<V> {
    fn default() -> Self {
        let mut nodes = Slab::new();
        nodes.insert(Node::new(ROOT, 0, &[]));
        Self {
            nodes,
            forks: vec![Fork::default()],
            plain_children: HashTable::new(),
            hasher: DefaultHashBuilder::default(),
            search: 0,
            backtracked: 0,
            #[cfg(test)]
            visits: 0,
        }
    }
}

impl<V: Ord> Matcher<V> {
    /// Adds `value` under `pattern`, and says whether it is new there.
    pub fn insert(&mut self, pattern: &Pattern, value: V) -> bool {
        let end = pattern.words().fold(ROOT, |parent, word| {
            self.child(parent, word).unwrap_or_else(|| self.add_child(parent, word))
        });
        let values = &mut self.nodes[end as usize].values;
        values.binary_search(&value).map_err(|place| values.insert(place, value)).is_err()
    }

    /// Removes `value` from under `pattern`, with the nodes that only it needed, and says whether
    /// it was there.
    pub fn remove(&mut self, pattern: &Pattern, value: &V) -> bool {
        let end = pattern.words().try_fold(ROOT, |parent, word| self.child(parent, word));
        let Some(mut node) = end else {
            return false;
        };
        let values = &mut self.nodes[node as usize].values;
        let Ok(place) = values.binary_search(value) else {
            return false;
        };
        values.remove(place);
        while node != ROOT && self.is_unused(node) {
            node = self.remove_leaf(node);
        }
        true
    }

    /// Whether it holds no pattern, and so no node but the root.
    pub fn is_empty(&self) -> bool {
        self.nodes.len() == 1 && self.plain_children.is_empty() && self.is_unused(ROOT)
    }

    fn is_unused(&self, id: NodeId) -> bool {
        self.nodes[id as usize].values.is_empty() && self.forks[id as usize].is_leaf()
    }

    /// Calls `found` once for each value of each pattern that matches `topic`.
    pub fn for_each_match(&mut self, topic: &Topic, mut found: impl FnMut(&V)) {
        self.search += 1;
        self.visit(ROOT, &Words::of(topic.as_str()), 0, &mut found);
    }

    /// Visits `id` with the topic unread from `at` on, and all below it. It recurses only at wildcards,
    /// so 128 deep at most.
    fn visit(
        &mut self,
        mut id: NodeId,
        words: &Words<'_>,
        mut at: usize,
        found: &mut impl FnMut(&V),
    ) {
        loop {
            #[cfg(test)]
            (self.visits += 1);
            let Fork { star, hash, .. } = self.forks[id as usize];
            if at == words.end() {
                self.nodes[id as usize].values.iter().for_each(&mut *found);
            }
            if hash != ROOT {
                self.enter_hash(hash, words, at, found);
            }
            if at == words.end() {
                return;
            }
            let (key, next) = words.key_at(at, &self.hasher);
            let plain = self.plain_child(id, key, || words.text(at, next));
            (id, at) = match (plain, star) {
                (None, ROOT) => return,
                (Some(only), ROOT) | (None, only) => (only, next),
                (Some(plain), star) => {
                    self.visit(star, words, next, found);
                    (plain, next)
                }
            };
        }
    }

    /// Lets a `#` swallow every possible number of words, fewest first. The first entry therefore
    /// has the most words left and covers all later ones, which bounds a search by nodes × words.
    fn enter_hash(
        &mut self,
        id: NodeId,
        words: &Words<'_>,
        mut at: usize,
        found: &mut impl FnMut(&V),
    ) {
        let node = &mut self.nodes[id as usize];
        if std::mem::replace(&mut node.entered_by, self.search) == self.search {
            return;
        }
        let Fork { star, hash, plain_children, .. } = self.forks[id as usize];
        node.values.iter().for_each(&mut *found);
        if hash != ROOT {
            self.enter_hash(hash, words, at, found);
        }
        while at < words.end() && (plain_children > 0 || star != ROOT) {
            #[cfg(test)]
            (self.visits += 1);
            self.backtracked += 1;
            let (key, next) = words.key_at(at, &self.hasher);
            if star != ROOT {
                self.visit(star, words, next, found);
            }
            if let Some(plain) = self.plain_child(id, key, || words.text(at, next)) {
                self.visit(plain, words, next, found);
            }
            at = next;
        }
    }

    fn child(&self, parent: NodeId, word: &str) -> Option<NodeId> {
        let node = self.forks[parent as usize];
        match word {
            "*" => Some(node.star).filter(|&child| child != ROOT),
            "#" => Some(node.hash).filter(|&child| child != ROOT),
            _ => self.plain_child(parent, self.key_of(word), || word.as_bytes()),
        }
    }

    fn key_of(&self, word: &str) -> u64 {
        Words::of(word).key_at(0, &self.hasher).0
    }

    #[inline(always)]
    fn plain_child<'a>(
        &self,
        parent: NodeId,
        key: u64,
        word: impl Fn() -> &'a [u8],
    ) -> Option<NodeId> {
        if self.forks[parent as usize].filter & bit_of(key) == 0 {
            return None;
        }
        let is_it = |edge: &Edge| {
            (edge.key, edge.parent) == (key, parent)
                && (key & LONG == 0 || *self.nodes[edge.child as usize].long_word == *word())
        };
        self.plain_children.find(self.hasher.hash_one((key, parent)), is_it).map(|edge| edge.child)
    }

    fn add_child(&mut self, parent: NodeId, word: &str) -> NodeId {
        let key = self.key_of(word);
        let child = self.nodes.insert(Node::new(parent, key, word.as_bytes())) as NodeId;
        self.forks.resize(self.forks.len().max(child as usize + 1), Fork::default());
        let node = &mut self.forks[parent as usize];
        match word {
            "*" => node.star = child,
            "#" => node.hash = child,
            _ => {
                node.plain_children += 1;
                node.filter |= bit_of(key);
                let hash_of = |edge: &Edge| self.hasher.hash_one((edge.key, edge.parent));
                let edge = Edge { key, parent, child };
                self.plain_children.insert_unique(hash_of(&edge), edge, hash_of);
            }
        }
        child
    }

    /// Returns the leaf's parent.
    fn remove_leaf(&mut self, id: NodeId) -> NodeId {
        let leaf = self.nodes.remove(id as usize);
        let parent = &mut self.forks[leaf.parent as usize];
        if parent.star == id {
            parent.star = ROOT;
        } else if parent.hash == id {
            parent.hash = ROOT;
        } else {
            parent.plain_children -= 1;
            if parent.plain_children == 0 {
                parent.filter = 0;
            }
            let hash = self.hasher.hash_one((leaf.key, leaf.parent));
            if let Ok(entry) = self.plain_children.find_entry(hash, |edge| edge.child == id) {
                entry.remove();
            }
        }
        leaf.parent
    }
}

impl Pattern {
    /// Whether a queue bound by this pattern receives `topic`.
    ///
    /// ```
    /// # use dotroute_core::{Pattern, Topic};
    /// let pattern = Pattern::new("order.*.eu.#")?;
    /// assert!(pattern.matches(&Topic::new("order.created.eu.de")?));
    /// assert!(!pattern.matches(&Topic::new("order.eu")?));
    /// # Ok::<(), dotroute_core::Error>(())
    /// ```
    pub fn matches(&self, topic: &Topic) -> bool {
        let mut matcher = Matcher::default();
        matcher.insert(self, ());
        let mut matched = false;
        matcher.for_each_match(topic, |()| matched = true);
        matched
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn matches_and_visits(matcher: &mut Matcher<usize>, topic: &str) -> (usize, usize) {
        let mut matches = 0;
        matcher.visits = 0;
        matcher.for_each_match(&topic.parse().unwrap(), |_| matches += 1);
        (matches, matcher.visits)
    }

    #[test]
    fn many_hashes_cost_at_most_nodes_times_words() {
        let mut matcher = Matcher::default();
        matcher.insert(&format!("{}b", "#.a.".repeat(20)).parse().unwrap(), 0);
        let (matches, visits) = matches_and_visits(&mut matcher, &["a"; 120].join("."));
        assert_eq!(matches, 0);
        assert!(visits <= matcher.nodes.len() * 121, "{visits} visits");
    }

    #[test]
    fn unrelated_patterns_cost_no_visits() {
        let mut matcher = Matcher::default();
        matcher.insert(&"order.*.eu.#".parse().unwrap(), 0);
        let alone = matches_and_visits(&mut matcher, "order.created.eu.de");
        for n in 1..10_000 {
            matcher.insert(&format!("order.kind{n}.*.#").parse().unwrap(), n);
            matcher.insert(&format!("tenant{n}.#").parse().unwrap(), n);
        }
        assert_eq!(matches_and_visits(&mut matcher, "order.created.eu.de"), alone);
    }
}
