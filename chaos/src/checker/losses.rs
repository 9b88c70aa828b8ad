//! Every confirmed publish is handled or dead-lettered in each of its queues, or has an excuse.

use std::collections::HashMap;

use super::facts::{Facts, Outcome, Publish, TIME_TO_REPORT, Window};
use crate::{
    history::{Answer, BusEvent, ProcessId, SECOND, StateLoss, SubscriptionState, Time},
    summary::{Summary, Violation},
    workload::{Behavior, Key, Queue},
};

/// A confirmed publish, and when it was confirmed.
type Confirmed<'a> = (Key, &'a Publish, Time);

pub(super) fn check(facts: &Facts, summary: &mut Summary) {
    let mut confirmed: Vec<Confirmed<'_>> = Vec::new();
    (summary.refused, summary.unsure) = (0, 0);
    for (key, publish) in &facts.publishes {
        match publish.answer {
            Some((time, Answer::Confirmed)) => confirmed.push((*key, publish, time)),
            Some((_, Answer::Refused)) => summary.refused += publish.weight,
            Some((_, Answer::Unsure)) | None => summary.unsure += publish.weight,
        }
    }
    confirmed.sort_by_key(|(key, publish, _)| (publish.sent, *key));
    summary.confirmed = confirmed.iter().map(|(_, it, _)| it.weight).sum();
    summary.replicated =
        confirmed.iter().filter(|(_, it, _)| it.replicated).map(|(_, it, _)| it.weight).sum();

    let none = HashMap::new();
    let outcomes = |queue| facts.outcomes.get(&queue).unwrap_or(&none);
    for queue in facts.named_queues() {
        check_named(facts, queue, outcomes(queue), &confirmed, summary);
    }
    for &queue in facts.states.keys() {
        if let Queue::Private(owner, _) = queue {
            check_private(facts, (owner, queue), outcomes(queue), &confirmed, summary);
        }
    }
    check_wipes_are_reported(facts, summary);
}

fn check_named(
    facts: &Facts,
    queue: Queue,
    outcomes: &HashMap<Key, Outcome>,
    confirmed: &[Confirmed<'_>],
    summary: &mut Summary,
) {
    for &(key, publish, _) in confirmed.iter().filter(|(key, ..)| key.is_for(queue)) {
        let is_kept = outcomes.get(&key).is_some_and(|outcome| {
            !outcome.letters.is_empty()
                || (key.behavior() != Behavior::Poison && !outcome.handlings.is_empty())
        });
        if !is_kept {
            judge(facts, queue, key, publish, facts.loss_windows(queue, publish), summary);
        }
    }
}

/// Judges a missing copy by the windows in which the backend could have lost it.
fn judge<'a>(
    facts: &Facts,
    queue: Queue,
    key: Key,
    publish: &Publish,
    windows: impl Iterator<Item = &'a Window>,
    summary: &mut Summary,
) {
    let windows: Vec<_> =
        windows.filter(|it| it.kind == StateLoss::Wipe || !publish.replicated).collect();
    let is_reported = |window: &&Window| {
        let deadline = window.to + TIME_TO_REPORT;
        let reports = |it: &ProcessId| {
            facts
                .first_event(*it, &[BusEvent::StateLost], window.from)
                .is_some_and(|time| time <= deadline)
        };
        // If all who knew the old state die before they are back, nobody is left to tell.
        let all_died =
            || facts.connected_before(window).all(|it| facts.reported_state_loss(it, window));
        facts.reported_state_loss(key.0, window)
            && (facts.processes.keys().any(reports) || all_died())
    };
    let what = format!("{key}, sent at {} and confirmed at {}", publish.sent, publish.answered());
    if windows.iter().any(is_reported) {
        summary.lost_with_state += publish.weight;
    } else if windows.is_empty() {
        summary.add_violation(Violation::Loss, format!("{queue} lost {what}"));
    } else {
        summary.add_violation(
            Violation::Silence,
            format!("{queue} lost {what}, and that was not reported"),
        );
    }
}

/// A private queue is owed what was published while it was bound, and may go with its session.
fn check_private(
    facts: &Facts,
    (owner, queue): (ProcessId, Queue),
    outcomes: &HashMap<Key, Outcome>,
    confirmed: &[Confirmed<'_>],
    summary: &mut Summary,
) {
    let Some(bound) = facts.state(queue, SubscriptionState::Subscribed) else { return };
    let unbound = facts
        .state(queue, SubscriptionState::Unsubscribing)
        .unwrap_or(Time::MAX)
        .min(facts.gone(owner));
    let finished = facts.state(queue, SubscriptionState::Finished);
    summary.private_queues += 1;

    // The queue keeps its order, so a message is known to be lost once a later one is handled.
    let began = |(key, outcome): (&Key, &Outcome)| {
        Some((facts.publishes.get(key)?.sent, outcome.handlings.first()?.began))
    };
    let mut handled: Vec<_> = outcomes.iter().filter_map(began).collect();
    handled.sort_unstable();

    let first = confirmed.partition_point(|(_, publish, _)| publish.sent <= bound);
    let owed = confirmed[first..].iter().take_while(|(_, publish, _)| publish.sent < unbound);
    for &(key, publish, time) in owed.filter(|(key, _, time)| key.is_for(queue) && *time < unbound)
    {
        if outcomes.contains_key(&key) {
            continue;
        }
        let overtaken = handled.get(handled.partition_point(|(sent, _)| *sent <= time));
        let missed = overtaken.map(|(_, began)| *began).or(finished);
        let went = match facts.first_event(
            owner,
            &[BusEvent::Lapsed, BusEvent::StateLost],
            publish.sent,
        ) {
            Some(reported) if missed.is_none_or(|missed| reported <= missed + SECOND / 10) => {
                reported
            }
            _ if missed.is_none() => facts.gone(owner),
            _ => Time::MAX,
        };
        // A wipe ends every session, so only a failover is left.
        let failovers =
            || facts.loss_windows(queue, publish).filter(|it| it.kind == StateLoss::Failover);
        // Its owner may have been with a master that was cut off, of which a publisher on the other side knows nothing.
        let is_told = |window: &Window| {
            let told = facts.first_event(owner, &[BusEvent::StateLost], window.from);
            told.unwrap_or(facts.gone(owner)) <= window.to + TIME_TO_REPORT
                && facts.had_partition(window)
        };
        if went <= time + TIME_TO_REPORT || failovers().any(is_told) {
            summary.lost_with_session += 1;
        } else {
            judge(facts, queue, key, publish, failovers(), summary);
        }
    }
}

fn check_wipes_are_reported(facts: &Facts, summary: &mut Summary) {
    for window in facts.windows.iter().filter(|window| window.kind == StateLoss::Wipe) {
        for process in facts.connected_before(window) {
            if !facts.reported_state_loss(process, window) {
                let what = format!("process {process} did not report the wipe at {}", window.from);
                summary.add_violation(Violation::Silence, what);
            }
        }
    }
}
