//! The publishes that wait for room in full queues, and when to offer them again.
//!
//! Offers go in rounds. In each, every such queue is offered one copy, and then ever more for as
//! long as it takes them all.

use std::{
    collections::{BTreeMap, VecDeque},
    time::{Duration, Instant},
};

use fastrand::Rng;

use super::pending::{Answers, Caller, Expiry, PendingPublish};
use crate::{
    Error, ErrorKind, QueueName, Result, Retry,
    exchange::page,
    limits,
    transport::{Publication, Routing},
};

/// The shortest and longest pause between two rounds.
const PAUSES: (Duration, Duration) = (Duration::from_millis(1), Duration::from_millis(50));

/// The copies that one batch offers to one queue again, by their numbers of arrival.
#[derive(Debug)]
pub(super) struct Offer {
    queue: QueueName,
    numbers: Vec<u64>,
}

#[derive(Debug)]
pub(super) struct Waiting<C> {
    /// By number of arrival.
    publishes: BTreeMap<u64, PendingPublish<C>>,
    arrivals: u64,
    /// For each queue, the numbers of the publishes that wait for it. Some may have left.
    by_queue: BTreeMap<QueueName, VecDeque<u64>>,
    /// When each of those queues last took a copy.
    progress: BTreeMap<QueueName, Instant>,
    /// The number of arrivals at which to look again for publishes that nobody awaits.
    sweep_at: u64,
    /// The queues that have yet to be offered anything in this round.
    round: VecDeque<QueueName>,
    /// How many copies the first of those gets next.
    copies: usize,
    fruitless_rounds: u32,
    /// `None` for at once.
    next_round: Option<Instant>,
    jitter: Rng,
}

impl<C: Caller> Waiting<C> {
    pub(super) fn new(seed: u64) -> Self {
        Self {
            publishes: BTreeMap::new(),
            arrivals: 0,
            by_queue: BTreeMap::new(),
            progress: BTreeMap::new(),
            sweep_at: 0,
            round: VecDeque::new(),
            copies: 1,
            fruitless_rounds: 0,
            next_round: None,
            jitter: Rng::with_seed(seed),
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.by_queue.is_empty()
    }

    pub(super) fn queues(&self) -> impl Iterator<Item = &QueueName> {
        self.by_queue.keys()
    }

    pub(super) fn publishes(&mut self) -> impl Iterator<Item = &mut PendingPublish<C>> {
        self.publishes.values_mut()
    }

    pub(super) fn push(&mut self, publish: PendingPublish<C>) {
        self.arrivals += 1;
        for queue in publish.awaited_queues() {
            self.by_queue.entry(queue.clone()).or_default().push_back(self.arrivals);
        }
        self.publishes.insert(self.arrivals, publish);
    }

    /// Times out those that wait for a queue which has taken nothing for too long.
    pub(super) fn expire(&mut self, expiry: &mut Expiry<'_, C>) {
        for (queue, numbers) in &self.by_queue {
            if self.progress.get(queue).is_none_or(|&last| expiry.is_over(last)) {
                for number in numbers {
                    if self.publishes.get_mut(number).is_some_and(|it| !expiry.check(it)) {
                        break;
                    }
                }
            }
        }
    }

    /// Forgets the publishes that are answered, and fails those that nobody awaits.
    pub(super) fn tidy(&mut self, answers: &mut Answers<C>) {
        let mut is_over = |publish: &mut PendingPublish<C>| {
            if publish.is_abandoned() {
                let full: Vec<_> = publish.awaited_queues().collect();
                let cause = format!("there was no room yet in {full:?}");
                publish.fail(&Error::new(ErrorKind::QueueFull, cause), answers);
            }
            !publish.is_unanswered()
        };
        // Looking at all of them only now and then keeps a long line cheap.
        if self.arrivals > self.sweep_at {
            self.publishes.retain(|_, publish| !is_over(publish));
            for numbers in self.by_queue.values_mut() {
                numbers.retain(|number| self.publishes.contains_key(number));
            }
            self.sweep_at = self.arrivals + self.publishes.len() as u64;
        }
        self.by_queue.retain(|_, numbers| {
            while let Some(first) = numbers.front()
                && self.publishes.get_mut(first).is_none_or(&mut is_over)
            {
                self.publishes.remove(first);
                numbers.pop_front();
            }
            !numbers.is_empty()
        });
        self.progress.retain(|queue, _| self.by_queue.contains_key(queue));
        if self.is_empty() {
            self.round.clear();
            self.hurry();
        }
    }

    /// Spares the next round its pause.
    pub(super) fn hurry(&mut self) {
        (self.fruitless_rounds, self.next_round) = (0, None);
    }

    pub(super) fn is_in_round(&self) -> bool {
        !self.round.is_empty()
    }

    /// When the next round is due, if anything waits.
    pub(super) fn next_round(&self, now: Instant) -> Option<Instant> {
        (!self.is_empty()).then(|| self.next_round.unwrap_or(now))
    }

    /// The next offer of this round, or the first of a new one if that is due.
    pub(super) fn next_offer(&mut self, now: Instant) -> Option<(Offer, Vec<Publication>)> {
        self.round.retain(|queue| self.by_queue.contains_key(queue));
        if self.round.is_empty() && self.next_round(now)? <= now {
            (self.round, self.copies) = (self.queues().cloned().collect(), 1);
            self.fruitless_rounds = self.fruitless_rounds.saturating_add(1);
            let pauses = Retry::forever().backoff(PAUSES.0, PAUSES.1);
            let pause = pauses.seeded_pause_after(self.fruitless_rounds, &mut self.jitter);
            self.next_round = pause.map(|pause| now + pause);
        }
        let queue = self.round.front()?.clone();
        let unanswered = |&number: &u64| {
            Some((number, self.publishes.get(&number).filter(|it| it.is_unanswered())?))
        };
        let waiting = self.by_queue.get(&queue)?.iter().filter_map(unanswered);
        let copy = |(number, publish): (u64, &PendingPublish<C>)| {
            (
                number,
                Publication { queue: Some(queue.clone()), ..publish.request.publication.clone() },
            )
        };
        let offered = page(waiting, self.copies, |(_, publish)| publish.size());
        let (numbers, copies) = offered.into_iter().map(copy).unzip();
        let offer = Offer { queue, numbers };
        self.for_each_in(&offer, |publish| publish.in_flight = true);
        Some((offer, copies))
    }

    pub(super) fn for_each_in(
        &mut self,
        offer: &Offer,
        mut change: impl FnMut(&mut PendingPublish<C>),
    ) {
        for number in &offer.numbers {
            self.publishes.get_mut(number).map(&mut change);
        }
    }

    pub(super) fn is_awaited(&self, offer: &Offer) -> bool {
        let mut offered = offer.numbers.iter().filter_map(|number| self.publishes.get(number));
        offered.any(PendingPublish::is_unanswered)
    }

    /// Takes the backend's answer to an offer.
    pub(super) fn answered(
        &mut self,
        now: Instant,
        offer: &Offer,
        answer: Result<Vec<Routing>>,
        answers: &mut Answers<C>,
    ) {
        self.for_each_in(offer, |publish| publish.in_flight = false);
        let routings = answer.unwrap_or_else(|error| {
            // A full backend is one more reason to go on waiting.
            if !error.is_transient() || error.may_be_stored() {
                self.for_each_in(offer, |publish| publish.fail(&error, answers));
            }
            Vec::new()
        });
        if routings.last().is_some_and(|last| last.refusals().next().is_none()) {
            self.hurry();
            self.copies = (self.copies * 4).min(limits::BATCH_MESSAGES);
        } else {
            self.round.retain(|queue| *queue != offer.queue);
            self.copies = 1;
        }
        for (&number, latest) in offer.numbers.iter().zip(routings) {
            let publish = self.publishes.get_mut(&number);
            if publish.is_some_and(|publish| publish.hear_from(&offer.queue, latest)) {
                self.progress.insert(offer.queue.clone(), now);
                self.stop_waiting(&offer.queue, number, answers);
            }
        }
    }

    /// Notes that a publish waits for `queue` no longer, and answers it if that was the last.
    fn stop_waiting(&mut self, queue: &QueueName, number: u64, answers: &mut Answers<C>) {
        if let Some(numbers) = self.by_queue.get_mut(queue)
            && let Some(place) = numbers.iter().position(|&other| other == number)
        {
            numbers.remove(place);
        }
        if self.publishes.get(&number).is_some_and(|it| it.awaited_queues().next().is_none())
            && let Some(publish) = self.publishes.remove(&number)
        {
            publish.end_wait(answers);
        }
    }
}
