//! Runs a subscription's batch handler, which writes all of a batch or nothing.

use std::time::Duration;

use anyhow::Result;
use dotroute_chaos::{
    history::{ProcessId, Record, Time},
    workload::{Behavior, Queue},
};
use dotroute_core::{
    HandlerResult,
    internal::{Attempt, Subscriber},
    permanent,
};

use crate::{plan::MILLISECOND, queues, world::World};

const WAIT: Time = 5 * MILLISECOND;
const WORK: Time = 10 * MILLISECOND;

pub(super) struct BatchHandler {
    size: usize,
    state: State,
    batch: Vec<Attempt>,
    parts: Vec<Vec<Attempt>>,
}

enum State {
    Gathering {
        until: Option<Time>,
    },
    /// With a time for each message, since the checker orders them by that.
    Running {
        began: Vec<Time>,
        until: Time,
    },
}

impl BatchHandler {
    pub(super) fn new(size: u16) -> Self {
        Self {
            size: size.into(),
            state: State::Gathering { until: None },
            batch: Vec::new(),
            parts: Vec::new(),
        }
    }

    pub(super) fn is_gathering(&self) -> bool {
        matches!(self.state, State::Gathering { .. })
    }

    pub(super) fn deadline(&self) -> Option<Time> {
        match self.state {
            State::Gathering { until } => until,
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
                    let count = machine.gather(world.instant(), &mut self.batch);
                    *until = until.or((count > 0).then_some(world.now + WAIT));
                    if count < self.size && until.is_none_or(|until| world.now < until) {
                        return Ok(());
                    }
                }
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
            self.begin(machine, world);
        }
    }

    /// Starts on the batch that has gathered, or on the next part of one.
    fn begin(&mut self, machine: &mut Subscriber, world: &mut World) {
        machine.drop_stale(world.instant(), &mut self.batch);
        while self.batch.is_empty() {
            let Some(part) = self.parts.pop() else {
                self.state = State::Gathering { until: None };
                return;
            };
            self.batch = part;
            machine.drop_stale(world.instant(), &mut self.batch);
        }
        let began = self.batch.iter().flat_map(Attempt::messages).map(|_| world.unique_time());
        self.state = State::Running { began: began.collect(), until: world.now + WORK };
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
