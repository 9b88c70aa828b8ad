//! The [`Publishers`] machine behind a lock, as publishing tasks use it.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU8, Ordering},
    },
    task::Waker,
};

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::{
    answers::{AnswerSender, Answers, PendingAnswer},
    hooks::{Hook, Hooks},
    outgoing::Outgoing,
};
use crate::{
    Error, QueueName, Receipt, Result, Route, Topic,
    bus::{
        connection::{SharedConnection, now},
        shards::Connections,
        signal::wait_until,
    },
    limits,
    publisher::{PublishRequest, Publishers},
    spans::SendSpan,
    transport::Capability,
    transport::Routing,
};

/// How often tokio lets a task spend budget before it must yield.
const TASK_BUDGET: u64 = 128;
/// How many publishes follow each that spends budget, in a long turn.
const UNBUDGETED: u8 = (limits::LONG_TURN / TASK_BUDGET - 1) as u8;

pub(super) enum Started<'a> {
    Stored(Receipt),
    Pending(PendingAnswer<'a>),
}

pub(in crate::bus) struct SharedPublisher {
    pub(super) connections: Arc<Connections>,
    /// The first of those.
    pub(super) connection: Arc<SharedConnection>,
    machine: Mutex<Publishers<AnswerSender>>,
    /// A copy of the machine's, which spares a publish in memory the lock.
    is_idle: AtomicBool,
    /// How many more publishes spend none of their task's budget. Races only move a yield.
    unbudgeted: AtomicU8,
    hooks: Hooks,
    pub(super) answers: Answers,
    /// For each shard.
    pub(super) wake_drivers: Vec<Notify>,
    pub(super) wake_checks: Notify,
    /// Notified by the driver when the backend has seen every publish.
    pub(super) progress: Notify,
}

impl SharedPublisher {
    pub(in crate::bus) fn new(connections: Arc<Connections>) -> Self {
        let (connection, shards) = (Arc::clone(connections.first()), connections.all().len());
        let timeout = connection.transport.settings().timeout();
        let machine = Publishers::new(shards, timeout, limits::BATCH_MESSAGES, fastrand::u64(..));
        Self {
            connections,
            connection,
            is_idle: AtomicBool::new(machine.is_idle()),
            machine: Mutex::new(machine),
            unbudgeted: AtomicU8::new(0),
            hooks: Hooks::default(),
            answers: Answers::default(),
            wake_drivers: (0..shards).map(|_| Notify::new()).collect(),
            wake_checks: Notify::new(),
            progress: Notify::new(),
        }
    }

    /// Changes the machine, and passes on its output.
    pub(super) fn update<R>(&self, change: impl FnOnce(&mut Publishers<AnswerSender>) -> R) -> R {
        let mut machine = self.machine.lock();
        let result = change(&mut machine);
        let mut output = machine.take_output(now);
        self.is_idle.store(machine.is_idle(), Ordering::Release);
        // Under the lock, so that whoever finds the publisher flushed finds them counted.
        if let (Some(exchange), [_, ..]) = (&self.connections.exchange, &output.published[..]) {
            exchange.count_publishes(&output.published);
        }
        drop(machine);
        output.notices.iter().for_each(|notice| self.connection.report(notice));
        self.answers.give(output.answers);
        while output.woken != 0 {
            self.wake_drivers[output.woken.trailing_zeros() as usize].notify_one();
            output.woken &= output.woken - 1;
        }
        if output.wakes_checks {
            self.wake_checks.notify_one();
        }
        result
    }

    pub(in crate::bus) fn add_hook(&self, hook: Hook) {
        self.hooks.add(hook);
    }

    /// Gives a message the headers that all get, and finishes it.
    #[inline]
    pub(super) fn seal(&self, message: Outgoing) -> Result<(PublishRequest, SendSpan)> {
        if self.hooks.has_any() || SendSpan::IS_RECORDED {
            return self.seal_with_headers(message);
        }
        Ok((message.seal()?, SendSpan::default()))
    }

    #[inline(never)]
    fn seal_with_headers(&self, mut message: Outgoing) -> Result<(PublishRequest, SendSpan)> {
        self.run_hooks(&mut message);
        let span = SendSpan::IS_RECORDED.then(|| message.change_headers(SendSpan::begin)).flatten();
        Ok((message.seal()?, span.unwrap_or_default()))
    }

    pub(in crate::bus) fn run_hooks(&self, message: &mut Outgoing) {
        self.hooks.run(message);
    }

    /// Each turn costs a wake-up and a lease, so turns are longer while no queue is near full.
    #[inline]
    pub(super) fn spends_budget(&self) -> bool {
        self.unbudgeted.load(Ordering::Relaxed) == 0
    }

    #[inline]
    fn note_room(&self, is_ample: bool) {
        let left = self.unbudgeted.load(Ordering::Relaxed).checked_sub(1).unwrap_or(UNBUDGETED);
        self.unbudgeted.store(if is_ample { left } else { 0 }, Ordering::Relaxed);
    }

    /// An answer that is pending will wake `waker`.
    #[inline]
    pub(super) fn start(&self, request: PublishRequest, waker: &Waker) -> Started<'_> {
        // Only the machine refuses what the backend cannot do.
        let publication = &request.publication;
        let goes_at_once = self.is_idle.load(Ordering::Acquire)
            && publication.timing.is_none()
            && (!publication.message.has_key_or_priority()
                || self.connection.transport.capabilities().contains(Capability::Lanes));
        match goes_at_once
            .then(|| self.connection.transport.try_publish(&request.publication))
            .flatten()
        {
            Some(routing) if routing.is_plain() => {
                self.note_room(routing.has_ample_room);
                Started::Stored(Receipt::new(request.publication.message, routing))
            }
            routing => Started::Pending(self.push(request, routing, waker)),
        }
    }

    #[inline(never)]
    fn push(
        &self,
        request: PublishRequest,
        routing: Option<Routing>,
        waker: &Waker,
    ) -> PendingAnswer<'_> {
        self.note_room(false);
        let ((caller, answer), now) = (self.answers.expect(waker), now());
        self.update(|machine| match routing {
            Some(routing) => machine.push_routed(now, request, routing, caller),
            None => machine.push(now, request, caller),
        });
        answer
    }

    #[cfg(any(feature = "cron", feature = "conformance"))]
    pub(in crate::bus) async fn publish(&self, request: PublishRequest) -> Result<Receipt> {
        self.push(request, None, Waker::noop()).await
    }

    pub(in crate::bus) async fn publish_all(
        &self,
        messages: Vec<Outgoing>,
    ) -> Vec<Result<Receipt>> {
        let mut answers = Vec::with_capacity(messages.len());
        let mut requests = Vec::with_capacity(messages.len());
        for message in messages {
            if answers.len() % limits::BATCH_MESSAGES == limits::BATCH_MESSAGES - 1 {
                tokio::task::yield_now().await;
            }
            answers.push(self.seal(message).map(|(request, span)| {
                let (caller, answer) = self.answers.expect(Waker::noop());
                requests.push((request, caller));
                (answer, span)
            }));
        }
        self.update(|machine| machine.push_all(now(), requests));
        let mut receipts = Vec::with_capacity(answers.len());
        for answer in answers {
            if receipts.len() % limits::BATCH_MESSAGES == limits::BATCH_MESSAGES - 1 {
                tokio::task::yield_now().await;
            }
            receipts.push(match answer {
                Ok((answer, span)) => span.end(answer.await),
                Err(mistake) => Err(mistake),
            });
        }
        receipts
    }

    /// Says that `queue` has just made room, which spares its waiting publishes their pause.
    pub(in crate::bus) fn made_room(&self, queue: &QueueName) {
        if !self.is_idle.load(Ordering::Acquire) {
            self.update(|machine| machine.made_room(queue));
        }
    }

    /// For a sharded exchange: the queues that a publish to `topic` would reach.
    pub(in crate::bus) async fn route(&self, topic: &Topic) -> Result<Vec<Route>> {
        loop {
            let (check, answer) = (self.update(Publishers::ask_for_check), Mutex::new(None));
            let has_ended = || {
                let routes = self.machine.lock().route(check, topic);
                routes.map(|routes| *answer.lock() = Some(routes)).is_some()
            };
            wait_until(&self.progress, has_ended).await;
            match answer.into_inner() {
                Some(Err(cause)) if cause.is_transient() => {}
                Some(routes) => return routes,
                None => {}
            }
        }
    }

    /// How many publishes have reached no queue, not even one for unrouted messages.
    pub(in crate::bus) fn unrouted(&self) -> u64 {
        self.machine.lock().unrouted()
    }

    /// Waits until the backend has seen every publish. Some may still wait for room.
    pub(in crate::bus) async fn sent(&self) {
        wait_until(&self.progress, || self.machine.lock().is_sent()).await;
    }

    /// Waits until every publish has its answer.
    pub(in crate::bus) async fn flushed(&self) {
        wait_until(&self.progress, || self.machine.lock().is_flushed()).await;
    }

    /// Refuses new publishes.
    pub(in crate::bus) fn close(&self) {
        self.update(|machine| machine.close(&Error::closed()));
    }
}
