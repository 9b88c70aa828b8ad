//! A single-active queue hands each message out for the first time in stored order, and the
//! partitioned queue does so for each account, whose handlers also never overlap.

use std::collections::{BTreeMap, HashMap};

use super::{
    facts::{Facts, Outcome, Publish},
    repeats::lost_session,
};
use crate::{
    summary::{Summary, Violation},
    workload::{Key, Queue},
};

pub(super) fn check(facts: &Facts, summary: &mut Summary) {
    let outcomes = |queue| facts.outcomes.get(&queue).into_iter().flatten();
    for queue in [Queue::Ordered, Queue::OrderedFlood] {
        check_sequence(facts, queue, &Vec::from_iter(outcomes(queue)), summary);
    }
    let mut accounts = BTreeMap::<_, Vec<_>>::new();
    outcomes(Queue::Partitioned)
        .for_each(|it| accounts.entry(it.0.account()).or_default().push(it));
    for outcomes in accounts.values() {
        check_sequence(facts, Queue::Partitioned, outcomes, summary);
        check_overlaps(facts, outcomes, summary);
    }
}

/// A handler may overlap another only if the session of either had ended.
fn check_overlaps(facts: &Facts, outcomes: &[(&Key, &Outcome)], summary: &mut Summary) {
    let mut all = Vec::from_iter(
        outcomes.iter().flat_map(|&(key, it)| it.handlings.iter().map(move |it| (key, it))),
    );
    all.sort_by_key(|&(key, it)| (it.began, key));
    for [(key, first), (other, second)] in all.array_windows().copied() {
        let is_one_batch = (first.by, first.ended) == (second.by, second.ended);
        if second.began < first.ended
            && !is_one_batch
            && !lost_session(facts, first, second.began)
            && !lost_session(facts, second, first.began)
        {
            summary.add_violation(
                Violation::Inversion,
                format!("{other} began at {} beside {key}", second.began),
            );
        }
    }
}

fn check_sequence(
    facts: &Facts,
    queue: Queue,
    outcomes: &[(&Key, &Outcome)],
    summary: &mut Summary,
) {
    let mut firsts: Vec<_> = outcomes
        .iter()
        .filter_map(|&(key, outcome)| {
            Some((outcome.handlings.first()?.began, *key, facts.publishes.get(key)?))
        })
        // What was in a lost state has no place among what came after it.
        .filter(|(.., publish)| facts.loss_windows(queue, publish).next().is_none())
        .collect();
    firsts.sort_by_key(|(began, key, _)| (*began, *key));
    summary.in_order += firsts.iter().map(|(.., publish)| publish.weight).sum::<u64>();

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
                format!("in {queue}, {key} was handled at {began}, after {ahead}"),
            );
        }
        *last_of_burst = key.max(*last_of_burst);
        if latest.is_none_or(|(_, it)| it.sent < publish.sent) {
            latest = Some((key, publish));
        }
    }
}
