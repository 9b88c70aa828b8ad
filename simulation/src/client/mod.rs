//! A publisher or a consumer: core's machines, with drivers that need no runtime.

mod batches;
mod connecting;
mod endpoint;
mod following;
mod publishing;
mod requests;
mod subscription;
mod timing;

use std::{borrow::Cow, collections::BTreeMap};

use anyhow::{Context as _, Result, bail, ensure};
use connecting::Connecting;
use dotroute_chaos::{
    history::{ProcessId, SECOND, Time},
    workload::Queue,
};
use dotroute_core::{
    Declaration, QueueName, QueueSpec,
    internal::protocol::{Reply, Request},
    transport::Capability,
};
pub(crate) use endpoint::Context;
use endpoint::{News, Waiter};
use following::Following;
use publishing::{Publishing, Sender};
use requests::{Asking, Replying};
use subscription::{Source, Subscription};
use timing::Timed;

use crate::{
    plan::{FAULTY_TIME, RECOVERY_TIME},
    queues,
    temporary::Lifetime,
    timed,
    world::{Event, SocketId, ToClient, World},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    Publisher,
    Consumer,
}

pub(crate) struct Client {
    process: ProcessId,
    pub(crate) role: Role,
    pub(crate) started: Time,
    connecting: Connecting,
    /// What a publisher declares before it begins, so that it can restore them.
    undeclared: Vec<Declaration>,
    /// The connection on which the last of those is being declared.
    declaring_on: Option<u64>,
    following: Following,
    publishing: Publishing,
    timed: Option<Timed>,
    asking: Asking,
    replying: Replying,
    subscriptions: BTreeMap<u64, Subscription>,
    last_subscription: u64,
    /// The subscription that comes and goes, when it last came, and when it next does either.
    temporary: Option<u64>,
    temporary_since: Time,
    next_churn: Time,
    pub(crate) is_stopping: bool,
    /// The earliest of its timers.
    wakes_at: Option<Time>,
}

impl Client {
    pub(crate) fn start(cx: &mut Context<'_>, process: ProcessId, role: Role) -> Result<Self> {
        let mut client = Self {
            process,
            role,
            started: cx.world.now,
            connecting: Connecting::new(cx, process)?,
            undeclared: Vec::new(),
            declaring_on: None,
            following: Following::default(),
            publishing: Publishing::new(cx.world, process),
            timed: None,
            asking: Asking::default(),
            replying: Replying::default(),
            subscriptions: BTreeMap::new(),
            last_subscription: 0,
            temporary: None,
            temporary_since: 0,
            next_churn: cx.world.now,
            is_stopping: false,
            wakes_at: None,
        };
        let plan = cx.world.plan;
        if role == Role::Consumer {
            for queue in queues::named(&plan).chain([Queue::Private(process, 0)]) {
                client.subscribe(cx.world, Source::Workload(queue))?;
            }
            if plan.is_timed {
                client.subscribe(cx.world, Source::Timed)?;
                client.subscribe(cx.world, Source::Requests)?;
            }
        } else {
            client.undeclared = queues::named(&plan)
                .map(|it| queues::declaration(it, &plan))
                .collect::<Result<_>>()?;
            if plan.is_timed {
                client.undeclared.push(timed::declaration(&plan)?);
                client.timed = Some(Timed::new(cx.world)?);
                client.subscribe(cx.world, Source::Replies)?;
            }
        }
        client.drive(cx)?;
        Ok(client)
    }

    pub(crate) fn is_connected(&self) -> bool {
        self.connecting.is_up()
    }

    pub(crate) fn has_socket(&self) -> bool {
        self.connecting.endpoint.is_some()
    }

    pub(crate) fn is_flushed(&self) -> bool {
        self.publishing.is_flushed() && self.asking.is_done()
    }

    /// What it would restore a queue as, if it can follow what others do to that.
    pub(crate) fn followed(&self, queue: &QueueName) -> Option<QueueSpec> {
        self.connecting.machine.as_ref().filter(|_| self.following.is_possible)?.declared.get(queue)
    }

    fn subscribe(&mut self, world: &mut World, source: Source) -> Result<u64> {
        self.last_subscription += 1;
        let id = self.last_subscription;
        self.subscriptions.insert(id, Subscription::new(world, self.process, id, source)?);
        Ok(id)
    }

    /// Begins an orderly shutdown.
    pub(crate) fn stop(&mut self, cx: &mut Context<'_>) -> Result<()> {
        self.is_stopping = true;
        self.subscriptions.values_mut().for_each(|subscription| subscription.stop(cx.world));
        self.drive(cx)
    }

    pub(crate) fn has_stopped(&self) -> bool {
        self.is_stopping && self.subscriptions.is_empty() && self.is_flushed()
    }

    /// Ends the process, which says goodbye only if it has stopped in order.
    pub(crate) fn exit(mut self, cx: &mut Context<'_>) {
        if let Some(endpoint) = self.connecting.endpoint.as_ref().filter(|_| self.has_stopped()) {
            endpoint.tell(cx, Request::Goodbye);
        }
        self.connecting.hang_up(cx);
    }

    pub(crate) fn wake(&mut self, cx: &mut Context<'_>) -> Result<()> {
        match self.wakes_at.take_if(|&mut time| time <= cx.world.now) {
            Some(_) => self.drive(cx),
            None => Ok(()),
        }
    }

    pub(crate) fn receive(
        &mut self,
        cx: &mut Context<'_>,
        socket: SocketId,
        frame: ToClient,
    ) -> Result<()> {
        let is_heartbeat =
            matches!(&frame, ToClient::Reply(_, it) if matches!(**it, Reply::Heartbeat));
        match self.connecting.endpoint.as_mut().and_then(|it| it.receive(socket, frame)) {
            Some(News::Welcome(welcome)) => {
                self.following.is_possible = welcome.capabilities.contains(Capability::Restoring);
                self.connecting.welcomed(cx, welcome)?;
            }
            Some(News::Commit(number)) => self.connecting.note_commit(number),
            Some(News::QueuesChanged) => {
                self.connecting.machine.iter_mut().for_each(|it| it.declared.note_change());
            }
            Some(News::Lost(cause)) => self.connecting.lost(cx, cause),
            Some(News::Answer(waiter, answer)) => self.answered(cx.world, waiter, answer)?,
            None if is_heartbeat => return Ok(()),
            None => {}
        }
        self.drive(cx)
    }

    fn answered(
        &mut self,
        world: &mut World,
        waiter: Waiter,
        answer: dotroute_core::Result<Reply>,
    ) -> Result<()> {
        let Connecting { machine: Some(connection), endpoint: Some(endpoint), .. } =
            &mut self.connecting
        else {
            bail!("an answer came without a connection");
        };
        match waiter {
            Waiter::Connection => self.connecting.restored(world.instant(), answer),
            Waiter::Batch(sequence) => self.publishing.answered(world, sequence, answer),
            Waiter::Subscription(id) => {
                let subscription =
                    self.subscriptions.get_mut(&id).context("no such subscription")?;
                subscription.answered(world, connection, endpoint, answer)?;
            }
            Waiter::Recurrence => {
                self.timed.as_mut().context("nothing recurs")?.answered(world, answer.map(drop))
            }
            Waiter::Nobody => {}
            Waiter::Refresh => self.following.answered(connection, answer?)?,
            Waiter::Declaration(began) => {
                let (Some(declaration), Reply::Declared(spec)) = (self.undeclared.pop(), answer?)
                else {
                    bail!("a declaration had the wrong answer");
                };
                connection.declared.remember(declaration.queue, spec, began);
                self.declaring_on = None;
            }
        }
        Ok(())
    }

    /// Lets every machine take its steps, and sets a timer for the first deadline.
    fn drive(&mut self, cx: &mut Context<'_>) -> Result<()> {
        let connecting = self.connecting.drive(cx)?;
        let is_working = !self.is_stopping && cx.world.now < FAULTY_TIME + RECOVERY_TIME;
        let work = match self.role {
            Role::Publisher if is_working && self.undeclared.is_empty() => {
                Some(self.publishing.publish(cx.world)?)
            }
            Role::Consumer if is_working => Some(self.churn(cx.world)?),
            _ => None,
        };
        let mut first = connecting.into_iter().chain(work).min();
        let mut note = |deadline| first = first.into_iter().chain(deadline).min();
        if let Connecting { machine: Some(connection), endpoint, .. } = &mut self.connecting {
            if let Some((connected, endpoint)) =
                connection.status().connected().zip(endpoint.as_mut())
                && let Some(declaration) = self.undeclared.last()
                && self.declaring_on.replace(connected.number) != Some(connected.number)
            {
                let declaration = Cow::Owned(declaration.clone());
                let waiter = Waiter::Declaration(connection.declared.begin_declaring());
                endpoint.call(cx, waiter, Request::Declare(declaration));
            }
            if let Some(endpoint) = endpoint {
                self.following.drive(cx, connection, endpoint)?;
            }
        }
        let is_ticking = is_working && self.undeclared.is_empty();
        loop {
            note(self.drive_messages(cx, is_ticking)?);
            if !self.pass_on_answers(cx.world)? {
                break;
            }
        }
        let ended = Vec::from_iter(
            self.subscriptions.extract_if(.., |_, subscription| subscription.has_ended),
        );
        ensure!(
            self.connecting.forgotten >= Some(self.temporary_since)
                || !ended.iter().any(|(_, subscription)| subscription.has_lost_its_queue()),
            "a temporary queue went while its session lived"
        );
        if ended.iter().any(|(_, subscription)| subscription.was_evicted()) && !self.is_stopping {
            self.subscribe(cx.world, Source::Timed)?;
            first = Some(cx.world.now);
        }
        if let Some(time) = first.filter(|&time| self.wakes_at.is_none_or(|set| time < set)) {
            self.wakes_at = Some(time);
            cx.world.schedule(time, Event::Wake(self.process));
        }
        Ok(())
    }

    /// Drives all that consumes or publishes, and returns the first deadline.
    fn drive_messages(&mut self, cx: &mut Context<'_>, is_ticking: bool) -> Result<Option<Time>> {
        let Connecting { machine: Some(connection), endpoint, .. } = &mut self.connecting else {
            return Ok(None);
        };
        let (publishing, mut deadlines) = (&mut self.publishing, Vec::new());
        for subscription in self.subscriptions.values_mut() {
            deadlines.push(subscription.drive(cx, connection, endpoint.as_mut())?);
            let machine = &mut subscription.machine;
            match subscription.source {
                Source::Requests => self.replying.drive(cx.world, machine, publishing)?,
                Source::Replies => {
                    deadlines.push(self.asking.drive(cx.world, machine, publishing)?)
                }
                _ => continue,
            }
            deadlines.push(subscription.drive(cx, connection, endpoint.as_mut())?);
        }
        let status = connection.status();
        if let Some(timed) = self.timed.as_mut().filter(|_| is_ticking) {
            deadlines.push(Some(timed.drive(cx, status, endpoint.as_mut(), publishing)?));
        }
        deadlines.push(publishing.drive(cx, status, endpoint.as_mut())?);
        Ok(deadlines.into_iter().flatten().min())
    }

    /// Says whether there were any.
    fn pass_on_answers(&mut self, world: &mut World) -> Result<bool> {
        let answers = std::mem::take(&mut self.publishing.answers);
        let has_any = !answers.is_empty();
        for (sender, answer) in answers {
            match sender {
                Sender::Request(id, _) => self.asking.published(world, &id, answer)?,
                Sender::Reply => {
                    let mut all = self.subscriptions.values_mut();
                    let requests = all.find(|it| it.source == Source::Requests);
                    let requests = &mut requests.context("nobody replies")?.machine;
                    self.replying.published(world, requests, answer)?;
                }
                _ => {
                    self.timed.as_mut().context("nothing recurs")?.answered(world, answer.map(drop))
                }
            }
        }
        Ok(has_any)
    }

    /// Makes or ends the temporary subscription if that is due, and returns when it next is.
    fn churn(&mut self, world: &mut World) -> Result<Time> {
        if world.now >= self.next_churn {
            self.next_churn = world.within(3 * SECOND);
            match self.temporary.and_then(|id| self.subscriptions.get_mut(&id)) {
                Some(subscription) => subscription.stop(world),
                None => {
                    let private = Queue::Private(self.process, self.last_subscription as u32);
                    let source = match world.rng.u8(..4) {
                        0 if world.plan.is_timed => Source::Temporary(Lifetime::Exclusive),
                        1 if world.plan.is_timed => Source::Temporary(Lifetime::AutoDelete),
                        _ => Source::Workload(private),
                    };
                    self.temporary = Some(self.subscribe(world, source)?);
                    self.temporary_since = world.now;
                }
            }
        }
        Ok(self.next_churn)
    }
}
