//! Turns the ranges of a run at full speed into single messages, of which each stands for many.
//!
//! Ranges are cut wherever any of them begins or ends. The messages between two cuts have the same
//! history, so the first of them is judged for all.

use std::collections::{BTreeSet, HashMap};

use crate::{
    history::{Entry, Record},
    workload::Key,
};

/// How many messages a key stands for, if that is not 1.
pub(super) type Weights = HashMap<Key, u64>;

fn range_of(Entry(_, process, record): &Entry) -> Option<(Key, u32)> {
    match *record {
        Record::Sending { first, count, .. } | Record::AnsweredAlike { first, count, .. } => {
            Some((Key(*process, first), count))
        }
        Record::HandledRange { first, count, .. } => Some((first, count)),
        _ => None,
    }
    .filter(|(first, _)| first.is_flood())
}

pub(super) fn split(entries: Vec<Entry>) -> (Vec<Entry>, Weights) {
    let ends = |(first, count): (Key, u32)| [first, Key(first.0, first.1.saturating_add(count))];
    let cuts = BTreeSet::from_iter(entries.iter().filter_map(range_of).flat_map(ends));
    let (mut singles, mut weights) = (Vec::with_capacity(entries.len()), Weights::new());
    for entry in entries {
        let Some([first, end]) = range_of(&entry).map(ends) else {
            singles.push(entry);
            continue;
        };
        let Entry(time, process, record) = entry;
        for (&key, next) in cuts.range(first..end).zip(cuts.range(first..=end).skip(1)) {
            weights.insert(key, (next.1 - key.1).into());
            let record = match record {
                Record::Sending { replicated, .. } => {
                    Record::Sending { first: key.1, count: 1, replicated }
                }
                Record::AnsweredAlike { answer, .. } => {
                    Record::Answered { first: key.1, answers: vec![answer] }
                }
                Record::HandledRange { queue, deliveries, .. } => {
                    Record::Handled { queue, key, deliveries, began: time }
                }
                _ => continue,
            };
            singles.push(Entry(time, process, record));
        }
    }
    (singles, weights)
}
