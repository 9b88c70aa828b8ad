//! Ranges of messages, as a run at full speed has them.

use super::*;
use crate::workload::{FLOOD_BURST, FLOOD_START};

/// Publishes one burst, and handles these ranges of it in this order.
fn judge(ranges: &[(u32, u32)]) -> Summary {
    let (mut run, queue) = (Run::planned(Setup::Redis, true), Queue::OrderedFlood);
    let (first, count, time) = (FLOOD_START, FLOOD_BURST, sent(9));
    run.add(time, PUBLISHER, Record::Sending { first, count, replicated: false });
    run.add(time + 1, PUBLISHER, Record::AnsweredAlike { first, count, answer: Answer::Confirmed });
    for (later, &(from, to)) in (2..).zip(ranges) {
        let range = Record::HandledRange {
            queue,
            first: key(first + from),
            count: to - from,
            deliveries: 1,
        };
        run.add(time + later, CONSUMER, range);
    }
    let seen =
        (0..count).filter(|it| ranges.iter().any(|(from, to)| (from..to).contains(&it))).count();
    for (queue, enqueued) in [(queue, seen as u64), (Queue::SharedFlood, 0)] {
        run.add(END, SUPERVISOR, Record::Drained { queue, depth: 0, enqueued, unaccounted: 0 });
    }
    run.summary(0)
}

#[test]
fn ranges_count_for_all_their_messages() {
    let summary = judge(&[(0, 100), (100, 512)]);
    assert!(summary.violations.is_empty(), "{summary}");
    assert_eq!((summary.confirmed, summary.handled), (120 + 512, 255 + 512));
}

#[test]
fn one_message_that_is_lost_repeated_or_late_is_caught_within_a_range() {
    let violations = |ranges: &[_]| Vec::from_iter(judge(ranges).violations.into_keys());
    assert_eq!(violations(&[(0, 100), (101, 512)]), [Violation::Loss]);
    assert_eq!(violations(&[(0, 101), (100, 512)]), [Violation::Duplicate]);
    assert_eq!(violations(&[(0, 100), (101, 512), (100, 101)]), [Violation::Inversion]);
}
