//! A timed message comes when it is due and unless it is cancelled, with each of its attempts once.

use super::{
    facts::{Facts, Handling, TIME_TO_REPORT, TimedFacts},
    repeats::lost_session,
};
use crate::{
    history::{SECOND, StateLoss, Time},
    schedule::LONGEST_JUMP,
    summary::{Summary, Violation},
    timed::{LADDER, Purpose, delay},
    workload::Key,
};

/// By this much the backend's clock and the histories' can differ in the time that they see pass.
const CLOCK_ERROR: Time = SECOND / 100;

pub(super) fn check(facts: &Facts, summary: &mut Summary) {
    for (&key, it) in &facts.timed {
        let mut object = |violation, why: &str| {
            summary.add_violation(violation, format!("the timed {key} {why}: {it:?}"))
        };
        let Some(&sent) = it.sent.first() else {
            object(Violation::Invention, "was never published");
            continue;
        };
        if is_early(facts, key, sent, it) {
            object(Violation::Early, "came before it was due");
        }
        // A failover undoes only what was recent, and a wipe also takes what had yet to come.
        let is_in_lost_state = facts.windows.iter().any(|window| {
            let reach = if window.kind == StateLoss::Wipe { TIME_TO_REPORT } else { SECOND };
            sent <= window.to && window.from <= it.last + reach
        });
        if !is_in_lost_state {
            judge(facts, key, it).into_iter().for_each(|(violation, why)| object(violation, why));
            summary.timed += 1;
        }
    }
}

fn is_early(facts: &Facts, key: Key, sent: Time, it: &TimedFacts) -> bool {
    it.handlings.iter().any(|(&attempt, handlings)| {
        let failed = attempt.checked_sub(1).and_then(|last| it.handlings.get(&last)?.first());
        let pause = (attempt as usize).checked_sub(2).and_then(|step| LADDER.get(step));
        let (since, wait) =
            failed.map(|it| it.ended).zip(pause.copied()).unwrap_or((sent, delay(key)));
        let jump = if facts.has_clock_jump(since, handlings[0].began) {
            LONGEST_JUMP.as_micros() as Time
        } else {
            0
        };
        handlings[0].began + jump + CLOCK_ERROR < since + wait.as_micros() as Time
    })
}

fn judge(facts: &Facts, key: Key, it: &TimedFacts) -> Option<(Violation, &'static str)> {
    let (purpose, attempts) = (Purpose::of(key), it.handlings.len() as u32);
    let repeats = || it.handlings.values().flat_map(|all| all.array_windows::<2>());
    let has_cause = |[a, b]: &[Handling; 2]| {
        let (first, second) = if a.deliveries < b.deliveries { (a, b) } else { (b, a) };
        lost_session(facts, first, second.began)
    };
    let may_be_cancelled = it.is_cancelling && it.cancelled != Some(0);
    let is_finished =
        attempts == purpose.last_attempt() && (purpose != Purpose::Exhausted || it.dead.is_some());
    let stored = it.confirmed.iter().filter(|is_duplicate| !**is_duplicate).count();
    Some(if it.cancelled > Some(0) && attempts > 0 {
        (Violation::Uncancelled, "came although it was cancelled")
    } else if stored > 1
        || it.cancelled > Some(1)
        || repeats().any(|[a, b]| a.deliveries == b.deliveries)
    {
        (Violation::Duplicate, "was stored twice")
    } else if !repeats().all(has_cause) {
        (Violation::NeedlessRepeat, "came again")
    } else if !it.handlings.keys().copied().eq(1..=attempts)
        || attempts > purpose.last_attempt()
        || it
            .dead
            .is_some_and(|after| purpose != Purpose::Exhausted || after != purpose.last_attempt())
    {
        (Violation::WrongAttempts, "did not have its attempts")
    } else if it.confirmed.first() == Some(&true) && it.sent.len() == 1 {
        (Violation::Loss, "was skipped at its first publish")
    } else if (attempts > 0 || !it.confirmed.is_empty()) && !is_finished && !may_be_cancelled {
        (Violation::Loss, "was never finished")
    } else {
        return None;
    })
}
