//! What time does to a queue: messages fall due and expire, and ids are remembered and forgotten.

use std::time::Duration;

use super::Queue;
use crate::{
    Envelope, Failure, MessageId, OnExpiry, QueueStats, Rate, Scheduled,
    exchange::{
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
    schedule: Schedule,
    lifetimes: Lifetimes,
    ids: RememberedIds,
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

    fn watch(&mut self, tag: Tag, lifetime: Lifetime) {
        let end = lifetime.end(self.ttl);
        self.lifetimes.insert(tag, lifetime, end);
    }
}

/// Coming in.
impl Queue {
    fn timed(&mut self) -> &mut Timed {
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
            self.timed().schedule.insert(due, entry);
        } else {
            self.make_ready(now, due, entry);
        }
    }

    fn make_ready(&mut self, now: Timestamp, due: Timestamp, Entry { message, origin }: Entry) {
        match origin.map(|origin| *origin) {
            None => self.ready.push(due, message),
            Some(Origin::Published { ttl, once, .. }) => {
                if let Some(window) = once {
                    self.remember(now, message.id(), due.plus(window));
                }
                self.push_with_ttl(due, message, ttl);
            }
            Some(Origin::Deferred { lifetime, deliveries }) => {
                let tag = self.ready.push_alone(due, message, deliveries);
                self.timed().watch(tag, lifetime);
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
            return self.ready.push(due, message);
        }
        let tag = self.ready.push_alone(due, message, 0);
        self.timed().watch(tag, Lifetime::new(due, ttl));
    }

    fn remember(&mut self, now: Timestamp, id: &MessageId, until: Timestamp) {
        let (most, ids) = (self.options.id_capacity, &mut self.timed.get_or_insert_default().ids);
        ids.remove(id);
        let is_early = ids.len() >= most && ids.make_room(now);
        ids.insert(id, until);
        if is_early {
            let before = self.counters.ids_forgotten;
            self.counters.ids_forgotten += 1;
            self.notices.extend(Notice::ids_forgotten(&self.name, before, before + 1));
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

    /// For a run that leaves the queue. One with a lifetime has no other message.
    #[inline]
    pub(super) fn take_lifetime(&mut self, run: &Run) -> Option<Lifetime> {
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
            let (timed, tag) = (self.timed(), one.tags().first);
            if timed.end_of(tag, one.stored_at()).is_some_and(|end| end <= due) {
                self.expire(now, &one, deferral.failure.as_ref());
                continue;
            }
            let mut lifetime =
                timed.lifetimes.remove(tag).unwrap_or(Lifetime::new(one.stored_at(), None));
            lifetime.failure.clone_from(&deferral.failure);
            lifetime.undecodable_since =
                lifetime.undecodable_since.or(Some(now)).filter(|_| is_undecodable);
            let origin =
                Some(Box::new(Origin::Deferred { lifetime, deliveries: one.deliveries - 1 }));
            timed.schedule.insert(due, Entry { message: one.into_first().message, origin });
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
            self.take_lifetime(run);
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
        let Timed { schedule, ids, .. } = self.timed();
        let found = schedule.named(name).filter(|((due, _), entry)| chosen(*due, entry));
        let slots = Vec::from_iter(found.map(|(slot, _)| slot).take(most));
        for entry in slots.iter().filter_map(|&slot| schedule.remove(slot)) {
            ids.remove(entry.message.id());
        }
        self.counters.purged += slots.len() as u64;
        slots.len() as u64
    }

    /// Takes out the schedule, the ids, and what is known of the ready messages.
    pub(super) fn purge_timed(&mut self) -> Option<Box<Timed>> {
        let timed = self.timed.as_mut()?;
        let (schedule, mut lifetimes) =
            (std::mem::take(&mut timed.schedule), std::mem::take(&mut timed.lifetimes));
        for held in self.consumers.iter().flat_map(|consumer| consumer.leased()) {
            let tag = held.tags().first;
            lifetimes.remove(tag).into_iter().for_each(|it| timed.watch(tag, it));
        }
        Some(Box::new(Timed {
            schedule,
            lifetimes,
            ids: std::mem::take(&mut timed.ids),
            ..Timed::default()
        }))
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
    pub(in crate::exchange) fn next_time(&self, now: Timestamp) -> Option<Timestamp> {
        let Timed { schedule, lifetimes, ids, pacing, .. } = self.timed.as_deref()?;
        let forgetting = ids.first_end().map(|end| end.plus(FORGETTING_DELAY));
        let expiry = lifetimes.first_end().map(|(end, _)| end);
        let is_held_up = !self.waiting.is_empty() && self.ready.load().messages > 0;
        let turn = pacing.as_ref().filter(|_| is_held_up).and_then(|pacing| pacing.next_turn(now));
        let head = self.first_head_end().map(|(end, _)| end);
        [schedule.next_due(), expiry, head, forgetting, turn].into_iter().flatten().min()
    }

    /// Does one thing that is due, and says whether there was any.
    pub(in crate::exchange) fn advance(&mut self, now: Timestamp) -> bool {
        if let Some((_, tag)) = self.first_head_end().filter(|it| it.0 <= now) {
            self.ready.remove(tag).into_iter().for_each(|run| self.expire(now, &run, None));
        } else if let Some((_, tag)) = self.timed().lifetimes.first_end().filter(|it| it.0 <= now) {
            self.check_lifetime(now, tag);
        } else if let Some((due, entry)) = self.timed().schedule.pop_due(now) {
            self.make_ready(now, due, entry);
        } else if self.timed().ids.first_end().is_some_and(|end| end <= now) {
            self.timed().ids.pop_first();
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
