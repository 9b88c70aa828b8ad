//! How much a worker fetches, and when it hands back what it will not reach soon.

use std::time::{Duration, Instant};

use super::{Intake, Worker};
use crate::{
    limits,
    transport::{Verdict, Window},
};

/// Messages that have waited this long, with none of them started, are better off elsewhere.
const STALL: Duration = Duration::from_secs(1);

impl Worker {
    pub(crate) fn window(&self) -> Window {
        let paced = || {
            // One batch is fetched while another runs.
            let slots =
                self.options.batch.map(|size| 2 * usize::from(size)).or(self.options.concurrency);
            let most = self.most_paced().max(slots.unwrap_or(0)).min(limits::MAX_PREFETCH);
            let slots = slots.unwrap_or(self.running.len() + usize::from(self.hungry));
            let blocked = if self.is_serial() { 0 } else { self.schedule.blocked() };
            let messages = (slots + blocked + self.pace.lookahead()).min(most);
            // A reader that gathers a batch may have one busy partition, which gets only its share.
            let gathers = self.running.len() > 0 && self.is_starved_stream();
            match self.partitioned.as_ref().filter(|_| gathers) {
                Some(it) => (messages * it.own.max(1) as usize).min(limits::MAX_PREFETCH),
                None => messages,
            }
        };
        let is_open =
            self.intake == Intake::Open && !self.is_stalled && !self.throttling.is_paused();
        let blocked_bytes = if self.is_serial() { 0 } else { self.schedule.blocked_bytes() };
        let bytes = self.running.bytes() + blocked_bytes + self.allowance.bytes();
        Window {
            messages: if is_open { self.options.prefetch.unwrap_or_else(paced) } else { 0 },
            bytes: bytes.min(limits::PREFETCH_BYTES),
            idle: self.idle() as u32,
        }
    }

    pub(crate) fn set_remote(&mut self) {
        self.pace.set_remote();
    }

    pub(crate) fn set_prefetch(&mut self, messages: usize) {
        self.options.prefetch = Some(messages);
    }

    /// Partitions share the window, and a small share would cut every lease into pieces.
    fn most_paced(&self) -> usize {
        let own = self.partitioned.as_ref().map_or(0, |it| it.own as usize);
        let shares = (own * limits::PACED_SHARE).min(8 * limits::PACED_PREFETCH);
        shares.max(self.pace.widening() * limits::PACED_PREFETCH).min(limits::MAX_PREFETCH)
    }

    /// See [`Window::idle`]. If nothing may pass a message that waits here, a suspect could not start.
    fn idle(&self) -> usize {
        let blocked = self.schedule.blocked();
        let is_busy = self.running.is_any_busy()
            || self.schedule.runnable() > 0
            || (blocked > 0 && self.keeps_line());
        if is_busy { 0 } else { self.running.idle() + blocked }
    }

    /// Whether the link is so slow that starting a message widens the window.
    #[inline]
    pub(crate) fn is_limited_by_link(&self) -> bool {
        self.allowance.bytes() < limits::PREFETCH_BYTES
    }

    /// Notes that the backend has had the last report with `window`, and its answer was accepted.
    pub(crate) fn traded(&mut self, window: Window) {
        let goes_back = |(_, it): &(_, Verdict)| matches!(it, Verdict::Release | Verdict::Abandon);
        if self.intake == Intake::Rewinding
            && window.messages == 0
            && !self.report.outcomes.ranges().iter().any(goes_back)
        {
            self.intake = Intake::Open;
        }
    }

    /// Notes how long it took to fetch so many bytes.
    pub(crate) fn fetched(&mut self, bytes: u64, took: Duration) {
        self.allowance.observe(bytes, took);
        self.pace.set_round_trip(self.allowance.round_trip());
    }

    /// Notes how long the handler, or a stream's reader, took over so many messages.
    pub(crate) fn observe(&mut self, elapsed: Duration, messages: u64) {
        let slots = self.options.concurrency.unwrap_or(1);
        self.pace.observe(elapsed, messages, slots, self.most_paced());
        // Messages fetched while the work was quick should not sit here now that it is slow.
        let waiting = self.schedule.runnable();
        if self.pace.is_too_many(waiting, slots)
            && self.is_shared()
            && self.schedule.blocked() == 0
            && waiting > self.window().messages
        {
            self.rewind();
        }
    }

    /// The same for a batch, whose time is shared by all its messages.
    pub(crate) fn observe_batch(&mut self, elapsed: Duration, messages: u64) {
        self.pace.observe_batch(elapsed, messages, self.most_paced());
    }

    /// Does what is due, and returns when more is.
    pub(crate) fn advance(&mut self, now: Instant) -> Option<Instant> {
        let session = self.options.concurrency.is_none().then(|| self.check_session(now)).flatten();
        [self.throttling.advance(now), self.check_stall(now), self.check_quiet(now), session]
            .into_iter()
            .flatten()
            .min()
    }

    /// A suspect may be waiting for this worker to be idle, and must not wait for long handlers.
    fn check_quiet(&mut self, now: Instant) -> Option<Instant> {
        if self.options.concurrency <= Some(1)
            || !(self.running.is_any_busy() || self.schedule.runnable() > 0)
        {
            self.quiet_since = None;
            return None;
        }
        let quiet_at = *self.quiet_since.get_or_insert(now) + STALL;
        if now >= quiet_at {
            self.running
                .slots(|it| !it.is_suspect)
                .into_iter()
                .for_each(|slot| self.running.make_idle(slot));
        }
        (now < quiet_at).then_some(quiet_at)
    }

    fn check_stall(&mut self, now: Instant) -> Option<Instant> {
        // A prefetch that was asked for is kept through slow handlers, though not through retries.
        let would_share = self.is_shared()
            && (self.options.prefetch.is_none() || self.schedule.next_due().is_some());
        if !would_share || self.schedule.runnable() == 0 || self.intake != Intake::Open {
            self.waiting_since = None;
            return None;
        }
        let stalls_at = *self.waiting_since.get_or_insert(now) + STALL;
        if now < stalls_at {
            return Some(stalls_at);
        }
        // With nothing under way, no ending would open the window again.
        self.is_stalled =
            self.options.concurrency.is_none() || self.running() + self.schedule.blocked() > 0;
        self.intake = Intake::Rewinding;
        self.pace.forget_lookahead();
        for run in self.schedule.take_runs() {
            self.report.outcomes.push(run.tags(), Verdict::Release);
        }
        None
    }
}
