//! Runs a subscription's batch handler, which writes all of a batch or nothing.

use std::time::Duration;

use anyhow::Result;
use dotroute_chaos::{
    history::{ProcessId, Record, Time},
    workload::{Behavior, Queue},
};
use dotroute_core::{
    HandlerResult,
    internal::{Attempt, Gathered, Subscriber},
    permanent,
};

use crate::{plan::MILLISECOND, queues, world::World};

const WAIT: Time = 5 * MILLISECOND;
const WORK: Time = 10 * MILLISECOND;

pub(super) struct BatchHandler {
    state: State,
    batch: Vec<Attempt>,
    parts: Vec<Vec<Attempt>>,
}

enum State {
    Gathering {
        until: Option<Time>,
    },
    /// For its session to be confirmed.
    Waiting,
    /// With a time for each message, since the checker orders them by that.
    Running {
        began: Vec<Time>,
        until: Time,
    },
}

impl BatchHandler {
    pub(super) fn new() -> Self {
        Self { state: State::Gathering { until: None }, batch: Vec::new(), parts: Vec::new() }
    }

    pub(super) fn is_gathering(&self) -> bool {
        matches!(self.state, State::Gathering { .. })
    }

    pub(super) fn deadline(&self) -> Option<Time> {
        match self.state {
            State::Gathering { until } => until,
            State::Waiting => None,
            State::Running { until, .. } => Some(until),
        }
    }

    pub(super) fn run(
        &mut self,
        machine: &mut Subscriber,
        world: &mut World,
        process: ProcessId,
        queue: Queue,
    ) -> Result<()> {
        loop {
            match &mut self.state {
                State::Gathering { until } => {
                    let gathered = machine.gather(world.instant(), &mut self.batch);
                    *until =
                        (gathered == Gathered::Part).then(|| until.unwrap_or(world.now + WAIT));
                    if gathered != Gathered::All && until.is_none_or(|until| world.now < until) {
                        return Ok(());
                    }
                }
                State::Waiting => {}
                State::Running { began, until } => {
                    let result = if self.batch.iter().any(|it| machine.is_aborted(it)) {
                        Err("aborted".into())
                    } else if *until <= world.now {
                        write(&self.batch, began, world, process, queue)?
                    } else {
                        return Ok(());
                    };
                    let (batch, elapsed) =
                        (std::mem::take(&mut self.batch), Duration::from_micros(WORK));
                    machine.finish_batch(world.instant(), batch, result, elapsed, &mut self.parts);
                }
            }
            self.state = self.begin(machine, world);
            if matches!(self.state, State::Waiting) {
                return Ok(());
            }
        }
    }

    /// Starts on the batch that has gathered, or on the next part of one.
    fn begin(&mut self, machine: &mut Subscriber, world: &mut World) -> State {
        while machine.may_start_batch(world.instant(), &mut self.batch) {
            if !self.batch.is_empty() {
                let began =
                    self.batch.iter().flat_map(Attempt::messages).map(|_| world.unique_time());
                return State::Running { began: began.collect(), until: world.now + WORK };
            }
            let Some(part) = self.parts.pop() else { return State::Gathering { until: None } };
            self.batch = part;
        }
        State::Waiting
    }
}

/// Poison counts as handled only when it is alone, which is when it becomes a dead letter.
fn write(
    batch: &[Attempt],
    began: &[Time],
    world: &mut World,
    process: ProcessId,
    queue: Queue,
) -> Result<HandlerResult> {
    let members = batch
        .iter()
        .flat_map(|it| it.messages().map(move |message| Ok((queues::key_of(message)?, it))));
    let members = members.collect::<Result<Vec<_>>>()?;
    let is_poisoned =
        !queue.is_private() && members.iter().any(|(key, _)| key.behavior() == Behavior::Poison);
    if is_poisoned && members.len() > 1 {
        return Ok(Err(permanent("poison among them").into()));
    }
    if members.iter().any(|(key, it)| key.behavior() == Behavior::FailsOnce && it.number() == 1) {
        return Ok(Err("not yet".into()));
    }
    let handled = members.iter().zip(began).map(|(&(key, attempt), &began)| Record::Handled {
        queue,
        key,
        deliveries: attempt.deliveries(),
        began,
    });
    world.record_together(process, handled);
    Ok(if is_poisoned { Err(permanent("poison").into()) } else { Ok(()) })
}
