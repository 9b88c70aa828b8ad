//! Where publishers leave messages for the [courier](super::courier).

use std::{
    collections::VecDeque,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering},
    },
};

use futures::{
    FutureExt,
    future::{BoxFuture, Either},
};
use parking_lot::Mutex;
use tokio::sync::{Notify, Semaphore};

use super::{
    Outgoing,
    outgoing::Request,
    ticket::{self, Stub, Ticket},
};
use crate::{
    Error, QueueName, Receipt, Result,
    bus::{
        Event,
        link::Link,
        throttle::{QueueThrottle, Throttle},
        wait_until,
    },
    limits,
    transport::{Publication, Routing},
};

/// Roughly what an unconfirmed publish occupies beyond its size.
const TICKET_OVERHEAD: u32 = 512;

pub(in crate::bus) struct Outbox {
    pub(super) link: Arc<Link>,
    pub(super) tray: Mutex<Tray>,
    pub(super) courier_bell: Notify,
    /// Whether the courier has some publish or the outbox is closed, so that none may go straight
    /// to the transport, and overtake. It mirrors the tray, to spare the common case a lock.
    detour: AtomicBool,
    unconfirmed: Arc<Semaphore>,
    reviewed: Notify,
    unrouted_log: Throttle,
    overflow_log: Throttle,
    /// A flood of overflows must not push rarer events out of a reader's buffer.
    overflow_events: QueueThrottle,
    unrouted: AtomicU64,
}

#[derive(Default)]
pub(super) struct Tray {
    pub(super) unsent: VecDeque<Ticket>,
    /// Tickets that went straight to the transport and must now wait for room.
    pub(super) refused: Vec<Ticket>,
    /// The queues that tickets wait for.
    pub(super) blocked: Vec<QueueName>,
    /// Whether one of those has just made room.
    pub(super) nudged: bool,
    /// Whether some ticket awaits the backend's first answer.
    sending: bool,
    closed: bool,
}

pub(super) enum Started<'outbox> {
    Answered(Result<Receipt>),
    Pending(Pending<'outbox>),
}

/// Only a publish that must wait to be admitted needs a box.
pub(super) type Pending<'outbox> = Either<Stub, BoxFuture<'outbox, Result<Receipt>>>;

impl Outbox {
    pub(in crate::bus) fn new(link: Arc<Link>) -> Self {
        Self {
            link,
            tray: Mutex::default(),
            courier_bell: Notify::new(),
            detour: AtomicBool::new(false),
            unconfirmed: Arc::new(Semaphore::new(limits::UNCONFIRMED_BYTES)),
            reviewed: Notify::new(),
            unrouted_log: Throttle::default(),
            overflow_log: Throttle::default(),
            overflow_events: QueueThrottle::default(),
            unrouted: AtomicU64::new(0),
        }
    }

    #[inline]
    pub(super) fn start(&self, request: Request) -> Started<'_> {
        let is_clear = !self.detour.load(Ordering::Acquire);
        let Some(routing) =
            is_clear.then(|| self.link.transport.try_publish(&request.publication)).flatten()
        else {
            return Started::Pending(self.send(request));
        };
        self.note(&request.publication, &routing);
        if ticket::awaited_queues(&routing).next().is_none() {
            return Started::Answered(ticket::answer(request, routing));
        }
        let (ticket, answer) = Ticket::new(request, self.link.deadline());
        self.leave(ticket.conclude(routing));
        Started::Pending(Either::Left(answer))
    }

    fn send(&self, request: Request) -> Pending<'_> {
        let (mut ticket, answer) = Ticket::new(request, self.link.deadline());
        if self.take_share(&mut ticket) {
            self.leave([ticket]);
            return Either::Left(answer);
        }
        let when_admitted = async move {
            self.leave(self.admit(ticket).await);
            answer.await
        };
        Either::Right(when_admitted.boxed())
    }

    pub(in crate::bus) async fn publish_all(
        &self,
        messages: impl Iterator<Item = Outgoing>,
    ) -> Vec<Result<Receipt>> {
        let mut answers = Vec::new();
        let mut admitted = Vec::new();
        for message in messages {
            let request = match message.seal() {
                Ok(request) => request,
                Err(error) => {
                    answers.push(Either::Left(std::future::ready(Err(error))));
                    continue;
                }
            };
            let (mut ticket, answer) = Ticket::new(request, self.link.deadline());
            answers.push(Either::Right(answer));
            if self.take_share(&mut ticket) {
                admitted.push(ticket);
            } else {
                self.leave(admitted.drain(..));
                admitted.extend(self.admit(ticket).await);
            }
        }
        // Left together, they travel together.
        self.leave(admitted);
        let mut receipts = Vec::with_capacity(answers.len());
        for answer in answers {
            receipts.push(answer.await);
        }
        receipts
    }

    fn take_share(&self, ticket: &mut Ticket) -> bool {
        ticket.share = Arc::clone(&self.unconfirmed).try_acquire_many_owned(weight(ticket)).ok();
        ticket.share.is_some()
    }

    /// Waits until there is room among the unconfirmed publishes, or else fails the ticket.
    async fn admit(&self, mut ticket: Ticket) -> Option<Ticket> {
        let share = Arc::clone(&self.unconfirmed).acquire_many_owned(weight(&ticket));
        match tokio::time::timeout_at(ticket.deadline, share).await {
            Ok(Ok(share)) => ticket.share = Some(share),
            Ok(Err(_)) => ticket.fail(&Error::closed(), false),
            Err(_) => ticket.time_out(&self.link),
        }
        Some(ticket).filter(Ticket::is_open)
    }

    fn leave(&self, tickets: impl IntoIterator<Item = Ticket>) {
        let mut tray = self.tray.lock();
        // While it is sending, the courier looks at the tray again before it rests.
        let may_be_resting = !tray.sending;
        for mut ticket in tickets {
            if tray.closed {
                ticket.fail(&Error::closed(), false);
                continue;
            }
            self.detour.store(true, Ordering::Release);
            if ticket.routing.is_some() {
                tray.refused.push(ticket);
            } else {
                tray.sending = true;
                tray.unsent.push_back(ticket);
            }
        }
        drop(tray);
        if may_be_resting {
            self.courier_bell.notify_one();
        }
    }

    /// Logs and announces what is remarkable in the backend's first answer for a message.
    pub(super) fn note(&self, publication: &Publication, routing: &Routing) {
        let topic = publication.message.topic();
        if routing.matched == 0 && publication.queue.is_none() {
            let caught = routing.catchers > 0;
            self.unrouted.fetch_add(u64::from(!caught), Ordering::Relaxed);
            if let Some(skipped) = self.unrouted_log.admit() {
                tracing::warn!(?topic, caught, skipped, "no queue is bound for this topic");
            }
        }
        for full in &routing.full {
            let (queue, overflow) = (full.queue.clone(), full.overflow);
            if let Some(skipped) = self.overflow_log.admit() {
                tracing::warn!(?queue, ?overflow, ?topic, skipped, "the queue is full");
            }
            if self.overflow_events.admit(&queue) {
                self.link.events.announce(Event::Overflow {
                    queue,
                    overflow,
                    topic: topic.clone(),
                });
            }
        }
    }

    /// How many publishes have reached no queue, not even one for unrouted messages.
    pub(in crate::bus) fn unrouted(&self) -> u64 {
        self.unrouted.load(Ordering::Relaxed)
    }

    /// Says that `queue` has just made room, which spares its waiting publishes their pause.
    pub(in crate::bus) fn nudge(&self, queue: &QueueName) {
        if self.detour.load(Ordering::Acquire) {
            let mut tray = self.tray.lock();
            if tray.blocked.contains(queue) {
                tray.nudged = true;
                self.courier_bell.notify_one();
            }
        }
    }

    /// For the courier, between two flights, once the tray is up to date.
    pub(super) fn review(&self, tray: &mut Tray) {
        tray.sending = !tray.unsent.is_empty();
        let detour = tray.closed || tray.sending || !tray.blocked.is_empty();
        self.detour.store(detour, Ordering::Release);
        if !tray.sending {
            self.reviewed.notify_waiters();
        }
    }

    /// Waits until the backend has seen every publish. Some may still wait for room.
    pub(in crate::bus) async fn sent(&self) {
        wait_until(&self.reviewed, || !self.tray.lock().sending).await;
    }

    /// Waits until every publish has its answer.
    pub(in crate::bus) async fn flushed(&self) {
        wait_until(&self.reviewed, || {
            let tray = self.tray.lock();
            !tray.sending && tray.refused.is_empty() && tray.blocked.is_empty()
        })
        .await;
    }

    /// Refuses new publishes.
    pub(in crate::bus) fn close(&self) {
        let mut tray = self.tray.lock();
        tray.closed = true;
        self.detour.store(true, Ordering::Release);
        self.unconfirmed.close();
    }
}

fn weight(ticket: &Ticket) -> u32 {
    ticket.request.publication.message.size() as u32 + TICKET_OVERHEAD
}
