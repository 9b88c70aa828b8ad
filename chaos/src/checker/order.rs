//! The single-active queue hands each message out for the first time in stored order.

use std::collections::HashMap;

use super::{
    Breach,
    facts::{Facts, Publish},
};
use crate::{
    summary::Summary,
    workload::{Key, Queue},
};

pub(super) fn check(facts: &Facts, summary: &mut Summary) {
    let fates = facts.fates.get(&Queue::Ordered).into_iter().flatten();
    let mut firsts: Vec<_> = fates
        .filter_map(|(key, fate)| {
            Some((fate.handlings.first()?.began, *key, facts.publishes.get(key)?))
        })
        // What was in a lost state has no place among what came after it.
        .filter(|(.., publish)| facts.threats(Queue::Ordered, publish).next().is_none())
        .collect();
    firsts.sort_by_key(|(began, key, _)| (*began, *key));
    summary.in_order = firsts.len() as u64;

    // Of those handled so far: the last to be sent, and the last of each `publish_all`.
    let mut latest: Option<(Key, &Publish)> = None;
    let mut bursts = HashMap::new();
    for (began, key, publish) in firsts {
        let sibling = bursts.entry((key.0, publish.burst)).or_insert(key);
        let stranger =
            latest.filter(|(_, it)| publish.confirmed().is_some_and(|time| time < it.sent));
        if let Some(ahead) = stranger.map(|(key, _)| key).or((*sibling > key).then_some(*sibling)) {
            summary
                .breach(Breach::Inversion, format!("{key} was handled at {began}, after {ahead}"));
        }
        *sibling = key.max(*sibling);
        if latest.is_none_or(|(_, it)| it.sent < publish.sent) {
            latest = Some((key, publish));
        }
    }
}
