//! A client's publishes as a synchronous state machine: batches, deadlines, sending again, and
//! waiting for room.
//!
//! A publish is `unsent`, then `in_flight`, and then answered, unless it is `waiting` for a full
//! queue. What has gathered leaves as one batch when the last is answered, so no timer is needed.
//! Where the backend allows it, a full batch does not wait for that answer.

mod flight;
mod pending;
mod remarks;
mod request;
mod sharded;
#[cfg(test)]
mod tests;
mod unsent;
mod waiting;

use std::{
    collections::VecDeque,
    sync::Arc,
    time::{Duration, Instant},
};

use flight::{Contents, InFlight, with_time_left};
pub use pending::Caller;
use pending::{Answers, Expiry, PendingPublish};
use remarks::Remarks;
pub use request::PublishRequest;
pub(crate) use sharded::{CheckStep, Publishers};
use unsent::{BatchSize, Unsent};
use waiting::Waiting;

use crate::{
    Error, QueueName,
    allowance::Allowance,
    connection::Status,
    limits,
    notice::Notice,
    transport::{Batch, Routing},
};

/// The bytes in flight before anything is known of the link, and at most.
const ALLOWANCE: (u64, u64) = (2 * limits::SENT_BATCH_BYTES, 32 * 1024 * 1024);

/// What the driver of a [`Publisher`] does next.
#[derive(Debug)]
pub enum PublisherStep {
    /// Starts `Transport::publish` on the current connection, for
    /// [`answered`](Publisher::answered), and asks again. If the connection ends first it need say
    /// nothing. It drops the call once the batch is not [in flight](Publisher::is_in_flight).
    Send(Arc<Batch>),
    /// Waits for an answer, a change of status, a call that asks to wake it, or this time.
    Wait(Option<Instant>),
    /// The connection is closed. It is time to [`fail_all`](Publisher::fail_all).
    Stop,
}

/// Decides what to send, and when. `C` stands for whoever waits for one publish.
#[derive(Debug)]
pub struct Publisher<C> {
    timeout: Duration,
    batch_messages: usize,
    allowance: Allowance,
    /// When the backend last took something, or else when there was first something to send.
    progress: Option<Instant>,
    /// Why the backend takes no publishes for now, and when to try again.
    held: Option<(Error, Instant)>,
    unsent: Unsent<C>,
    in_flight: VecDeque<InFlight<C>>,
    /// Set once a batch was not stored whole, until all behind it are answered: what they left.
    unstored: Option<Vec<PendingPublish<C>>>,
    waiting: Waiting<C>,
    /// Whether the last batch was an offer. New publishes go between any two rounds of offers.
    offered_last: bool,
    /// Whether the last batch was stored whole. Those sent behind one that is not are wasted.
    was_whole: bool,
    sequence: u64,
    /// What new publishes fail with.
    closure: Option<Error>,
    answers: Answers<C>,
    remarks: Remarks,
}

impl<C: Caller> Publisher<C> {
    /// Each publish gets `timeout`, and a batch has at most `batch_messages`.
    pub fn new(timeout: Duration, batch_messages: usize, seed: u64) -> Self {
        Self {
            timeout,
            batch_messages,
            allowance: Allowance::new(ALLOWANCE.0, ALLOWANCE.1),
            progress: None,
            held: None,
            unsent: Unsent::default(),
            in_flight: VecDeque::new(),
            unstored: None,
            waiting: Waiting::new(seed),
            offered_last: false,
            was_whole: true,
            sequence: 0,
            closure: None,
            answers: Vec::new(),
            remarks: Remarks::default(),
        }
    }

    /// Takes a publish. Says whether the driver must be woken for it.
    pub fn push(&mut self, now: Instant, request: PublishRequest, caller: C) -> bool {
        let mut publish = PendingPublish::new(request, now, caller);
        if let Some(cause) = &self.closure {
            publish.fail(cause, &mut self.answers);
            return false;
        }
        let (was_idle, size) = (self.note_work(now), self.batch_size());
        let was_full = self.unsent.fills(size);
        self.unsent.push(publish, &mut self.answers);
        was_idle || was_full != self.unsent.fills(size)
    }

    /// Takes the publishes of one call. The driver must be woken for them.
    pub fn push_all(&mut self, now: Instant, all: Vec<(PublishRequest, C)>) {
        let all =
            all.into_iter().map(|(request, caller)| PendingPublish::new(request, now, caller));
        if let Some(cause) = &self.closure {
            return all.for_each(|mut publish| publish.fail(cause, &mut self.answers));
        }
        self.note_work(now);
        self.unsent.push_all(all.collect(), self.batch_size(), &mut self.answers);
    }

    /// Says whether there was nothing to send until now.
    fn note_work(&mut self, now: Instant) -> bool {
        let was_idle = self.has_nothing_to_send();
        if was_idle {
            self.progress = Some(now);
        }
        was_idle
    }

    fn has_nothing_to_send(&self) -> bool {
        self.unsent.is_empty() && self.in_flight.is_empty()
    }

    fn batch_size(&self) -> BatchSize {
        let bytes = limits::SENT_BATCH_BYTES.min(self.allowance.bytes() / 2);
        BatchSize { messages: self.batch_messages, bytes }
    }

    /// Notes when a request last moved on over a slow link.
    pub fn uploaded(&mut self, at: Instant) {
        // One that is sent again and again gets nowhere.
        if self.in_flight.front().is_some_and(|first| !first.was_resent) {
            self.progress = self.progress.max(Some(at));
        }
    }

    /// Takes a publish that the transport has routed at once, while this [was idle](Self::is_idle).
    /// Says whether the driver must be woken for it.
    pub fn push_routed(
        &mut self,
        now: Instant,
        request: PublishRequest,
        routing: Routing,
        caller: C,
    ) -> bool {
        let publish = PendingPublish::new(request, now, caller);
        self.remarks.note(now, &publish, &routing);
        match (publish.conclude(routing, &mut self.answers), &self.closure) {
            (None, _) => return false,
            (Some(mut refused), Some(cause)) => refused.fail(cause, &mut self.answers),
            (Some(refused), None) => self.waiting.push(refused),
        }
        true
    }

    /// Notes that `queue` has just made room. Says whether the driver must be woken for it.
    pub fn made_room(&mut self, queue: &QueueName) -> bool {
        let is_awaited = self.waiting.queues().any(|awaited| awaited == queue);
        if is_awaited {
            self.waiting.hurry();
        }
        is_awaited
    }

    pub fn next(&mut self, now: Instant, status: &Status) -> PublisherStep {
        self.conclude_batches(now);
        if status.is_closed() {
            return PublisherStep::Stop;
        }
        let deadline = self.expire(now, status);
        self.conclude_batches(now);
        self.waiting.tidy(&mut self.answers);
        self.unsent.forget_withdrawn();
        let wait =
            |also: Option<Instant>| PublisherStep::Wait(deadline.into_iter().chain(also).min());
        let Some(connected) = status.connected().filter(|_| !self.is_flushed()) else {
            return wait(None);
        };
        let held_until = connected.publishes_held_until.max(self.held.as_ref().map(|it| it.1));
        if let Some(until) = held_until.filter(|&until| until > now) {
            return wait(Some(until));
        }
        if let Some(batch) = self.resend(now, connected).or_else(|| self.send(now, connected)) {
            return PublisherStep::Send(with_time_left(batch, now));
        }
        match self.in_flight.front() {
            Some(first) if first.answer.is_some() => wait(Some(now)),
            Some(_) => wait(None),
            None => wait(self.waiting.next_round(now)),
        }
    }

    /// Times out the publishes that are due, and returns the next deadline.
    fn expire(&mut self, now: Instant, status: &Status) -> Option<Instant> {
        if let Some(until) = self.refusal_awaited_until(now) {
            return Some(until);
        }
        let is_empty = self.has_nothing_to_send();
        let held = self.held.as_ref().map(|(why, _)| why).filter(|_| status.connected().is_some());
        let (timeout, answers) = (self.timeout, &mut self.answers);
        let mut expiry = Expiry { now, timeout, status, held, answers, next: None };
        if !is_empty && self.progress.is_none_or(|last| expiry.is_over(last)) {
            let in_flight =
                self.in_flight.iter_mut().flat_map(|flight| match &mut flight.contents {
                    Contents::New(publishes) => publishes.as_mut_slice(),
                    Contents::Offer(_) => &mut [],
                });
            for publish in in_flight.chain(self.unstored.iter_mut().flatten()) {
                expiry.check(publish);
            }
            self.unsent.expire(&mut expiry);
        }
        self.waiting.expire(&mut expiry);
        expiry.next
    }

    pub fn is_in_flight(&self, sequence: u64) -> bool {
        self.in_flight.iter().any(|flight| flight.batch.sequence == sequence)
    }

    /// Whether the backend has seen every publish. Some may still wait for room.
    pub fn is_sent(&self) -> bool {
        let is_offer = |flight: &InFlight<C>| matches!(flight.contents, Contents::Offer(_));
        self.unsent.is_empty() && self.in_flight.iter().all(is_offer)
    }

    /// Whether every publish has its answer.
    pub fn is_flushed(&self) -> bool {
        self.has_nothing_to_send() && self.waiting.is_empty()
    }

    /// Whether a publish may go straight to the transport, since there is none to overtake.
    pub fn is_idle(&self) -> bool {
        self.is_flushed() && self.closure.is_none()
    }

    /// How many publishes have reached no queue, not even one for unrouted messages.
    pub fn unrouted(&self) -> u64 {
        self.remarks.unrouted
    }

    fn has_output(&self) -> bool {
        !(self.answers.is_empty() && self.remarks.notices.is_empty())
    }

    pub fn take_answers(&mut self) -> Answers<C> {
        std::mem::take(&mut self.answers)
    }

    pub fn take_notices(&mut self) -> Vec<Notice> {
        std::mem::take(&mut self.remarks.notices)
    }

    /// Refuses new publishes.
    pub fn close(&mut self, cause: &Error) {
        self.closure.get_or_insert_with(|| cause.clone());
    }

    /// Closes, and fails every publish that is unanswered. Returns how many that is.
    pub fn fail_all(&mut self, cause: &Error) -> u64 {
        self.close(cause);
        let before = self.answers.len();
        let in_flight = self.in_flight.drain(..).flat_map(|flight| match flight.contents {
            Contents::New(publishes) => publishes,
            Contents::Offer(_) => Vec::new(),
        });
        let unstored = self.unstored.take().into_iter().flatten();
        let unsent = std::mem::take(&mut self.unsent).into_publishes();
        for mut publish in unstored.chain(in_flight).chain(unsent) {
            publish.fail(cause, &mut self.answers);
        }
        self.waiting.publishes().for_each(|publish| publish.fail(cause, &mut self.answers));
        self.waiting.tidy(&mut self.answers);
        (self.answers.len() - before) as u64
    }
}
