//! A client's publishes as a synchronous state machine: batches, deadlines, sending again, and
//! waiting for room.
//!
//! A publish is `unsent`, then `in_flight`, and then answered, unless it is `waiting` for a full
//! queue. What has gathered leaves as one batch when the last is answered, so no timer is needed.
//! Where the backend allows it, a full batch does not wait for that answer.

mod pending;
mod remarks;
mod request;
#[cfg(test)]
mod tests;
mod unsent;
mod waiting;

use std::{
    collections::VecDeque,
    sync::Arc,
    time::{Duration, Instant},
};

pub use pending::Caller;
use pending::{Answers, Expiry, PendingPublish};
use remarks::Remarks;
pub use request::PublishRequest;
use unsent::Unsent;
use waiting::{Offer, Waiting};

use crate::{
    Error, QueueName, Result,
    connection::{Connected, Status},
    limits,
    notice::Notice,
    transport::{Batch, Capability, Publication, Routing},
};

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

#[derive(Debug)]
struct InFlight<C> {
    batch: Arc<Batch>,
    contents: Contents<C>,
    /// The connection and the epoch in which it was last sent.
    sent_on: (u64, u64),
    was_resent: bool,
    /// An answer waits for those of the batches before it.
    answer: Option<Result<Vec<Routing>>>,
}

#[derive(Debug)]
enum Contents<C> {
    New(Vec<PendingPublish<C>>),
    Offer(Offer),
}

/// Decides what to send, and when. `C` stands for whoever waits for one publish.
#[derive(Debug)]
pub struct Publisher<C> {
    timeout: Duration,
    batch_messages: usize,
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
    is_closed: bool,
    answers: Answers<C>,
    remarks: Remarks,
}

impl<C: Caller> Publisher<C> {
    /// Each publish gets `timeout`, and a batch has at most `batch_messages`.
    pub fn new(timeout: Duration, batch_messages: usize, seed: u64) -> Self {
        Self {
            timeout,
            batch_messages,
            unsent: Unsent::default(),
            in_flight: VecDeque::new(),
            unstored: None,
            waiting: Waiting::new(seed),
            offered_last: false,
            was_whole: true,
            sequence: 0,
            is_closed: false,
            answers: Vec::new(),
            remarks: Remarks::default(),
        }
    }

    /// Takes a publish. Says whether the driver must be woken for it.
    pub fn push(&mut self, now: Instant, request: PublishRequest, caller: C) -> bool {
        let mut publish = PendingPublish::new(request, now + self.timeout, caller);
        if self.is_closed {
            publish.fail(&Error::closed(), &mut self.answers);
            return false;
        }
        let was_idle = self.unsent.is_empty() && self.in_flight.is_empty();
        let was_full = self.unsent.fills_a_batch(self.batch_messages);
        self.unsent.push(publish, &mut self.answers);
        was_idle || was_full != self.unsent.fills_a_batch(self.batch_messages)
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
        self.remarks.note(now, &request.publication, &routing);
        let publish = PendingPublish::new(request, now + self.timeout, caller);
        match publish.conclude(routing, &mut self.answers) {
            None => return false,
            Some(mut refused) if self.is_closed => {
                refused.fail(&Error::closed(), &mut self.answers)
            }
            Some(refused) => self.waiting.push(refused),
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

    /// Takes the transport's answer to the batch of this sequence.
    pub fn answered(&mut self, sequence: u64, answer: Result<Vec<Routing>>) {
        let Some(flight) = self.in_flight.iter_mut().find(|it| it.batch.sequence == sequence)
        else {
            return;
        };
        let least = usize::from(flight.batch.follows.is_none());
        flight.answer = Some(match answer {
            Ok(routings) if (least..=flight.batch.messages.len()).contains(&routings.len()) => {
                Ok(routings)
            }
            Ok(_) => Err(Error::wrong_answer().perhaps_stored()),
            Err(error) if flight.was_resent => Err(error.perhaps_stored()),
            Err(error) => Err(error),
        });
    }

    pub fn next(&mut self, now: Instant, status: &Status) -> PublisherStep {
        self.conclude_batches(now);
        if status.is_closed() {
            return PublisherStep::Stop;
        }
        let deadline = self.expire(now, status);
        self.conclude_batches(now);
        self.waiting.tidy(&mut self.answers);
        let wait =
            |also: Option<Instant>| PublisherStep::Wait(deadline.into_iter().chain(also).min());
        let Some(connected) = status.connected().filter(|_| !self.is_flushed()) else {
            return wait(None);
        };
        if let Some(until) = connected.publishes_held_until.filter(|&until| until > now) {
            return wait(Some(until));
        }
        if let Some(batch) = self.resend(connected).or_else(|| self.send(now, connected)) {
            return PublisherStep::Send(batch);
        }
        match self.in_flight.front() {
            Some(first) if first.answer.is_some() => wait(Some(now)),
            Some(_) => wait(None),
            None => wait(self.waiting.next_round(now)),
        }
    }

    /// Times out the publishes that are due, and returns the next deadline.
    fn expire(&mut self, now: Instant, status: &Status) -> Option<Instant> {
        let (timeout, answers) = (self.timeout, &mut self.answers);
        let mut expiry = Expiry { now, timeout, status, answers, next: None };
        for flight in &mut self.in_flight {
            if let Contents::New(publishes) = &mut flight.contents {
                expiry.check(publishes);
            }
        }
        expiry.check(self.unstored.iter_mut().flatten());
        expiry.check(self.waiting.publishes());
        self.unsent.expire(&mut expiry);
        expiry.next
    }

    /// Concludes, in order, the batches that are answered or that nobody waits for any more.
    fn conclude_batches(&mut self, now: Instant) {
        let is_awaited = |contents: &Contents<C>, waiting: &Waiting<C>| match contents {
            Contents::New(publishes) => publishes.iter().any(PendingPublish::is_unanswered),
            Contents::Offer(offer) => waiting.is_awaited(offer),
        };
        while let Some(flight) = self.in_flight.pop_front_if(|first| {
            first.answer.is_some() || !is_awaited(&first.contents, &self.waiting)
        }) {
            let answer = flight.answer.unwrap_or(Ok(Vec::new()));
            match flight.contents {
                Contents::New(publishes) => self.conclude_new(now, publishes, answer),
                Contents::Offer(offer) => self.waiting.answered(&offer, answer, &mut self.answers),
            }
        }
        if self.in_flight.is_empty()
            && let Some(unstored) = self.unstored.take()
        {
            self.unsent.put_back(unstored);
        }
    }

    fn conclude_new(
        &mut self,
        now: Instant,
        mut publishes: Vec<PendingPublish<C>>,
        answer: Result<Vec<Routing>>,
    ) {
        publishes.iter_mut().for_each(|publish| publish.in_flight = false);
        let routings = answer.unwrap_or_else(|error| {
            publishes.iter_mut().for_each(|publish| publish.fail(&error, &mut self.answers));
            Vec::new()
        });
        self.was_whole = Routing::are_whole(&routings, publishes.len());
        if !self.was_whole {
            self.unstored.get_or_insert_default().extend(publishes.drain(routings.len()..));
        }
        self.answers.reserve(publishes.len());
        for (publish, routing) in publishes.into_iter().zip(routings) {
            self.remarks.note(now, &publish.request.publication, &routing);
            if let Some(refused) = publish.conclude(routing, &mut self.answers) {
                self.waiting.push(refused);
            }
        }
    }

    /// The first batch that is unanswered and was sent on an earlier connection.
    fn resend(&mut self, connected: &Connected) -> Option<Arc<Batch>> {
        let is_due = |it: &InFlight<C>| it.answer.is_none() && it.sent_on.0 != connected.number;
        let place = self.in_flight.iter().position(is_due)?;
        let flight = &mut self.in_flight[place];
        if place == 0 && self.unstored.is_none() && flight.batch.follows.is_some() {
            // The batch before it was stored whole, which this backend may not know.
            Arc::make_mut(&mut flight.batch).follows = None;
        }
        let is_state_lost = flight.sent_on.1 != connected.epoch;
        if is_state_lost {
            let mark = |publish: &mut PendingPublish<C>| publish.was_in_lost_state = true;
            match &mut flight.contents {
                Contents::New(publishes) => publishes.iter_mut().for_each(mark),
                Contents::Offer(offer) => self.waiting.for_each_in(offer, mark),
            }
        }
        if flight.batch.follows.is_some()
            && let Err(refusal) = connected.capabilities.require(Capability::Pipelining)
        {
            // A backend that lost its state has none of it, so it can go again as a new batch.
            let answer = if is_state_lost { Ok(Vec::new()) } else { Err(refusal.perhaps_stored()) };
            flight.answer = (place == 0).then_some(answer);
            return None;
        }
        (flight.sent_on, flight.was_resent) = ((connected.number, connected.epoch), true);
        Some(Arc::clone(&flight.batch))
    }

    /// A new batch, if one can leave now.
    fn send(&mut self, now: Instant, connected: &Connected) -> Option<Arc<Batch>> {
        let follows = self.in_flight.back().map(|last| last.batch.sequence);
        if follows.is_some() && !self.can_pipeline(connected) {
            return None;
        }
        let new_go_first =
            self.offered_last && !self.waiting.is_in_round() && !self.unsent.is_empty();
        let offer = if new_go_first { None } else { self.waiting.next_offer(now) };
        self.offered_last = offer.is_some();
        let (contents, messages, blocked) = match offer {
            Some((offer, copies)) => (Contents::Offer(offer), copies, Vec::new()),
            None if self.unsent.is_empty() => return None,
            None => {
                let mut publishes = self.unsent.take_batch(self.batch_messages);
                let messages = publishes.iter_mut().map(put_in_flight).collect();
                (Contents::New(publishes), messages, self.waiting.queues().cloned().collect())
            }
        };
        self.sequence += 1;
        let batch = Arc::new(Batch { sequence: self.sequence, messages, blocked, follows });
        self.in_flight.push_back(InFlight {
            batch: Arc::clone(&batch),
            contents,
            sent_on: (connected.number, connected.epoch),
            was_resent: false,
            answer: None,
        });
        Some(batch)
    }

    /// Whether another batch is worth sending behind those in flight, and likely to be stored.
    fn can_pipeline(&self, connected: &Connected) -> bool {
        let is_new = |flight: &InFlight<C>| matches!(flight.contents, Contents::New(_));
        connected.capabilities.contains(Capability::Pipelining)
            && self.in_flight.len() < limits::BATCHES_IN_FLIGHT
            && self.unsent.fills_a_batch(self.batch_messages)
            && self.was_whole
            && self.unstored.is_none()
            && self.waiting.is_empty()
            && self.in_flight.iter().all(is_new)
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
        self.unsent.is_empty() && self.in_flight.is_empty() && self.waiting.is_empty()
    }

    /// Whether a publish may go straight to the transport, since there is none to overtake.
    pub fn is_idle(&self) -> bool {
        self.is_flushed() && !self.is_closed
    }

    /// How many publishes have reached no queue, not even one for unrouted messages.
    pub fn unrouted(&self) -> u64 {
        self.remarks.unrouted
    }

    pub fn take_answers(&mut self) -> Answers<C> {
        std::mem::take(&mut self.answers)
    }

    pub fn take_notices(&mut self) -> Vec<Notice> {
        std::mem::take(&mut self.remarks.notices)
    }

    /// Refuses new publishes.
    pub fn close(&mut self) {
        self.is_closed = true;
    }

    /// Closes, and fails every publish that is unanswered. Returns how many that is.
    pub fn fail_all(&mut self, cause: &Error) -> u64 {
        self.close();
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

fn put_in_flight<C>(publish: &mut PendingPublish<C>) -> Publication {
    publish.in_flight = true;
    publish.request.publication.clone()
}
