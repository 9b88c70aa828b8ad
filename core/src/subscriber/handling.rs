//! A subscriber as whoever runs its messages sees it: a handler's task, or a stream's reader.

use std::time::{Duration, Instant};

use super::{Subscriber, calls::Stop};
use crate::{
    HandlerError, HandlerResult, HandlerStats,
    notice::Notice,
    worker::{Attempt, Ending, Gathered},
};

impl Subscriber {
    /// The next message to run, if there is one and a free slot.
    pub fn start(&mut self, now: Instant) -> Option<Attempt> {
        self.worker.start(now)
    }

    /// Whether [`start`](Self::start) has a message, retries aside, or a batch has news.
    pub(crate) fn has_news_for_reader(&self) -> bool {
        self.worker.can_start() || self.worker.has_news_for_batch()
    }

    /// Whether starting a message can make room to fetch another.
    pub(crate) fn is_limited_by_link(&self) -> bool {
        self.worker.is_limited_by_link()
    }

    pub(crate) fn is_partitioned(&self) -> bool {
        self.worker.is_partitioned()
    }

    /// Whether the attempt's message was taken back, and its handler must not go on.
    pub fn is_aborted(&self, attempt: &Attempt) -> bool {
        self.worker.is_aborted(attempt)
    }

    /// Whether it has messages to run, now or after a pause.
    pub(crate) fn has_work(&self) -> bool {
        self.worker.waiting() > 0 || self.worker.has_waiting_batch()
    }

    /// When [`start`](Self::start) will have a retry.
    pub fn next_due(&self) -> Option<Instant> {
        self.worker.next_due()
    }

    /// Whether the driver knows already that there are outcomes to send.
    #[inline]
    pub fn has_outcomes(&self) -> bool {
        self.worker.has_report()
    }

    /// Whether an attempt that has begun may still [`pass`](Attempt::pass) to its followers.
    pub fn may_go_on(&self) -> bool {
        self.worker.may_go_on()
    }

    /// For an attempt whose handler has to wait: settles the messages that it passed, and takes
    /// back those behind. Their time will count as that of the one at hand.
    pub fn narrow(&mut self, attempt: &mut Attempt) -> u64 {
        let passed = self.worker.narrow(attempt);
        if passed > 0 {
            self.stats().record_untimed(passed);
        }
        passed
    }

    /// Ends an attempt that took a handler `elapsed`. Returns the pause until its retry, if any.
    pub fn finish(
        &mut self,
        now: Instant,
        mut attempt: Attempt,
        ending: Ending,
        elapsed: Option<Duration>,
    ) -> Option<Duration> {
        let (passed, failed) = (self.narrow(&mut attempt), matches!(ending, Ending::Failed(_)));
        let releases = self.worker.excess_releases();
        let pause = self.worker.finish(now, attempt, ending);
        self.ended += 1;
        if let Some(times) = self.worker.excess_releases().filter(|&it| Some(it) != releases) {
            self.stats().record(Duration::ZERO, true);
            if times.is_power_of_two() {
                self.notify(Notice::Unsettled { queue: self.queue().clone(), times });
            }
        }
        if let Some(elapsed) = elapsed {
            self.worker.observe(elapsed, passed + 1);
            self.stats().record(elapsed, failed);
        }
        pause
    }

    /// Whether this failure would make the attempt's message a dead letter.
    pub(crate) fn is_final(&self, attempt: &Attempt, error: &HandlerError) -> bool {
        self.worker.is_final(attempt, error)
    }

    /// Adds to a batch what there is for it.
    pub fn gather(&mut self, now: Instant, batch: &mut Vec<Attempt>) -> Gathered {
        self.worker.gather(now, batch)
    }

    /// Takes out of a batch what must not run, and says whether the rest may start now.
    pub fn may_start_batch(&mut self, now: Instant, batch: &mut Vec<Attempt>) -> bool {
        self.worker.may_start_batch(now, batch)
    }

    /// Gives each message of a batch an attempt of its own.
    pub(crate) fn separate(&mut self, batch: Vec<Attempt>) -> Vec<Attempt> {
        self.worker.separate(batch)
    }

    /// Ends a batch that took its handler `elapsed`. What is to run again now goes onto the stack of `parts`.
    pub fn finish_batch(
        &mut self,
        now: Instant,
        batch: Vec<Attempt>,
        result: HandlerResult,
        elapsed: Duration,
        parts: &mut Vec<Vec<Attempt>>,
    ) {
        let messages = batch.iter().map(Attempt::count).sum::<usize>().max(1);
        self.ended += 1;
        self.stats().record(elapsed, result.is_err());
        self.worker.observe_batch(elapsed, messages as u64);
        self.worker.finish_batch(now, batch, result, parts);
    }

    /// Notes how long a stream's reader took over a message, which sets the prefetch.
    pub(crate) fn observe(&mut self, elapsed: Duration) {
        self.worker.observe(elapsed, 1);
    }

    /// It keeps what it holds already.
    pub fn set_prefetch(&mut self, messages: usize) {
        self.worker.set_prefetch(messages);
    }

    /// Stops, and gives up on what runs. Returns how many attempts that is.
    pub fn abort(&mut self) -> u64 {
        self.stop(Stop::Now);
        self.worker.abort() as u64
    }

    /// How many attempts have ended; `None` while it waits for more to.
    pub(crate) fn progress(&self) -> Option<u64> {
        (self.worker.running() + self.worker.waiting() == 0).then_some(self.ended)
    }

    fn stats(&mut self) -> &mut HandlerStats {
        self.stats.get_or_insert_with(|| Box::new(HandlerStats::new(self.consumer.queue.clone())))
    }

    /// A stream has them once its reader has handed messages back too often.
    pub(crate) fn handler_stats(&self) -> Option<HandlerStats> {
        let unused = || self.has_handler.then(|| HandlerStats::new(self.queue().clone()));
        self.stats.as_deref().cloned().or_else(unused)
    }
}
