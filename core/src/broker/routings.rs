//! The answer to a batch, in little room.

use serde::{Deserialize, Serialize};

use crate::transport::Routing;

/// What became of each message of a batch, with equal neighbours counted. Most batches have one entry.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Routings(Vec<(usize, Routing)>);

impl Routings {
    pub(super) fn push(&mut self, routing: Routing) {
        match self.0.last_mut() {
            Some((count, last)) if *last == routing => *count += 1,
            _ => self.0.push((1, routing)),
        }
    }

    pub(super) fn len(&self) -> usize {
        self.0.iter().map(|(count, _)| count).sum()
    }

    pub fn iter(&self) -> impl Iterator<Item = &Routing> {
        self.0.iter().flat_map(|(count, routing)| std::iter::repeat_n(routing, *count))
    }

    /// One for each message, of a batch that had no more than `messages`.
    pub fn to_vec(&self, messages: usize) -> Vec<Routing> {
        let mut each = Vec::with_capacity(messages);
        each.extend(self.iter().take(messages).cloned());
        each
    }

    /// Roughly the bytes that it occupies.
    pub(crate) fn weight(&self) -> u64 {
        let full = self.0.iter().flat_map(|(_, routing)| &routing.full);
        let names: usize = full.map(|full| size_of_val(full) + full.queue.as_str().len()).sum();
        (size_of_val(self.0.as_slice()) + names) as u64
    }
}
