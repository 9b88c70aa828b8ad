//! The exchange as a synchronous state machine, and its parts, for those who write a backend.
//!
//! Nothing here knows a runtime or reads a clock: time is an argument.

mod backlog;
pub(crate) mod changes;
pub(crate) mod cleanup;
mod consumer;
mod dead_letters;
pub(crate) mod lifetimes;
mod load;
mod matcher;
pub(crate) mod operating;
mod pacing;
mod queue;
mod queues;
mod ready;
mod recent;
pub(crate) mod records;
mod remembered;
mod router;
pub(crate) mod schedule;
mod timers;
mod topic_counts;
mod words;

use std::collections::{BTreeMap, BTreeSet};

use changes::{ExchangeChanges, SavedQueue};
use cleanup::{Cleanup, Garbage};
pub use consumer::ConsumerKey;
pub use matcher::Matcher;
pub(crate) use operating::page;
#[doc(hidden)]
pub use queue::Leased;
use queue::{Queue, check_consumer};
use queues::Queues;
use records::Records;
pub use router::{Router, Target};
#[doc(hidden)]
pub use topic_counts::TopicCounts;

use crate::{
    Error, QueueName, QueueSpec, Result,
    name::check_name,
    notice::Notice,
    transport::{
        Batch, ConsumerSpec, Declaration, Outcome, Outcomes, Publication, RawDelivery, Routing,
        Run, Terms, Timestamp, Window, queue_is_private, queue_not_found,
    },
};

/// Bindings, queues, consumers, dead letters and counters.
///
/// Each method does what the one of the same name in [`transport`](crate::transport) promises. The
/// owner numbers its sessions, decides when they end, and after every call that changes something
/// drains [`next_woken`](Self::next_woken). One that offers
/// [`Scheduling`](crate::transport::Capability::Scheduling) also calls [`advance`](Self::advance) at
/// the [`next_deadline`](Self::next_deadline), which any such call can change.
#[derive(Debug, Default)]
pub struct Exchange {
    queues: Queues,
    consumers: BTreeMap<ConsumerKey, QueueName>,
    /// Consumers that are yet to be closed, but no queue's any more.
    evicted: BTreeSet<ConsumerKey>,
    owned_queues: BTreeMap<u64, BTreeSet<QueueName>>,
    records: Records,
}

impl Exchange {
    /// Takes a short step with the messages that have fallen due or expired. So does every other
    /// method that is told the time.
    #[inline]
    pub fn advance(&mut self, now: Timestamp) {
        self.queues.advance(now);
    }

    /// When [`advance`](Self::advance) may next have something to do, which can be in the past.
    #[inline]
    pub fn next_deadline(&self) -> Option<Timestamp> {
        self.queues.timers().first()
    }

    /// Creates or changes a queue. A private or exclusive one belongs to `session`.
    pub fn declare(&mut self, session: u64, declaration: &Declaration) -> Result<QueueSpec> {
        let name = &declaration.queue;
        let spec = declaration.apply(self.spec_for(session, name)?)?;
        self.queues.router().get(name).map(|target| target.state.check(&spec)).transpose()?;
        let owner = (name.is_private() || spec.exclusive()).then_some(session);
        self.queues.configure(name, &spec, owner);
        if owner.is_some() {
            self.owned_queues.entry(session).or_default().insert(name.clone());
        }
        Ok(spec)
    }

    /// What the queue is, if it exists. It fails if the queue is private to another session.
    pub(crate) fn spec_for(
        &mut self,
        session: u64,
        name: &QueueName,
    ) -> Result<Option<&QueueSpec>> {
        let target = self.queues.router().get(name);
        match target.and_then(|target| target.state.owner) {
            Some(owner) if owner != session => Err(queue_is_private(name)),
            _ => Ok(target.map(Target::spec)),
        }
    }

    /// Routes and stores a batch. Telling a repeated batch from a new one is left to the owner, and
    /// so is [`Batch::follows`].
    pub fn publish(&mut self, now: Timestamp, batch: &Batch) -> Vec<Routing> {
        self.begin_batch(now, &batch.blocked);
        batch.messages.iter().map(|publication| self.store(now, publication)).collect()
    }

    /// Routes and stores a batch of one.
    #[inline]
    pub fn publish_one(&mut self, now: Timestamp, publication: &Publication) -> Routing {
        self.begin_batch(now, &[]);
        self.store(now, publication)
    }

    #[inline]
    pub(crate) fn begin_batch(&mut self, now: Timestamp, blocked: &[QueueName]) {
        self.advance(now);
        self.queues.begin_batch(blocked);
    }

    #[inline]
    pub(crate) fn has_ample_room(&self) -> bool {
        self.queues.has_ample_room()
    }

    /// Routes and stores the next message of the batch that was begun.
    #[inline]
    pub(crate) fn store(&mut self, now: Timestamp, publication: &Publication) -> Routing {
        self.queues.store(now, publication)
    }

    /// Attaches or resumes a consumer.
    pub fn consume(&mut self, session: u64, spec: &ConsumerSpec) -> Result<ConsumerKey> {
        check_name("consumer name", &spec.name)?;
        let key = ConsumerKey { session, id: spec.id };
        if self.evicted.contains(&key) {
            return Ok(key);
        }
        let check = |queue| check_consumer(&spec.queue, queue, &spec.name, spec.lacks);
        self.spec_for(session, &spec.queue)?.map(check).transpose()?;
        match self.consumers.get(&key) {
            None if spec.resume.is_some() => return Err(queue_not_found(&spec.queue)),
            Some(other) if *other != spec.queue => {
                return Err(Error::invalid(format!(
                    "consumer {} is attached to {other:?}",
                    spec.id
                )));
            }
            _ => {}
        }
        let now = self.queues.now();
        self.change_terms(&spec.queue, |queue| queue.attach(now, key, spec))?;
        self.consumers.insert(key, spec.queue.clone());
        Ok(key)
    }

    /// Applies outcomes, sets the window, and hands over what fits. `None` means that the consumer
    /// is gone: it was closed, or its queue deleted.
    pub fn trade(
        &mut self,
        now: Timestamp,
        consumer: ConsumerKey,
        outcomes: &[Outcome],
        window: Window,
    ) -> Option<Vec<RawDelivery>> {
        self.queues.seal();
        self.lease(now, consumer, &outcomes.iter().cloned().collect(), window)
            .map(|it| deliveries(it.runs))
    }

    #[cold]
    fn eviction(&self, consumer: ConsumerKey) -> Option<Leased> {
        let terms = Some(Box::new(Terms { evicted: true, ..Terms::default() }));
        self.evicted.contains(&consumer).then_some(Leased { runs: Vec::new(), terms })
    }

    /// A [`trade`](Self::trade) by the run. It can leave the newest messages for the next, and then
    /// wakes a consumer for them.
    pub(crate) fn lease(
        &mut self,
        now: Timestamp,
        consumer: ConsumerKey,
        outcomes: &Outcomes,
        window: Window,
    ) -> Option<Leased> {
        self.advance(now);
        let Some(queue) = self.consumers.get(&consumer) else { return self.eviction(consumer) };
        let settle = |queue: &mut Queue| queue.settle(now, consumer, outcomes, window);
        self.queues.lease(queue, consumer, settle)
    }

    /// A [`trade`](Self::trade) with no outcomes and the same window, for an owner that pushes.
    pub fn take(&mut self, consumer: ConsumerKey) -> Option<Vec<RawDelivery>> {
        self.lease_more(self.queues.now(), consumer).map(|it| deliveries(it.runs))
    }

    /// A [`take`](Self::take) by the run. The consumer may have been woken long before `now`.
    pub(crate) fn lease_more(&mut self, now: Timestamp, consumer: ConsumerKey) -> Option<Leased> {
        self.queues.set_now(now);
        let lease = |queue: &mut Queue| Leased {
            runs: queue.lease(now, consumer),
            terms: queue.news_for(consumer, false),
        };
        self.change_for(consumer, lease).or_else(|| self.eviction(consumer))
    }

    /// Detaches a consumer, which abandons what it holds.
    pub fn close(&mut self, now: Timestamp, consumer: ConsumerKey) {
        self.advance(now);
        if let Some(name) = self.consumers.remove(&consumer) {
            let detach = |queue: &mut Queue| {
                let is_last = queue.goes_with(consumer);
                queue.detach(now, consumer);
                is_last
            };
            if self.queues.change_terms(&name, detach) == Some(true) {
                self.discard(name);
            }
        }
        self.evicted.remove(&consumer);
    }

    /// Closes the session's consumers and deletes its private queues.
    pub fn end_session(&mut self, now: Timestamp, session: u64) {
        for consumer in self.consumers_of(session) {
            self.close(now, consumer);
        }
        for queue in self.owned_queues.remove(&session).unwrap_or_default() {
            self.discard(queue);
        }
    }

    /// Deletes a queue that nobody has asked to delete.
    fn discard(&mut self, queue: QueueName) {
        if let Some(left @ 1..) = self.delete(&queue) {
            self.notify(Notice::LeftBehind { queue, left });
        }
    }

    /// A consumer with news: a message to take, new terms, or the deletion of its queue. It is not named again
    /// until it has traded or taken. This is also when the exchange logs, and frees what was purged.
    #[inline]
    pub fn next_woken(&mut self) -> Option<ConsumerKey> {
        drop(self.take_cleanup());
        self.queues.next_woken()
    }

    /// The same for an owner that also [takes the cleanup](Self::take_cleanup).
    #[inline]
    pub(crate) fn pop_woken(&mut self) -> Option<ConsumerKey> {
        self.queues.next_woken()
    }

    #[inline]
    pub(crate) fn take_cleanup(&mut self) -> Option<Box<Cleanup>> {
        self.queues.take_cleanup()
    }

    pub(crate) fn notify(&mut self, notice: Notice) {
        self.queues.cleanup().notices.push(notice);
    }

    /// Rises with the work done on publishes. A step is at most about 100 ns.
    pub(crate) fn work(&self) -> u64 {
        self.queues.work()
    }

    /// Every queue's name, bindings and options, in no particular order.
    pub fn queues(&self) -> impl ExactSizeIterator<Item = (&QueueName, &QueueSpec)> {
        self.queues.specs()
    }

    /// The ready and in-flight messages of all queues.
    pub fn depth(&self) -> u64 {
        self.queues.depth()
    }

    pub(crate) fn scheduled(&self) -> u64 {
        self.queues.scheduled()
    }

    pub(crate) fn dead_letters(&self) -> u64 {
        self.queues.dead_letters()
    }

    /// An estimate of the bytes that messages and dead letters occupy. A message counts once for
    /// each queue that has it, although they share it.
    pub fn memory(&self) -> u64 {
        self.queues.memory()
    }

    pub(crate) fn consumers_of(&self, session: u64) -> Vec<ConsumerKey> {
        let own = ConsumerKey { session, id: 0 }..=ConsumerKey { session, id: u64::MAX };
        self.consumers
            .range(own.clone())
            .map(|(key, _)| key)
            .chain(self.evicted.range(own))
            .copied()
            .collect()
    }

    pub(crate) fn has_consumer(&self, consumer: ConsumerKey) -> bool {
        self.consumers.contains_key(&consumer) || self.evicted.contains(&consumer)
    }

    pub(crate) fn record_count(&self) -> usize {
        self.records.len()
    }

    /// How many consumers there are in all.
    pub(crate) fn consumer_count(&self) -> usize {
        self.consumers.len() + self.evicted.len()
    }

    /// How many consumers the queue has.
    pub(crate) fn consumer_count_of(&mut self, queue: &QueueName) -> usize {
        self.queues.router().get(queue).map_or(0, |target| target.state.consumers().len())
    }

    fn change<R>(&mut self, name: &QueueName, change: impl FnOnce(&mut Queue) -> R) -> Result<R> {
        self.queues.change(name, change).ok_or_else(|| queue_not_found(name))
    }

    fn change_terms<R>(
        &mut self,
        name: &QueueName,
        change: impl FnOnce(&mut Queue) -> R,
    ) -> Result<R> {
        self.queues.change_terms(name, change).ok_or_else(|| queue_not_found(name))
    }

    fn change_for<R>(
        &mut self,
        consumer: ConsumerKey,
        change: impl FnOnce(&mut Queue) -> R,
    ) -> Option<R> {
        self.queues.change(self.consumers.get(&consumer)?, change)
    }

    /// Returns how many messages went with the queue.
    fn delete(&mut self, name: &QueueName) -> Option<u64> {
        let queue = self.queues.remove(name)?;
        for consumer in queue.consumers() {
            self.consumers.remove(&consumer);
        }
        if let Some(owned) = queue.owner.and_then(|owner| self.owned_queues.get_mut(&owner)) {
            owned.remove(name);
        }
        let messages = queue.occupancy().messages;
        if queue.memory() > 0 {
            self.queues.cleanup().garbage.push(Garbage::Queue(Box::new(queue)));
        }
        Some(messages)
    }
}

/// For a store.
impl Exchange {
    /// One that reports the changes to its named queues.
    pub(crate) fn durable() -> Self {
        let mut exchange = Self::default();
        exchange.queues.make_durable();
        exchange
    }

    /// Lets only so many more messages expire into dead letters.
    pub(crate) fn set_expiry_room(&mut self, room: u64) {
        self.queues.set_expiry_room(room);
    }

    pub(crate) fn forget_private(&mut self, name: QueueName) {
        self.queues.forget_private(name);
    }

    pub(crate) fn has_changes(&self) -> bool {
        self.queues.has_changes()
    }

    pub(crate) fn take_changes(&mut self) -> Option<ExchangeChanges> {
        self.queues.take_changes()
    }

    /// Adds a queue that was saved. It fails if that contradicts itself.
    pub(crate) fn load(&mut self, now: Timestamp, saved: SavedQueue) -> Result<()> {
        Declaration { exact: true, ..Declaration::new(saved.name.clone(), saved.spec.clone()) }
            .apply(None)?;
        self.queues.load(now, saved)
    }

    pub(crate) fn load_record(&mut self, key: String, value: String) {
        self.records.insert(key, value);
    }

    /// The messages and dead letters that would go with it.
    pub(crate) fn volatile(&mut self) -> u64 {
        self.queues.volatile().map(|it| it.occupancy().messages + it.dead.len()).sum()
    }

    /// The time of the last call that had one.
    pub(crate) fn now(&self) -> Timestamp {
        self.queues.now()
    }
}

impl Drop for Exchange {
    fn drop(&mut self) {
        if let lost @ 1.. = self.queues.volatile().map(|it| it.occupancy().messages).sum::<u64>() {
            tracing::warn!(lost, "an exchange in memory has ended with messages in its queues");
        }
    }
}

/// The messages of these runs, one by one.
pub(crate) fn deliveries(runs: Vec<Run>) -> Vec<RawDelivery> {
    let mut each = Vec::with_capacity(runs.iter().map(|run| run.len() as usize).sum());
    runs.iter().for_each(|run| each.extend(run.to_deliveries()));
    each
}
