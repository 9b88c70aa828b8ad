//! A queue gives out only what it was sent, and gives it out again only with cause and a mark.

use super::facts::{Facts, Handling, Outcome, Publish, TIME_TO_REPORT, Window};
use crate::{
    history::{Answer, BusEvent, SECOND, StateLoss, SubscriptionState, Time},
    summary::{Summary, Violation},
    workload::{Behavior, Key, Queue},
};

/// How long a consumer that has heard of its lapse may go on with what it held.
const TIME_TO_RELEASE: Time = SECOND;

pub(super) fn check(facts: &Facts, summary: &mut Summary) {
    for (&queue, outcomes) in &facts.outcomes {
        for (&key, outcome) in outcomes {
            summary.handled += u64::from(!outcome.handlings.is_empty()) * facts.weight(key);
            summary.dead_letters += u64::from(!outcome.letters.is_empty());
            match origin(facts, queue, key, outcome) {
                Ok(publish) => check_copy(facts, (queue, key), publish, outcome, summary),
                Err(why) => summary
                    .add_violation(Violation::Invention, format!("{queue} had {key}, which {why}")),
            }
        }
    }
}

/// The publish that put `key` in `queue`, or why none can have.
fn origin<'a>(
    facts: &'a Facts,
    queue: Queue,
    key: Key,
    outcome: &Outcome,
) -> Result<&'a Publish, &'static str> {
    let publish = facts.publishes.get(&key).ok_or("nobody published")?;
    let state = |state| facts.state(queue, state);
    if !key.is_for(queue) {
        Err("matches none of its bindings")
    } else if matches!(publish.answer, Some((_, Answer::Refused))) {
        Err("its publisher was told was not stored")
    } else if state(SubscriptionState::Unsubscribed).is_some_and(|unbound| unbound < publish.sent) {
        Err("was published after it was unbound")
    } else if state(SubscriptionState::Subscribing)
        .zip(publish.confirmed())
        .is_some_and(|(asked, stored)| stored < asked)
    {
        Err("was confirmed before it existed")
    } else if !outcome.letters.is_empty() && key.behavior() != Behavior::Poison {
        Err("became a dead letter for no reason")
    } else {
        Ok(publish)
    }
}

fn check_copy(
    facts: &Facts,
    (queue, key): (Queue, Key),
    publish: &Publish,
    outcome: &Outcome,
    summary: &mut Summary,
) {
    // A backend that lost its state cannot know what it has given out, or been sent, before.
    let forgets = |window: &Window, time: Time| match window.kind {
        StateLoss::Failover => time >= window.from && publish.sent <= window.to,
        StateLoss::Wipe => publish.sent <= window.from && publish.answered() >= window.from,
    };
    for (place, later) in outcome.handlings.iter().enumerate().skip(1) {
        let earlier = &outcome.handlings[..place];
        let same_delivery = earlier.iter().rfind(|it| it.deliveries == later.deliveries);
        let is_forgotten = |first: &Handling| {
            facts.windows.iter().any(|window| {
                let (one, other) = (first.by, later.by);
                // An acknowledgement follows its handler, so it can fall in the window alone.
                forgets(window, first.began + TIME_TO_RELEASE)
                    && (first.began <= window.to + TIME_TO_REPORT)
                    && (facts.reported_state_loss(one, window)
                        || facts.reported_state_loss(other, window))
            })
        };
        // A consumer that was frozen can come to its delivery after its successor did.
        let previous = &earlier[place - 1];
        let (first, second) = if previous.deliveries <= later.deliveries {
            (previous, later)
        } else {
            (later, previous)
        };
        let has_cause = !queue.is_private() && lost_session(facts, first, second.began);
        let violation = match same_delivery {
            None if has_cause || is_forgotten(first) => {
                summary.repeats += publish.weight;
                continue;
            }
            // Lost state takes the count of deliveries with it.
            _ if is_forgotten(same_delivery.unwrap_or(previous)) => {
                summary.repeats_after_lost_state += publish.weight;
                continue;
            }
            None => Violation::NeedlessRepeat,
            Some(_) if has_cause => Violation::UnmarkedRepeat,
            Some(_) => Violation::Duplicate,
        };
        summary.add_violation(
            violation,
            format!("{queue} gave out {key} again: {:?}", outcome.handlings),
        );
    }
    let listed = outcome.letters.values().copied().min().unwrap_or_default();
    if outcome.letters.len() > 1 && !facts.windows.iter().any(|window| forgets(window, listed)) {
        summary.add_violation(
            Violation::Duplicate,
            format!("{queue} dead-lettered {key} twice: {:?}", outcome.letters),
        );
    }
}

/// Whether the consumer of `handling` lost its session soon enough to explain a repeat at `again`.
pub(super) fn lost_session(facts: &Facts, handling: &Handling, again: Time) -> bool {
    let since = handling.began.saturating_sub(TIME_TO_RELEASE);
    let reported = facts.first_event(handling.by, &[BusEvent::Lapsed, BusEvent::StateLost], since);
    let lost = reported.unwrap_or(Time::MAX).min(facts.gone(handling.by));
    // A session that was resumed or used after the repeat cannot have lapsed before it.
    let again = again.max(handling.began);
    let resumed = facts.first_event(handling.by, &[BusEvent::Reconnected], again);
    // One that was frozen hears late that it has resumed. No session lapses so soon after it really has.
    let lapses_at_once = |&heard: &Time| {
        facts
            .first_event(handling.by, &[BusEvent::Lapsed], heard)
            .is_some_and(|it| it <= heard + SECOND)
    };
    let resumed = resumed.filter(|heard| !lapses_at_once(heard));
    let own = Queue::Private(handling.by, 0)..=Queue::Private(handling.by, u32::MAX);
    let used = facts.states.range(own).find_map(|(_, states)| {
        states
            .get(&SubscriptionState::Subscribed)
            .filter(|_| states.get(&SubscriptionState::Subscribing) > Some(&again))
    });
    lost <= handling.began + TIME_TO_REPORT
        && resumed.iter().chain(used).all(|&alive| lost <= alive)
}
