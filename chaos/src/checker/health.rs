//! Work goes on after each fault, and in the end all has drained, adds up and is given back.

use std::collections::BTreeSet;

use super::facts::{Facts, Publish};
use crate::{
    history::{BusEvent, SECOND, StateLoss, Time},
    schedule::{ClientFault, Fault, NetworkFault, ServerFault, Setup},
    summary::{Summary, Violation},
    workload::Queue,
};

/// Faults can follow each other closely, but not for this long.
const LONGEST_STALL: Time = 45 * SECOND;
/// What a process may grow by: buffers for the backlog after an outage, and the allocator's spare.
const MEMORY_ALLOWANCE_KIB: u64 = 8 * 1024;
/// A hub with a store also fills its cache of pages, with about twice its memory for messages.
const PAGE_CACHE_KIB: u64 = 8 * 1024;

/// A run at full speed has larger buffers, and a hub more memory.
const FULL_SPEED_FACTOR: u64 = 4;
/// A lapse is reported within this time of the end of its cause, unless a later fault is in the way.
const TIME_TO_HEAR_OF_LAPSE: Time = 8 * SECOND;

pub(super) fn check_backend(facts: &Facts, summary: &mut Summary) {
    for queue in facts.named_queues() {
        check_counters(facts, queue, summary);
    }
    check_heads(facts, summary);
    check_lapses(facts, summary);
}

pub(super) fn check_processes(facts: &Facts, summary: &mut Summary) {
    check_progress(facts, summary);
    check_usage(facts, summary);
}

fn check_lapses(facts: &Facts, summary: &mut Summary) {
    let must_end_none = |fault: &Fault| {
        use ServerFault::{ChurnBindings, FillMemory, JumpClock};
        matches!(
            fault,
            Fault::Client(ClientFault::BlockHandler)
                | Fault::Network(NetworkFault::Slow)
                | Fault::Server(JumpClock | FillMemory | ChurnBindings)
        )
    };
    for (process, it) in &facts.processes {
        for &(time, _) in it.events.iter().filter(|(_, event)| *event == BusEvent::Lapsed) {
            let since = time.saturating_sub(TIME_TO_HEAR_OF_LAPSE);
            let faults = Vec::from_iter(facts.faults_during(since, time));
            let has_failed_over = facts.windows.iter().any(|it| it.from <= time && since <= it.to);
            if !faults.is_empty() && faults.iter().all(must_end_none) && !has_failed_over {
                let what = format!("process {process} lapsed at {time}, after only {faults:?}");
                summary.add_violation(Violation::NeedlessLapse, what);
            }
        }
    }
}

fn check_counters(facts: &Facts, queue: Queue, summary: &mut Summary) {
    let Some(drained) = facts.drained.get(&queue) else {
        return summary
            .add_violation(Violation::Stall, format!("{queue} was not there at the end"));
    };
    if drained.depth > 0 {
        return summary
            .add_violation(Violation::Stall, format!("{queue} still holds {}", drained.depth));
    }
    // It has drained, so all that it took since the last wipe has been seen, and nothing else.
    let wipe = facts.windows.iter().rfind(|window| window.kind == StateLoss::Wipe);
    let seen = facts
        .outcomes
        .get(&queue)
        .into_iter()
        .flatten()
        .filter_map(|(key, _)| facts.publishes.get(key));
    let (mut least, mut most) = (0, 0);
    for publish in seen.filter(|it| wipe.is_none_or(|wipe| it.answered() >= wipe.from)) {
        let is_safe = publish.replicated && publish.confirmed().is_some();
        least += u64::from(is_safe || facts.loss_windows(queue, publish).next().is_none())
            * publish.weight;
        most += publish.weight;
    }
    if !(least..=most).contains(&drained.enqueued) || drained.unaccounted > 0 {
        let what = format!(
            "{queue} took {} and dropped {}, but {least} to {most} came out of it",
            drained.enqueued, drained.unaccounted
        );
        summary.add_violation(
            if drained.enqueued > most { Violation::Duplicate } else { Violation::Miscount },
            what,
        );
    }
}

fn check_progress(facts: &Facts, summary: &mut Summary) {
    let Some(faults_ended) = facts.faults_ended else {
        return summary.add_violation(Violation::Stall, "the run did not reach its end".to_owned());
    };
    let mut publishes: Vec<_> = facts.publishes.iter().collect();
    publishes.sort_by_key(|(key, _)| **key);
    let mut survivors = 0;
    for own in publishes.chunk_by(|(one, _), (other, _)| one.0 == other.0) {
        let (process, began) = (own[0].0.0, own[0].1.sent);
        // Bursts that wait for room at once may end in any order.
        let confirmed = own.iter().filter_map(|(_, publish)| Publish::confirmed(publish));
        let mut last = began;
        for time in BTreeSet::from_iter(confirmed)
            .into_iter()
            .chain([facts.gone(process).min(faults_ended)])
        {
            if time.saturating_sub(last) > LONGEST_STALL {
                summary.add_violation(
                    Violation::Stall,
                    format!("process {process} had no confirmation from {last} to {time}"),
                );
            }
            last = last.max(time);
        }
        if facts.gone(process) > faults_ended {
            survivors += 1;
            if own[own.len() - 1].1.confirmed().is_none() {
                summary.add_violation(
                    Violation::Stall,
                    format!("process {process} could not publish after the faults"),
                );
            }
        }
    }
    if survivors == 0 {
        summary.add_violation(Violation::Stall, "nobody published to the end".to_owned());
    }
}

/// A queue may fall behind on a busy machine, but its head must move.
fn check_heads(facts: &Facts, summary: &mut Summary) {
    for (queue, audits) in &facts.audits {
        let mut moved = (0, 0);
        for &(time, head) in audits {
            if head > moved.1 + SECOND {
                moved = (time, head);
            } else if time - moved.0 > LONGEST_STALL {
                moved.0 = moved.0.max(last_progress_at_head(facts, *queue, head, time));
            }
            if time - moved.0 > LONGEST_STALL {
                summary.add_violation(
                    Violation::Stall,
                    format!("{queue} stood still from {} to {time}", moved.0),
                );
                break;
            }
        }
    }
}

/// When, up to `time`, a message as old as the `head` was last handled for the first time. Within a burst
/// that was stored at once, nothing else shows that the head moves.
fn last_progress_at_head(facts: &Facts, queue: Queue, head: Time, time: Time) -> Time {
    let is_as_old = |key| facts.publishes.get(key).is_some_and(|it| it.sent <= head);
    let old = facts.outcomes.get(&queue).into_iter().flatten().filter(|(key, _)| is_as_old(*key));
    let first_handled = old.filter_map(|(_, outcome)| Some(outcome.handlings.first()?.began));
    first_handled.filter(|&began| began <= time).max().unwrap_or(0)
}

fn check_usage(facts: &Facts, summary: &mut Summary) {
    for (&process, it) in &facts.processes {
        let [(began, before), (_, after)] = it.usage[..] else { continue };
        // A client that started among faults may have measured itself between two connections.
        let is_client = facts.first_event(process, &[BusEvent::Connected], 0).is_some();
        if is_client && facts.faults_during(0, began).next().is_some() {
            continue;
        }
        let growth = after.memory_kib.saturating_sub(before.memory_kib);
        let has_store = !is_client && summary.plan.is_some_and(|it| it.setup == Setup::DurableHub);
        let factor =
            if summary.plan.is_some_and(|it| it.full_speed) { FULL_SPEED_FACTOR } else { 1 };
        summary.measured += 1;
        summary.growth_kib = summary.growth_kib.max(growth);
        if after.tasks > before.tasks
            || after.descriptors > before.descriptors
            || growth > factor * (MEMORY_ALLOWANCE_KIB + if has_store { PAGE_CACHE_KIB } else { 0 })
        {
            summary.add_violation(
                Violation::Leak,
                format!("process {process} went from {before:?} to {after:?}"),
            );
        }
    }
}
