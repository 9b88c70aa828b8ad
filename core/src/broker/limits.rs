//! The limits of a broker that serves other processes.

use crate::{Error, ErrorKind};

const MIB: u64 = 1024 * 1024;

#[derive(Clone, Copy, Debug)]
pub struct BrokerLimits {
    /// The most clients that have a session, or whose last answers are remembered.
    pub clients: usize,
    pub exchanges: usize,
    /// The most bytes of messages and dead letters.
    pub memory: u64,
}

impl BrokerLimits {
    /// What queues, bindings and consumers may take.
    pub(super) fn topology_bytes(self) -> u64 {
        (self.memory / 4).max(16 * MIB)
    }

    pub(super) fn broadcast_bytes(self) -> u64 {
        (self.memory / 8).max(32 * MIB)
    }
}

pub(super) fn full(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::BackendFull, message)
}
