//! Lets outcomes gather, so that messages which come one by one do not cost a call each.

use std::time::{Duration, Instant};

use crate::limits;

const LONGEST: Duration = Duration::from_millis(100);
/// They take up the window until they are reported.
const MOST_OUTCOMES: u64 = limits::PACED_PREFETCH as u64 / 8;

#[derive(Debug, Default)]
pub(super) struct ReportDelay {
    until: Option<Instant>,
}

impl ReportDelay {
    /// Whether so many outcomes are to go on waiting.
    pub(super) fn applies(&mut self, now: Instant, outcomes: u64) -> bool {
        let until = self.until.unwrap_or(now + LONGEST);
        self.until = (now < until && (1..MOST_OUTCOMES).contains(&outcomes)).then_some(until);
        self.until.is_some()
    }

    pub(super) fn until(&self) -> Option<Instant> {
        self.until
    }
}

#[test]
fn outcomes_wait_until_the_first_is_old_or_they_are_many() {
    let (mut delay, start) = (ReportDelay::default(), Instant::now());
    assert!(!delay.applies(start, 0));
    assert!(delay.applies(start, 1) && delay.applies(start + LONGEST / 2, 2));
    assert!(!delay.applies(start + LONGEST, 2));
    assert!(delay.applies(start + LONGEST, 1) && !delay.applies(start + LONGEST, MOST_OUTCOMES));
}
