//! One subscription as a synchronous state machine: attaching, leasing, reporting outcomes, and
//! stopping. Its [worker](crate::worker) decides what runs next.
//!
//! It makes one call at a time. All its progress is kept here, so a call can be lost at any point.

mod calls;
mod handling;
mod progress;
mod report_delay;
#[cfg(test)]
mod tests;

use std::time::{Duration, Instant};

pub use calls::{Call, Effect, Phase, Returned, Stop, SubscriberStep};
use fastrand::Rng;
use report_delay::ReportDelay;

use crate::{
    Error, ErrorKind, Event, HandlerStats, QueueName, QueueSpec, Result,
    connection::{Connected, Status, pause_after},
    notice::Notice,
    transport::{Capability, ConsumerSpec, Declaration, Terms, Window},
    worker::{Note, Report, Worker, WorkerOptions},
};

const QUICKEST_TRANSFER: Duration = Duration::from_millis(10);

/// What is left to do with the backend.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Task {
    Consume,
    /// The consumer was told to detach, but that answer may have been lost.
    Detach,
    DeleteQueue,
    Nothing,
}

/// Decides what one subscription asks of the backend.
#[derive(Debug)]
pub struct Subscriber {
    consumer: ConsumerSpec,
    undeclared: Vec<Declaration>,
    worker: Worker,
    task: Task,
    phase: Phase,
    stop: Option<Stop>,
    result: Result<()>,
    /// The session and the connection in which the consumer was last attached.
    session: Option<u64>,
    attached_on: Option<u64>,
    /// What the backend has been sent, or is about to be, and has not confirmed.
    unconfirmed: Report,
    /// Boxed, because an idle subscription pays for its size.
    report_delay: Option<Box<ReportDelay>>,
    /// The window that the backend has, unless it may have news.
    window: Option<Window>,
    leasing_since: Option<Instant>,
    is_unbound: bool,
    /// While it drains: how many messages were running when it last asked for the queue's depth.
    asked_depth_with: Option<usize>,
    failures: u32,
    paused_until: Option<Instant>,
    jitter: Rng,
    /// How many messages went unhandled with the private queue.
    discarded: u64,
    /// Counts the attempts that have ended.
    ended: u64,
    /// Boxed, because an idle subscription pays for its size.
    stats: Option<Box<HandlerStats>>,
    has_handler: bool,
    has_kept_deferred: bool,
    has_leased: bool,
    /// Counts the reports that the backend has confirmed.
    reports: u64,
    effects: Vec<Effect>,
}

impl Subscriber {
    /// A subscription that makes `declarations`, and then attaches `consumer`.
    pub fn new(
        declarations: Vec<Declaration>,
        mut consumer: ConsumerSpec,
        options: WorkerOptions,
        seed: u64,
    ) -> Self {
        (consumer.defers, consumer.clears_suspects) = (options.defers(), true);
        let mut jitter = Rng::with_seed(seed);
        Self {
            ended: 0,
            stats: None,
            has_handler: options.concurrency.is_some() || options.batch.is_some(),
            has_kept_deferred: false,
            has_leased: false,
            reports: 0,
            consumer,
            undeclared: declarations,
            worker: Worker::new(options, jitter.u64(..)),
            task: Task::Consume,
            phase: Phase::Starting,
            stop: None,
            result: Ok(()),
            session: None,
            attached_on: None,
            unconfirmed: Report::default(),
            report_delay: None,
            window: None,
            leasing_since: None,
            is_unbound: false,
            asked_depth_with: None,
            failures: 0,
            paused_until: None,
            jitter,
            discarded: 0,
            effects: Vec::new(),
        }
    }

    /// Has it allow for a network: it fetches further ahead, and spaces its reports.
    pub fn set_remote(&mut self) {
        self.worker.set_remote();
        self.report_delay.get_or_insert_with(|| Box::new(ReportDelay::new(false)));
    }

    /// Has it report its outcomes only now and then, which suits a queue that nobody else reads.
    pub fn delay_reports(&mut self) {
        self.report_delay = Some(Box::new(ReportDelay::new(true)));
    }

    pub fn queue(&self) -> &QueueName {
        &self.consumer.queue
    }

    pub fn phase(&self) -> Phase {
        self.phase
    }

    /// An error if it ended unasked.
    pub fn result(&self) -> Result<()> {
        self.result.clone()
    }

    /// The same, but only if it had started. A private stream is its reader's business alone.
    pub(crate) fn failure(&self) -> Option<Error> {
        let is_private_stream = self.queue().is_private() && !self.has_handler;
        self.result().err().filter(|_| self.session.is_some() && !is_private_stream)
    }

    /// Whether it has nothing to run, to retry or to report.
    pub fn is_resting(&self) -> bool {
        self.worker.is_resting()
    }

    pub fn discarded(&self) -> u64 {
        self.discarded
    }

    pub fn take_effects(&mut self) -> Vec<Effect> {
        std::mem::take(&mut self.effects)
    }

    /// Asks it to end.
    pub fn stop(&mut self, how: Stop) {
        let how = if self.queue().is_private() { how } else { Stop::Now };
        self.stop = self.stop.max(Some(how));
        if how == Stop::Now {
            self.worker.close();
        }
    }

    /// Notes that the consumer may have news.
    pub fn ready(&mut self) {
        self.window = None;
    }

    pub fn next(&mut self, now: Instant, status: &Status) -> SubscriberStep {
        if let Some(cause) = status.closure() {
            self.give_up(cause.clone());
        }
        if let Some(until) = self.paused_until.filter(|&until| until > now) {
            return SubscriberStep::Wait(Some(until));
        }
        match (self.task, status.connected()) {
            (Task::Nothing, _) if self.worker.running() == 0 => SubscriberStep::Stop,
            (Task::Nothing, _) | (_, None) => SubscriberStep::Wait(None),
            (Task::DeleteQueue, _) => SubscriberStep::Call(Call::Delete(self.queue().clone())),
            (_, Some(connected)) if self.attached_on == Some(connected.number) => {
                let deadline = self.worker.advance(now);
                let call = self.next_when_attached(now, connected);
                let report_at = self.report_delay.as_ref().and_then(|it| it.until());
                let deadline = deadline.into_iter().chain(report_at).min();
                call.map_or(SubscriberStep::Listen(deadline), SubscriberStep::Call)
            }
            (_, Some(connected)) => match self.next_to_attach(connected) {
                Ok(call) => SubscriberStep::Call(call),
                Err(cause) => {
                    self.fail(cause, true);
                    self.next(now, status)
                }
            },
        }
    }

    fn next_to_attach(&mut self, connected: &Connected) -> Result<Call> {
        connected.capabilities.allow(self.consumer.needs())?;
        connected.capabilities.allow(self.undeclared.iter().flat_map(Declaration::needs))?;
        if let Some(declaration) = self.undeclared.first() {
            return Ok(Call::Declare(Box::new(declaration.clone())));
        }
        let mut consumer = Box::new(self.consumer.clone());
        if self.session == Some(connected.session) {
            consumer.resume =
                Some(self.worker.held().chain(self.unconfirmed.outcomes.tags()).collect());
        } else if let Some(refusal) = self.session.and(connected.refused.get(self.queue())) {
            return Err(refusal.clone());
        } else {
            self.disown(false);
            self.worker.accept_terms(Terms::default())?;
        }
        Ok(Call::Attach(consumer))
    }

    fn next_when_attached(&mut self, now: Instant, connected: &Connected) -> Option<Call> {
        if self.stop.is_some() && self.queue().is_private() && !self.is_unbound {
            let spec = QueueSpec { catch_unrouted: Some(false), ..QueueSpec::default() };
            let unbinding =
                Declaration { exact: true, ..Declaration::new(self.queue().clone(), spec) };
            return Some(Call::Declare(Box::new(unbinding)));
        }
        if !self.is_report_delayed(now) {
            self.worker.take_report(&mut self.unconfirmed);
        }
        if let Err(cause) = connected
            .capabilities
            .allow(Capability::Scheduling.when(!self.unconfirmed.notes.is_empty()))
            && self.keep_deferred(&cause)
        {
            self.worker.take_report(&mut self.unconfirmed);
        }
        if !connected.capabilities.contains(Capability::Abandoning) {
            self.unconfirmed.outcomes.release_instead_of_abandoning();
        }
        let window = self.worker.window();
        let window = self.report_delay.as_mut().map_or(window, |delay| delay.window(window));
        if !self.unconfirmed.outcomes.is_empty() || self.window != Some(window) {
            self.leasing_since = Some(now);
            return Some(Call::Lease(self.unconfirmed.outcomes.clone(), window));
        }
        if self.worker.is_in_doubt() {
            self.leasing_since = Some(now);
            return Some(Call::Confirm(self.queue().clone()));
        }
        let (stop, running) = (self.stop?, self.worker.running_messages());
        match stop {
            _ if self.task == Task::Detach => Some(Call::Detach),
            Stop::Now if self.worker.is_resting() => {
                self.task = Task::Detach;
                Some(Call::Detach)
            }
            Stop::Now => {
                self.advance(Phase::Ending);
                None
            }
            // A stream must end before its reader settles a last, short batch.
            Stop::Drain if self.worker.is_resting() || self.worker.is_starved_stream() => {
                let is_new = self.asked_depth_with.replace(running) != Some(running);
                is_new.then(|| Call::Depth(self.queue().clone()))
            }
            Stop::Drain => None,
        }
    }

    /// Has the messages that the backend cannot defer wait in the worker. Says whether there are any.
    fn keep_deferred(&mut self, cause: &Error) -> bool {
        let has_any = self.worker.keep_deferred(&mut self.unconfirmed);
        if has_any && !std::mem::replace(&mut self.has_kept_deferred, true) {
            self.notify(Notice::CannotDefer { queue: self.queue().clone(), cause: cause.clone() });
        }
        has_any
    }

    /// Takes the result of the call of the last step, which was made on `connected`.
    pub fn answered(
        &mut self,
        now: Instant,
        connected: &Connected,
        call: &Call,
        result: Result<Returned>,
    ) {
        match (call, result) {
            (Call::Delete(_), result) => self.deleted(result),
            (Call::Lease(..), Err(cause)) if cause.kind() == ErrorKind::Unsupported => {
                self.window = None;
                if !self.keep_deferred(&cause) {
                    self.fail(cause, true);
                }
            }
            (_, Err(cause)) => self.call_failed(now, cause),
            (Call::Declare(_), Ok(_)) if self.undeclared.is_empty() => {
                self.is_unbound = true;
                self.advance(Phase::Unsubscribed);
            }
            (Call::Declare(_), Ok(returned)) => {
                self.undeclared = self.undeclared[1..].to_vec();
                if let Returned::Declared { is_partitioned, is_single_active, bounds } = returned {
                    // Each partition has only a share of the window.
                    let (messages, bytes) = if is_partitioned { (0, 0) } else { bounds };
                    self.report_delay.iter_mut().for_each(|it| it.set_bounds(messages, bytes));
                    if let Err(cause) = self.worker.declared(is_partitioned, is_single_active) {
                        self.fail(cause, true);
                    }
                }
            }
            (Call::Attach(_), Ok(_)) => {
                (self.session, self.attached_on) =
                    (Some(connected.session), Some(connected.number));
                self.window = None;
                self.advance(Phase::Consuming);
            }
            (Call::Lease(_, window), Ok(returned)) => self.leased(now, *window, returned),
            (Call::Confirm(_), Ok(_)) => {
                let asked = self.leasing_since.take().unwrap_or(now);
                self.worker.confirm_session_after(asked, now - asked);
            }
            (Call::Depth(_), Ok(Returned::Count(0))) => self.task = Task::Detach,
            (Call::Depth(_), Ok(Returned::Count(depth))) => {
                if self.asked_depth_with == Some(depth as usize) {
                    self.advance(Phase::Ending);
                }
            }
            (Call::Depth(_), Ok(_)) => self.call_failed(now, Error::wrong_answer()),
            (Call::Detach, Ok(_)) => self.end(),
        }
    }

    /// Takes the terms that came with a lease, before its answer.
    pub fn accept_terms(&mut self, terms: Terms) {
        let (queue, name) = (self.queue(), &self.consumer.name);
        if terms.evicted {
            let cause = format!(
                "the consumer {name:?} was evicted from the queue {queue:?}; subscribe again to take part"
            );
            self.leave(Error::new(ErrorKind::Evicted, cause), true);
        } else if let Err(cause) = self.worker.accept_terms(terms) {
            self.leave(cause, false);
        }
    }

    /// Fails, but still detaches, so that the backend can give others its share.
    fn leave(&mut self, cause: Error, is_evicted: bool) {
        if self.result.is_ok() {
            let queue = self.queue().clone();
            self.notify(Notice::Event(Event::SubscriptionFailed { queue, cause: cause.clone() }));
            self.result = Err(cause);
        }
        self.worker.close();
        if is_evicted {
            self.disown(true);
        }
        self.stop = Some(Stop::Now);
        self.advance(Phase::Ending);
    }

    fn disown(&mut self, aborts: bool) {
        self.worker.disown(aborts);
        self.unconfirmed = Report::default();
        if self.worker.running() > 0 {
            self.effects.push(Effect::Aborted);
        }
    }

    fn leased(&mut self, now: Instant, window: Window, returned: Returned) {
        let took = self.leasing_since.take().map(|since| now - since).unwrap_or_default();
        // A lease that told nothing and took no time only collected what the backend had pushed.
        if !self.unconfirmed.outcomes.is_empty() || took > QUICKEST_TRANSFER {
            self.worker.fetched(returned.bytes(), took);
        }
        (self.failures, self.window, self.asked_depth_with) = (0, Some(window), None);
        self.has_leased = true;
        if !self.unconfirmed.outcomes.is_empty() {
            self.reports += 1;
            self.unconfirmed.outcomes.clear();
            self.worker.confirm_session(now - took);
            self.effects.push(Effect::MadeRoom);
        }
        for note in std::mem::take(&mut self.unconfirmed.notes) {
            let Note::Dead(message, failure) = note else { continue };
            let (queue, id, topic) =
                (self.queue().clone(), message.id().clone(), message.topic().clone());
            self.notify(Notice::Event(Event::DeadLetter { queue, id, topic, failure }));
        }
        match returned {
            Returned::Runs(runs) => {
                for mut run in runs {
                    run.history.iter_mut().for_each(|history| history.arrive(now));
                    self.report_delay.iter_mut().for_each(|delay| delay.received(run.bytes()));
                    self.worker.accept(run);
                }
            }
            Returned::Keyed(each) => {
                for (mut delivery, key) in each {
                    delivery.history.iter_mut().for_each(|history| history.arrive(now));
                    let bytes = delivery.message.size();
                    self.report_delay.iter_mut().for_each(|delay| delay.received(bytes));
                    self.worker.accept_keyed(delivery, key);
                }
            }
            Returned::Done | Returned::Declared { .. } | Returned::Count(_) => {}
        }
        self.worker.traded(window);
    }

    fn call_failed(&mut self, now: Instant, cause: Error) {
        let has_started = self.phase > Phase::Starting;
        match cause.kind() {
            // The answer to detaching was lost, and now the consumer is unknown, as it should be.
            ErrorKind::NotFound if self.task == Task::Detach => self.end(),
            ErrorKind::NotFound if has_started => {
                self.effects.push(Effect::QueueGone);
                let queue = self.queue();
                let cause =
                    format!("the queue {queue:?} was deleted; subscribe again to recreate it");
                self.fail(Error::new(ErrorKind::NotFound, cause), true);
            }
            kind if has_started && (cause.is_transient() || kind == ErrorKind::Backend) => {
                self.notify(Notice::CannotConsume { queue: self.queue().clone(), cause });
                self.failures = self.failures.saturating_add(1);
                self.paused_until = Some(now + pause_after(self.failures, &mut self.jitter));
                self.attached_on = None;
            }
            _ => self.fail(cause, true),
        }
    }

    fn fail(&mut self, cause: Error, is_news: bool) {
        if is_news && self.phase > Phase::Starting {
            let (queue, cause) = (self.queue().clone(), cause.clone());
            self.notify(Notice::Event(Event::SubscriptionFailed { queue, cause }));
        }
        self.worker.close();
        self.disown(false);
        self.result = self.result().and(Err(cause));
        self.end();
    }

    /// It has no consumer any more.
    fn end(&mut self) {
        self.advance(Phase::Ending);
        self.task = Task::Nothing;
        if self.queue().is_private() {
            self.effects.push(Effect::QueueGone);
            self.task = Task::DeleteQueue;
        }
    }

    fn deleted(&mut self, result: Result<Returned>) {
        self.task = Task::Nothing;
        let queue = self.queue().clone();
        match result {
            Ok(Returned::Count(discarded @ 1..)) => {
                self.discarded = discarded;
                self.notify(Notice::Discarded { queue, discarded });
            }
            Err(cause) if cause.kind() != ErrorKind::NotFound => {
                self.notify(Notice::CannotDelete { queue, cause });
            }
            _ => {}
        }
    }

    /// Makes no more calls, and fails with `cause` if it still had a consumer.
    fn give_up(&mut self, cause: Error) {
        if matches!(self.task, Task::Consume | Task::Detach) {
            self.fail(cause, false);
        }
        (self.task, self.paused_until) = (Task::Nothing, None);
    }

    /// Its driver is gone: after [`SubscriberStep::Stop`], or else against its will.
    pub fn driver_ended(&mut self) {
        if self.task == Task::Consume && !self.is_resting() {
            self.notify(Notice::CutOff { queue: self.queue().clone() });
        }
        let cause = "the subscription's task ended with its runtime, or panicked";
        self.give_up(Error::new(ErrorKind::Closed, cause));
        self.advance(Phase::Finished);
    }

    fn advance(&mut self, phase: Phase) {
        self.phase = self.phase.max(phase);
    }

    fn notify(&mut self, notice: Notice) {
        self.effects.push(Effect::Notice(notice));
    }
}
