//! Drives the real [`Connection`] over one endpoint after another.

use std::{borrow::Cow, time::Instant};

use anyhow::{Result, bail, ensure};
use dotroute_chaos::history::{BusEvent, ProcessId, Record, Time};
use dotroute_core::{
    Error, Event,
    internal::{
        Connection, ConnectionStep, Notice, RestoreCall,
        protocol::{Hello, Reply, Request, Welcome},
    },
    transport::{Command, Reconnection, Settings},
};

use super::endpoint::{Context, Endpoint, Waiter, disconnected};
use crate::plan::{LIVENESS, MILLISECOND, TIMEOUT};

/// How long a client that was never connected waits for a welcome, or after a refusal.
const FIRST_ATTEMPT: Time = 300 * MILLISECOND;

pub(super) struct Connecting {
    process: ProcessId,
    settings: Settings,
    hello: Hello,
    pub(super) endpoint: Option<Endpoint>,
    /// `None` until the first welcome.
    pub(super) machine: Option<Connection>,
    /// With when the hub that gave it was dialled.
    last_welcome: Option<(Welcome, Time)>,
    dialled: Time,
    /// The call that the machine waits for, and its deadline.
    call: Option<(Pending, Instant)>,
    next_first_attempt: Time,
    /// When it last found that the hub had forgotten its session.
    pub(super) forgotten: Option<Time>,
}

enum Pending {
    Reconnect,
    /// How many calls were made, and the answers so far.
    Restore(usize, Vec<dotroute_core::Result<()>>),
}

impl Connecting {
    pub(super) fn new(cx: &mut Context<'_>, process: ProcessId) -> Result<Self> {
        let settings = Settings::default()
            .with("liveness", &format!("{LIVENESS}us"))?
            .with("timeout", &format!("{TIMEOUT:?}"))?;
        let mut hello = Hello::new(process.to_string(), &settings);
        if cx.world.choose_old() {
            (hello.capabilities, hello.seen) = Default::default();
        }
        let (endpoint, machine, last_welcome, call, next_first_attempt) = Default::default();
        Ok(Self {
            process,
            settings,
            hello,
            endpoint,
            machine,
            last_welcome,
            dialled: 0,
            call,
            next_first_attempt,
            forgotten: None,
        })
    }

    pub(super) fn is_up(&self) -> bool {
        self.machine.as_ref().is_some_and(|machine| machine.status().connected().is_some())
    }

    pub(super) fn hang_up(&mut self, cx: &mut Context<'_>) {
        if let Some(endpoint) = self.endpoint.take() {
            endpoint.close(cx);
        }
    }

    fn dial(&mut self, cx: &mut Context<'_>) {
        self.hang_up(cx);
        self.dialled = cx.world.now;
        self.endpoint = Some(Endpoint::dial(cx, self.process, &self.hello));
    }

    pub(super) fn welcomed(&mut self, cx: &mut Context<'_>, welcome: Welcome) -> Result<()> {
        let (now, capabilities) = (cx.world.instant(), welcome.capabilities);
        self.call = None;
        match self.machine.as_mut().zip(self.last_welcome.as_ref()) {
            Some((machine, (last, then))) => {
                let found = welcome.since(last);
                let may_be_lost = self.hello.seen.is_none() || cx.world.wiped >= *then;
                ensure!(
                    found != Reconnection::StateLost || may_be_lost,
                    "a restart passed for lost state"
                );
                if found != Reconnection::Resumed {
                    self.forgotten = Some(cx.world.now);
                }
                machine.reconnected(now, Ok((found, capabilities)));
            }
            None => {
                let seed = cx.world.rng.u64(..);
                self.machine = Some(Connection::new(now, &self.settings, capabilities, seed));
                cx.world.record(self.process, Record::Event(BusEvent::Connected));
            }
        }
        self.hello.seen.iter_mut().for_each(|seen| seen.epoch.clone_from(&welcome.epoch));
        self.note_commit(welcome.commit);
        self.last_welcome = Some((welcome, self.dialled));
        Ok(())
    }

    pub(super) fn note_commit(&mut self, number: u64) {
        self.hello.seen.iter_mut().for_each(|seen| seen.commit = number);
    }

    pub(super) fn restored(&mut self, now: Instant, answer: dotroute_core::Result<Reply>) {
        if let (Some(machine), Some((Pending::Restore(calls, answers), _))) =
            (&mut self.machine, &mut self.call)
        {
            answers.push(answer.map(drop));
            if answers.len() == *calls {
                machine.restored(now, std::mem::take(answers));
                self.call = None;
            }
        }
    }

    pub(super) fn lost(&mut self, cx: &mut Context<'_>, cause: Error) {
        self.hang_up(cx);
        let now = cx.world.instant();
        match self.machine.as_mut().zip(self.call.take()) {
            Some((machine, (Pending::Reconnect, _))) => machine.reconnected(now, Err(cause)),
            Some((machine, (Pending::Restore(..), _))) => machine.restored(now, vec![Err(cause)]),
            None => {}
        }
    }

    /// Takes the machine's steps, and returns its deadline.
    pub(super) fn drive(&mut self, cx: &mut Context<'_>) -> Result<Option<Time>> {
        if self.endpoint.as_mut().is_some_and(|endpoint| !endpoint.keep_alive(cx)) {
            self.lost(cx, disconnected("the hub was silent"));
        }
        let deadline = match self.machine.take() {
            Some(mut machine) => {
                let deadline = self.take_steps(cx, &mut machine);
                self.machine
                    .insert(machine)
                    .take_notices()
                    .into_iter()
                    .try_for_each(|it| record(cx, self.process, it))?;
                deadline.map(|deadline| cx.world.time_of(deadline))
            }
            None => {
                if cx.world.now >= self.next_first_attempt {
                    self.next_first_attempt = cx.world.now + FIRST_ATTEMPT;
                    self.dial(cx);
                }
                Some(self.next_first_attempt)
            }
        };
        Ok(deadline.into_iter().chain(self.endpoint.as_ref().map(|it| it.next_heartbeat)).min())
    }

    fn take_steps(&mut self, cx: &mut Context<'_>, machine: &mut Connection) -> Option<Instant> {
        let now = cx.world.instant();
        loop {
            match self.call {
                Some((_, deadline)) if deadline > now => return Some(deadline),
                Some(_) => {
                    self.call = None;
                    self.hang_up(cx);
                    machine.timed_out(now);
                }
                None => {}
            }
            match (machine.next(now), &mut self.endpoint) {
                (ConnectionStep::Watch(_), Some(_)) | (ConnectionStep::Stop, _) => return None,
                (ConnectionStep::Watch(number), None) => {
                    machine.lost(now, number, disconnected("it ended"))
                }
                (ConnectionStep::Sleep(until), _) => return Some(until),
                (ConnectionStep::Reconnect { deadline }, _) => {
                    self.dial(cx);
                    self.call = Some((Pending::Reconnect, deadline));
                }
                (ConnectionStep::Restore { calls, deadline }, Some(endpoint)) => {
                    self.call = Some((Pending::Restore(calls.len(), Vec::new()), deadline));
                    for call in calls {
                        let request = match call {
                            RestoreCall::Declare(it) => Request::Declare(Cow::Owned(*it)),
                            RestoreCall::Hold(on) => {
                                Request::Manage(Cow::Owned(Command::Restoring(on)))
                            }
                        };
                        endpoint.call(cx, Waiter::Connection, request);
                    }
                }
                (ConnectionStep::Restore { .. }, None) => {
                    machine.restored(now, vec![Err(disconnected("it ended"))])
                }
            }
        }
    }
}

fn record(cx: &mut Context<'_>, process: ProcessId, notice: Notice) -> Result<()> {
    let event = match notice {
        Notice::Event(Event::Disconnected { .. }) => BusEvent::Disconnected,
        Notice::Event(Event::Reconnected { .. }) => BusEvent::Reconnected,
        Notice::Event(Event::Lapsed { .. }) => BusEvent::Lapsed,
        Notice::Event(Event::StateLost { .. }) => BusEvent::StateLost,
        Notice::CannotReconnect { .. } => return Ok(()),
        other => bail!("the connection said {other:?}"),
    };
    cx.world.record(process, Record::Event(event));
    Ok(())
}
