//! The store of a durable hub: the real journal, over tables in memory.

use anyhow::Result;
use dotroute_core::internal::{
    Broker, BrokerLimits, Changes, DiskReading, Journal, Loader, MemoryTables, Opening,
};

use crate::world::World;

pub(crate) struct Disk {
    journal: Journal,
    /// The commit that is under way.
    pub(crate) writing: Option<Changes>,
}

impl Disk {
    /// Loads what the world's tables have.
    pub(crate) fn open(world: &World, limits: BrokerLimits, epoch: &str) -> Result<(Self, Broker)> {
        let mut loader = Loader::new(Some(limits), Opening::Hub);
        world.tables.iter().try_for_each(|(&(table, id), body)| loader.add(table, id, body))?;
        let (mut broker, journal) = loader.finish(world.clocks(), epoch.to_owned())?;
        broker.measure_store(DiskReading::unlimited());
        Ok((Self { journal, writing: None }, broker))
    }

    /// Finishes the commit that is under way, and returns its number.
    pub(crate) fn finish(&mut self, tables: &mut MemoryTables) -> Result<Option<u64>> {
        let Some(changes) = self.writing.take() else { return Ok(None) };
        let number = changes.number;
        self.journal.write(changes, tables)?;
        Ok(Some(number))
    }
}
