//! Publishes the timed workload, and drives the real [`Recurrence`] as one of several replicas.

use std::{borrow::Cow::Owned, time::Duration};

use anyhow::Result;
use dotroute_chaos::history::{SECOND, Time};
use dotroute_core::{
    Error, MessageId,
    internal::{Recurrence, RecurrenceStep, Status, protocol::Request},
    transport::{Publication, Timestamp, Timing},
};

use super::{
    endpoint::{Context, Endpoint, Waiter, disconnected},
    publishing::{Publishing, Sender},
};
use crate::{
    plan::MILLISECOND,
    queues,
    timed::{self, Order, TICK_PERIOD},
    world::World,
};

/// Longer than any run.
const WINDOW: Duration = Duration::from_secs(600);

pub(super) struct Timed {
    next_message: Time,
    recurrence: Recurrence,
    awaits: Awaits,
}

enum Awaits {
    Time(Time),
    /// The answer on this connection.
    Command(u64),
    Receipt,
}

impl Timed {
    pub(super) fn new(world: &World) -> Result<Self> {
        let ticks =
            |now: Timestamp| Some(((u64::from(now) / TICK_PERIOD + 1) * TICK_PERIOD).into());
        let now = world.clocks().wall;
        let template = queues::publication("tick", timed::QUEUE, vec![], now)?;
        let recurrence = Recurrence::new(now, "tick", Box::new(ticks), template)?;
        Ok(Self { next_message: world.now, recurrence, awaits: Awaits::Time(world.now) })
    }

    pub(super) fn answered(&mut self, world: &World, result: Result<(), Error>) {
        self.recurrence.answered(result);
        self.recurrence.take_notices();
        self.awaits = Awaits::Time(world.now);
    }

    /// Does what is due, and returns when something next is.
    pub(super) fn drive(
        &mut self,
        cx: &mut Context<'_>,
        status: &Status,
        endpoint: Option<&mut Endpoint>,
        publishing: &mut Publishing,
    ) -> Result<Time> {
        if cx.world.now >= self.next_message {
            self.next_message = cx.world.within(cx.world.plan.burst_gap);
            let message = choose_message(cx.world)?;
            publishing.push(cx.world, message, Sender::Timed);
        }
        if matches!(self.awaits, Awaits::Command(number) if !status.is_on(number)) {
            self.answered(cx.world, Err(disconnected("it ended")));
        }
        if matches!(self.awaits, Awaits::Time(time) if time <= cx.world.now) {
            let step = self.recurrence.next(cx.world.clocks().wall)?;
            self.awaits = match (step, status.connected().zip(endpoint)) {
                (RecurrenceStep::Manage(command), Some((connected, endpoint))) => {
                    endpoint.call(cx, Waiter::Recurrence, Request::Manage(Owned(command)));
                    Awaits::Command(connected.number)
                }
                (RecurrenceStep::Publish(tick), _) => {
                    let (at, ttl) = (tick.message.timestamp().into(), cx.world.plan.queue_ttl);
                    let order = Order { at, ttl, is_once: true, ..Order::default() };
                    cx.world.ledger.publishing(cx.world.now, tick.message.id(), order);
                    publishing.push(cx.world, tick, Sender::Recurrence);
                    Awaits::Receipt
                }
                (RecurrenceStep::Sleep(pause), _) => {
                    Awaits::Time(cx.world.now + pause.as_micros() as Time)
                }
                _ => Awaits::Time(cx.world.now + SECOND),
            };
        }
        Ok(match self.awaits {
            Awaits::Time(time) => time.min(self.next_message),
            Awaits::Command(_) | Awaits::Receipt => self.next_message,
        })
    }
}

/// A new message, or one that some publisher has sent before.
fn choose_message(world: &mut World) -> Result<Publication> {
    let recent = world.ledger.recent(world.rng.usize(..8));
    let (id, order) = match recent.filter(|(_, order)| order.is_once && order.at == 0) {
        Some((id, order)) if world.rng.bool() => (id.clone(), order),
        _ => (MessageId::new(&format!("timed-{}", world.ledger.len()))?, choose_order(world)),
    };
    world.ledger.publishing(world.now, &id, order);
    let mut timing = Timing::default();
    timing.delay = (order.delay > 0).then(|| Duration::from_micros(order.delay));
    timing.ttl = order.ttl.filter(|_| order.ttl != world.plan.queue_ttl).map(Duration::from_micros);
    timing.once = order.is_once.then_some(WINDOW);
    let mut publication =
        queues::publication(&id.to_string(), timed::QUEUE, vec![], world.clocks().wall)?;
    publication.message = publication.message.with_priority(world.rng.u8(..4));
    publication.timing = (timing != Timing::default()).then(|| Box::new(timing));
    Ok(publication)
}

fn choose_order(world: &mut World) -> Order {
    let ttl = world.one_in(3).then(|| world.rng.u64(MILLISECOND..2 * SECOND));
    Order {
        at: 0,
        delay: if world.one_in(4) { 0 } else { world.rng.u64(..3 * SECOND) },
        ttl: ttl.into_iter().chain(world.plan.queue_ttl).min(),
        is_once: world.one_in(3),
        failures: world.rng.u32(..6).saturating_sub(2),
        snoozes: world.one_in(8),
    }
}
