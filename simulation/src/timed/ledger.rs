//! What may and must happen to each timed message. It is told as things happen, and objects at once.

use std::{collections::BTreeMap, time::Duration};

use anyhow::{Context, Result, ensure};
use dotroute_chaos::history::Time;
use dotroute_core::{
    Failure, MessageId, Receipt,
    internal::{Attempt, Ending},
    limits,
};

use super::{LADDER, TICK_PERIOD};
use crate::plan::{CALM, MILLISECOND};

const ATTEMPTS: u32 = LADDER.len() as u32 + 1;
const SNOOZE: Time = 200 * MILLISECOND;
const ERROR: &str = "not yet";

/// How a message is published, and what its handler does.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Order {
    /// It is not due before this, nor until `delay` after it is stored.
    pub(crate) at: Time,
    pub(crate) delay: Time,
    /// The shorter of its own and its queue's.
    pub(crate) ttl: Option<Time>,
    pub(crate) is_once: bool,
    /// How many of its attempts fail.
    pub(crate) failures: u32,
    pub(crate) snoozes: bool,
}

#[derive(Debug, Default)]
struct Entry {
    order: Order,
    earliest_due: Time,
    /// Known once a publish is confirmed.
    latest_due: Option<Time>,
    /// Whether a first delivery has been handled, which only a second copy could repeat.
    is_handled: bool,
    /// When each attempt first failed.
    failed: Vec<Time>,
    is_cancelled: bool,
    is_finished: bool,
    /// A hub that lost its state may have had it.
    may_be_lost: bool,
}

#[derive(Default)]
pub(crate) struct Ledger {
    entries: BTreeMap<String, Entry>,
    /// The ids in the order of their first publish.
    ids: Vec<MessageId>,
}

impl Ledger {
    pub(crate) fn len(&self) -> usize {
        self.ids.len()
    }

    /// The message that was published so many before the last.
    pub(crate) fn recent(&self, back: usize) -> Option<(&MessageId, Order)> {
        let id = self.ids.iter().nth_back(back)?;
        Some((id, self.entries.get(&id.to_string())?.order))
    }

    fn entry(&mut self, id: &MessageId) -> Result<&mut Entry> {
        id.with_str(|id| self.entries.get_mut(id)).with_context(|| format!("nobody published {id}"))
    }

    pub(crate) fn publishing(&mut self, now: Time, id: &MessageId, order: Order) {
        self.entries.entry(id.to_string()).or_insert_with(|| {
            self.ids.push(id.clone());
            Entry { order, earliest_due: order.at.max(now + order.delay), ..Entry::default() }
        });
    }

    pub(crate) fn confirmed(&mut self, now: Time, receipt: &Receipt) -> Result<()> {
        let (id, entry) = (receipt.id(), self.entry(receipt.id())?);
        entry.latest_due.get_or_insert(entry.order.at.max(now + entry.order.delay));
        ensure!(receipt.duplicates() == 0 || entry.order.is_once, "{id} was skipped: {entry:?}");
        Ok(())
    }

    pub(crate) fn state_lost(&mut self) {
        self.entries.values_mut().for_each(|entry| entry.may_be_lost = true);
    }

    pub(crate) fn cancelled(&mut self, id: &MessageId) -> Result<()> {
        self.entry(id).map(|entry| entry.is_cancelled = true)
    }

    pub(crate) fn handed_out(&mut self, now: Time, id: &MessageId) -> Result<()> {
        let entry = self.entry(id)?;
        ensure!(now >= entry.earliest_due, "{id} came early: {entry:?}");
        if !entry.may_be_lost {
            ensure!(!entry.is_cancelled, "{id} came although it was cancelled");
            // A replica that starts late can cancel the pending tick, which is then stored when it is offered again.
            let latest_due = entry.latest_due.filter(|_| !id.to_string().contains('@'));
            let expiry = latest_due.zip(entry.order.ttl).map(|(due, ttl)| due + ttl);
            ensure!(expiry.is_none_or(|it| now <= it), "{id} came after it expired: {entry:?}");
        }
        Ok(())
    }

    /// Is the message's handler. Its consumer has had the message since `received`.
    pub(crate) fn handle(
        &mut self,
        (received, now): (Time, Time),
        attempt: &Attempt,
    ) -> Result<Ending> {
        let (id, is_first, attempt) =
            (attempt.message().id(), attempt.deliveries() == 1, attempt.number());
        let entry = self.entry(id)?;
        let is_alive = entry.order.ttl.is_none_or(|ttl| now <= received + ttl);
        ensure!(is_alive, "{id} expired in its consumer, and was started: {entry:?}");
        if let Some(last) = (attempt as usize).checked_sub(2) {
            let due = entry.failed.get(last).zip(LADDER.get(last)).map(|(at, pause)| at + pause);
            ensure!(
                due.is_some_and(|it| it <= now),
                "{id} is not due for attempt {attempt}: {entry:?}"
            );
        }
        Ok(if std::mem::take(&mut entry.order.snoozes) {
            Ending::Snoozed(Duration::from_micros(SNOOZE))
        } else if attempt <= entry.order.failures {
            if entry.failed.len() < attempt as usize {
                entry.failed.push(now);
            }
            Ending::Failed(ERROR.into())
        } else {
            let is_second = is_first && std::mem::replace(&mut entry.is_handled, true);
            ensure!(!is_second || entry.may_be_lost, "{id} was stored twice: {entry:?}");
            entry.is_finished = true;
            Ending::Done
        })
    }

    pub(crate) fn dead(&mut self, now: Time, id: &MessageId, failure: &Failure) -> Result<()> {
        let entry = self.entry(id)?;
        let is_right = if failure.reason.starts_with(&Failure::expired(None).reason) {
            // It expires at once if a pause would outlast it.
            entry.order.ttl.is_some_and(|ttl| now + LADDER[1] >= entry.earliest_due + ttl)
        } else if failure.reason == ERROR {
            failure.attempts == ATTEMPTS && entry.failed.len() == ATTEMPTS as usize
        } else {
            failure.attempts >= limits::MAX_DELIVERIES
        };
        ensure!(is_right, "{id} died of {failure:?}: {entry:?}");
        entry.is_finished = true;
        Ok(())
    }

    /// Checks that nothing confirmed is missing, nor any tick after the faults.
    pub(crate) fn conclude(&self) -> Result<()> {
        for (id, entry) in self.entries.iter().filter(|(_, it)| it.latest_due.is_some()) {
            let is_over = entry.is_finished || entry.is_cancelled || entry.may_be_lost;
            ensure!(is_over, "{id} was lost: {entry:?}");
        }
        for tick in CALM.step_by(TICK_PERIOD as usize) {
            let has_come = self.entries.values().any(|it| it.order.at == tick && it.is_finished);
            ensure!(has_come, "the tick at {tick} is missing");
        }
        Ok(())
    }
}
