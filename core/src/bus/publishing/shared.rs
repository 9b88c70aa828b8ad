//! The [`Publisher`] machine behind a lock, as publishing tasks use it.

use std::{
    pin::Pin,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU8, Ordering},
    },
    task::{Context, Poll},
};

use futures::FutureExt;
use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};

use super::{
    hooks::{Hook, Hooks},
    outgoing::Outgoing,
};
use crate::{
    Error, QueueName, Receipt, Result,
    bus::{
        connection::{SharedConnection, now},
        signal::wait_until,
    },
    limits,
    publisher::{Caller, PublishRequest, Publisher},
    spans::SendSpan,
    transport::Capability,
    transport::Routing,
};

/// How often tokio lets a task spend budget before it must yield.
const TASK_BUDGET: u64 = 128;
/// How many publishes follow each that spends budget, in a long turn.
const UNBUDGETED: u8 = (limits::LONG_TURN / TASK_BUDGET - 1) as u8;

type AnswerSender = oneshot::Sender<Result<Receipt>>;

impl Caller for AnswerSender {
    fn has_left(&self) -> bool {
        self.is_closed()
    }
}

/// Resolves to the answer to one publish.
pub(super) struct PendingAnswer(oneshot::Receiver<Result<Receipt>>);

impl PendingAnswer {
    /// One that is known, and is given as soon as its task has budget.
    #[cold]
    pub(super) fn of(receipt: Receipt) -> Self {
        let (caller, answer) = oneshot::channel();
        let sent = caller.send(Ok(receipt));
        debug_assert!(sent.is_ok(), "the receiver is at hand");
        Self(answer)
    }
}

impl Future for PendingAnswer {
    type Output = Result<Receipt>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let answer = self.0.poll_unpin(cx);
        answer.map(|answer| answer.unwrap_or_else(|_| Err(Error::closed().perhaps_stored())))
    }
}

pub(super) enum Started {
    Stored(Receipt),
    Pending(PendingAnswer),
}

pub(in crate::bus) struct SharedPublisher {
    pub(super) connection: Arc<SharedConnection>,
    machine: Mutex<Publisher<AnswerSender>>,
    /// A copy of the machine's, which spares a publish in memory the lock.
    is_idle: AtomicBool,
    /// How many more publishes spend none of their task's budget. Races only move a yield.
    unbudgeted: AtomicU8,
    hooks: Hooks,
    pub(super) wake_driver: Notify,
    /// Notified by the driver when the backend has seen every publish.
    pub(super) progress: Notify,
}

impl SharedPublisher {
    pub(in crate::bus) fn new(connection: Arc<SharedConnection>) -> Self {
        let timeout = connection.transport.settings().timeout();
        Self {
            connection,
            machine: Mutex::new(Publisher::new(timeout, limits::BATCH_MESSAGES, fastrand::u64(..))),
            is_idle: AtomicBool::new(true),
            unbudgeted: AtomicU8::new(0),
            hooks: Hooks::default(),
            wake_driver: Notify::new(),
            progress: Notify::new(),
        }
    }

    /// Changes the machine, and passes on its answers and notices.
    pub(super) fn update<R>(&self, change: impl FnOnce(&mut Publisher<AnswerSender>) -> R) -> R {
        let mut machine = self.machine.lock();
        let result = change(&mut machine);
        self.is_idle.store(machine.is_idle(), Ordering::Release);
        let (notices, answers) = (machine.take_notices(), machine.take_answers());
        drop(machine);
        notices.iter().for_each(|notice| self.connection.report(notice));
        for (caller, answer) in answers {
            if let Err(Err(error)) = caller.send(answer) {
                tracing::warn!(%error, "a publish failed after its caller stopped waiting");
            }
        }
        result
    }

    /// For a change that says whether the driver must be woken.
    fn update_and_wake(&self, change: impl FnOnce(&mut Publisher<AnswerSender>) -> bool) {
        if self.update(change) {
            self.wake_driver.notify_one();
        }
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

    #[inline]
    pub(super) fn start(&self, request: PublishRequest) -> Started {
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
            routing => Started::Pending(self.push(request, routing)),
        }
    }

    #[inline(never)]
    fn push(&self, request: PublishRequest, routing: Option<Routing>) -> PendingAnswer {
        self.note_room(false);
        let ((caller, answer), now) = (oneshot::channel(), now());
        self.update_and_wake(|machine| match routing {
            Some(routing) => machine.push_routed(now, request, routing, caller),
            None => machine.push(now, request, caller),
        });
        PendingAnswer(answer)
    }

    #[cfg(any(feature = "cron", feature = "conformance"))]
    pub(in crate::bus) async fn publish(&self, request: PublishRequest) -> Result<Receipt> {
        self.push(request, None).await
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
                let (caller, answer) = oneshot::channel();
                requests.push((request, caller));
                (PendingAnswer(answer), span)
            }));
        }
        self.update(|machine| machine.push_all(now(), requests));
        self.wake_driver.notify_one();
        let mut receipts = Vec::with_capacity(answers.len());
        for answer in answers {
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
            self.update_and_wake(|machine| machine.made_room(queue));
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
