//! The task that carries the outbox to the transport, one batch at a time.

use std::{
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicU32, Ordering},
    },
    time::Duration,
};

use tokio::time::{Instant, sleep_until};

use super::{outbox::Outbox, ticket::Ticket, waiting::Waiting};
use crate::{
    Error, ErrorKind, QueueName, Result, Retry,
    bus::link::{Link, wrong_answer},
    exchange::page,
    limits,
    transport::{Batch, Publication, Routing},
};

/// The shortest and longest pause between two offers to a queue that stays full.
const ROOM_PAUSES: (Duration, Duration) = (Duration::from_millis(1), Duration::from_millis(50));

struct Courier {
    outbox: Arc<Outbox>,
    sequence: u64,
    /// New tickets that are with the backend.
    sent: Vec<Ticket>,
    waiting: Waiting,
    /// The numbers of the waiting tickets that are with the backend.
    offered: Vec<u64>,
    fruitless_rounds: u32,
    next_round: Instant,
}

/// Runs until the link is closed, and returns how many publishes that left unanswered.
pub(in crate::bus) fn carry(outbox: Arc<Outbox>) -> impl Future<Output = u64> {
    let link = Arc::clone(&outbox.link);
    let (sent, waiting, offered, fruitless_rounds) = Default::default();
    // Made out here, so that it is dropped even if its task is never polled.
    let mut courier = Courier {
        outbox,
        sequence: 0,
        sent,
        waiting,
        offered,
        fruitless_rounds,
        next_round: Instant::now(),
    };
    async move {
        tokio::select! {
            biased;
            closed = link.closed() => courier.give_up(&closed),
            never = courier.run() => match never {},
        }
    }
}

impl Drop for Courier {
    fn drop(&mut self) {
        let cause = "the runtime in which this bus was made has ended; connect again";
        self.give_up(&Error::new(ErrorKind::Closed, cause));
    }
}

impl Courier {
    async fn run(&mut self) -> std::convert::Infallible {
        loop {
            let (blocked, has_unsent) = self.review();
            if !blocked.is_empty() && Instant::now() >= self.next_round {
                self.offer_again(&blocked).await;
                // New publishes go between any two rounds, however often rounds are due.
                if let (blocked, true) = self.review() {
                    self.send_new(blocked).await;
                }
            } else if has_unsent {
                self.send_new(blocked).await;
            } else if blocked.is_empty() {
                self.outbox.courier_bell.notified().await;
            } else {
                tokio::select! {
                    () = self.outbox.courier_bell.notified() => {}
                    () = sleep_until(self.next_round) => {}
                }
            }
        }
    }

    /// Brings the tray up to date. Returns the queues waited for, and whether anything is unsent.
    fn review(&mut self) -> (Vec<QueueName>, bool) {
        self.expire(Instant::now());
        let mut tray = self.outbox.tray.lock();
        tray.refused.drain(..).for_each(|ticket| self.waiting.push(ticket));
        tray.blocked = self.waiting.tidy();
        if std::mem::take(&mut tray.nudged) || tray.blocked.is_empty() {
            (self.fruitless_rounds, self.next_round) = (0, Instant::now());
        }
        self.outbox.review(&mut tray);
        (tray.blocked.clone(), !tray.unsent.is_empty())
    }

    /// Times out the tickets that are due, and returns the next deadline.
    fn expire(&mut self, now: Instant) -> Option<Instant> {
        let link = &self.outbox.link;
        let mut tray = self.outbox.tray.lock();
        let deadlines = [
            expire(&mut self.sent, now, link),
            expire(self.waiting.iter_mut(), now, link),
            expire(&mut tray.unsent, now, link),
        ];
        while tray.unsent.pop_front_if(|ticket| !ticket.is_open()).is_some() {}
        deadlines.into_iter().flatten().min()
    }

    /// Awaits `work` while timing tickets out, and drops it once it is no longer `needed`.
    async fn meanwhile<T>(
        &mut self,
        needed: impl Fn(&Self) -> bool,
        work: impl Future<Output = T>,
    ) -> Option<T> {
        let mut work = pin!(work);
        loop {
            let deadline = self.expire(Instant::now()).filter(|_| needed(self))?;
            tokio::select! {
                biased;
                done = &mut work => return Some(done),
                () = sleep_until(deadline) => {}
            }
        }
    }

    /// Waits until a batch could leave. Until then a ticket that times out is surely not stored.
    async fn await_link(&mut self) -> bool {
        let link = Arc::clone(&self.outbox.link);
        self.meanwhile(|_| true, when_clear(&link)).await.is_some()
    }

    /// Sends a batch until it is answered or all its tickets have timed out.
    async fn send(
        &mut self,
        messages: Vec<Publication>,
        blocked: Vec<QueueName>,
    ) -> Option<Result<Vec<Routing>>> {
        self.sequence += 1;
        let batch = Batch { sequence: self.sequence, messages, blocked };
        let link = Arc::clone(&self.outbox.link);
        let tries = AtomicU32::new(0);
        let publish = link.insist(|| async {
            when_clear(&link).await;
            tries.fetch_add(1, Ordering::Relaxed);
            link.transport.publish(&batch).await
        });
        let is_needed = |this: &Self| {
            let offered = this.offered.iter().filter_map(|&number| this.waiting.get(number));
            this.sent.iter().chain(offered).any(Ticket::is_open)
        };
        Some(match self.meanwhile(is_needed, publish).await? {
            Ok(routings) if (1..=batch.messages.len()).contains(&routings.len()) => Ok(routings),
            Ok(_) => Err(wrong_answer().perhaps_stored()),
            Err(error) if tries.load(Ordering::Relaxed) > 1 => Err(error.perhaps_stored()),
            Err(error) => Err(error),
        })
    }

    async fn send_new(&mut self, blocked: Vec<QueueName>) {
        if !self.await_link().await {
            return;
        }
        let messages = {
            let unsent = &mut self.outbox.tray.lock().unsent;
            let messages = batch_of(
                unsent.iter().map(|ticket| ticket.request.publication.clone()),
                usize::MAX,
            );
            self.sent.extend(unsent.drain(..messages.len()));
            messages
        };
        self.sent.iter_mut().for_each(|ticket| ticket.in_flight = true);
        let answer = self.send(messages, blocked).await;
        if let Some(Ok(routings)) = &answer {
            // Given back together, since each return takes a lock.
            let answered = self.sent.iter_mut().take(routings.len());
            drop(answered.filter_map(|ticket| ticket.share.take()).reduce(|mut all, share| {
                all.merge(share);
                all
            }));
        }
        let mut sent = self.sent.drain(..);
        match answer {
            None => {}
            Some(Err(error)) => {
                sent.for_each(|mut ticket| ticket.fail(&error, error.may_be_stored()))
            }
            Some(Ok(routings)) => {
                for (routing, ticket) in routings.into_iter().zip(&mut sent) {
                    self.outbox.note(&ticket.request.publication, &routing);
                    if let Some(ticket) = ticket.conclude(routing) {
                        self.waiting.push(ticket);
                    }
                }
                let mut tray = self.outbox.tray.lock();
                for mut unanswered in sent.rev().filter(Ticket::is_open) {
                    unanswered.in_flight = false;
                    tray.unsent.push_front(unanswered);
                }
            }
        }
    }

    async fn offer_again(&mut self, blocked: &[QueueName]) {
        self.fruitless_rounds = self.fruitless_rounds.saturating_add(1);
        for queue in blocked {
            // One first, so that a queue that is still full costs little.
            let mut count = 1;
            while self.await_link().await && self.offer_to(queue, count).await {
                self.fruitless_rounds = 0;
                count = (count * 4).min(limits::BATCH_MESSAGES);
            }
        }
        let pause = Retry::forever()
            .backoff(ROOM_PAUSES.0, ROOM_PAUSES.1)
            .pause_after(self.fruitless_rounds);
        self.next_round = Instant::now() + pause.unwrap_or_default();
    }

    /// Offers `queue` the oldest copies that wait for it, and says whether it took them all.
    async fn offer_to(&mut self, queue: &QueueName, count: usize) -> bool {
        let copy = |(_, ticket): (_, &Ticket)| {
            Publication::new(ticket.request.publication.message.clone(), Some(queue.clone()))
        };
        let copies = batch_of(self.waiting.line(queue).map(copy), count);
        self.offered.extend(self.waiting.line(queue).map(|(number, _)| number).take(copies.len()));
        for &number in &self.offered {
            self.waiting.get_mut(number).into_iter().for_each(|ticket| ticket.in_flight = true);
        }
        let (routings, failure) = match self.send(copies, Vec::new()).await {
            Some(Ok(routings)) => (routings, None),
            // A full backend is one more reason to go on waiting.
            Some(Err(error)) if !error.is_transient() || error.may_be_stored() => {
                (Vec::new(), Some(error))
            }
            Some(Err(_)) | None => (Vec::new(), None),
        };
        let took_all = routings.last().is_some_and(|last| last.refusals().next().is_none());
        let mut routings = routings.into_iter();
        for number in self.offered.drain(..) {
            let latest = routings.next();
            let Some(ticket) = self.waiting.get_mut(number) else { continue };
            ticket.in_flight = false;
            if let Some(error) = &failure {
                ticket.fail(error, error.may_be_stored());
            } else if latest.is_some_and(|latest| ticket.hear_from(queue, latest)) {
                self.waiting.leave_line(queue, number);
            }
        }
        took_all
    }

    fn give_up(&mut self, cause: &Error) -> u64 {
        self.outbox.close();
        let mut tray = self.outbox.tray.lock();
        let (mut unsent, mut refused) =
            (std::mem::take(&mut tray.unsent), std::mem::take(&mut tray.refused));
        let tickets = self
            .sent
            .iter_mut()
            .chain(self.waiting.iter_mut())
            .chain(&mut unsent)
            .chain(&mut refused);
        let open = tickets.filter(|ticket| ticket.is_open());
        let failed = open.map(|ticket| ticket.fail(cause, ticket.in_flight)).count();
        tray.blocked.clear();
        self.outbox.review(&mut tray);
        failed as u64
    }
}

/// Tickets are in order of deadline, so the first that is not due ends the search.
fn expire<'a>(
    tickets: impl IntoIterator<Item = &'a mut Ticket>,
    now: Instant,
    link: &Link,
) -> Option<Instant> {
    for ticket in tickets.into_iter().filter(|ticket| ticket.is_open()) {
        if ticket.deadline > now {
            return Some(ticket.deadline);
        }
        ticket.time_out(link);
    }
    None
}

/// Waits for a connection on which publishes are not held.
async fn when_clear(link: &Link) {
    while let Ok(connection) = link.up().await
        && let Some(until) = connection.publishes_held_until.filter(|until| *until > Instant::now())
    {
        sleep_until(until).await;
    }
}

fn batch_of(publications: impl Iterator<Item = Publication>, most: usize) -> Vec<Publication> {
    page(publications, most, |publication| publication.message.size())
}
