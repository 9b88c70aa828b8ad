//! The queues of an exchange, and how a published message enters them.
//!
//! Successive messages for the same queues gather in one open run, and cost those queues nothing
//! until it is sealed. Every use of a queue but a lease seals it first.

use std::collections::VecDeque;

use super::{
    changes::{ExchangeChanges, ExchangeLog, SavedQueue},
    cleanup::Cleanup,
    consumer::ConsumerKey,
    queue::{Leased, Offered, Queue, Room},
    router::{Router, Target},
    timers::Timers,
    topic_counts::TopicCounts,
};
use crate::{
    Envelope, QueueName, QueueSpec, Result, limits,
    transport::{FullQueue, Publication, Routing, Tag, Timestamp, run::OpenRun},
};

/// Sharing a shorter run would cost more than copying its messages to each queue.
const SHORTEST_SHARED_RUN: u64 = 8;
/// How many messages fall due or expire in one step: about a millisecond's work.
const ADVANCE_STEP: u32 = 2_048;
/// What a copy with a timing counts for in the [work](Queues::work), beyond a plain one.
const TIMED_WORK: u64 = 8;

#[derive(Debug, Default)]
pub(super) struct Queues {
    router: Router<Queue>,
    topics: TopicCounts,
    effects: Effects,
    /// Numbers the batches, so that a queue can tell whether it has refused a copy in this one.
    batch: u64,
    open: Open,
    /// The slots of the queues that the message at hand is for.
    found: Vec<usize>,
}

/// The messages that the queues in `slots` have accepted, and do not have yet.
#[derive(Debug, Default)]
struct Open {
    slots: Vec<usize>,
    run: OpenRun,
    /// What all of those queues can take, the run included.
    room: Room,
    /// How the run's last message was routed by its topic: `matched` and `catchers`.
    by_topic: Option<(u32, u32)>,
    /// The publishes to that topic that are not counted yet.
    uncounted: u64,
}

/// What changes to queues mean for the exchange as a whole.
#[derive(Debug, Default)]
struct Effects {
    memory: u64,
    woken: VecDeque<ConsumerKey>,
    cleanup: Option<Box<Cleanup>>,
    /// Counts the changes to queues.
    changes: u64,
    /// The time of the last call that had one.
    now: Timestamp,
    timers: Timers,
    /// Only a durable exchange has one.
    log: Option<Box<ExchangeLog>>,
    /// How many more messages may expire into dead letters, if a disk limits that.
    expiry_room: Option<u64>,
}

impl Effects {
    /// Every change to a queue goes through here, so none can forget to account or to wake.
    #[inline]
    fn of<R>(&mut self, queue: &mut Queue, change: impl FnOnce(&mut Queue) -> R) -> R {
        self.memory -= queue.memory();
        let result = change(queue);
        self.memory += queue.memory();
        self.changes += 1;
        if !queue.notices.is_empty() {
            self.cleanup.get_or_insert_default().notices.extend(std::mem::take(&mut queue.notices));
        }
        if let Some(log) = &mut self.log
            && queue.list_as_changed()
        {
            log.changed.push(queue.name().clone());
        }
        if queue.is_timed() {
            self.timers.follow(self.now, queue, self.expiry_room == Some(0));
        }
        while let Some(consumer) = queue.next_to_wake(self.now) {
            self.woken.push_back(consumer);
            if !queue.wakes_several() {
                break;
            }
        }
        result
    }
}

impl Open {
    #[inline]
    fn has_room(&self, message: &Envelope) -> bool {
        self.run.len() < self.room.messages
            && self.run.bytes() + message.size() <= self.room.bytes
            && !self.run.is_full()
    }

    #[inline]
    fn last(&self) -> Option<&Envelope> {
        self.run.messages().next_back().map(|(message, _)| message)
    }
}

impl Queues {
    /// Takes a step with what is due by `now`.
    #[inline]
    pub(super) fn advance(&mut self, now: Timestamp) {
        self.effects.now = now;
        if !self.effects.timers.is_empty() {
            self.run_timers(now);
        }
    }

    fn run_timers(&mut self, now: Timestamp) {
        let mut left = ADVANCE_STEP;
        while left > 0
            && let Some(name) = self.effects.timers.first_due(now)
        {
            self.seal();
            let Some(Target { state: queue, .. }) = self.router.get_mut(&name) else { return };
            self.effects.timers.stop(queue);
            left -= 1;
            let (room, before) = (self.effects.expiry_room, queue.dead_lettered());
            let room_after =
                |queue: &Queue| room.map(|it| it.saturating_sub(queue.dead_lettered() - before));
            self.effects.of(queue, |queue| {
                while queue.advance(now, room_after(queue) == Some(0)) && left > 0 {
                    left -= 1;
                }
            });
            self.effects.expiry_room = room_after(queue);
        }
    }

    /// Moves the clock, and leaves what is due for the next [`advance`](Self::advance).
    pub(super) fn set_now(&mut self, now: Timestamp) {
        self.effects.now = now;
    }

    pub(super) fn now(&self) -> Timestamp {
        self.effects.now
    }

    pub(super) fn timers(&self) -> &Timers {
        &self.effects.timers
    }

    /// Whether the open run's queues have room for a [long turn](limits::LONG_TURN) of small messages.
    #[inline]
    pub(super) fn has_ample_room(&self) -> bool {
        const SMALL_BYTES: u64 = 1_024;
        let Open { run, room, .. } = &self.open;
        run.len() + limits::LONG_TURN <= room.messages
            && run.bytes() + limits::LONG_TURN * SMALL_BYTES <= room.bytes
            && run.bytes() <= run.len() * SMALL_BYTES
    }

    /// Begins a batch, in which the queues that are `blocked` have refused a copy already.
    #[inline]
    pub(super) fn begin_batch(&mut self, blocked: &[QueueName]) {
        self.batch += 1;
        for name in blocked {
            let batch = self.batch;
            self.change(name, |queue| queue.refused_in = batch);
        }
    }

    #[inline]
    pub(super) fn store(&mut self, now: Timestamp, publication: &Publication) -> Routing {
        let (open, message) = (&mut self.open, &publication.message);
        if let Some((matched, catchers)) = open.by_topic
            && publication.queue.is_none()
            && publication.timing.is_none()
            && open.last().is_some_and(|last| last.topic() == message.topic())
            && open.has_room(message)
        {
            open.run.push(now, message.clone());
            open.uncounted += 1;
            return Routing { matched, catchers, ..Routing::default() };
        }
        self.route_and_store(now, publication)
    }

    fn route_and_store(&mut self, now: Timestamp, publication: &Publication) -> Routing {
        let message = &publication.message;
        self.count_topic();
        let mut routing = self.router.find_slots(publication, &mut self.found);
        if publication.queue.is_none() {
            self.topics.count(message.topic(), routing.matched == 0);
        }
        let has_same_queues = self.found == self.open.slots && publication.timing.is_none();
        if has_same_queues && self.open.has_room(message) {
            self.open.run.push(now, message.clone());
            self.open.by_topic =
                publication.queue.is_none().then_some((routing.matched, routing.catchers));
            return routing;
        }
        self.seal();
        std::mem::swap(&mut self.found, &mut self.open.slots);
        for &slot in &self.open.slots {
            let target = self.router.in_slot(slot);
            match self.effects.of(&mut target.state, |it| it.offer(now, self.batch, publication)) {
                Offered::Taken => {}
                Offered::Duplicate => routing.duplicates += u32::from(!target.spec().observer()),
                Offered::Full(overflow) => {
                    routing.full.push(FullQueue::new(target.name().clone(), overflow));
                }
            }
        }
        if publication.timing.is_some() {
            self.effects.changes += TIMED_WORK * self.open.slots.len() as u64;
        }
        // Two in a row make a third likely.
        if has_same_queues && routing.full.is_empty() {
            self.open.room = self.common_room(now);
        }
        routing
    }

    fn common_room(&mut self, now: Timestamp) -> Room {
        let each =
            self.open.slots.iter().map(|&slot| self.router.in_slot(slot).state.room_for_run(now));
        let least = |a: Room, b: Room| Room {
            messages: a.messages.min(b.messages),
            bytes: a.bytes.min(b.bytes),
        };
        each.reduce(least).unwrap_or_default()
    }

    #[inline]
    fn count_topic(&mut self) {
        let open = &mut self.open;
        if let uncounted @ 1.. = std::mem::take(&mut open.uncounted)
            && let Some(((matched, _), last)) = open.by_topic.zip(open.last())
        {
            self.topics.count_many(last.topic(), matched == 0, uncounted);
        }
    }

    #[inline]
    pub(super) fn seal(&mut self) {
        self.open.room = Room::default();
        if !self.open.run.is_empty() {
            self.distribute_run();
        }
    }

    fn distribute_run(&mut self) {
        self.count_topic();
        let Open { slots, run: open, .. } = &mut self.open;
        let shared = (open.len() >= SHORTEST_SHARED_RUN).then(|| open.seal(Tag(0, 0))).flatten();
        for &slot in &*slots {
            self.effects.of(&mut self.router.in_slot(slot).state, |queue| match &shared {
                Some(run) => queue.enqueue_run(run),
                None => open.messages().for_each(|(message, at)| queue.enqueue(at, message)),
            });
        }
        open.clear();
    }

    /// For looking, and for changes of bindings.
    pub(super) fn router(&mut self) -> &mut Router<Queue> {
        self.seal();
        &mut self.router
    }

    pub(super) fn topics(&mut self) -> &TopicCounts {
        self.seal();
        &self.topics
    }

    pub(super) fn change<R>(
        &mut self,
        name: &QueueName,
        change: impl FnOnce(&mut Queue) -> R,
    ) -> Option<R> {
        self.seal();
        Some(self.effects.of(&mut self.router.get_mut(name)?.state, change))
    }

    /// Settles and leases. Sealing the open run for each consumer would keep runs short, so one that
    /// gets messages without that is only woken again for the rest.
    pub(super) fn lease(
        &mut self,
        name: &QueueName,
        consumer: ConsumerKey,
        settle: impl FnOnce(&mut Queue),
    ) -> Option<Leased> {
        let (queue, now) = (&mut self.router.get_mut(name)?.state, self.effects.now);
        let mut runs = self.effects.of(queue, |queue| {
            settle(queue);
            queue.lease(now, consumer)
        });
        let terms = queue.news_for(consumer, true);
        if self.open.run.is_empty() {
            self.seal();
        } else if runs.is_empty() {
            runs = self.change(name, |queue| queue.lease(now, consumer))?;
        } else {
            self.effects.woken.extend(queue.wake_any());
        }
        Some(Leased { runs, terms })
    }

    /// Changes a queue, and wakes all its consumers if their terms change.
    pub(super) fn change_terms<R>(
        &mut self,
        name: &QueueName,
        change: impl FnOnce(&mut Queue) -> R,
    ) -> Option<R> {
        let (result, concerned) = self.change(name, |queue| {
            let (before, result) = (queue.terms_revision(), change(queue));
            (result, (queue.terms_revision() != before).then(|| Vec::from_iter(queue.consumers())))
        })?;
        self.effects.woken.extend(concerned.into_iter().flatten());
        Some(result)
    }

    pub(super) fn configure(&mut self, name: &QueueName, spec: &QueueSpec, owner: Option<u64>) {
        let is_new_spec = self.router().get(name).is_none_or(|target| target.spec() != spec);
        self.router.set(name, spec.clone(), || {
            let mut queue = Queue::new(name.clone(), owner);
            match &mut self.effects.log {
                Some(log) if name.is_private() => {
                    _ = log.changes.private.insert(name.clone(), true)
                }
                Some(_) if owner.is_none() => queue.make_durable(),
                _ => {}
            }
            queue
        });
        self.change_terms(name, |queue| {
            queue.configure(spec);
            if is_new_spec {
                queue.record_new_spec();
            }
        });
    }

    pub(super) fn wake(&mut self, consumer: ConsumerKey) {
        self.effects.woken.push_back(consumer);
    }

    /// Removes a queue, and wakes its consumers so that they learn of it.
    pub(super) fn remove(&mut self, name: &QueueName) -> Option<Queue> {
        let mut queue = self.router().remove(name)?;
        self.effects.timers.remove(&mut queue);
        match &mut self.effects.log {
            Some(log) if name.is_private() => _ = log.changes.private.insert(name.clone(), false),
            Some(log) if queue.is_durable() => log.changes.deleted.push(name.clone()),
            _ => {}
        }
        self.effects.memory -= queue.memory();
        self.effects.woken.extend(queue.consumers());
        Some(queue)
    }

    #[inline]
    pub(super) fn next_woken(&mut self) -> Option<ConsumerKey> {
        self.effects.woken.pop_front()
    }

    pub(super) fn cleanup(&mut self) -> &mut Cleanup {
        self.effects.cleanup.get_or_insert_default()
    }

    #[inline]
    pub(super) fn take_cleanup(&mut self) -> Option<Box<Cleanup>> {
        self.effects.cleanup.take()
    }

    /// Rises by one with each change to a queue, and with each few steps of routing.
    pub(super) fn work(&self) -> u64 {
        self.effects.changes + self.router.work() / 4
    }

    pub(super) fn specs(&self) -> impl ExactSizeIterator<Item = (&QueueName, &QueueSpec)> {
        self.router.iter().map(|target| (target.name(), target.spec()))
    }

    pub(super) fn depth(&self) -> u64 {
        let depth = |target: &Target<Queue>| target.state.depth();
        let open = self.open.run.len() * self.open.slots.len() as u64;
        self.router.iter().map(depth).sum::<u64>() + open
    }

    pub(super) fn scheduled(&self) -> u64 {
        self.router.iter().map(|target| target.state.scheduled()).sum()
    }

    pub(super) fn dead_letters(&self) -> u64 {
        self.router.iter().map(|target| target.state.dead.len()).sum()
    }

    pub(super) fn memory(&self) -> u64 {
        self.effects.memory + self.open.run.footprint() * self.open.slots.len() as u64
    }
}

/// For a store.
impl Queues {
    pub(super) fn make_durable(&mut self) {
        self.effects.log = Some(Box::default());
    }

    pub(super) fn set_expiry_room(&mut self, room: u64) {
        if self.effects.expiry_room.replace(room) == Some(0) && room > 0 {
            // Any change sets a queue's timer anew.
            for name in Vec::from_iter(self.specs().map(|(name, _)| name.clone())) {
                self.change(&name, |_| ());
            }
        }
    }

    /// For a private queue from before it was loaded, which has not come back.
    pub(super) fn forget_private(&mut self, name: QueueName) {
        if let Some(log) = &mut self.effects.log {
            log.changes.private.insert(name, false);
        }
    }

    pub(super) fn log_record(&mut self, key: &str, value: &Option<String>) {
        if let Some(log) = &mut self.effects.log {
            log.changes.records.insert(key.to_owned(), value.clone());
        }
    }

    pub(super) fn has_changes(&self) -> bool {
        self.effects.log.as_ref().is_some_and(|log| !log.is_empty() || !self.open.run.is_empty())
    }

    pub(super) fn take_changes(&mut self) -> Option<ExchangeChanges> {
        self.seal();
        let log = std::mem::take(self.effects.log.as_deref_mut().filter(|log| !log.is_empty())?);
        let take = |name: &QueueName| {
            let (spec, queue) = self.router.get_mut(name)?.spec_and_state();
            queue.take_changes(spec)
        };
        Some(ExchangeChanges {
            queues: log.changed.iter().filter_map(take).collect(),
            ..log.changes
        })
    }

    pub(super) fn load(&mut self, now: Timestamp, saved: SavedQueue) -> Result<()> {
        let SavedQueue { name, spec, totals, items } = saved;
        self.effects.now = now;
        self.router().set(&name, spec.clone(), || Queue::new(name.clone(), None));
        let load = |queue: &mut Queue| {
            queue.configure(&spec);
            queue.load(now, totals, items)
        };
        self.change(&name, load).unwrap_or(Ok(()))
    }

    /// The queues that end with the exchange.
    pub(super) fn volatile(&mut self) -> impl Iterator<Item = &Queue> {
        self.router().iter().map(|target| &target.state).filter(|queue| !queue.is_durable())
    }
}
