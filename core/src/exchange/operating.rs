//! How an exchange answers queries and commands.

use std::task::Poll;

use super::{
    Exchange, cleanup::Garbage, dead_letters, queue::Queue, router::Target, schedule::Entry,
};
use crate::{
    Error, ErrorKind, MessageId, QueueName, Result, Stats, limits,
    transport::{
        Answer, Command, DeleteIf, Query, Timestamp, consumer_not_found, queue_in_use,
        queue_not_found,
    },
};

/// The start of `items` that makes one page of an answer: see [`Query`].
pub(crate) fn page<T>(
    items: impl Iterator<Item = T>,
    limit: usize,
    size: impl Fn(&T) -> u64,
) -> Vec<T> {
    let mut bytes = 0;
    let starts_in_page = |item: &T| {
        let before = bytes;
        bytes += size(item);
        before < limits::BATCH_BYTES
    };
    items.take(limit.min(limits::BATCH_MESSAGES)).take_while(starts_in_page).collect()
}

/// How many messages one step of a long command moves: about a millisecond's work.
const STEP_MESSAGES: usize = 8_192;

/// How far a command that takes several steps has come.
#[derive(Debug, Default)]
pub struct Progress {
    count: u64,
    /// The newest dead letter when it began.
    last_letter: Option<u64>,
}

impl Exchange {
    /// Answers a query.
    pub fn inspect(&mut self, now: Timestamp, query: &Query) -> Result<Answer> {
        self.advance(now);
        Ok(match query {
            Query::Clock => Answer::Clock(now),
            Query::Scheduled { queue, after, limit } => {
                let scheduled = self.target(queue)?.state.scheduled_after(*after);
                Answer::Scheduled(page(scheduled, *limit, |it| it.message.size()))
            }
            Query::Stats => Answer::Stats(self.stats(now)),
            Query::Queue(queue) => {
                let target = self.target(queue)?;
                Answer::Queue(Box::new(target.state.stats(now, target.spec())))
            }
            Query::Records(key) => Answer::Records(self.records.find(key.as_deref())),
            Query::Route(topic) => Answer::Route(self.queues.router().explain(topic)),
            Query::Depth(names) => {
                let router = self.queues.router();
                let queues = names.iter().filter_map(|name| router.get(name));
                Answer::Depth(queues.map(|target| target.state.depth()).sum())
            }
            Query::Specs(names) => {
                let router = self.queues.router();
                Answer::Specs(
                    names.iter().map(|name| router.get(name).map(|it| it.spec().clone())).collect(),
                )
            }
            Query::Peek { queue, after, limit } => {
                let most = (*limit).min(limits::BATCH_MESSAGES);
                let ready = self.target(queue)?.state.ready.peek(*after, most);
                Answer::Peek(page(ready.into_iter(), *limit, |delivery| delivery.message.size()))
            }
            Query::DeadLetters { queue, after, limit } => {
                let letters = self.target(queue)?.state.dead.after(*after).cloned();
                Answer::DeadLetters(page(letters, *limit, dead_letters::size))
            }
        })
    }

    /// Carries out a command.
    pub fn manage(&mut self, now: Timestamp, command: &Command) -> Result<u64> {
        let mut progress = Progress::default();
        loop {
            if let Poll::Ready(count) = self.manage_step(now, command, &mut progress)? {
                return Ok(count);
            }
        }
    }

    /// Does a short part of a command, so that the owner can serve others before the next.
    pub(crate) fn manage_step(
        &mut self,
        now: Timestamp,
        command: &Command,
        progress: &mut Progress,
    ) -> Result<Poll<u64>> {
        self.advance(now);
        let count = match command {
            Command::Redrive { queue, ids: None } => self.change(queue, |queue| {
                let last = *progress.last_letter.get_or_insert(queue.dead.last_id());
                let ids = queue.dead.after(0).map(|letter| letter.id).take_while(|&id| id <= last);
                queue.redrive(now, &Vec::from_iter(ids.take(STEP_MESSAGES)))
            })?,
            Command::Cancel(name) => self.cancel(name, |_, _| true),
            Command::CancelOthers { series, keep } => self.cancel(series, |due, entry| {
                due > now && entry.series().is_some() && entry.message.id() != keep
            }),
            _ => return self.manage_at_once(now, command).map(Poll::Ready),
        };
        progress.count += count;
        Ok(if count < STEP_MESSAGES as u64 { Poll::Ready(progress.count) } else { Poll::Pending })
    }

    /// Cancels a step's worth of copies.
    fn cancel(&mut self, name: &MessageId, chosen: impl Fn(Timestamp, &Entry) -> bool) -> u64 {
        let mut count = 0;
        for queue in Vec::from_iter(self.queues.timers().scheduling().cloned()) {
            let cancel =
                |queue: &mut Queue| queue.cancel(name, STEP_MESSAGES - count as usize, &chosen);
            count += self.queues.change(&queue, cancel).unwrap_or(0);
        }
        count
    }

    fn manage_at_once(&mut self, now: Timestamp, command: &Command) -> Result<u64> {
        match command {
            Command::Unbind { queue, pattern } => {
                let mut spec = self.target(queue)?.spec().clone();
                let was_bound = spec.bindings.remove(pattern);
                self.queues.configure(queue, &spec, None);
                Ok(was_bound.into())
            }
            Command::Pause { queue, paused } => {
                let mut spec = self.target(queue)?.spec().clone();
                let was_paused =
                    std::mem::replace(&mut spec.paused, paused.then_some(true)).is_some();
                self.queues.configure(queue, &spec, None);
                Ok((was_paused != *paused).into())
            }
            Command::Evict { queue, consumer } => {
                let found =
                    self.target(queue)?.state.consumers().find(|key| key.text() == *consumer);
                let key = found.ok_or_else(|| consumer_not_found(queue, consumer))?;
                self.consumers.remove(&key);
                self.evicted.insert(key);
                self.queues.wake(key);
                self.change_terms(queue, |queue| queue.detach(now, key))
            }
            Command::Purge(queue) => {
                let (count, ready, timed) = self.change(queue, Queue::purge)?;
                self.queues.cleanup().garbage.push(Garbage::Purged(ready, timed));
                Ok(count)
            }
            Command::Delete(queue) => self.delete(queue).ok_or_else(|| queue_not_found(queue)),
            Command::DeleteIf { queue: name, condition } => {
                let queue = &self.target(name)?.state;
                let has_consumers = *condition != DeleteIf::Empty && queue.users().next().is_some();
                let has_messages = *condition != DeleteIf::Unused && queue.occupancy().messages > 0;
                if has_consumers || has_messages {
                    return Err(queue_in_use(name, has_consumers));
                }
                self.delete(name).ok_or_else(|| queue_not_found(name))
            }
            Command::SwapRecord { key, expected, next } => {
                let is_swapped = self.records.swap(key, expected.as_deref(), next.as_deref())?;
                if is_swapped {
                    self.queues.log_record(key, next);
                }
                Ok(is_swapped.into())
            }
            Command::Redrive { queue, ids } => {
                self.change(queue, |queue| queue.redrive(now, &queue.dead.select(ids.as_deref())))
            }
            Command::PurgeDead { queue, ids: None } => {
                let purged = self.change(queue, Queue::take_dead)?;
                let count = purged.len();
                self.queues.cleanup().garbage.push(Garbage::DeadLetters(purged));
                Ok(count)
            }
            Command::PurgeDead { queue, ids } => self.change(queue, |queue| {
                let ids = queue.dead.select(ids.as_deref());
                ids.into_iter().filter_map(|id| queue.remove_dead(id)).count() as u64
            }),
            _ => {
                Err(Error::new(ErrorKind::Unsupported, "an exchange by itself holds no publishes"))
            }
        }
    }

    fn stats(&mut self, now: Timestamp) -> Stats {
        let describe = |target: &Target<Queue>| target.state.stats(now, target.spec());
        let mut queues: Vec<_> = self.queues.router().iter().map(describe).collect();
        queues.sort_by(|a, b| a.name.cmp(&b.name));
        let topics = self.queues.topics();
        Stats {
            topics: topics.named(),
            other_topics: topics.other(),
            other_unrouted_topics: topics.other_unrouted().to_vec(),
            queues,
            ..Stats::default()
        }
    }

    fn target(&mut self, name: &QueueName) -> Result<&mut Target<Queue>> {
        self.queues.router().get_mut(name).ok_or_else(|| queue_not_found(name))
    }
}
