//! Publishes bursts through the real [`Publisher`], without waiting for the last one's answers.

use std::{cell::Cell, collections::BTreeMap, rc::Rc};

use anyhow::{Result, bail, ensure};
use dotroute_chaos::{
    history::{Answer, ProcessId, Record, Time},
    workload::Key,
};
use dotroute_core::{
    Receipt,
    internal::{
        Caller, PublishRequest, Publisher, PublisherStep, Status,
        protocol::{Publications, Reply, Request},
    },
    limits,
    transport::Publication,
};

use super::endpoint::{Context, Endpoint, Waiter};
use crate::{
    plan::{FAULTY_TIME, TIMEOUT},
    queues,
    world::World,
};

/// Who waits for a publish.
pub(super) enum Sender {
    /// With the message's number.
    Burst(u32),
    Timed,
    Recurrence,
    /// With its id, and whether it has ended.
    Request(String, Rc<Cell<bool>>),
    Reply,
}

impl Caller for Sender {
    fn has_left(&self) -> bool {
        matches!(self, Self::Request(_, has_left) if has_left.get())
    }
}

pub(super) struct Publishing {
    process: ProcessId,
    machine: Publisher<Sender>,
    next_number: u32,
    next_burst: Time,
    /// The answers so far of each unfinished burst, by its first number.
    bursts: BTreeMap<u32, Vec<Option<Answer>>>,
    /// For the senders that are not this.
    pub(super) answers: Vec<(Sender, dotroute_core::Result<Receipt>)>,
}

impl Publishing {
    pub(super) fn new(world: &mut World, process: ProcessId) -> Self {
        let machine = Publisher::new(TIMEOUT, world.plan.batch_messages, world.rng.u64(..));
        let (bursts, answers) = Default::default();
        Self { process, machine, next_number: 0, next_burst: world.now, bursts, answers }
    }

    pub(super) fn is_flushed(&self) -> bool {
        self.machine.is_flushed()
    }

    /// Begins a burst if one is due, and returns when the next is.
    pub(super) fn publish(&mut self, world: &mut World) -> Result<Time> {
        if world.now >= self.next_burst {
            let (first, count) = (self.next_number, world.rng.u32(1..=13));
            // After the faults, even the smallest queue must be able to catch up.
            let gap = world.plan.burst_gap * if world.now < FAULTY_TIME { 1 } else { 2 };
            (self.next_number, self.next_burst) = (first + count, world.within(gap));
            world.record(self.process, Record::Sending { first, count, replicated: false });
            self.bursts.insert(first, vec![None; count as usize]);
            let mut burst = Vec::new();
            for number in first..first + count {
                let (key, now) = (Key(self.process, number), world.clocks());
                let mut publication =
                    queues::publication(&key.to_string(), key.topic(), vec![], now.wall)?;
                if world.plan.is_timed {
                    publication.message =
                        publication.message.with_key(&key.account().to_string())?;
                }
                let request = PublishRequest { publication, mandatory: false };
                burst.push((request, Sender::Burst(number)));
            }
            self.machine.push_all(world.instant(), burst);
        }
        Ok(self.next_burst)
    }

    pub(super) fn push(&mut self, world: &World, publication: Publication, sender: Sender) {
        let request = PublishRequest { publication, mandatory: false };
        self.machine.push_all(world.instant(), vec![(request, sender)]);
    }

    pub(super) fn answered(
        &mut self,
        world: &World,
        sequence: u64,
        answer: dotroute_core::Result<Reply>,
    ) {
        let routings = answer.map(|reply| match reply {
            Reply::Published(routings) => {
                routings.iter().take(limits::BATCH_MESSAGES).cloned().collect()
            }
            _ => Vec::new(),
        });
        self.machine.answered(world.instant(), sequence, routings);
    }

    /// Takes the machine's steps, and returns its deadline.
    pub(super) fn drive(
        &mut self,
        cx: &mut Context<'_>,
        status: &Status,
        mut endpoint: Option<&mut Endpoint>,
    ) -> Result<Option<Time>> {
        let deadline = loop {
            match (self.machine.next(cx.world.instant(), status), &mut endpoint) {
                (PublisherStep::Send(batch), Some(endpoint)) => {
                    let request = Request::Publish {
                        sequence: batch.sequence,
                        messages: Publications::new(batch.messages.clone(), true),
                        blocked: batch.blocked.clone().into(),
                        follows: batch.follows,
                        partial: false,
                    };
                    endpoint.call(cx, Waiter::Batch(batch.sequence), request);
                }
                (PublisherStep::Wait(deadline), _) => break deadline,
                (step, _) => bail!("the publisher cannot {step:?} while it is {status:?}"),
            }
        };
        self.machine.take_notices();
        for (sender, result) in self.machine.take_answers() {
            match (&sender, &result) {
                (Sender::Request(..) | Sender::Reply, _) => {}
                (_, Err(error)) if !error.is_transient() => {
                    bail!("a publish failed with {error:?}")
                }
                (&Sender::Burst(number), _) => {
                    self.note(cx.world, number, result.as_ref().err())?
                }
                (_, Ok(receipt)) => cx.world.ledger.confirmed(cx.world.now, receipt)?,
                (_, Err(_)) => {}
            }
            if !matches!(sender, Sender::Burst(_) | Sender::Timed) {
                self.answers.push((sender, result));
            }
        }
        Ok(deadline.map(|deadline| cx.world.time_of(deadline)))
    }

    fn note(
        &mut self,
        world: &mut World,
        number: u32,
        error: Option<&dotroute_core::Error>,
    ) -> Result<()> {
        let answer = error.map_or(Answer::Confirmed, |error| {
            if error.may_be_stored() { Answer::Unsure } else { Answer::Refused }
        });
        let burst = self.bursts.range_mut(..=number).next_back();
        let Some((&first, burst)) = burst else { bail!("{number} was answered twice") };
        let slot = burst.get_mut((number - first) as usize).map(|slot| slot.replace(answer));
        ensure!(slot == Some(None), "{number} was answered twice");
        if let Some(answers) = burst.iter().copied().collect() {
            self.bursts.remove(&first);
            world.record(self.process, Record::Answered { first, answers });
        }
        Ok(())
    }
}
