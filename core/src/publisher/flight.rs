//! The batches that a publisher has in flight: sending them, sending them again, and their answers.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use super::{
    Publisher,
    pending::{Caller, PendingPublish},
    waiting::{Offer, Waiting},
};
use crate::{
    Error, ErrorKind, Result,
    connection::Connected,
    limits,
    transport::{Batch, Capability, Publication, Routing},
};

/// How long to wait for a backend that takes no publishes for now.
const HELD_PAUSE: Duration = Duration::from_millis(100);
/// How long a timeout waits for the answer to such an attempt, which would settle the doubt.
const HELD_ANSWER_WAIT: Duration = Duration::from_secs(1);

#[derive(Debug)]
pub(super) struct InFlight<C> {
    pub(super) batch: Arc<Batch>,
    pub(super) contents: Contents<C>,
    bytes: u64,
    /// When it was last sent, and the bytes in flight with it then.
    sent: (Instant, u64),
    /// The connection that it is on, unless it has to be sent again anyway.
    connection: Option<u64>,
    /// The epoch in which it was last sent.
    epoch: u64,
    pub(super) was_resent: bool,
    /// An answer waits for those of the batches before it.
    pub(super) answer: Option<Result<Vec<Routing>>>,
}

#[derive(Debug)]
pub(super) enum Contents<C> {
    New(Vec<PendingPublish<C>>),
    Offer(Offer),
}

impl<C: Caller> Publisher<C> {
    /// Takes the transport's answer to the batch of this sequence.
    pub fn answered(&mut self, now: Instant, sequence: u64, answer: Result<Vec<Routing>>) {
        let Some(flight) = self.in_flight.iter_mut().find(|it| it.batch.sequence == sequence)
        else {
            return;
        };
        let least = usize::from(flight.batch.follows.is_none());
        let answer = match answer {
            Ok(routings) if (least..=flight.batch.messages.len()).contains(&routings.len()) => {
                Ok(routings)
            }
            Ok(_) => Err(Error::wrong_answer().perhaps_stored()),
            Err(error) if flight.was_resent => Err(error.perhaps_stored()),
            Err(error) => Err(error),
        };
        match &answer {
            Ok(_) => self.allowance.observe(flight.sent.1, now - flight.sent.0),
            Err(why) if why.kind() == ErrorKind::Unavailable => {
                self.held = Some((why.clone(), now + HELD_PAUSE));
                if why.may_be_stored() {
                    // Only under its old sequence is it sure not to be stored twice.
                    flight.connection = None;
                    return;
                }
            }
            Err(_) => {}
        }
        flight.answer = Some(answer);
    }

    /// Until when timeouts wait for an attempt that the backend is likely to refuse like the last.
    pub(super) fn refusal_awaited_until(&self, now: Instant) -> Option<Instant> {
        let attempt = self.in_flight.front().filter(|it| self.held.is_some() && !it.was_resent)?;
        attempt.connection?;
        Some(attempt.sent.0 + HELD_ANSWER_WAIT).filter(|&until| until > now)
    }

    /// Concludes, in order, the batches that are answered or that nobody waits for any more.
    pub(super) fn conclude_batches(&mut self, now: Instant) {
        let is_awaited = |contents: &Contents<C>, waiting: &Waiting<C>| match contents {
            Contents::New(publishes) => publishes.iter().any(PendingPublish::is_unanswered),
            Contents::Offer(offer) => waiting.is_awaited(offer),
        };
        while let Some(flight) = self.in_flight.pop_front_if(|first| {
            first.answer.is_some() || !is_awaited(&first.contents, &self.waiting)
        }) {
            let answer = flight.answer.unwrap_or(Ok(Vec::new()));
            let has_stored = answer.as_ref().is_ok_and(|routings| !routings.is_empty());
            match flight.contents {
                Contents::New(publishes) => self.conclude_new(now, publishes, answer),
                Contents::Offer(offer) => {
                    self.waiting.answered(now, &offer, answer, &mut self.answers)
                }
            }
            if has_stored {
                (self.progress, self.held) = (Some(now), None);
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
            let least =
                least_size_to_fail(&error, publishes.first().map_or(0, PendingPublish::size));
            // A backend that lacks a capability still takes the others. One that claims to keep time
            // may be unable to for now.
            let is_refusal = error.kind() == ErrorKind::Unsupported && !error.may_be_stored();
            let lacking =
                error.attachment::<Capability>().copied().unwrap_or(Capability::Scheduling);
            let spares_others = is_refusal && publishes.iter().any(|it| it.needs(lacking));
            let fails = |it: &&mut PendingPublish<C>| {
                it.size() >= least && (it.needs(lacking) || !spares_others)
            };
            for publish in publishes.iter_mut().filter(fails) {
                publish.fail(&error, &mut self.answers);
            }
            Vec::new()
        });
        self.was_whole = Routing::are_whole(&routings, publishes.len());
        if !self.was_whole {
            self.unstored.get_or_insert_default().extend(publishes.drain(routings.len()..));
        }
        self.answers.reserve(publishes.len());
        for (publish, routing) in publishes.into_iter().zip(routings) {
            self.remarks.note(now, &publish, &routing);
            if let Some(mut refused) = publish.conclude(routing, &mut self.answers) {
                refused.began = self.progress.map_or(refused.began, |last| last.max(refused.began));
                self.waiting.push(refused);
            }
        }
    }

    /// The first batch that is unanswered and is not on this connection.
    pub(super) fn resend(&mut self, now: Instant, connected: &Connected) -> Option<Arc<Batch>> {
        let is_due =
            |it: &InFlight<C>| it.answer.is_none() && it.connection != Some(connected.number);
        let place = self.in_flight.iter().position(is_due)?;
        let flight = &mut self.in_flight[place];
        if place == 0 && self.unstored.is_none() && flight.batch.follows.is_some() {
            // The batch before it was stored whole, which this backend may not know.
            Arc::make_mut(&mut flight.batch).follows = None;
        }
        let is_state_lost = flight.epoch != connected.epoch;
        if is_state_lost {
            let mark = |publish: &mut PendingPublish<C>| publish.was_in_lost_state = true;
            match &mut flight.contents {
                Contents::New(publishes) => publishes.iter_mut().for_each(mark),
                Contents::Offer(offer) => self.waiting.for_each_in(offer, mark),
            }
        }
        let is_allowed =
            connected.capabilities.allow(flight.batch.follows.map(|_| Capability::Pipelining));
        if let Err(refusal) = is_allowed.and(connected.capabilities.allow(flight.batch.needs())) {
            // A backend that lost its state has none of it, so it can go again as a new batch.
            let answer = if is_state_lost { Ok(Vec::new()) } else { Err(refusal.perhaps_stored()) };
            flight.answer = (place == 0).then_some(answer);
            return None;
        }
        (flight.connection, flight.epoch) = (Some(connected.number), connected.epoch);
        (flight.sent.0, flight.was_resent) = (now, true);
        Some(Arc::clone(&flight.batch))
    }

    /// A new batch, if one can leave now.
    pub(super) fn send(&mut self, now: Instant, connected: &Connected) -> Option<Arc<Batch>> {
        let follows = self.in_flight.back().map(|last| last.batch.sequence);
        if follows.is_some() && !self.can_pipeline(connected) {
            return None;
        }
        let new_go_first =
            self.offered_last && !self.waiting.is_in_round() && !self.unsent.is_empty();
        let offer = if new_go_first { None } else { self.waiting.next_offer(now) };
        self.offered_last = offer.is_some();
        let (contents, messages, blocked, bytes) = match offer {
            Some((offer, copies)) => {
                let bytes = copies.iter().map(|copy| copy.message.size()).sum();
                (Contents::Offer(offer), copies, Vec::new(), bytes)
            }
            None if self.unsent.is_empty() => return None,
            None => {
                let (mut publishes, bytes) = self.unsent.take_batch(self.batch_size());
                let messages = publishes.iter_mut().map(put_in_flight).collect();
                (
                    Contents::New(publishes),
                    messages,
                    self.waiting.queues().cloned().collect(),
                    bytes,
                )
            }
        };
        self.sequence += 1;
        let batch = Arc::new(Batch { sequence: self.sequence, messages, blocked, follows });
        let refusal = connected.capabilities.allow(batch.needs()).err();
        self.in_flight.push_back(InFlight {
            batch: Arc::clone(&batch),
            contents,
            bytes,
            sent: (now, self.bytes_in_flight() + bytes),
            connection: Some(connected.number),
            epoch: connected.epoch,
            was_resent: false,
            answer: refusal.clone().map(Err),
        });
        refusal.is_none().then_some(batch)
    }

    fn bytes_in_flight(&self) -> u64 {
        self.in_flight.iter().map(|flight| flight.bytes).sum()
    }

    /// Whether another batch is worth sending behind those in flight, and likely to be stored.
    fn can_pipeline(&self, connected: &Connected) -> bool {
        let is_new = |flight: &InFlight<C>| matches!(flight.contents, Contents::New(_));
        connected.capabilities.contains(Capability::Pipelining)
            && self.in_flight.len() < limits::BATCHES_IN_FLIGHT
            && self.unsent.fills(self.batch_size())
            && self.bytes_in_flight() < self.allowance.bytes()
            && self.was_whole
            && self.unstored.is_none()
            && self.waiting.is_empty()
            && self.in_flight.iter().all(is_new)
    }
}

/// Shortens each `ttl` that has been running since before now. One that is over expires in its queues.
pub(super) fn with_time_left(mut batch: Arc<Batch>, now: Instant) -> Arc<Batch> {
    if batch.messages.iter().flat_map(|it| &it.timing).any(|timing| timing.expires.is_some()) {
        for timing in Arc::make_mut(&mut batch).messages.iter_mut().flat_map(|it| &mut it.timing) {
            let left = timing.expires.map(|at| (at - now).max(Duration::from_micros(1)));
            timing.ttl = left.or(timing.ttl);
        }
    }
    batch
}

/// Which messages an error is about, given the size of the batch's `first`. The others go again.
fn least_size_to_fail(error: &Error, first: u64) -> u64 {
    match error.kind() {
        _ if error.may_be_stored() => 0,
        ErrorKind::Unavailable => u64::MAX,
        ErrorKind::TooLarge => first,
        // Halving bounds the round trips that a backend with no room at all takes to refuse them.
        ErrorKind::BackendFull => first / 2,
        _ => 0,
    }
}

fn put_in_flight<C>(publish: &mut PendingPublish<C>) -> Publication {
    publish.in_flight = true;
    publish.request.publication.clone()
}
