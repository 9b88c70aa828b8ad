//! The matcher's answers for recent topics. Most programs publish to a few, again and again.

use hashbrown::HashMap;
use smallvec::SmallVec;

use super::matcher::Matcher;
use crate::{Pattern, Topic};

/// Past this many topics and values together, it remembers no more. That takes a few MiB at most.
const MOST_ITEMS: usize = 32_768;
/// It then starts again after so many misses, so that it follows the topics in use at little cost.
const MOST_MISSES: usize = 8 * MOST_ITEMS;
/// A topic counts once more for each so many of its bytes.
const ITEM_BYTES: usize = 48;

#[derive(Debug, Default)]
pub(super) struct RememberingMatcher {
    matcher: Matcher<usize>,
    answers: HashMap<Topic, SmallVec<[usize; 2]>>,
    items: usize,
    misses: usize,
}

impl RememberingMatcher {
    pub(super) fn insert(&mut self, pattern: &Pattern, value: usize) {
        self.matcher.insert(pattern, value);
        self.forget();
    }

    pub(super) fn remove(&mut self, pattern: &Pattern, value: usize) {
        self.matcher.remove(pattern, &value);
        self.forget();
    }

    pub(super) fn backtracked(&self) -> u64 {
        self.matcher.backtracked
    }

    fn forget(&mut self) {
        self.answers = HashMap::new();
        (self.items, self.misses) = (0, 0);
    }

    /// Calls `found` as [`Matcher::for_each_match`] does.
    pub(super) fn for_each_match(&mut self, topic: &Topic, found: impl FnMut(&usize)) {
        if self.items > MOST_ITEMS {
            if let Some(answer) = self.answers.get(topic) {
                return answer.iter().for_each(found);
            }
            self.misses += 1;
            if self.misses > MOST_MISSES {
                self.forget();
            }
            return self.matcher.for_each_match(topic, found);
        }
        let answer = self.answers.entry_ref(topic).or_insert_with(|| {
            let mut answer = SmallVec::new();
            self.matcher.for_each_match(topic, |&value| answer.push(value));
            self.items += 1 + topic.as_str().len() / ITEM_BYTES + answer.len();
            answer
        });
        answer.iter().for_each(found);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn answers_follow_the_bindings_and_stay_few() {
        let mut matcher = RememberingMatcher::default();
        let count = |matcher: &mut RememberingMatcher, topic: &str| {
            let mut count = 0;
            matcher.for_each_match(&topic.parse().unwrap(), |_| count += 1);
            count
        };
        let pattern = "a.*".parse().unwrap();
        assert_eq!(count(&mut matcher, "a.b"), 0);
        matcher.insert(&pattern, 1);
        assert_eq!([(); 2].map(|()| count(&mut matcher, "a.b")), [1, 1]);
        for n in 0..MOST_MISSES + 2 * MOST_ITEMS {
            assert_eq!(count(&mut matcher, &format!("a.{n}")), 1);
            assert!(matcher.answers.len() <= MOST_ITEMS);
        }
        assert_eq!(count(&mut matcher, "a.b"), 1);
        matcher.remove(&pattern, 1);
        assert_eq!(count(&mut matcher, "a.b"), 0);
    }
}
