//! Lets acknowledgements gather, so that messages which come one by one do not cost a call each.

use std::time::{Duration, Instant};

use super::Subscriber;
use crate::transport::Window;

/// How long the first may wait in a queue that nobody else reads.
const UNSHARED_DELAY: Duration = Duration::from_millis(100);
/// In any other, the least time from one report to the next.
const SPACING: Duration = Duration::from_millis(1);
/// Messages take up the window and their queue until they are reported, and may have one such part of each.
const PARTS: u64 = 8;

#[derive(Debug)]
pub(super) struct ReportDelay {
    is_unshared: bool,
    /// The messages and bytes that the queue holds at most.
    bounds: (u64, u64),
    until: Option<Instant>,
    last_report: Option<Instant>,
    /// Of what has arrived since then.
    bytes: u64,
    /// The last that the backend was sent.
    window: Window,
}

impl ReportDelay {
    /// It delays nothing until it has the queue's [bounds](Self::set_bounds).
    pub(super) fn new(is_unshared: bool) -> Self {
        let (bounds, until, last_report, bytes, window) = Default::default();
        Self { is_unshared, bounds, until, last_report, bytes, window }
    }

    pub(super) fn set_bounds(&mut self, messages: u64, bytes: u64) {
        self.bounds = (messages, bytes);
    }

    pub(super) fn received(&mut self, bytes: u64) {
        self.bytes += bytes;
    }

    /// It delays nothing for a consumer that holds so many messages.
    fn held_limit(&self) -> u64 {
        self.bounds.0.min(self.window.messages as u64) / PARTS
    }

    /// Whether the outcomes that there are go on waiting, given whether they `may`.
    fn applies(&mut self, now: Instant, may: bool) -> bool {
        let until = match self.is_unshared {
            true => self.until.or(Some(now + UNSHARED_DELAY)),
            false => self.last_report.map(|last| last + SPACING),
        };
        let has_room = self.bytes < self.bounds.1.min(self.window.bytes) / PARTS;
        self.until = until.filter(|&until| may && has_room && now < until);
        if self.until.is_none() {
            (self.last_report, self.bytes) = (Some(now), 0);
        }
        self.until.is_some()
    }

    /// The window to send. One that is only wider waits with the outcomes, since it is far from full.
    pub(super) fn window(&mut self, wanted: Window) -> Window {
        let is_only_wider = wanted.messages >= self.window.messages
            && Window { messages: wanted.messages, ..self.window } == wanted;
        if !(is_only_wider && self.until.is_some()) {
            self.window = wanted;
        }
        self.window
    }

    pub(super) fn until(&self) -> Option<Instant> {
        self.until
    }
}

impl Subscriber {
    /// Someone waits for its outcomes to be reported.
    pub(crate) fn hurry_report(&mut self) {
        self.report_delay.iter_mut().for_each(|delay| delay.last_report = None);
    }

    /// What the worker holds counts, and not only its outcomes: nothing wakes the driver as those grow.
    pub(super) fn is_report_delayed(&mut self, now: Instant) -> bool {
        let Some(delay) = &mut self.report_delay else { return false };
        if !self.worker.has_report() {
            delay.until = None;
            return false;
        }
        let may = self.stop.is_none() && self.worker.only_acknowledges();
        delay.applies(
            now,
            may && self.worker.held().nth(delay.held_limit().saturating_sub(1) as usize).is_none(),
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn delay(is_unshared: bool) -> ReportDelay {
        let mut delay = ReportDelay::new(is_unshared);
        delay.set_bounds(1_000, 800);
        delay.window(Window::of(80));
        delay
    }

    #[test]
    fn in_a_queue_of_its_own_outcomes_wait_until_the_first_is_old() {
        let (mut delay, start) = (delay(true), Instant::now());
        assert!(delay.applies(start, true) && delay.applies(start + UNSHARED_DELAY / 2, true));
        assert!(!delay.applies(start + UNSHARED_DELAY, true));
    }

    #[test]
    fn elsewhere_only_those_wait_that_closely_follow_a_report() {
        let (mut delay, start) = (delay(false), Instant::now());
        assert!(!delay.applies(start, true) && delay.applies(start + SPACING / 2, true));
        assert_eq!([81, 79].map(|it| delay.window(Window::of(it)).messages), [80, 79]);
        assert!(!delay.applies(start + SPACING, true) && !delay.applies(start + 2 * SPACING, true));
    }

    #[test]
    fn they_crowd_neither_the_window_nor_the_queue() {
        let (mut delay, start) = (delay(true), Instant::now());
        assert_eq!(delay.held_limit(), 10);
        delay.set_bounds(16, 800);
        assert_eq!(delay.held_limit(), 2);
        delay.bytes = 100;
        assert!(!delay.applies(start, true) && delay.applies(start, true));
    }
}
