//! A queue gives out only what it was sent, and gives it out again only with cause and a mark.

use super::{
    Breach,
    facts::{Facts, Fate, Handling, Publish, TIME_TO_REPORT, Window},
};
use crate::{
    history::{Answer, News, SECOND, Stage, Time, Upheaval},
    summary::Summary,
    workload::{Key, Nature, Queue},
};

/// How long a consumer that has heard of its lapse may go on with what it held.
const TIME_TO_LET_GO: Time = SECOND;

pub(super) fn check(facts: &Facts, summary: &mut Summary) {
    for (&queue, fates) in &facts.fates {
        for (&key, fate) in fates {
            summary.handled += u64::from(!fate.handlings.is_empty());
            summary.dead_letters += u64::from(!fate.letters.is_empty());
            match origin(facts, queue, key, fate) {
                Ok(publish) => check_copy(facts, (queue, key), publish, fate, summary),
                Err(why) => {
                    summary.breach(Breach::Invention, format!("{queue} had {key}, which {why}"))
                }
            }
        }
    }
}

/// The publish that put `key` in `queue`, or why none can have.
fn origin<'a>(
    facts: &'a Facts,
    queue: Queue,
    key: Key,
    fate: &Fate,
) -> Result<&'a Publish, &'static str> {
    let publish = facts.publishes.get(&key).ok_or("nobody published")?;
    let stage = |stage| facts.stage(queue, stage);
    if !key.is_for(queue) {
        Err("matches none of its bindings")
    } else if matches!(publish.answer, Some((_, Answer::Refused))) {
        Err("its publisher was told was not stored")
    } else if stage(Stage::Unsubscribed).is_some_and(|unbound| unbound < publish.sent) {
        Err("was published after it was unbound")
    } else if stage(Stage::Subscribing)
        .zip(publish.confirmed())
        .is_some_and(|(asked, stored)| stored < asked)
    {
        Err("was confirmed before it existed")
    } else if !fate.letters.is_empty() && key.nature() != Nature::Poison {
        Err("became a dead letter for no reason")
    } else {
        Ok(publish)
    }
}

fn check_copy(
    facts: &Facts,
    (queue, key): (Queue, Key),
    publish: &Publish,
    fate: &Fate,
    summary: &mut Summary,
) {
    // A backend that lost its state cannot know what it has given out, or been sent, before.
    let forgets = |window: &Window, time: Time| match window.kind {
        Upheaval::Failover => time >= window.from && publish.sent <= window.to,
        Upheaval::Wipe => publish.sent <= window.from && publish.answered() >= window.from,
    };
    for (place, later) in fate.handlings.iter().enumerate().skip(1) {
        let earlier = &fate.handlings[..place];
        let twin = earlier.iter().rfind(|it| it.deliveries == later.deliveries);
        let is_forgotten = |first: &Handling| {
            facts.windows.iter().any(|window| {
                let (one, other) = (first.by, later.by);
                // An acknowledgement follows its handler, so it can fall in the window alone.
                forgets(window, first.began + TIME_TO_LET_GO)
                    && (first.began <= window.to + TIME_TO_REPORT)
                    && (facts.is_candid(one, window) || facts.is_candid(other, window))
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
        let breach = match twin {
            None if has_cause || is_forgotten(first) => {
                summary.repeats += 1;
                continue;
            }
            Some(twin) if is_forgotten(twin) => {
                summary.repeats_after_lost_state += 1;
                continue;
            }
            None => Breach::NeedlessRepeat,
            Some(_) if has_cause => Breach::UnmarkedRepeat,
            Some(_) => Breach::Duplicate,
        };
        summary.breach(breach, format!("{queue} gave out {key} again: {:?}", fate.handlings));
    }
    let listed = fate.letters.values().copied().min().unwrap_or_default();
    if fate.letters.len() > 1 && !facts.windows.iter().any(|window| forgets(window, listed)) {
        summary
            .breach(Breach::Duplicate, format!("{queue} buried {key} twice: {:?}", fate.letters));
    }
}

/// Whether the consumer of `handling` lost its session soon enough to explain a repeat at `again`.
fn lost_session(facts: &Facts, handling: &Handling, again: Time) -> bool {
    let since = handling.began.saturating_sub(TIME_TO_LET_GO);
    let reported = facts.heard(handling.by, &[News::Lapsed, News::StateLost], since);
    let lost = reported.unwrap_or(Time::MAX).min(facts.gone(handling.by));
    // A session that was resumed or used after the repeat cannot have lapsed before it.
    let again = again.max(handling.began);
    let resumed = facts.heard(handling.by, &[News::Reconnected], again);
    let own = Queue::Private(handling.by, 0)..=Queue::Private(handling.by, u32::MAX);
    let used = facts.stages.range(own).find_map(|(_, stages)| {
        stages.get(&Stage::Subscribed).filter(|_| stages.get(&Stage::Subscribing) > Some(&again))
    });
    lost <= handling.began + TIME_TO_REPORT
        && resumed.iter().chain(used).all(|&alive| lost <= alive)
}
