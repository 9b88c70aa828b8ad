//! Lets outcomes gather, so that messages which come one by one do not cost a call each.

use std::time::{Duration, Instant};

use crate::transport::{Run, Window};

const LONGEST: Duration = Duration::from_millis(100);
/// Outcomes take up the window until they are reported, and may have one such part of it.
const WINDOW_PARTS: u64 = 8;

#[derive(Debug, Default)]
pub(super) struct ReportDelay {
    until: Option<Instant>,
    /// Of what has arrived since the last report.
    bytes: u64,
}

impl ReportDelay {
    pub(super) fn received(&mut self, run: &Run) {
        self.bytes += run.messages().map(|(message, _)| message.size()).sum::<u64>();
    }

    /// Whether so many outcomes are to go on waiting.
    pub(super) fn applies(&mut self, now: Instant, outcomes: u64, window: Window) -> bool {
        if outcomes == 0 {
            self.until = None;
            return false;
        }
        let until = self.until.unwrap_or(now + LONGEST);
        let has_room = outcomes < window.messages as u64 / WINDOW_PARTS
            && self.bytes < window.bytes / WINDOW_PARTS;
        if now < until && has_room {
            self.until = Some(until);
        } else {
            *self = Self::default();
        }
        self.until.is_some()
    }

    pub(super) fn until(&self) -> Option<Instant> {
        self.until
    }
}

#[test]
fn outcomes_wait_until_the_first_is_old_or_they_crowd_the_window() {
    let (mut delay, start) = (ReportDelay::default(), Instant::now());
    let wide = Window { messages: 80, bytes: 800, idle: 0 };
    assert!(!delay.applies(start, 0, wide));
    assert!(delay.applies(start, 1, wide) && delay.applies(start + LONGEST / 2, 2, wide));
    assert!(!delay.applies(start + LONGEST, 2, wide));

    assert!(delay.applies(start, 9, wide) && !delay.applies(start, 10, wide));
    assert!(!delay.applies(start, 1, Window { messages: 1, ..wide }));
    delay.bytes = 100;
    assert!(!delay.applies(start, 1, wide) && delay.applies(start, 1, wide));
}
