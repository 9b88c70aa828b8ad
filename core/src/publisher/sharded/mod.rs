//! A client's publishes to an exchange of any number of shards, with a [`Publisher`] for each.
//!
//! With several, a publish first waits for a *check* of the bindings that began after it did, so it sees
//! every declaration that had returned. It is then split into a part for each shard that it needs. Shards
//! never wait for each other.

mod observed;
mod splitter;
#[cfg(test)]
mod tests;
mod whole;

use std::time::{Duration, Instant};

use fastrand::Rng;
pub(crate) use splitter::CheckStep;
use splitter::Splitter;
use whole::Recipient;

use super::{Caller, PublishRequest, Publisher, PublisherStep, pending::Answers};
use crate::{
    Error, QueueName, Receipt, Result, Route, Topic,
    connection::Status,
    notice::Notice,
    transport::{
        Routing,
        shards::{BindingChanges, shard_of},
    },
};

/// All that the driver has to pass on after a change.
#[derive(Debug)]
pub(crate) struct Output<C> {
    pub(crate) answers: Answers<C>,
    pub(crate) notices: Vec<Notice>,
    /// For `ShardedExchange::count_publishes`, before the answers are given.
    pub(crate) published: Vec<(Topic, bool)>,
    /// A bit for each shard whose driver must be woken.
    pub(crate) woken: u128,
    /// Whether the driver of checks must be.
    pub(crate) wakes_checks: bool,
}

impl<C> Default for Output<C> {
    fn default() -> Self {
        let (answers, notices, published, woken, wakes_checks) = Default::default();
        Self { answers, notices, published, woken, wakes_checks }
    }
}

/// The publishers of the shards, and what they have to say.
#[derive(Debug)]
struct Outlets<C> {
    shards: Vec<Publisher<Recipient<C>>>,
    output: Output<C>,
}

impl<C: Caller> Outlets<C> {
    fn change(&mut self, shard: usize, wakes: impl FnOnce(&mut Publisher<Recipient<C>>) -> bool) {
        self.output.woken |= u128::from(wakes(&mut self.shards[shard])) << shard;
    }
}

/// Its methods are those of [`Publisher`], by shard where that matters.
#[derive(Debug)]
pub(crate) struct Publishers<C> {
    outlets: Outlets<C>,
    /// `None` for one shard.
    splitter: Option<Box<Splitter<C>>>,
}

impl<C: Caller> Publishers<C> {
    pub(crate) fn new(shards: usize, timeout: Duration, batch_messages: usize, seed: u64) -> Self {
        let mut seeds = Rng::with_seed(seed);
        let publishers =
            (0..shards).map(|_| Publisher::new(timeout, batch_messages, seeds.u64(..)));
        Self {
            outlets: Outlets { shards: publishers.collect(), output: Output::default() },
            splitter: (shards > 1)
                .then(|| Box::new(Splitter::new(shards, timeout, batch_messages))),
        }
    }

    pub(crate) fn push(&mut self, now: Instant, request: PublishRequest, caller: C) {
        match &mut self.splitter {
            Some(splitter) => splitter.push(now, request, caller, &mut self.outlets),
            None => self.outlets.change(0, |it| it.push(now, request, Recipient::Caller(caller))),
        }
    }

    pub(crate) fn push_all(&mut self, now: Instant, all: Vec<(PublishRequest, C)>) {
        match &mut self.splitter {
            Some(splitter) => splitter.push_all(now, all, &mut self.outlets),
            None => self.outlets.change(0, |only| {
                let all = all.into_iter().map(|(request, it)| (request, Recipient::Caller(it)));
                only.push_all(now, all.collect());
                true
            }),
        }
    }

    pub(crate) fn push_routed(
        &mut self,
        now: Instant,
        request: PublishRequest,
        routing: Routing,
        caller: C,
    ) {
        self.outlets
            .change(0, |it| it.push_routed(now, request, routing, Recipient::Caller(caller)));
    }

    pub(crate) fn made_room(&mut self, queue: &QueueName) {
        self.outlets.change(shard_of(queue, self.outlets.shards.len()), |it| it.made_room(queue));
    }

    pub(crate) fn next(&mut self, shard: usize, now: Instant, status: &Status) -> PublisherStep {
        let step = self.outlets.shards[shard].next(now, status);
        self.take_answers_of(shard, now);
        let Some(splitter) = &mut self.splitter else { return step };
        match (step, splitter.note_status(now, shard, status, &mut self.outlets)) {
            (PublisherStep::Wait(own), other) => {
                PublisherStep::Wait(own.into_iter().chain(other).min())
            }
            (step, _) => step,
        }
    }

    pub(crate) fn uploaded(&mut self, shard: usize, at: Instant) {
        self.outlets.shards[shard].uploaded(at);
    }

    pub(crate) fn answered(
        &mut self,
        shard: usize,
        now: Instant,
        sequence: u64,
        answer: Result<Vec<Routing>>,
    ) {
        self.outlets.shards[shard].answered(now, sequence, answer);
    }

    pub(crate) fn is_in_flight(&self, shard: usize, sequence: u64) -> bool {
        self.outlets.shards[shard].is_in_flight(sequence)
    }

    /// What the driver of checks does next.
    pub(crate) fn next_check(&mut self, now: Instant) -> CheckStep {
        match &mut self.splitter {
            Some(splitter) => splitter.next_check(now, &mut self.outlets),
            None => CheckStep::Wait(None),
        }
    }

    /// Takes the answer to the check that was begun.
    pub(crate) fn checked(&mut self, now: Instant, answer: Result<BindingChanges>) {
        if let Some(splitter) = &mut self.splitter {
            splitter.checked(now, answer, &mut self.outlets);
        }
    }

    /// Asks for a check, and returns what to pass to [`route`](Self::route).
    pub(crate) fn ask_for_check(&mut self) -> u64 {
        self.outlets.output.wakes_checks = true;
        self.splitter.as_mut().map_or(0, |splitter| splitter.ask_for_check())
    }

    /// The queues that a publish to `topic` would reach, once that check has passed.
    pub(crate) fn route(&mut self, check: u64, topic: &Topic) -> Option<Result<Vec<Route>>> {
        self.splitter.as_mut()?.route(check, topic)
    }

    fn is_split(&self) -> bool {
        self.splitter.as_ref().is_none_or(|splitter| splitter.is_empty())
    }

    pub(crate) fn is_sent(&self) -> bool {
        self.is_split() && self.outlets.shards.iter().all(Publisher::is_sent)
    }

    pub(crate) fn is_flushed(&self) -> bool {
        self.is_split() && self.outlets.shards.iter().all(Publisher::is_flushed)
    }

    pub(crate) fn is_idle(&self) -> bool {
        self.splitter.is_none() && self.outlets.shards[0].is_idle()
    }

    pub(crate) fn unrouted(&self) -> u64 {
        self.splitter.as_ref().map_or(self.outlets.shards[0].unrouted(), |it| it.unrouted())
    }

    pub(crate) fn close(&mut self, cause: &Error) {
        match &mut self.splitter {
            Some(splitter) => splitter.close(cause),
            None => self.outlets.shards[0].close(cause),
        }
    }

    pub(crate) fn fail_all(&mut self, now: Instant, cause: &Error) -> u64 {
        let before = self.outlets.output.answers.len();
        if let Some(splitter) = &mut self.splitter {
            splitter.fail_all(cause, &mut self.outlets);
        }
        for shard in 0..self.outlets.shards.len() {
            self.outlets.shards[shard].fail_all(cause);
        }
        self.take_all_answers(now);
        (self.outlets.output.answers.len() - before) as u64
    }

    /// `now` is called only if it is needed.
    pub(crate) fn take_output(&mut self, now: impl FnOnce() -> Instant) -> Output<C> {
        if self.outlets.shards.iter().any(Publisher::has_output) {
            self.take_all_answers(now());
        }
        std::mem::take(&mut self.outlets.output)
    }

    fn take_all_answers(&mut self, now: Instant) {
        // A part's answer can lead to another part, which a closed shard answers at once.
        while let Some(shard) = self.outlets.shards.iter().position(Publisher::has_output) {
            self.take_answers_of(shard, now);
        }
    }

    fn take_answers_of(&mut self, shard: usize, now: Instant) {
        let Outlets { shards, output } = &mut self.outlets;
        output.notices.append(&mut shards[shard].take_notices());
        let answers = shards[shard].take_answers();
        output.answers.reserve(answers.len());
        for (recipient, answer) in answers {
            self.pass_on(now, recipient, answer);
        }
    }

    fn pass_on(&mut self, now: Instant, recipient: Recipient<C>, answer: Result<Receipt>) {
        match (recipient, &mut self.splitter) {
            (Recipient::Caller(caller), _) => self.outlets.output.answers.push((caller, answer)),
            (Recipient::Part(whole, part), Some(splitter)) => {
                splitter.hear(now, &whole, part, answer, &mut self.outlets);
            }
            (Recipient::Part(..), None) => {}
        }
    }
}
