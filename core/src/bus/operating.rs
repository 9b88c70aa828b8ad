//! Looking at an exchange, and repairing it.

use std::collections::HashSet;

use crate::{
    Bus, DeadLetter, DeleteIf, Error, ErrorKind, HandlerStats, Message, MessageId, Pattern,
    QueueName, QueueStats, Result, Route, Scheduled, Stats, Topic,
    subscriber::Subscriber,
    transport::{
        Answer, Capability, Command, Query, consumer_not_found, queue_not_found, shards::shard_of,
    },
};

/// Looking and repairing. These work on the whole exchange, from any client.
impl Bus {
    /// The topics and queues of the exchange.
    pub async fn stats(&self) -> Result<Stats> {
        let mut stats = self.inner.connections.stats().await?;
        stats.late_replies = self.late_replies();
        stats.url = self.settings().url.clone();
        Ok(stats)
    }

    /// The stats of one queue, at a cost that does not grow with the others.
    pub async fn queue_stats(&self, queue: impl AsRef<str>) -> Result<QueueStats> {
        let (queue, connections) = (QueueName::new(queue.as_ref())?, &self.inner.connections);
        let shard =
            connections.exchange.as_ref().map(|_| shard_of(&queue, connections.all().len()));
        match connections.of(&queue).inspect(&Query::Queue(queue)).await? {
            Answer::Queue(stats) => Ok(QueueStats { shard, ..*stats }),
            _ => Err(Error::wrong_answer()),
        }
    }

    /// The time and failures of each handler that this bus runs now.
    pub fn handler_stats(&self) -> Vec<HandlerStats> {
        self.subscribers().iter().filter_map(|it| it.read(Subscriber::handler_stats)).collect()
    }

    /// The queues, with their bindings, that a publish to `topic` would reach.
    pub async fn route(&self, topic: impl AsRef<str>) -> Result<Vec<Route>> {
        let (topic, connection) = (Topic::new(topic.as_ref())?, self.inner.connections.any());
        if self.inner.connections.exchange.is_some() {
            return connection.in_time("the query", self.inner.publisher.route(&topic)).await;
        }
        match connection.inspect(&Query::Route(topic)).await? {
            Answer::Route(routes) => Ok(routes),
            _ => Err(Error::wrong_answer()),
        }
    }

    /// The next messages that wait in a queue, without taking them. Those that consumers hold are
    /// left out, and [`Message::deliveries`] counts only past deliveries.
    pub async fn peek(&self, queue: impl AsRef<str>, limit: usize) -> Result<Vec<Message>> {
        let queue = QueueName::new(queue.as_ref())?;
        let (mut messages, mut after, mut seen) = (Vec::new(), None, HashSet::new());
        loop {
            let query = Query::Peek { queue: queue.clone(), after, limit: limit - messages.len() };
            let Answer::Peek(page) = self.inner.connections.of(&queue).inspect(&query).await?
            else {
                return Err(Error::wrong_answer());
            };
            after = page.last().map(|last| last.tag);
            let before = messages.len();
            // With priorities, a page starts again if the last one's end has been taken meanwhile.
            for waiting in page.into_iter().filter(|waiting| seen.insert(waiting.tag)) {
                messages.push(Message::open(waiting.message, waiting.deliveries, 0)?);
            }
            if messages.len() == before || messages.len() >= limit {
                return Ok(messages);
            }
        }
    }

    /// The messages that wait in a queue for their time, soonest first.
    pub async fn scheduled(&self, queue: impl AsRef<str>, limit: usize) -> Result<Vec<Scheduled>> {
        let (queue, mut all) = (QueueName::new(queue.as_ref())?, Vec::<Scheduled>::new());
        loop {
            let after = all.last().map(|last| (last.due, last.serial));
            let query = Query::Scheduled { queue: queue.clone(), after, limit: limit - all.len() };
            let Answer::Scheduled(page) = self.inner.connections.of(&queue).inspect(&query).await?
            else {
                return Err(Error::wrong_answer());
            };
            let is_last = page.is_empty();
            all.extend(page);
            if is_last || all.len() >= limit {
                return Ok(all);
            }
        }
    }

    /// Removes the scheduled copies of the messages with this id, from every queue, and counts them.
    /// That includes one that waits for a stored retry. A copy that has fallen due is delivered.
    pub async fn cancel(&self, id: impl AsRef<str>) -> Result<u64> {
        self.inner.connections.manage_all(&Command::Cancel(MessageId::new(id.as_ref())?)).await
    }

    /// Removes a binding, and says whether the queue had it. Queued messages stay.
    pub async fn unbind(&self, queue: impl AsRef<str>, pattern: impl AsRef<str>) -> Result<bool> {
        let (queue, pattern) = (QueueName::new(queue.as_ref())?, Pattern::new(pattern.as_ref())?);
        let connection = self.inner.connections.of(&queue);
        let removed = connection
            .manage(&Command::Unbind { queue: queue.clone(), pattern: pattern.clone() })
            .await?;
        connection.update(|machine| machine.declared.forget_binding(&queue, &pattern));
        Ok(removed > 0)
    }

    /// Stops a queue's deliveries until [`resume`](Self::resume), and says whether it was running.
    /// Publishes go on. Consumers finish what they have started, and hand back the rest.
    pub async fn pause(&self, queue: impl AsRef<str>) -> Result<bool> {
        self.set_paused(queue.as_ref(), true).await
    }

    /// Undoes a [`pause`](Self::pause), and says whether there was one.
    pub async fn resume(&self, queue: impl AsRef<str>) -> Result<bool> {
        self.set_paused(queue.as_ref(), false).await
    }

    async fn set_paused(&self, queue: &str, paused: bool) -> Result<bool> {
        let queue = QueueName::new(queue)?;
        let connection = self.inner.connections.of(&queue);
        let changed = connection.manage(&Command::Pause { queue: queue.clone(), paused }).await?;
        connection.update(|machine| machine.declared.set_paused(&queue, paused));
        Ok(changed > 0)
    }

    /// Takes back all that one consumer holds, and counts that. It is delivered again, marked as such.
    /// The consumer's handlers are aborted, and its subscription ends with [`ErrorKind::Evicted`].
    ///
    /// `consumer` is its [`id`](crate::ConsumerStats::id), or a name that no other of this queue has.
    pub async fn evict(&self, queue: impl AsRef<str>, consumer: impl AsRef<str>) -> Result<u64> {
        let queue = QueueName::new(queue.as_ref())?;
        let connection = self.inner.connections.of(&queue);
        let stats = connection.stats().await?;
        connection.transport.capabilities().require(Capability::FlowControl)?;
        let stats = stats.queue(&queue).ok_or_else(|| queue_not_found(&queue))?;
        let consumer = find_consumer(stats, consumer.as_ref())?;
        connection.manage(&Command::Evict { queue, consumer }).await
    }

    /// Discards the ready and scheduled messages of a queue, and counts them. Consumers keep what
    /// they hold. The queue forgets the ids that it remembers for [`once`](crate::Outgoing::once).
    pub async fn purge(&self, queue: impl AsRef<str>) -> Result<u64> {
        let queue = QueueName::new(queue.as_ref())?;
        self.inner.connections.of(&queue).manage(&Command::Purge(queue)).await
    }

    /// Deletes a queue with its bindings and dead letters, and ends its subscriptions with an error.
    /// Returns how many messages were still queued.
    pub async fn delete(&self, queue: impl AsRef<str>) -> Result<u64> {
        let queue = QueueName::new(queue.as_ref())?;
        self.delete_by(&Command::Delete(queue.clone()), &queue).await
    }

    /// The same if `condition` holds at that instant. Otherwise it fails with [`ErrorKind::InvalidInput`].
    pub async fn delete_if(&self, queue: impl AsRef<str>, condition: DeleteIf) -> Result<u64> {
        let queue = QueueName::new(queue.as_ref())?;
        self.delete_by(&Command::DeleteIf { queue: queue.clone(), condition }, &queue).await
    }

    async fn delete_by(&self, command: &Command, queue: &QueueName) -> Result<u64> {
        let connection = self.inner.connections.of(queue);
        let discarded = connection.manage(command).await;
        // If an earlier try lost its answer, lost state must not bring the queue back either.
        if discarded.as_ref().err().is_none_or(|error| error.kind() == ErrorKind::NotFound) {
            connection.update(|machine| machine.declared.forget(queue));
        }
        discarded
    }

    /// The dead letters of a queue.
    pub fn dead_letters(&self, queue: impl AsRef<str>) -> DeadLetters {
        DeadLetters { bus: self.clone(), queue: QueueName::new(queue.as_ref()) }
    }
}

fn find_consumer(queue: &QueueStats, id_or_name: &str) -> Result<String> {
    let with_id = queue.consumers.iter().filter(|it| it.id == id_or_name);
    let named = queue.consumers.iter().filter(|it| it.name == id_or_name);
    let found =
        if with_id.clone().next().is_some() { Vec::from_iter(with_id) } else { named.collect() };
    match Vec::from_iter(found.iter().map(|it| it.id.as_str()))[..] {
        [] => Err(consumer_not_found(&queue.name, id_or_name)),
        [id] => Ok(id.to_owned()),
        ref ids => Err(Error::invalid(format!(
            "{} consumers of {:?} are called {id_or_name:?}; choose one by its id, such as {}",
            ids.len(),
            queue.name,
            ids[..2].join(" or "),
        ))),
    }
}

/// The dead letters of one queue, from [`Bus::dead_letters`]. Ids that it does not have are skipped.
#[derive(Clone, Debug)]
#[must_use]
pub struct DeadLetters {
    bus: Bus,
    queue: Result<QueueName>,
}

impl DeadLetters {
    /// The oldest, up to `limit`.
    pub async fn list(&self, limit: usize) -> Result<Vec<DeadLetter>> {
        self.list_after(0, limit).await
    }

    /// The oldest of those with an id greater than `id`, up to `limit`.
    pub async fn list_after(&self, id: u64, limit: usize) -> Result<Vec<DeadLetter>> {
        let (queue, mut letters) = (self.queue.clone()?, Vec::<DeadLetter>::new());
        let connection = self.bus.inner.connections.of(&queue);
        loop {
            let after = letters.last().map_or(id, |last| last.id);
            let query =
                Query::DeadLetters { queue: queue.clone(), after, limit: limit - letters.len() };
            let Answer::DeadLetters(page) = connection.inspect(&query).await? else {
                return Err(Error::wrong_answer());
            };
            let is_last = page.is_empty();
            letters.extend(page);
            if is_last || letters.len() >= limit {
                return Ok(letters);
            }
        }
    }

    /// Moves these to the tail of their queue, and of no other, as far as it has room. Returns how
    /// many moved.
    pub async fn redrive(&self, ids: impl IntoIterator<Item = u64>) -> Result<u64> {
        let ids = Some(ids.into_iter().collect());
        self.manage(|queue| Command::Redrive { queue, ids }).await
    }

    /// [`redrive`](Self::redrive)s them all, oldest first.
    pub async fn redrive_all(&self) -> Result<u64> {
        self.manage(|queue| Command::Redrive { queue, ids: None }).await
    }

    /// Discards these, and counts them.
    pub async fn purge(&self, ids: impl IntoIterator<Item = u64>) -> Result<u64> {
        let ids = Some(ids.into_iter().collect());
        self.manage(|queue| Command::PurgeDead { queue, ids }).await
    }

    /// Discards them all, and counts them.
    pub async fn purge_all(&self) -> Result<u64> {
        self.manage(|queue| Command::PurgeDead { queue, ids: None }).await
    }

    async fn manage(&self, command: impl FnOnce(QueueName) -> Command) -> Result<u64> {
        let queue = self.queue.clone()?;
        self.bus.inner.connections.of(&queue).manage(&command(queue)).await
    }
}
