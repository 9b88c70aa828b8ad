//! A subscriber as whoever runs its messages sees it: a handler's task, or a stream's reader.

use std::time::{Duration, Instant};

use super::{Subscriber, calls::Stop};
use crate::{
    HandlerStats,
    worker::{Attempt, Ending},
};

impl Subscriber {
    /// The next message to run, if there is one and a free slot.
    #[inline(always)]
    pub fn start(&mut self, now: Instant) -> Option<Attempt> {
        self.worker.start(now)
    }

    /// Whether it has messages to run, now or after a pause.
    pub(crate) fn has_work(&self) -> bool {
        self.worker.waiting() > 0
    }

    /// When [`start`](Self::start) will have a retry.
    pub fn next_due(&self) -> Option<Instant> {
        self.worker.next_due()
    }

    /// Whether the driver knows already that there are outcomes to send.
    #[inline]
    pub(crate) fn has_outcomes(&self) -> bool {
        self.worker.has_report()
    }

    /// Ends an attempt that took a handler `elapsed`. Returns the pause until its retry, if any.
    pub fn finish(
        &mut self,
        now: Instant,
        attempt: Attempt,
        ending: Ending,
        elapsed: Option<Duration>,
    ) -> Option<Duration> {
        let failed = matches!(ending, Ending::Failed(_));
        let pause = self.worker.finish(now, attempt, ending);
        if let Some(elapsed) = elapsed {
            self.observe(elapsed);
            self.stats.iter_mut().for_each(|stats| stats.record(elapsed, failed));
        }
        pause
    }

    /// Acknowledges an attempt that did not have to be timed.
    #[inline(always)]
    pub(crate) fn finish_untimed(&mut self, now: Instant, attempt: Attempt) {
        self.worker.finish(now, attempt, Ending::Done);
        self.worker.skip_timing();
        if let Some(stats) = &mut self.stats {
            stats.record_untimed();
        }
    }

    /// Notes how long a message took, which sets the prefetch.
    pub(crate) fn observe(&mut self, elapsed: Duration) {
        self.worker.observe(elapsed);
    }

    /// Stops, and gives up on what runs. Returns how many attempts that is.
    pub fn abort(&mut self) -> u64 {
        self.stop(Stop::Now);
        self.worker.abort() as u64
    }

    pub(crate) fn handler_stats(&self) -> Option<HandlerStats> {
        self.stats.clone()
    }
}
