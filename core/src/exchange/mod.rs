//! The exchange as a synchronous state machine, and its parts, for those who write a backend.
//!
//! Nothing here knows a runtime or reads a clock: time is an argument.

mod backlog;
mod consumer;
mod dead_letters;
mod matcher;
mod operating;
mod queue;
mod recent;
mod router;
mod topic_counts;

use std::collections::{BTreeMap, BTreeSet};

pub use consumer::ConsumerKey;
pub use matcher::Matcher;
pub(crate) use operating::page;
use queue::Queue;
pub use router::{Router, Target};
#[doc(hidden)]
pub use topic_counts::TopicCounts;

use crate::{
    Error, QueueName, QueueSpec, Result,
    name::check_name,
    transport::{
        Batch, ConsumerSpec, Declaration, FullQueue, Outcome, Publication, RawDelivery, Routing,
        Timestamp, Window, queue_is_private, queue_not_found,
    },
};

/// Bindings, queues, consumers, dead letters and counters.
///
/// Each method does what the one of the same name in [`transport`](crate::transport) promises. The
/// owner numbers its sessions, decides when they end, and after every call that changes something
/// drains [`next_woken`](Self::next_woken).
#[derive(Debug, Default)]
pub struct Exchange {
    router: Router<Queue>,
    topics: TopicCounts,
    consumers: BTreeMap<ConsumerKey, QueueName>,
    private_queues: BTreeMap<u64, BTreeSet<QueueName>>,
    batches: u64,
    effects: Effects,
}

/// What changes to queues mean for the exchange as a whole.
#[derive(Debug, Default)]
struct Effects {
    memory: u64,
    woken: std::collections::VecDeque<ConsumerKey>,
}

impl Effects {
    /// Every change to a queue goes through here, so none can forget to account or to wake.
    fn of<R>(&mut self, queue: &mut Queue, change: impl FnOnce(&mut Queue) -> R) -> R {
        self.memory -= queue.memory();
        let result = change(queue);
        self.memory += queue.memory();
        if let Some(consumer) = queue.next_to_wake() {
            self.woken.push_back(consumer);
        }
        result
    }
}

impl Exchange {
    /// Creates or changes a queue. A private one belongs to `session`.
    pub fn declare(&mut self, session: u64, declaration: &Declaration) -> Result<QueueSpec> {
        let name = &declaration.queue;
        self.check_owner(session, name)?;
        let spec = declaration.apply(self.router.get(name).map(Target::spec))?;
        let owner = name.is_private().then_some(session);
        let target = self.router.set(name, spec.clone(), || Queue::new(name.clone(), owner));
        self.effects.of(&mut target.state, |queue| queue.configure(&spec));
        if owner.is_some() {
            self.private_queues.entry(session).or_default().insert(name.clone());
        }
        Ok(spec)
    }

    fn check_owner(&self, session: u64, name: &QueueName) -> Result<()> {
        match self.router.get(name).and_then(|target| target.state.owner) {
            Some(owner) if owner != session => Err(queue_is_private(name)),
            _ => Ok(()),
        }
    }

    /// Routes and stores a batch. Telling a repeated batch from a new one is left to the owner.
    pub fn publish(&mut self, now: Timestamp, batch: &Batch) -> Vec<Routing> {
        self.batches += 1;
        for name in &batch.blocked {
            if let Some(target) = self.router.get_mut(name) {
                target.state.refused_in = self.batches;
            }
        }
        batch.messages.iter().map(|publication| self.store(now, publication)).collect()
    }

    /// Routes and stores a batch of one.
    pub fn publish_one(&mut self, now: Timestamp, publication: &Publication) -> Routing {
        self.batches += 1;
        self.store(now, publication)
    }

    fn store(&mut self, now: Timestamp, publication: &Publication) -> Routing {
        let message = &publication.message;
        let mut full = Vec::new();
        let mut routing = self.router.route(publication, |target| {
            let offer = |queue: &mut Queue| queue.offer(now, self.batches, message);
            if let Some(overflow) = self.effects.of(&mut target.state, offer) {
                full.push(FullQueue::new(target.name().clone(), overflow));
            }
        });
        routing.full = full;
        if publication.queue.is_none() {
            self.topics.count(message.topic(), routing.matched == 0);
        }
        routing
    }

    /// Attaches or resumes a consumer.
    pub fn consume(&mut self, session: u64, spec: &ConsumerSpec) -> Result<ConsumerKey> {
        check_name("consumer name", &spec.name)?;
        self.check_owner(session, &spec.queue)?;
        let key = ConsumerKey { session, id: spec.id };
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
        let kept = spec.resume.as_deref().unwrap_or_default();
        self.change(&spec.queue, |queue| queue.attach(key, &spec.name, kept))?;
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
        self.change_for(consumer, |queue| {
            queue.settle(now, consumer, outcomes, window);
            queue.take(consumer)
        })
    }

    /// A [`trade`](Self::trade) with no outcomes and the same window, for an owner that pushes.
    pub fn take(&mut self, consumer: ConsumerKey) -> Option<Vec<RawDelivery>> {
        self.change_for(consumer, |queue| queue.take(consumer))
    }

    /// Detaches a consumer, which abandons what it holds.
    pub fn close(&mut self, now: Timestamp, consumer: ConsumerKey) {
        self.change_for(consumer, |queue| queue.detach(now, consumer));
        self.consumers.remove(&consumer);
    }

    /// Closes the session's consumers and deletes its private queues.
    pub fn end_session(&mut self, now: Timestamp, session: u64) {
        let own = ConsumerKey { session, id: 0 }..=ConsumerKey { session, id: u64::MAX };
        for consumer in self.consumers.range(own).map(|(&key, _)| key).collect::<Vec<_>>() {
            self.close(now, consumer);
        }
        for queue in self.private_queues.remove(&session).unwrap_or_default() {
            if let Some(left @ 1..) = self.delete(&queue) {
                tracing::warn!(
                    ?queue,
                    left,
                    "a private queue went with its session, not yet empty"
                );
            }
        }
    }

    /// A consumer with news: a message to take, or the deletion of its queue. It is not named again
    /// until it has traded or taken.
    pub fn next_woken(&mut self) -> Option<ConsumerKey> {
        self.effects.woken.pop_front()
    }

    /// Every queue's name, bindings and options, in no particular order.
    pub fn queues(&self) -> impl ExactSizeIterator<Item = (&QueueName, &QueueSpec)> {
        self.router.iter().map(|target| (target.name(), target.spec()))
    }

    /// The ready and in-flight messages of all queues.
    pub fn depth(&self) -> u64 {
        self.router.iter().map(|target| target.state.depth()).sum()
    }

    /// An estimate of the bytes that messages and dead letters occupy. A message counts once for
    /// each queue that has it, although they share it.
    pub fn memory(&self) -> u64 {
        self.effects.memory
    }

    fn change<R>(&mut self, name: &QueueName, change: impl FnOnce(&mut Queue) -> R) -> Result<R> {
        let target = self.router.get_mut(name).ok_or_else(|| queue_not_found(name))?;
        Ok(self.effects.of(&mut target.state, change))
    }

    fn change_for<R>(
        &mut self,
        consumer: ConsumerKey,
        change: impl FnOnce(&mut Queue) -> R,
    ) -> Option<R> {
        let target = self.router.get_mut(self.consumers.get(&consumer)?)?;
        Some(self.effects.of(&mut target.state, change))
    }

    /// Returns how many messages went with the queue.
    fn delete(&mut self, name: &QueueName) -> Option<u64> {
        let queue = self.router.remove(name)?;
        self.effects.memory -= queue.memory();
        for consumer in queue.consumers() {
            self.consumers.remove(&consumer);
            self.effects.woken.push_back(consumer);
        }
        if let Some(owned) = queue.owner.and_then(|owner| self.private_queues.get_mut(&owner)) {
            owned.remove(name);
        }
        Some(queue.depth())
    }
}

impl Drop for Exchange {
    fn drop(&mut self) {
        if let lost @ 1.. = self.depth() {
            tracing::warn!(lost, "an exchange in memory has ended with messages in its queues");
        }
    }
}

/// Logs that a queue's count of dropped dead letters rose from `before` to `now`: the first time,
/// and then each time that the count has doubled.
#[doc(hidden)]
pub fn log_dropped_dead_letters(queue: &QueueName, before: u64, now: u64) {
    if now.checked_ilog2() > before.checked_ilog2() {
        tracing::warn!(
            ?queue,
            dropped = now,
            "too many dead letters, so the oldest go; redrive or purge them"
        );
    }
}
