//! An operator who works on the hub directly, and whom no fault can reach.

use anyhow::{Result, bail, ensure};
use dotroute_chaos::{
    history::{Record, SUPERVISOR},
    workload::NAMED,
};
use dotroute_core::{
    Declaration, ErrorKind, QueueName, QueueSpec, Stats,
    internal::{Broker, Progress, SessionId},
    transport::{Answer, Batch, Command, Query},
};

use crate::{hub, queues, world::World};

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
        }
        for queue in NAMED {
            let Some(stats) = stats.queue(queue.to_string()) else { continue };
            let before = world
                .now
                .saturating_sub(stats.oldest.unwrap_or_default().as_micros() as u64 + 1_000);
            if stats.dead > 0 {
                let list = Query::DeadLetters { queue: stats.name.clone(), after: 0, limit: 1_000 };
                let Answer::DeadLetters(letters) = broker.inspect(now, self.session, &list)? else {
                    bail!("the broker gave no dead letters");
                };
                for letter in letters {
                    let key = queues::key_of(&letter.message)?;
                    world.record(SUPERVISOR, Record::DeadLetter { queue, key, letter: letter.id });
                }
                let purge = Command::PurgeDead { queue: stats.name.clone(), ids: None };
                self.manage(world, broker, &purge)?;
            }
            world.record(SUPERVISOR, Record::Cleared { queue, before });
        }
        Ok(stats)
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
                _ => Record::LeftBehind(format!("{stats:?}")),
            };
            world.record(SUPERVISOR, record);
        }
        Ok(())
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
        self.manage(world, broker, &delete)
    }

    fn manage(&self, world: &World, broker: &mut Broker, command: &Command) -> Result<()> {
        let mut progress = Progress::default();
        while broker.manage(world.clocks().wall, self.session, command, &mut progress)?.is_pending()
        {
        }
        Ok(())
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
