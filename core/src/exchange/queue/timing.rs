//! What time does to a queue: messages fall due and expire, and ids are remembered and forgotten.

use std::{sync::Arc, time::Duration};

use super::Queue;
use crate::{
    Envelope, Failure, MessageId, OnExpiry, QueueStats, Rate, Scheduled,
    exchange::{
        changes::{Change, Item},
        lifetimes::{Lifetime, Lifetimes},
        load::Load,
        pacing::Pacing,
        remembered::RememberedIds,
        schedule::{Entry, Origin, Schedule, Slot},
    },
    limits,
    notice::Notice,
    transport::{Deferral, History, Run, Tag, Timestamp, Timing},
};

/// Ids whose windows are over are forgotten together, this long after the first.
const FORGETTING_DELAY: Duration = Duration::from_secs(1);

/// The part of a queue that only one which uses time has.
#[derive(Debug, Default)]
pub(in crate::exchange) struct Timed {
    ttl: Option<Duration>,
    pub(super) schedule: Schedule,
    lifetimes: Lifetimes,
    pub(super) ids: RememberedIds,
    pacing: Option<Pacing>,
    timer: Option<Timestamp>,
}

impl Timed {
    #[inline]
    pub(super) fn scheduled(&self) -> Load {
        self.schedule.load()
    }

    #[inline]
    pub(super) fn footprint(&self) -> u64 {
        self.schedule.load().footprint + self.lifetimes.footprint() + self.ids.footprint()
    }

    /// When the message with this tag expires.
    fn end_of(&self, tag: Tag, stored_at: Timestamp) -> Option<Timestamp> {
        match self.lifetimes.get(tag) {
            Some(lifetime) => lifetime.end(self.ttl),
            None => self.ttl.map(|ttl| stored_at.plus(ttl)),
        }
    }

    pub(super) fn watch(&mut self, tag: Tag, lifetime: Lifetime) {
        let end = lifetime.end(self.ttl);
        self.lifetimes.insert(tag, lifetime, end);
    }
}

/// Coming in.
impl Queue {
    pub(super) fn timed(&mut self) -> &mut Timed {
        self.timed.get_or_insert_default()
    }

    pub(super) fn ttl(&self) -> Option<Duration> {
        self.timed.as_ref()?.ttl
    }

    pub(super) fn set_ttl(&mut self, ttl: Option<Duration>) {
        if ttl != self.ttl() {
            self.timed().ttl = ttl;
        }
    }

    pub(super) fn is_duplicate(&self, now: Timestamp, id: &MessageId, timing: &Timing) -> bool {
        self.timed.as_ref().filter(|_| timing.once.is_some()).is_some_and(|timed| {
            let names = [Some(id), timing.series.as_ref()].into_iter().flatten();
            let mut scheduled = names.flat_map(|name| timed.schedule.named(name));
            timed.ids.contains(now, id) || scheduled.any(|(_, entry)| entry.message.id() == id)
        })
    }

    /// Takes a message that it has room for.
    pub(super) fn enqueue_timed(&mut self, now: Timestamp, message: &Envelope, timing: &Timing) {
        self.counters.enqueued += 1;
        let (Timing { ttl, once, series, .. }, due) = (timing.clone(), timing.due(now));
        let origin = (ttl.is_some() || once.is_some() || series.is_some())
            .then(|| Box::new(Origin::Published { ttl, once, series }));
        let entry = Entry { message: message.clone(), origin };
        if due > now {
            self.schedule(due, entry);
        } else {
            self.make_ready(now, due, entry);
        }
    }

    fn schedule(&mut self, due: Timestamp, entry: Entry) {
        let slot = self.timed().schedule.next_slot(due);
        self.record(|| Change::Added(Item::Scheduled(slot, entry.clone())));
        self.timed().schedule.insert_at(slot, entry);
    }

    fn unschedule(&mut self, slot: Slot) -> Option<Entry> {
        self.record(|| Change::Unscheduled(slot.1));
        self.timed().schedule.remove(slot)
    }

    fn make_ready(&mut self, now: Timestamp, due: Timestamp, Entry { message, origin }: Entry) {
        match origin.map(|origin| *origin) {
            None => self.push(due, &message),
            Some(Origin::Published { ttl, once, .. }) => {
                if let Some(window) = once {
                    self.remember(now, message.id(), due.plus(window));
                }
                self.push_with_ttl(due, message, ttl);
            }
            Some(Origin::Deferred { lifetime, deliveries }) => {
                self.push_alone(Run::of_one(due, message, deliveries), lifetime);
            }
        }
    }

    pub(super) fn push_with_ttl(
        &mut self,
        due: Timestamp,
        message: Envelope,
        ttl: Option<Duration>,
    ) {
        if ttl.is_none() {
            return self.push(due, &message);
        }
        self.push_alone(Run::of_one(due, message, 0), Lifetime::new(due, ttl));
    }

    fn push_alone(&mut self, run: Run, lifetime: Lifetime) {
        let run = self.ready.push_alone(run);
        let tag = run.tags().first;
        self.record(|| Change::Added(Item::Queued(run, Some(Box::new(lifetime.clone())))));
        self.timed().watch(tag, lifetime);
    }

    fn remember(&mut self, now: Timestamp, id: &MessageId, until: Timestamp) {
        let (id, most) = (id.with_str(|id| Arc::<str>::from(id)), self.options.id_capacity);
        self.forget(&id);
        let ids = &self.timed().ids;
        if ids.len() >= most
            && let Some((end, other)) = ids.first_to_forget(now)
        {
            self.forget(&other);
            let before = self.counters.ids_forgotten;
            self.counters.ids_forgotten += u64::from(end > now);
            self.notices.extend(Notice::ids_forgotten(
                &self.name,
                before,
                self.counters.ids_forgotten,
            ));
        }
        self.record(|| Change::Added(Item::Remembered(Arc::clone(&id), until)));
        self.timed().ids.insert(id, until);
    }

    fn forget(&mut self, id: &str) {
        if let Some(id) = self.timed().ids.remove(id) {
            self.record(|| Change::Forgotten(id));
        }
    }
}

/// Going out, and coming back.
impl Queue {
    /// Which message at the head of a lane is the first to outlive the queue's ttl, and when.
    fn first_head_end(&self) -> Option<(Timestamp, Tag)> {
        let timed = self.timed.as_ref().filter(|timed| timed.ttl.is_some())?;
        self.ready
            .heads()
            .filter_map(|(tag, stored_at)| Some((timed.end_of(tag, stored_at)?, tag)))
            .min()
    }

    #[inline]
    pub(super) fn is_head_expired(&self, now: Timestamp, lane: u32) -> bool {
        let end = |timed: &Timed| {
            self.ready.lane(lane).head().and_then(|(tag, at)| timed.end_of(tag, at))
        };
        self.timed.as_deref().and_then(end).is_some_and(|end| end <= now)
    }

    /// What the consumer of a leased run is told.
    #[inline]
    pub(super) fn history(&self, now: Timestamp, run: &Run) -> Option<Box<History>> {
        let (timed, tag) = (self.timed.as_ref()?, run.tags().first);
        let lifetime = timed.lifetimes.get(tag);
        let failure = lifetime.and_then(|lifetime| lifetime.failure.clone());
        let undecodable_for = lifetime.and_then(|it| it.undecodable_since).map(|it| now.since(it));
        let time_left = timed.end_of(tag, run.stored_at()).map(|end| end.since(now));
        (failure.is_some() || time_left.is_some())
            .then(|| Box::new(History { failure, time_left, expires: None, undecodable_for }))
    }

    /// For a run that is neither ready nor held from now on.
    #[inline]
    pub(super) fn dequeue(&mut self, run: &Run) -> Option<Lifetime> {
        self.record(|| Change::Dequeued(run.tags()));
        self.take_lifetime(run)
    }

    /// A run with a lifetime has no other message.
    #[inline]
    fn take_lifetime(&mut self, run: &Run) -> Option<Lifetime> {
        self.timed.as_mut()?.lifetimes.remove(run.tags().first)
    }

    pub(super) fn put_back(&mut self, run: Run) {
        if let Some(lifetime) = self.take_lifetime(&run) {
            self.timed().watch(run.tags().first, lifetime);
        }
        self.ready.put_back(run);
    }

    #[cold]
    pub(super) fn defer(&mut self, now: Timestamp, run: &Run, deferral: &Deferral) {
        // Made anew, because one from a remote client may have skipped the limits.
        let (is_undecodable, deferral) =
            (deferral.undecodable, Deferral::new(deferral.pause(), deferral.failure.as_ref()));
        let due = now.plus(deferral.pause());
        for one in run.singles() {
            if self.timed().end_of(one.tags().first, one.stored_at()).is_some_and(|end| end <= due)
            {
                self.expire(now, &one, deferral.failure.as_ref());
                continue;
            }
            let mut lifetime = self.dequeue(&one).unwrap_or(Lifetime::new(one.stored_at(), None));
            lifetime.failure.clone_from(&deferral.failure);
            lifetime.undecodable_since =
                lifetime.undecodable_since.or(Some(now)).filter(|_| is_undecodable);
            let origin =
                Some(Box::new(Origin::Deferred { lifetime, deliveries: one.deliveries - 1 }));
            self.schedule(due, Entry { message: one.into_first().message, origin });
        }
    }

    /// Takes a consumer's word that a run has expired, unless the queue's ttl was raised meanwhile.
    pub(super) fn expire_held(&mut self, now: Timestamp, run: Run, last: Option<&Failure>) {
        let end = self.timed().end_of(run.tags().first, run.stored_at());
        if end.is_some_and(|end| end > now.plus(limits::EXPIRY_TOLERANCE)) {
            return self.release(run);
        }
        self.expire(now, &run, last);
    }

    /// Ends a run that is neither ready nor held any more.
    #[cold]
    pub(super) fn expire(&mut self, now: Timestamp, run: &Run, last: Option<&Failure>) {
        let before = self.counters.expired;
        self.counters.expired += run.len();
        self.notices.extend(Notice::expired(&self.name, before, self.counters.expired));
        if self.options.on_expiry == OnExpiry::Drop {
            self.dequeue(run);
            self.counters.dropped += run.len();
            return;
        }
        let stored =
            self.timed().lifetimes.get(run.tags().first).and_then(|it| it.failure.as_ref());
        let failure = Failure::expired(last.or(stored));
        self.dead_letter(now, run, &failure);
    }

    /// Removes up to `most` of the scheduled copies that have this name and are `chosen`.
    pub(in crate::exchange) fn cancel(
        &mut self,
        name: &MessageId,
        most: usize,
        chosen: impl Fn(Timestamp, &Entry) -> bool,
    ) -> u64 {
        let found =
            self.timed().schedule.named(name).filter(|((due, _), entry)| chosen(*due, entry));
        let slots = Vec::from_iter(found.map(|(slot, _)| slot).take(most));
        for &slot in &slots {
            if let Some(entry) = self.unschedule(slot) {
                entry.message.id().with_str(|id| self.forget(id));
            }
        }
        self.counters.purged += slots.len() as u64;
        slots.len() as u64
    }

    /// Takes out the schedule, the ids, and what is known of the ready messages.
    pub(super) fn purge_timed(&mut self) -> Option<Box<Timed>> {
        let mut purged = self.timed.as_mut().map(|timed| Timed {
            schedule: std::mem::take(&mut timed.schedule),
            lifetimes: std::mem::take(&mut timed.lifetimes),
            ids: std::mem::take(&mut timed.ids),
            ..Timed::default()
        });
        for held in Vec::from_iter(self.consumers.iter().flat_map(|it| it.leased()).cloned()) {
            let tag = held.tags().first;
            let lifetime = purged.as_mut().and_then(|purged| purged.lifetimes.remove(tag));
            self.record(|| Change::Added(Item::Queued(held, lifetime.clone().map(Box::new))));
            lifetime.into_iter().for_each(|it| self.timed().watch(tag, it));
        }
        purged.map(Box::new)
    }
}

/// Its rate.
impl Queue {
    pub(super) fn set_rate(&mut self, rate: Option<Rate>) {
        if rate != self.pacing().map(|pacing| pacing.rate) {
            self.timed().pacing = rate.map(|rate| Pacing::new(rate, self.pacing()));
        }
    }

    #[inline]
    pub(super) fn pacing(&self) -> Option<&Pacing> {
        self.timed.as_ref()?.pacing.as_ref()
    }

    /// How many messages it may hand out now.
    #[inline]
    pub(super) fn allowance(&self, now: Timestamp) -> u64 {
        self.pacing().map_or(u64::MAX, |pacing| pacing.allowance(now))
    }

    #[inline]
    pub(super) fn spend_allowance(&mut self, now: Timestamp, messages: u64) {
        if let Some(pacing) = self.timed.as_mut().and_then(|timed| timed.pacing.as_mut()) {
            pacing.spend(now, messages);
        }
    }
}

/// The passing of time.
impl Queue {
    #[inline]
    pub(in crate::exchange) fn is_timed(&self) -> bool {
        self.timed.is_some()
    }

    pub(in crate::exchange) fn timer(&self) -> Option<Timestamp> {
        self.timed.as_ref()?.timer
    }

    pub(in crate::exchange) fn set_timer(&mut self, time: Option<Timestamp>) {
        self.timed().timer = time;
    }

    /// When [`advance`](Self::advance) next has something to do.
    pub(in crate::exchange) fn next_time(
        &self,
        now: Timestamp,
        is_disk_full: bool,
    ) -> Option<Timestamp> {
        let Timed { schedule, lifetimes, ids, pacing, .. } = self.timed.as_deref()?;
        let forgetting = ids.first_end().map(|end| end.plus(FORGETTING_DELAY));
        let expiry = lifetimes.first_end().map(|(end, _)| end);
        let is_held_up = !self.waiting.is_empty() && self.ready.load().messages > 0;
        let turn = pacing.as_ref().filter(|_| is_held_up).and_then(|pacing| pacing.next_turn(now));
        let head = self.first_head_end().map(|(end, _)| end);
        let expiry = expiry.into_iter().chain(head).min().filter(|_| self.may_expire(is_disk_full));
        [schedule.next_due(), expiry, forgetting, turn].into_iter().flatten().min()
    }

    /// With no room to save a dead letter, an expired message stays where it is.
    fn may_expire(&self, is_disk_full: bool) -> bool {
        !(is_disk_full && self.is_durable() && self.options.on_expiry == OnExpiry::DeadLetter)
    }

    /// Does one thing that is due, and says whether there was any.
    pub(in crate::exchange) fn advance(&mut self, now: Timestamp, is_disk_full: bool) -> bool {
        let may_expire = self.may_expire(is_disk_full);
        let is_over = |&(end, _): &(Timestamp, Tag)| may_expire && end <= now;
        if let Some((_, tag)) = self.first_head_end().filter(is_over) {
            self.ready.remove(tag).into_iter().for_each(|run| self.expire(now, &run, None));
        } else if let Some((_, tag)) = self.timed().lifetimes.first_end().filter(is_over) {
            self.check_lifetime(now, tag);
        } else if let Some(slot) = self.timed().schedule.first_due(now) {
            self.unschedule(slot).into_iter().for_each(|entry| self.make_ready(now, slot.0, entry));
        } else if let Some(id) = self.timed().ids.first_ended(now) {
            self.forget(&id);
        } else {
            return false;
        }
        true
    }

    fn check_lifetime(&mut self, now: Timestamp, tag: Tag) {
        let timed = self.timed();
        let Some(lifetime) = timed.lifetimes.remove(tag) else { return };
        // The queue's ttl may have been raised. And one that is held is its consumer's to expire.
        let later = lifetime.end(timed.ttl).filter(|&end| end > now);
        timed.lifetimes.insert(tag, lifetime, later);
        if later.is_none()
            && let Some(run) = self.ready.remove(tag)
        {
            self.expire(now, &run, None);
        }
    }
}

/// Looking.
impl Queue {
    pub(in crate::exchange) fn scheduled(&self) -> u64 {
        self.timed.as_ref().map_or(0, |timed| timed.scheduled().messages)
    }

    pub(in crate::exchange) fn scheduled_after(
        &self,
        slot: Option<Slot>,
    ) -> impl Iterator<Item = Scheduled> {
        self.timed.iter().flat_map(move |timed| timed.schedule.after(slot))
    }

    pub(super) fn describe_schedule(&self, now: Timestamp, stats: &mut QueueStats) {
        let Some(Timed { schedule, .. }) = self.timed.as_deref() else { return };
        let (retrying, reason) = schedule.retrying();
        (stats.scheduled, stats.retrying) = (schedule.load().messages, retrying);
        stats.next_due = schedule.next_due().map(|due| due.since(now));
        stats.retry_reason = reason.map(str::to_owned);
    }
}
