//! Splits publishes into parts by the bindings of all shards, and joins the answers.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;

use super::{
    Outlets,
    observed::Observed,
    whole::{Part, Recipient, SharedWhole, Whole},
};
use crate::{
    Error, QueueName, Receipt, Result, Role, Route, Topic,
    connection::Status,
    exchange::Router,
    notice::Notice,
    publisher::{
        Caller, PublishRequest,
        pending::{Expiry, PendingPublish},
        remarks::Remarks,
        unsent::{BatchSize, Unsent},
    },
    throttle::Throttle,
    transport::{
        Publication,
        shards::{BindingChanges, shard_of},
    },
};

/// After a check that failed.
const CHECK_PAUSE: Duration = Duration::from_millis(50);

/// What the driver of checks does next.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum CheckStep {
    /// Starts `ShardedExchange::binding_changes`, for `checked`, and asks again.
    Begin,
    /// Waits for that answer, a call that asks to wake it, or this time.
    Wait(Option<Instant>),
}

type Parts<C> = Vec<(PublishRequest, Recipient<C>)>;

#[derive(Debug)]
pub(super) struct Splitter<C> {
    timeout: Duration,
    batch_messages: usize,
    /// With each queue's shard.
    router: Router<u8>,
    is_incomplete: bool,
    /// The publishes that the current check is for, and those that began later.
    checking: Unsent<C>,
    gathering: Unsent<C>,
    checks: Checks,
    /// For each shard.
    observed: Vec<Observed<C>>,
    missed_observers: Throttle,
    closure: Option<Error>,
    remarks: Remarks,
}

#[derive(Debug, Default)]
struct Checks {
    is_running: bool,
    /// The numbers of the last that began, that passed, and that someone asked for.
    begun: u64,
    passed: u64,
    wanted: u64,
    /// Why the last failed, and when to try again.
    failed: Option<(Error, Instant)>,
}

impl<C: Caller> Splitter<C> {
    pub(super) fn new(shards: usize, timeout: Duration, batch_messages: usize) -> Self {
        Self {
            timeout,
            batch_messages,
            router: Router::default(),
            is_incomplete: false,
            checking: Unsent::default(),
            gathering: Unsent::default(),
            checks: Checks::default(),
            observed: (0..shards).map(|_| Observed::default()).collect(),
            missed_observers: Throttle::default(),
            closure: None,
            remarks: Remarks::default(),
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.checking.is_empty() && self.gathering.is_empty()
    }

    pub(super) fn unrouted(&self) -> u64 {
        self.remarks.unrouted
    }

    pub(super) fn push(
        &mut self,
        now: Instant,
        request: PublishRequest,
        caller: C,
        to: &mut Outlets<C>,
    ) {
        let mut publish = PendingPublish::new(request, now, caller);
        if let Some(cause) = &self.closure {
            publish.fail(cause, &mut to.output.answers);
        } else if self.is_empty() && publish.request.publication.queue.is_some() {
            self.send(now, publish, to);
        } else {
            to.output.wakes_checks |= self.gathering.is_empty();
            self.gathering.push(publish, &mut to.output.answers);
        }
    }

    pub(super) fn push_all(
        &mut self,
        now: Instant,
        all: Vec<(PublishRequest, C)>,
        to: &mut Outlets<C>,
    ) {
        let all =
            all.into_iter().map(|(request, caller)| PendingPublish::new(request, now, caller));
        if let Some(cause) = &self.closure {
            return all.for_each(|mut publish| publish.fail(cause, &mut to.output.answers));
        }
        to.output.wakes_checks = true;
        let size =
            BatchSize { messages: self.batch_messages, bytes: crate::limits::SENT_BATCH_BYTES };
        self.gathering.push_all(all.collect(), size, &mut to.output.answers);
    }

    pub(super) fn next_check(&mut self, now: Instant, to: &mut Outlets<C>) -> CheckStep {
        let (status, held) =
            (&Status::Up(Arc::default()), self.checks.failed.as_ref().map(|it| &it.0));
        let (timeout, answers) = (self.timeout, &mut to.output.answers);
        let mut expiry = Expiry { now, timeout, status, held, answers, next: None };
        for line in [&mut self.checking, &mut self.gathering] {
            line.expire(&mut expiry);
            line.forget_withdrawn();
        }
        let (deadline, pause) = (expiry.next, self.checks.failed.as_ref().map(|it| it.1));
        if self.checks.is_running || (self.is_empty() && self.checks.wanted <= self.checks.begun) {
            return CheckStep::Wait(deadline);
        }
        if let Some(until) = pause.filter(|&until| until > now) {
            return CheckStep::Wait(Some(deadline.map_or(until, |deadline| deadline.min(until))));
        }
        if self.checking.is_empty() {
            std::mem::swap(&mut self.checking, &mut self.gathering);
        }
        (self.checks.is_running, self.checks.begun) = (true, self.checks.begun + 1);
        CheckStep::Begin
    }

    pub(super) fn checked(
        &mut self,
        now: Instant,
        answer: Result<BindingChanges>,
        to: &mut Outlets<C>,
    ) {
        self.checks.is_running = false;
        let changes = match answer {
            Ok(changes) => changes,
            Err(cause) => return self.checks.failed = Some((cause, now + CHECK_PAUSE)),
        };
        (self.checks.passed, self.checks.failed) = (self.checks.begun, None);
        self.apply(changes);
        let (single, bulk) = self.checking.take_calls();
        single.into_iter().for_each(|publish| self.send(now, publish, to));
        for call in bulk {
            let mut parts: Vec<Parts<C>> = self.observed.iter().map(|_| Vec::new()).collect();
            for publish in call {
                self.split(now, publish, to, |_, shard, part| parts[shard].push(part));
            }
            for (shard, parts) in parts.into_iter().enumerate().filter(|(_, it)| !it.is_empty()) {
                to.change(shard, |publisher| {
                    publisher.push_all(now, parts);
                    true
                });
            }
        }
    }

    fn apply(&mut self, changes: BindingChanges) {
        if changes.replaces_all {
            self.router = Router::default();
        }
        self.is_incomplete = changes.incomplete;
        for (queue, spec) in changes.queues {
            let shard = shard_of(&queue, self.observed.len()) as u8;
            match spec {
                Some(spec) => _ = self.router.set(&queue, spec, || shard),
                None => _ = self.router.remove(&queue),
            }
        }
    }

    pub(super) fn ask_for_check(&mut self) -> u64 {
        self.checks.wanted = self.checks.begun + 1;
        self.checks.wanted
    }

    /// `None` until that check has ended.
    pub(super) fn route(&mut self, check: u64, topic: &Topic) -> Option<Result<Vec<Route>>> {
        if self.checks.passed < check {
            let has_ended = self.checks.begun - u64::from(self.checks.is_running) >= check;
            let failure = self.checks.failed.as_ref().filter(|_| has_ended).map(|it| &it.0);
            return self.closure.as_ref().or(failure).cloned().map(Err);
        }
        let mut routes = self.router.explain(topic);
        for route in &mut routes {
            route.shard = Some(shard_of(&route.queue, self.observed.len()));
        }
        Some(Ok(routes))
    }

    fn send(&mut self, now: Instant, publish: PendingPublish<C>, to: &mut Outlets<C>) {
        let began = publish.began;
        self.split(now, publish, to, |to, shard, (request, part)| {
            to.change(shard, |publisher| publisher.push(began, request, part));
        });
    }

    /// Gives each part to `send`, with its shard.
    fn split(
        &mut self,
        now: Instant,
        publish: PendingPublish<C>,
        to: &mut Outlets<C>,
        send: impl FnMut(&mut Outlets<C>, usize, (PublishRequest, Recipient<C>)),
    ) {
        let mut whole = Whole::new(publish);
        if let Some(queue) = whole.publish.request.publication.queue.clone() {
            whole.was_offered_to_catchers = true;
            self.plan_offer(&mut whole, queue, Role::Bound);
        } else if !self.plan_routed(&mut whole) {
            self.plan_unrouted(&mut whole, |_| true);
        }
        self.dispatch(now, &Arc::new(Mutex::new(Some(whole))), to, send);
    }

    /// Plans a part for each shard that has a queue for it, unless it is unrouted.
    fn plan_routed(&mut self, whole: &mut Whole<C>) -> bool {
        let (parts, mut observers) = (&mut whole.awaited, Vec::new());
        let routing = self.router.route(&whole.publish.request.publication, |queue| {
            if queue.spec().observer() {
                observers.push((queue.state, queue.name().clone()));
            } else if parts.iter().all(|part| part.shard != queue.state) {
                parts.push(Part { shard: queue.state, role: Role::Bound, offer: None });
            }
        });
        if routing.matched == 0 {
            parts.clear();
            return false;
        }
        // Nobody may wait to hear what those shards did, so they must not route it to a new queue.
        observers.retain(|(shard, _)| parts.iter().all(|part| part.shard != *shard));
        for (_, observer) in observers {
            self.plan_offer(whole, observer, Role::Observer);
        }
        true
    }

    /// No shard can tell that a message is unrouted, so its queues are offered it by name.
    fn plan_unrouted(&mut self, whole: &mut Whole<C>, is_wanted: impl Fn(&Route) -> bool) {
        (whole.was_offered_to_catchers, whole.routing.incomplete) =
            (true, whole.routing.incomplete || self.is_incomplete);
        let routes =
            self.router.explain_as_unrouted(whole.publish.request.publication.message.topic());
        for route in routes.into_iter().filter(is_wanted) {
            self.plan_offer(whole, route.queue, route.role);
        }
    }

    fn plan_offer(&self, whole: &mut Whole<C>, queue: QueueName, role: Role) {
        let shard = shard_of(&queue, self.observed.len()) as u8;
        whole.awaited.push(Part { shard, role, offer: Some(whole.offers.len() as u32) });
        whole.offers.push(queue);
    }

    /// Sends the parts that are planned.
    fn dispatch(
        &mut self,
        now: Instant,
        shared: &SharedWhole<C>,
        to: &mut Outlets<C>,
        mut send: impl FnMut(&mut Outlets<C>, usize, (PublishRequest, Recipient<C>)),
    ) {
        let Some((parts, offers, publication)) = shared.lock().as_mut().map(|whole| {
            let parts = whole.awaited.clone();
            let is_awaited = |part: &Part| self.observed[usize::from(part.shard)].is_awaited();
            whole.awaited.retain(|part| part.role != Role::Observer || is_awaited(part));
            (parts, whole.offers.clone(), whole.publish.request.publication.clone())
        }) else {
            return;
        };
        for (&part, publication) in parts.iter().zip(std::iter::repeat_n(publication, parts.len()))
        {
            let shard = usize::from(part.shard);
            if part.role == Role::Observer {
                to.output.woken |= u128::from(self.observed[shard].add(now, shared)) << shard;
            }
            let queue = part.offer.map(|place| offers[place as usize].clone());
            let request = PublishRequest {
                publication: Publication { queue, ..publication },
                mandatory: false,
            };
            send(to, shard, (request, Recipient::Part(Arc::clone(shared), part)));
        }
        self.conclude_if_heard(now, shared, to);
    }

    /// Takes the answer to a part.
    pub(super) fn hear(
        &mut self,
        now: Instant,
        shared: &SharedWhole<C>,
        part: Part,
        answer: Result<Receipt>,
        to: &mut Outlets<C>,
    ) {
        self.observed[usize::from(part.shard)].is_late &= answer.is_err();
        let answer = match answer {
            Err(cause) if part.role == Role::Observer => {
                let skipped = self.missed_observers.admit(now);
                to.output
                    .notices
                    .extend(skipped.map(|skipped| Notice::ObserverMissed { cause, skipped }));
                None
            }
            answer => Some(answer),
        };
        if let Some(whole) = &mut *shared.lock()
            && whole.stop_awaiting(part)
            && let Some(answer) = answer
        {
            self.add(whole, part, answer);
        }
        self.conclude_if_heard(now, shared, to);
    }

    fn add(&mut self, whole: &mut Whole<C>, part: Part, answer: Result<Receipt>) {
        let (routing, failure) = match answer {
            Ok(receipt) => (Some(receipt.into_routing()), None),
            Err(cause) => (cause.receipt().cloned().map(Receipt::into_routing), Some(cause)),
        };
        match (routing, failure) {
            (Some(routing), failure) => {
                whole.is_heard = true;
                whole.add(part.role, routing);
                failure.into_iter().for_each(|cause| whole.fail(cause));
            }
            (None, None) => {}
            (None, Some(cause)) => {
                let queues = match part.offer {
                    Some(place) => vec![whole.offers[place as usize].clone()],
                    None => self.bound_on(part.shard, &whole.publish.request.publication),
                };
                let shard = part.shard;
                let message = format!("{cause} (on shard {shard}, for {})", list(&queues));
                let error = cause.reworded(message);
                whole.fail(if cause.may_be_stored() { error.perhaps_stored() } else { error });
                whole.add_unconfirmed(part.role, queues);
            }
        }
    }

    fn bound_on(&mut self, shard: u8, publication: &Publication) -> Vec<QueueName> {
        let mut queues = Vec::new();
        self.router.route(publication, |queue| {
            let is_bound = queue.state == shard && !queue.spec().observer();
            queues.extend(is_bound.then(|| queue.name().clone()));
        });
        queues.sort();
        queues
    }

    /// Lets publishes go on without the observers of a shard that is down or late. Returns when it would be.
    pub(super) fn note_status(
        &mut self,
        now: Instant,
        shard: usize,
        status: &Status,
        to: &mut Outlets<C>,
    ) -> Option<Instant> {
        for shared in self.observed[shard].give_up(now, shard, status.connected().is_none()) {
            self.conclude_if_heard(now, &shared, to);
        }
        self.observed[shard].deadline()
    }

    fn conclude_if_heard(&mut self, now: Instant, shared: &SharedWhole<C>, to: &mut Outlets<C>) {
        let Some(mut whole) = shared.lock().take_if(|whole| whole.awaited.is_empty()) else {
            return;
        };
        if whole.routing.matched == 0 && whole.failure.is_none() && !whole.was_offered_to_catchers {
            // Its queues have gone since the check. Observers with a binding have their copy.
            self.plan_unrouted(&mut whole, |it| it.role == Role::Catcher || it.bindings.is_empty());
            *shared.lock() = Some(whole);
            return self.dispatch(now, shared, to, |to, shard, (request, part)| {
                to.change(shard, |publisher| publisher.push(now, request, part));
            });
        }
        let Whole { mut publish, routing, failure, is_heard, .. } = whole;
        let publication = &publish.request.publication;
        if publication.queue.is_none() && (is_heard || failure.is_none()) {
            to.output.published.push((publication.message.topic().clone(), routing.matched == 0));
            self.remarks.note_if_unrouted(now, publication, &routing);
            to.output.notices.append(&mut self.remarks.notices);
        }
        match failure {
            Some(cause) => publish.fail_with(routing, &cause, &mut to.output.answers),
            None => drop(publish.conclude(routing, &mut to.output.answers)),
        }
    }

    pub(super) fn close(&mut self, cause: &Error) {
        self.closure.get_or_insert_with(|| cause.clone());
    }

    pub(super) fn fail_all(&mut self, cause: &Error, to: &mut Outlets<C>) {
        self.close(cause);
        for line in [&mut self.checking, &mut self.gathering] {
            for mut publish in std::mem::take(line).into_publishes() {
                publish.fail(cause, &mut to.output.answers);
            }
        }
    }
}

fn list(queues: &[QueueName]) -> String {
    match queues {
        [queue] => format!("the queue {queue:?}"),
        [first, rest @ ..] => format!("the queue {first:?} and {} more", rest.len()),
        [] => "queues that have gone since".to_owned(),
    }
}
