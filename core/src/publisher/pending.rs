//! A publish that has no answer yet.

use std::time::{Duration, Instant};

use super::request::PublishRequest;
use crate::{
    Error, ErrorKind, Overflow, QueueName, Receipt, Result,
    connection::Status,
    transport::Capability,
    transport::{FullQueue, Routing},
};

/// Whoever waits for the answer to one publish.
pub trait Caller {
    /// Whether it has stopped waiting.
    fn has_left(&self) -> bool;

    /// Whether it waits for one shard's part of a publish. It is then told just what that shard did.
    fn is_part(&self) -> bool {
        false
    }
}

/// Answers for the driver to pass on.
pub(super) type Answers<C> = Vec<(C, Result<Receipt>)>;

#[derive(Debug)]
pub(super) struct PendingPublish<C> {
    pub(super) request: PublishRequest,
    /// Its timeout runs from this, or from any later progress.
    pub(super) began: Instant,
    /// `None` once it is answered.
    caller: Option<C>,
    /// See [`Caller::is_part`].
    pub(super) is_part: bool,
    /// Whether it is with the backend now.
    pub(super) in_flight: bool,
    /// Whether it was in flight when the backend lost its state, so that no later answer covers it.
    pub(super) was_in_lost_state: bool,
    /// Boxed, because few publishes wait and all are moved about.
    wait: Option<Box<Wait>>,
}

/// How far a publish that waits for room has come.
#[derive(Debug)]
struct Wait {
    routing: Routing,
    /// A queue that was deleted while the publish waited for it.
    deleted: Option<QueueName>,
}

impl<C: Caller> PendingPublish<C> {
    pub(super) fn new(request: PublishRequest, began: Instant, caller: C) -> Self {
        let (is_part, caller) = (caller.is_part(), Some(caller));
        Self {
            request,
            began,
            caller,
            is_part,
            in_flight: false,
            was_in_lost_state: false,
            wait: None,
        }
    }

    pub(super) fn size(&self) -> u64 {
        self.request.publication.message.size()
    }

    pub(super) fn needs(&self, capability: Capability) -> bool {
        self.request.publication.needs().any(|needed| needed == capability)
    }

    pub(super) fn is_unanswered(&self) -> bool {
        self.caller.is_some()
    }

    pub(super) fn is_abandoned(&self) -> bool {
        self.caller.as_ref().is_some_and(Caller::has_left)
    }

    /// Whether it is a request that nobody waits for, and so is better not sent.
    pub(super) fn is_withdrawn(&self) -> bool {
        let timing = &self.request.publication.timing;
        timing.as_ref().is_some_and(|it| it.expires.is_some()) && self.is_abandoned()
    }

    pub(super) fn awaited_queues(&self) -> impl Iterator<Item = &QueueName> {
        self.wait.iter().flat_map(|wait| wait.routing.awaited_queues())
    }

    /// Answers it, unless it must wait for room: then it comes back.
    pub(super) fn conclude(mut self, routing: Routing, answers: &mut Answers<C>) -> Option<Self> {
        self.in_flight = false;
        if routing.awaited_queues().next().is_some() {
            self.wait = Some(Box::new(Wait { routing, deleted: None }));
            return Some(self).filter(Self::is_unanswered);
        }
        if self.is_part {
            let routing = Routing { was_in_lost_state: self.was_in_lost_state, ..routing };
            answers
                .push((self.caller?, Ok(Receipt::new(self.request.publication.message, routing))));
            return None;
        }
        let mark =
            |error: Error| if self.was_in_lost_state { error.perhaps_stored() } else { error };
        answers.push((self.caller?, self.request.answer(routing).map_err(mark)));
        None
    }

    /// Notes what `queue` said to a new offer. Says whether the wait for that queue is over.
    pub(super) fn hear_from(&mut self, queue: &QueueName, latest: Routing) -> bool {
        let is_over = latest.awaited_queues().next().is_none();
        if let Some(wait) = &mut self.wait {
            wait.routing.full.retain(|full| full.queue != *queue);
            wait.routing.full.extend(latest.full);
            wait.routing.duplicates += latest.duplicates;
            if latest.matched == 0 {
                wait.routing.full.push(FullQueue::new(queue.clone(), Overflow::Reject));
                wait.deleted = Some(queue.clone());
            }
        }
        is_over
    }

    /// Answers it, now that it waits for no queue any more.
    pub(super) fn end_wait(mut self, answers: &mut Answers<C>) {
        if let Some(queue) = self.wait.as_mut().and_then(|wait| wait.deleted.take()) {
            let cause = format!("the queue {queue:?} was deleted while the publish waited for it");
            self.fail(&Error::new(ErrorKind::NotFound, cause), answers);
        } else if let Some(wait) = self.wait.take() {
            self.conclude(wait.routing, answers);
        }
    }

    /// Fails it, with a receipt for what some queues did.
    pub(super) fn fail_with(&mut self, routing: Routing, cause: &Error, answers: &mut Answers<C>) {
        self.wait = Some(Box::new(Wait { routing, deleted: None }));
        self.fail(cause, answers);
    }

    /// Fails it. It may be stored if it is in flight, or if `cause` says so.
    pub(super) fn fail(&mut self, cause: &Error, answers: &mut Answers<C>) {
        let Some(caller) = self.caller.take() else { return };
        let may_be_stored = self.in_flight || self.was_in_lost_state || cause.may_be_stored();
        let message = &self.request.publication.message;
        let receipt =
            self.wait.as_ref().map(|wait| Receipt::new(message.clone(), wait.routing.clone()));
        let fate = match &receipt {
            _ if may_be_stored => "the message may have been stored",
            Some(receipt) if receipt.is_anywhere() => "the other queues have the message",
            _ => "the message was not stored",
        };
        let text = if self.is_part { cause.to_string() } else { format!("{cause}; {fate}") };
        let mut error = cause.reworded(text);
        if may_be_stored {
            error = error.perhaps_stored();
        }
        if let Some(receipt) = receipt {
            error = if self.is_part { error.attach(receipt) } else { error.with_receipt(receipt) };
        }
        answers.push((caller, Err(error)));
    }
}

/// One look at the deadlines. A timeout bounds a lack of progress.
pub(super) struct Expiry<'a, C> {
    pub(super) now: Instant,
    pub(super) timeout: Duration,
    pub(super) status: &'a Status,
    /// Why the backend takes no publishes for now, if it has said so.
    pub(super) held: Option<&'a Error>,
    pub(super) answers: &'a mut Answers<C>,
    /// The earliest deadline that has not passed.
    pub(super) next: Option<Instant>,
}

impl<C: Caller> Expiry<'_, C> {
    /// Whether the timeout has passed since `then`.
    pub(super) fn is_over(&mut self, then: Instant) -> bool {
        let deadline = then + self.timeout;
        if deadline > self.now {
            self.next = self.next.into_iter().chain([deadline]).min();
        }
        deadline <= self.now
    }

    /// Times out a publish that has seen no progress, if it is due. Says whether it is answered.
    pub(super) fn check(&mut self, publish: &mut PendingPublish<C>) -> bool {
        if publish.is_unanswered() && self.is_over(publish.began) {
            let timeout = self.timeout;
            let cause = match (publish.awaited_queues().next(), self.held) {
                (_, Some(why)) => format!("the publish timed out after {timeout:?}: {why}"),
                (None, None) => self.status.explain_timeout("the publish", timeout),
                (Some(queue), None) => format!(
                    "the publish waited {timeout:?} for room in the full queue {queue:?}; \
                     check its consumers"
                ),
            };
            publish.fail(&Error::new(ErrorKind::Timeout, cause), self.answers);
        }
        !publish.is_unanswered()
    }
}
