//! The single-active queue hands each message out for the first time in stored order.

use std::collections::HashMap;

use super::facts::{Facts, Publish};
use crate::{
    summary::{Summary, Violation},
    workload::{Key, Queue},
};

pub(super) fn check(facts: &Facts, summary: &mut Summary) {
    let outcomes = facts.outcomes.get(&Queue::Ordered).into_iter().flatten();
    let mut firsts: Vec<_> = outcomes
        .filter_map(|(key, outcome)| {
            Some((outcome.handlings.first()?.began, *key, facts.publishes.get(key)?))
        })
        // What was in a lost state has no place among what came after it.
        .filter(|(.., publish)| facts.loss_windows(Queue::Ordered, publish).next().is_none())
        .collect();
    firsts.sort_by_key(|(began, key, _)| (*began, *key));
    summary.in_order = firsts.len() as u64;

    // Of those handled so far: the last to be sent, and the last of each `publish_all`.
    let mut latest: Option<(Key, &Publish)> = None;
    let mut bursts = HashMap::new();
    for (began, key, publish) in firsts {
        let last_of_burst = bursts.entry((key.0, publish.burst)).or_insert(key);
        let later_publish =
            latest.filter(|(_, it)| publish.confirmed().is_some_and(|time| time < it.sent));
        if let Some(ahead) =
            later_publish.map(|(key, _)| key).or((*last_of_burst > key).then_some(*last_of_burst))
        {
            summary.add_violation(
                Violation::Inversion,
                format!("{key} was handled at {began}, after {ahead}"),
            );
        }
        *last_of_burst = key.max(*last_of_burst);
        if latest.is_none_or(|(_, it)| it.sent < publish.sent) {
            latest = Some((key, publish));
        }
    }
}
