//! A server whose broker has a store. Each reply waits for the commit that has all that led to it.

use super::{Server, protocol::NO_CALL};
use crate::{
    Error,
    broker::{Broker, Changes, DiskReading, Now},
};

impl Server {
    /// See [`Broker::take_changes`].
    pub fn take_changes(&mut self, now: Now) -> Option<Changes> {
        let changes = self.broker.take_changes(now)?;
        self.push_to_all(now);
        Some(changes)
    }

    /// Lets the replies go that waited for this commit.
    pub fn committed(&mut self, number: u64) {
        let before = self.broker.last_commit();
        self.broker.committed(number);
        let peers = self.connections.iter();
        let freed =
            peers.filter(|(_, it)| it.replies.is_ready(number) && !it.replies.is_ready(before));
        self.woken.extend(freed.map(|(&id, _)| id));
    }

    /// See [`Broker::measure_store`].
    pub fn measure_store(&mut self, now: Now, reading: DiskReading) {
        self.broker.measure_store(reading);
        self.push_to_all(now);
    }

    /// A commit has failed: ends every connection, and confirms nothing more. See [`Broker::unload`].
    #[must_use]
    pub fn unload(&mut self, cause: &Error) -> Broker {
        let last = self.broker.last_commit();
        let broker = self.broker.unload(cause);
        for id in Vec::from_iter(self.connections.keys().copied()) {
            self.connections.entry(id).and_modify(|peer| peer.replies.stop_awaiting(last));
            self.dismiss(id, NO_CALL, cause.clone().into());
            self.woken.push(id);
        }
        self.deadline = None;
        broker
    }

    /// Goes on with a broker that was just loaded.
    pub fn reload(&mut self, now: Now, broker: Broker, epoch: String) {
        drop(self.broker.replace(broker));
        self.epoch = epoch;
        self.push_to_all(now);
    }

    fn push_to_all(&mut self, now: Now) {
        self.broker.exchange_ids().into_iter().for_each(|it| self.push_to_woken(now, it));
    }
}
