//! An operator who works on the hub directly, and whom no fault can reach.

use std::task::Poll;

use anyhow::{Result, bail, ensure};
use dotroute_chaos::{
    history::{Record, SUPERVISOR},
    workload::{NAMED, Queue},
};
use dotroute_core::{
    DeadLetter, Declaration, ErrorKind, QueueName, QueueSpec, QueueStats, Stats,
    internal::{Broker, Progress, SessionId},
    transport::{Answer, Batch, Command, Query},
};

use crate::{hub, plan::FAULTY_TIME, queues, timed, world::World};

const FILLER: &str = "filler";

pub(crate) struct Auditor {
    session: SessionId,
    batches: u64,
}

impl Auditor {
    pub(crate) fn new(broker: &mut Broker) -> Self {
        Self { session: broker.begin_local_session("default"), batches: 0 }
    }

    /// Checks the counters, collects the dead letters, and notes how far each queue has come.
    pub(crate) fn audit(&self, world: &mut World, broker: &mut Broker) -> Result<Stats> {
        let now = world.clocks().wall;
        let Answer::Stats(stats) = broker.inspect(now, self.session, &Query::Stats)? else {
            bail!("the broker gave no stats");
        };
        for queue in &stats.queues {
            ensure!(queue.adds_up(), "the counters do not add up: {queue:?}");
            world.auto_deleted.check(queue)?;
        }
        ensure!(stats.topic(queues::REPLIED).is_none(), "a reply was counted as a publish");
        for queue in NAMED {
            let Some(stats) = stats.queue(queue.to_string()) else { continue };
            let before = world
                .now
                .saturating_sub(stats.oldest.unwrap_or_default().as_micros() as u64 + 1_000);
            for letter in self.take_dead_letters(world, broker, stats)? {
                let key = queues::key_of(&letter.message)?;
                world.record(SUPERVISOR, Record::DeadLetter { queue, key, letter: letter.id });
            }
            world.record(SUPERVISOR, Record::Cleared { queue, before });
        }
        if let Some(stats) = stats.queue(timed::QUEUE) {
            for letter in self.take_dead_letters(world, broker, stats)? {
                world.ledger.dead(world.now, letter.message.id(), &letter.failure)?;
            }
        }
        Ok(stats)
    }

    fn take_dead_letters(
        &self,
        world: &World,
        broker: &mut Broker,
        stats: &QueueStats,
    ) -> Result<Vec<DeadLetter>> {
        if stats.dead == 0 {
            return Ok(Vec::new());
        }
        let list = Query::DeadLetters { queue: stats.name.clone(), after: 0, limit: 1_000 };
        let Answer::DeadLetters(letters) =
            broker.inspect(world.clocks().wall, self.session, &list)?
        else {
            bail!("the broker gave no dead letters");
        };
        let ids = Some(letters.iter().map(|letter| letter.id).collect());
        self.manage(world, broker, &Command::PurgeDead { queue: stats.name.clone(), ids })?;
        Ok(letters)
    }

    /// Audits. While faults go on, it also sometimes pauses the partitioned queue until the next call, and sometimes
    /// evicts a consumer of the timed one.
    pub(crate) fn interfere(&self, world: &mut World, broker: &mut Broker) -> Result<()> {
        let (stats, is_faulty) = (self.audit(world, broker)?, world.now < FAULTY_TIME);
        if let Some(QueueStats { name, .. }) = stats.queue(Queue::Partitioned.to_string()) {
            let pause =
                Command::Pause { queue: name.clone(), paused: is_faulty && world.one_in(10) };
            self.manage(world, broker, &pause)?;
        }
        if let Some(QueueStats { name, consumers, .. }) = stats.queue(timed::QUEUE)
            && let Some(victim) =
                world.rng.choice(consumers).filter(|_| is_faulty && world.one_in(10))
        {
            self.manage(
                world,
                broker,
                &Command::Evict { queue: name.clone(), consumer: victim.id.clone() },
            )?;
        }
        Ok(())
    }

    /// Tries to cancel a recent timed message. None with `once`, which could then be taken again.
    pub(crate) fn cancel_some(&self, world: &mut World, broker: &mut Broker) -> Result<()> {
        let recent = world.ledger.recent(world.rng.usize(..4)).filter(|(_, order)| !order.is_once);
        let Some(id) = recent.map(|(id, _)| id.clone()) else { return Ok(()) };
        match self.manage(world, broker, &Command::Cancel(id.clone()))? {
            0 => Ok(()),
            1 => world.ledger.cancelled(&id),
            copies => bail!("{id} had {copies} copies"),
        }
    }

    /// Writes down how the queues were left.
    pub(crate) fn conclude(&self, world: &mut World, broker: &mut Broker) -> Result<()> {
        for stats in self.audit(world, broker)?.queues {
            let counters = stats.counters;
            let record = match NAMED.into_iter().find(|queue| stats.name == *queue.to_string()) {
                Some(queue) if stats.consumers.is_empty() => Record::Drained {
                    queue,
                    depth: stats.depth(),
                    enqueued: counters.enqueued,
                    unaccounted: counters.dropped + counters.purged + counters.dead_dropped,
                },
                None if [timed::QUEUE, queues::ASKED].contains(&stats.name.as_str())
                    && stats.depth() + stats.scheduled == 0 =>
                {
                    continue;
                }
                // The audit has judged it.
                None if stats.spec.auto_delete() && stats.consumers.is_empty() => continue,
                _ => Record::LeftBehind(format!("{stats:?}")),
            };
            world.record(SUPERVISOR, record);
        }
        if !world.plan.is_timed {
            return Ok(());
        }
        ensure!(world.replies > 0, "no request had a reply");
        world.ledger.conclude()
    }

    /// Leaves room for a few messages at most.
    pub(crate) fn fill_memory(&mut self, world: &mut World, broker: &mut Broker) -> Result<()> {
        let mut spec = QueueSpec::default();
        spec.bindings.insert(FILLER.parse()?);
        broker.declare(self.session, &Declaration::new(FILLER.parse()?, spec))?;
        let size = hub::MEMORY.saturating_sub(broker.memory() + world.rng.u64(512..4_096));
        let (now, mut batch) = (world.clocks().wall, Batch::default());
        self.batches += 1;
        batch.sequence = self.batches;
        batch.messages.push(queues::publication(FILLER, FILLER, vec![0; size as usize], now)?);
        match broker.publish(now, self.session, (&batch).into()) {
            Ok(_) => Ok(()),
            // It is full already, or holds publishes for a client that is restoring.
            Err(error)
                if matches!(error.kind(), ErrorKind::BackendFull | ErrorKind::Unavailable) =>
            {
                Ok(())
            }
            Err(error) => Err(error.into()),
        }
    }

    pub(crate) fn free_memory(&self, world: &World, broker: &mut Broker) -> Result<()> {
        let delete = Command::Delete(QueueName::new(FILLER)?);
        self.manage(world, broker, &delete).map(drop)
    }

    fn manage(&self, world: &World, broker: &mut Broker, command: &Command) -> Result<u64> {
        let (now, mut progress) = (world.clocks().wall, Progress::default());
        loop {
            if let Poll::Ready(count) = broker.manage(now, self.session, command, &mut progress)? {
                return Ok(count);
            }
        }
    }

    /// What a queue is now.
    pub(crate) fn spec(
        &self,
        world: &World,
        broker: &mut Broker,
        queue: &QueueName,
    ) -> Result<Option<QueueSpec>> {
        match broker.inspect(
            world.clocks().wall,
            self.session,
            &Query::Specs(vec![queue.clone()]),
        )? {
            Answer::Specs(mut specs) => Ok(specs.pop().flatten()),
            other => bail!("the broker answered {other:?}"),
        }
    }
}
