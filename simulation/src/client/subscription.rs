//! Drives one real [`Subscriber`], and runs its handlers.

use std::{borrow::Cow::Owned, sync::Arc, time::Duration};

use anyhow::{Context as _, Result, bail};
use dotroute_chaos::{
    history::{ProcessId, Record, SubscriptionState, Time},
    workload::{Behavior, Queue},
};
use dotroute_core::{
    ErrorKind, Retry,
    internal::{
        Attempt, Call, Connected, Connection, Effect, Ending, Phase, Returned, Stop, Subscriber,
        SubscriberStep, WorkerOptions,
        protocol::{Reply, Request, split_outcomes},
    },
    permanent,
    transport::{Answer, Command, ConsumerSpec, Query, Run, Window, queue_not_found},
};

use super::{
    batches::BatchHandler,
    endpoint::{Context, Endpoint, Inbox, Waiter},
    requests,
};
use crate::{
    plan::{LIVENESS, MILLISECOND},
    queues,
    temporary::{self, Lifetime},
    timed,
    world::World,
};

const SLOW_HANDLER: Time = 50 * MILLISECOND;
const RETRY_PAUSE: Duration = Duration::from_millis(10);

/// What a subscription reads. Its client handles requests and replies.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Source {
    Workload(Queue),
    Timed,
    Requests,
    Replies,
    /// A named queue that gets no messages.
    Temporary(Lifetime),
}

pub(super) struct Subscription {
    process: ProcessId,
    id: u64,
    pub(super) source: Source,
    pub(super) machine: Subscriber,
    is_keyed: bool,
    /// The call that is under way, and the connection that it was made on.
    call: Option<(Call, Arc<Connected>)>,
    /// What `Declared::begin_declaring` returned then.
    called_in: u64,
    /// The window that the hub has.
    window: Option<Window>,
    running: Vec<Handler>,
    /// When it ends, and how.
    timed_handler: Option<(Time, Attempt, Ending)>,
    batches: Option<BatchHandler>,
    /// When it last got deliveries.
    received: Time,
    /// The last state that was written down.
    state: SubscriptionState,
    pub(super) has_ended: bool,
}

struct Handler {
    attempt: Attempt,
    began: Time,
    ends: Time,
}

impl Subscription {
    pub(super) fn new(
        world: &mut World,
        process: ProcessId,
        id: u64,
        source: Source,
    ) -> Result<Self> {
        let queue = if let Source::Workload(queue) = source { Some(queue) } else { None };
        // With one key for all, a keyed subscription must keep the queue's whole order.
        let is_keyed = queue == Some(Queue::Ordered) && world.one_in(3);
        let (declaration, retry) = match source {
            Source::Workload(queue) => (
                queues::declaration(queue, &world.plan)?,
                Retry::attempts(2).backoff(RETRY_PAUSE, RETRY_PAUSE),
            ),
            Source::Timed => (timed::declaration(&world.plan)?, timed::retry()),
            Source::Requests => (requests::declaration()?, Retry::forever()),
            Source::Replies => (requests::inbox(process)?, Retry::attempts(1)),
            Source::Temporary(lifetime) => (
                temporary::declaration(&format!("temporary-{process}-{id}"), lifetime)?,
                Retry::attempts(1),
            ),
        };
        let is_concurrent = queue == Some(Queue::Shared)
            || is_keyed
            || (queue == Some(Queue::Partitioned) && world.one_in(2));
        let is_batched = queue.is_some() && !is_keyed && world.one_in(4);
        let batch = is_batched.then(|| world.rng.u16(1..=16));
        let options = WorkerOptions {
            batch,
            defers_undecodable: None,
            liveness: Duration::from_micros(LIVENESS),
            concurrency: batch.is_none().then_some(if is_concurrent { 4 } else { 1 }),
            prefetch: world.one_in(2).then(|| world.rng.usize(batch.map_or(1, usize::from)..=64)),
            retry: retry.into(),
            keyed: is_keyed,
            shared: !declaration.queue.is_private() && !is_keyed,
        };
        let consumer = ConsumerSpec::new(declaration.queue.clone(), id, process.to_string());
        let mut machine = Subscriber::new(vec![declaration], consumer, options, world.rng.u64(..));
        machine.set_remote();
        if source == Source::Replies || (machine.queue().is_private() && world.one_in(4)) {
            machine.delay_reports();
        }
        let (call, called_in, window, running, has_ended) = Default::default();
        let state = SubscriptionState::Subscribing;
        let mut this = Self {
            process,
            id,
            source,
            machine,
            is_keyed,
            call,
            called_in,
            window,
            running,
            timed_handler: None,
            batches: batch.map(|_| BatchHandler::new()),
            received: 0,
            state,
            has_ended,
        };
        this.enter(world, state);
        Ok(this)
    }

    fn enter(&mut self, world: &mut World, state: SubscriptionState) {
        self.state = state;
        if let Source::Workload(queue @ Queue::Private(..)) = self.source {
            world.record(self.process, Record::Subscription { queue, state });
        }
    }

    pub(super) fn was_evicted(&self) -> bool {
        self.source == Source::Timed
            && self.machine.result().is_err_and(|cause| cause.kind() == ErrorKind::Evicted)
    }

    /// Nobody restores a temporary queue.
    pub(super) fn has_lost_its_queue(&self) -> bool {
        matches!(self.source, Source::Temporary(_))
            && self.machine.result().is_err_and(|cause| cause.kind() == ErrorKind::NotFound)
    }

    pub(super) fn stop(&mut self, world: &mut World) {
        if matches!(self.state, SubscriptionState::Subscribing | SubscriptionState::Subscribed) {
            self.enter(world, SubscriptionState::Unsubscribing);
            self.machine.stop(Stop::Drain);
        }
    }

    /// Takes the machine's steps, and returns its deadline.
    pub(super) fn drive(
        &mut self,
        cx: &mut Context<'_>,
        connection: &mut Connection,
        mut endpoint: Option<&mut Endpoint>,
    ) -> Result<Option<Time>> {
        self.call.take_if(|(_, connected)| !connection.status().is_on(connected.number));
        let mut deadline = None;
        self.run_handlers(cx.world)?;
        while self.call.is_none() && !self.has_ended {
            let status = connection.status();
            let inbox = endpoint.as_ref().and_then(|endpoint| endpoint.inboxes.get(&self.id));
            let has_news = inbox.is_some_and(Inbox::has_news);
            match (self.machine.next(cx.world.instant(), status), &mut endpoint) {
                (SubscriberStep::Call(call), Some(endpoint)) => {
                    let connected = status.connected().context("a call without a connection")?;
                    let is_collecting = has_news
                        && matches!(&call, Call::Lease(outcomes, window)
                            if outcomes.to_vec().is_empty() && self.window == Some(*window));
                    let request = self.request(&call);
                    self.call = Some((call, Arc::clone(connected)));
                    self.called_in = connection.declared.begin_declaring();
                    if is_collecting {
                        self.answered(cx.world, connection, endpoint, Ok(Reply::Done))?;
                        self.run_handlers(cx.world)?;
                    } else {
                        endpoint.call(cx, Waiter::Subscription(self.id), request);
                    }
                }
                (SubscriberStep::Listen(_), _) if has_news => self.machine.ready(),
                (SubscriberStep::Listen(until) | SubscriberStep::Wait(until), _) => {
                    deadline = until;
                    break;
                }
                (SubscriberStep::Stop, _) => {
                    let is_expected = self.was_evicted() || self.has_lost_its_queue();
                    self.machine
                        .result()
                        .or_else(|cause| if is_expected { Ok(()) } else { Err(cause) })
                        .with_context(|| format!("{} ended", self.machine.queue()))?;
                    self.enter(cx.world, SubscriptionState::Finished);
                    self.has_ended = true;
                }
                (step, None) => bail!("a subscriber cannot {step:?} without a connection"),
            }
        }
        self.pass_on_effects(connection);
        let deadlines = deadline.into_iter().chain(
            self.machine
                .next_due()
                .filter(|_| self.batches.as_ref().is_none_or(BatchHandler::is_gathering)),
        );
        let ends = self
            .running
            .iter()
            .map(|handler| handler.ends)
            .chain(self.timed_handler.as_ref().map(|it| it.0))
            .chain(self.batches.as_ref().and_then(BatchHandler::deadline));
        Ok(deadlines.map(|deadline| cx.world.time_of(deadline)).chain(ends).min())
    }

    fn pass_on_effects(&mut self, connection: &mut Connection) {
        if self.machine.take_effects().iter().any(|effect| matches!(effect, Effect::QueueGone)) {
            connection.declared.forget(self.machine.queue());
        }
    }

    fn request(&self, call: &Call) -> Request<'static> {
        match call {
            Call::Declare(declaration) => Request::Declare(Owned(*declaration.clone())),
            Call::Attach(spec) => Request::Consume(Owned(*spec.clone())),
            Call::Lease(outcomes, window) => Request::Trade {
                consumer: self.id,
                outcomes: split_outcomes(outcomes, true).concat(),
                window: *window,
            },
            Call::Depth(queue) | Call::Confirm(queue) => {
                Request::Inspect(Owned(Query::Depth(vec![queue.clone()])))
            }
            Call::Detach => Request::Close { consumer: self.id },
            Call::Delete(queue) => Request::Manage(Owned(Command::Delete(queue.clone()))),
        }
    }

    pub(super) fn answered(
        &mut self,
        world: &mut World,
        connection: &mut Connection,
        endpoint: &mut Endpoint,
        answer: dotroute_core::Result<Reply>,
    ) -> Result<()> {
        let (call, connected) = self.call.take().context("an answer to no call")?;
        let result = answer.and_then(|reply| match (&call, reply) {
            (Call::Declare(declaration), Reply::Declared(spec)) => {
                let declared = Returned::declared(&spec);
                connection.declared.remember(declaration.queue.clone(), spec, self.called_in);
                Ok(declared)
            }
            (Call::Attach(_), _) => {
                self.window = None;
                endpoint.inboxes.insert(self.id, Inbox::default());
                Ok(Returned::Done)
            }
            (Call::Lease(_, window), _) => {
                (self.window, self.received) = (Some(*window), world.now);
                self.collect(endpoint.inboxes.entry(self.id).or_default())
            }
            (_, Reply::Answer(Answer::Depth(count)) | Reply::Count(count)) => {
                Ok(Returned::Count(count))
            }
            _ => Ok(Returned::Done),
        });
        self.machine.answered(world.instant(), &connected, &call, result);
        match (self.state, self.machine.phase()) {
            (SubscriptionState::Subscribing, Phase::Consuming) => {
                self.enter(world, SubscriptionState::Subscribed);
                if self.source == Source::Temporary(Lifetime::AutoDelete) {
                    world.auto_deleted.note_subscribed(self.machine.queue());
                }
            }
            (SubscriptionState::Unsubscribing, phase) if phase >= Phase::Unsubscribed => {
                self.enter(world, SubscriptionState::Unsubscribed);
            }
            _ => {}
        }
        Ok(())
    }

    fn collect(&mut self, inbox: &mut Inbox) -> dotroute_core::Result<Returned> {
        if inbox.is_gone {
            return Err(queue_not_found(self.machine.queue()));
        }
        inbox.terms.take().into_iter().for_each(|terms| self.machine.accept_terms(terms));
        let deliveries = inbox.deliveries.drain(..);
        Ok(if self.is_keyed {
            Returned::Keyed(deliveries.map(|delivery| (delivery, Ok(0))).collect())
        } else {
            Returned::Runs(Run::group(deliveries))
        })
    }

    /// Ends the handlers whose time has come, and starts all that may.
    fn run_handlers(&mut self, world: &mut World) -> Result<()> {
        let queue = match self.source {
            Source::Workload(queue) => queue,
            Source::Timed => return self.run_timed_handlers(world),
            Source::Requests | Source::Replies | Source::Temporary(_) => return Ok(()),
        };
        if let Some(batches) = &mut self.batches {
            return batches.run(&mut self.machine, world, self.process, queue);
        }
        loop {
            if let Some(place) =
                self.running.iter().position(|it| self.machine.is_aborted(&it.attempt))
            {
                self.machine.finish(
                    world.instant(),
                    self.running.remove(place).attempt,
                    Ending::Done,
                    None,
                );
            } else if let Some(place) = self.running.iter().position(|it| it.ends <= world.now) {
                let handler = self.running.remove(place);
                self.finish(world, queue, handler)?;
            } else if let Some(mut attempt) = self.machine.start(world.instant()) {
                let (mut began, mut key) =
                    (world.unique_time(), queues::key_of(attempt.message())?);
                while key.behavior() == Behavior::Plain
                    && self.machine.may_go_on()
                    && attempt.pass()
                {
                    let deliveries = attempt.deliveries();
                    world.record(self.process, Record::Handled { queue, key, deliveries, began });
                    (began, key) = (world.unique_time(), queues::key_of(attempt.message())?);
                }
                let mut ends = began;
                if key.behavior() == Behavior::Slow {
                    self.machine.narrow(&mut attempt);
                    ends += SLOW_HANDLER;
                }
                self.running.push(Handler { attempt, began, ends });
            } else {
                return Ok(());
            }
        }
    }

    /// The same with one handler at a time, each of them slow, so that messages expire behind it.
    fn run_timed_handlers(&mut self, world: &mut World) -> Result<()> {
        if let Some((_, attempt, ending)) =
            self.timed_handler.take_if(|(ends, ..)| *ends <= world.now)
        {
            self.machine.finish(
                world.instant(),
                attempt,
                ending,
                Some(Duration::from_micros(SLOW_HANDLER)),
            );
        }
        if let Some(mut attempt) = self.machine.start(world.instant()) {
            self.machine.narrow(&mut attempt);
            let ending = world.ledger.handle((self.received, world.now), &attempt)?;
            self.timed_handler = Some((world.now + SLOW_HANDLER, attempt, ending));
        }
        Ok(())
    }

    fn finish(
        &mut self,
        world: &mut World,
        queue: Queue,
        Handler { attempt, began, .. }: Handler,
    ) -> Result<()> {
        let key = queues::key_of(attempt.message())?;
        let ending = match key.behavior() {
            Behavior::FailsOnce if attempt.number() == 1 => Ending::Failed("not yet".into()),
            // As a stream's reader does when it panics.
            _ if queue == Queue::Narrow && world.one_in(50) => Ending::Abandoned,
            _ if queue == Queue::Narrow && world.one_in(50) => Ending::Requeued,
            behavior => {
                let deliveries = attempt.deliveries();
                world.record(self.process, Record::Handled { queue, key, deliveries, began });
                let is_poison = behavior == Behavior::Poison && !queue.is_private();
                if is_poison { Ending::Failed(permanent("poison").into()) } else { Ending::Done }
            }
        };
        if world.one_in(200) {
            self.machine.set_prefetch(world.rng.usize(1..=64));
        }
        let elapsed = Duration::from_micros(world.now - began);
        self.machine.finish(world.instant(), attempt, ending, Some(elapsed));
        Ok(())
    }
}
