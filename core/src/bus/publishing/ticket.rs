//! A publish that has no answer yet, and what its answer will be.

use std::{
    pin::Pin,
    task::{Context, Poll},
};

use futures::FutureExt;
use tokio::{
    sync::{OwnedSemaphorePermit, oneshot},
    time::Instant,
};

use super::outgoing::Request;
use crate::{
    Error, ErrorKind, Overflow, QueueName, Receipt, Result,
    bus::link::Link,
    transport::{FullQueue, Routing, queue_not_found},
};

pub(super) struct Ticket {
    pub(super) request: Request,
    pub(super) deadline: Instant,
    /// The backend's answer so far. It has one only while it waits for room in some queue.
    pub(super) routing: Option<Routing>,
    /// Whether it is with the backend now.
    pub(super) in_flight: bool,
    /// Its share of the limit on unconfirmed publishes.
    pub(super) share: Option<OwnedSemaphorePermit>,
    /// A queue that was deleted while it waited for room there.
    deleted: Option<Box<QueueName>>,
    reply: Option<oneshot::Sender<Result<Receipt>>>,
}

/// The publisher's half of a ticket, which resolves to its answer.
pub(super) struct Stub(oneshot::Receiver<Result<Receipt>>);

impl Future for Stub {
    type Output = Result<Receipt>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let answer = self.0.poll_unpin(cx);
        answer.map(|answer| answer.unwrap_or_else(|_| Err(Error::closed().perhaps_stored())))
    }
}

impl Ticket {
    pub(super) fn new(request: Request, deadline: Instant) -> (Self, Stub) {
        let (reply, answer) = oneshot::channel();
        let ticket = Self {
            request,
            deadline,
            routing: None,
            in_flight: false,
            share: None,
            deleted: None,
            reply: Some(reply),
        };
        (ticket, Stub(answer))
    }

    /// Whether it is unanswered.
    pub(super) fn is_open(&self) -> bool {
        self.reply.is_some()
    }

    /// Fails it if its publisher has stopped waiting. Says whether it is answered now.
    pub(super) fn give_up_if_abandoned(&mut self) -> bool {
        if self.reply.as_ref().is_some_and(oneshot::Sender::is_closed) {
            let full: Vec<_> = self.awaited_queues().collect();
            let cause = format!("there was no room yet in {full:?}");
            self.fail(&Error::new(ErrorKind::QueueFull, cause), false);
        }
        !self.is_open()
    }

    pub(super) fn awaited_queues(&self) -> impl Iterator<Item = &QueueName> {
        self.routing.iter().flat_map(awaited_queues)
    }

    /// Answers it, unless it must wait for room: then it comes back.
    pub(super) fn conclude(mut self, routing: Routing) -> Option<Self> {
        if awaited_queues(&routing).next().is_some() {
            // A wait for one queue must not hold up publishes to others.
            return Some(Self { routing: Some(routing), in_flight: false, share: None, ..self });
        }
        reply(self.reply.take(), answer(self.request, routing));
        None
    }

    /// Notes what `queue` said to a new offer. Says whether the wait for it is over.
    pub(super) fn hear_from(&mut self, queue: &QueueName, latest: Routing) -> bool {
        let is_over = awaited_queues(&latest).next().is_none();
        if let Some(routing) = &mut self.routing {
            routing.full.retain(|full| full.queue != *queue);
            routing.full.extend(latest.full);
            if latest.matched == 0 {
                routing.full.push(FullQueue::new(queue.clone(), Overflow::Reject));
                self.deleted = Some(Box::new(queue.clone()));
            }
        }
        is_over
    }

    /// [`conclude`](Self::conclude)s a ticket that has been waiting.
    pub(super) fn conclude_waiting(mut self) -> Option<Self> {
        if self.awaited_queues().next().is_none()
            && let Some(queue) = self.deleted.take()
        {
            let cause = format!("the queue {queue:?} was deleted while the publish waited for it");
            self.fail(&Error::new(ErrorKind::NotFound, cause), false);
            return None;
        }
        let routing = self.routing.take()?;
        self.conclude(routing)
    }

    pub(super) fn time_out(&mut self, link: &Link) {
        let timeout = link.transport.settings().timeout();
        let cause = match self.awaited_queues().next() {
            None => link.explain_timeout("the publish"),
            Some(queue) => {
                format!(
                    "the publish waited {timeout:?} for room in the full queue {queue:?}; check its consumers"
                )
            }
        };
        self.fail(&Error::new(ErrorKind::Timeout, cause), self.in_flight);
    }

    pub(super) fn fail(&mut self, cause: &Error, may_be_stored: bool) {
        let receipt = self
            .routing
            .clone()
            .map(|routing| Receipt::new(self.request.publication.message.clone(), routing));
        let fate = match &receipt {
            _ if may_be_stored => "the message may have been stored",
            Some(receipt) if receipt.queues() > 0 => "the other queues have the message",
            _ => "the message was not stored",
        };
        let mut error = Error::new(cause.kind(), format!("{cause}; {fate}"));
        if may_be_stored {
            error = error.perhaps_stored();
        }
        if let Some(receipt) = receipt {
            error = error.with_receipt(receipt);
        }
        reply(self.reply.take(), Err(error));
    }
}

fn reply(to: Option<oneshot::Sender<Result<Receipt>>>, answer: Result<Receipt>) {
    if let Some(Err(Err(error))) = to.map(|to| to.send(answer)) {
        tracing::warn!(%error, "a publish failed after its caller stopped waiting");
    }
}

pub(super) fn awaited_queues(routing: &Routing) -> impl Iterator<Item = &QueueName> {
    routing.full.iter().filter(|full| full.overflow == Overflow::Wait).map(|full| &full.queue)
}

/// What a publisher is told of a routing that leaves nothing to wait for.
#[inline]
pub(super) fn answer(request: Request, routing: Routing) -> Result<Receipt> {
    if routing.matched > 0 && routing.full.is_empty() {
        return Ok(Receipt::new(request.publication.message, routing));
    }
    answer_unusual(request, routing)
}

fn answer_unusual(request: Request, routing: Routing) -> Result<Receipt> {
    let Request { publication, mandatory } = request;
    if routing.matched == 0 {
        if let Some(queue) = &publication.queue {
            return Err(queue_not_found(queue));
        }
        if mandatory && routing.catchers == 0 {
            let topic = publication.message.topic();
            let cause =
                format!("no queue is bound for {topic:?}; check the topic, or bind a queue to it");
            return Err(Error::new(ErrorKind::Unrouted, cause));
        }
    }
    let receipt = Receipt::new(publication.message, routing);
    if receipt.refused().next().is_none() {
        return Ok(receipt);
    }
    let full: Vec<_> = receipt.refused().map(|queue| format!("{queue:?}")).collect();
    let cause = format!(
        "no room in the queue {} ({} other queues took the message); \
         check its consumers and its bounds, and offer the message again with `to_queue`",
        full.join(" or "),
        receipt.queues(),
    );
    Err(Error::new(ErrorKind::QueueFull, cause).with_receipt(receipt))
}
