//! One address of a hub: what its connections share.

use std::{
    fmt,
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use tokio::sync::Semaphore;

use super::log_budget::LogBudget;
use crate::hub::shared::Shared;

/// What all the connections of a port may buffer in one direction, beyond a little each.
pub(super) const POOL_BYTES: usize = 128 * 1024 * 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::hub) enum Role {
    Clients,
    PlainIn,
    PlainOut,
}

pub(in crate::hub) struct Port {
    pub(super) role: Role,
    pub(super) max_connections: usize,
    warnings: Mutex<LogBudget>,
    pub(super) shared: Arc<Shared>,
    pub(super) patience: Duration,
    pub(super) read_pool: Semaphore,
    pub(super) write_pool: Semaphore,
}

impl Port {
    pub(in crate::hub) fn new(
        role: Role,
        shared: Arc<Shared>,
        max_connections: usize,
        patience: Duration,
    ) -> Arc<Self> {
        let (read_pool, write_pool) = (Semaphore::new(POOL_BYTES), Semaphore::new(POOL_BYTES));
        let warnings = Mutex::new(LogBudget::new(Instant::now()));
        Arc::new(Self { role, max_connections, warnings, shared, patience, read_pool, write_pool })
    }

    pub(super) fn warn(&self, origin: Option<&str>, what: impl fmt::Display) {
        let skipped = self.warnings.lock().spend(Instant::now());
        match skipped {
            Some(skipped) => tracing::warn!(origin, port = ?self.role, skipped, "{what}"),
            None => tracing::debug!(origin, port = ?self.role, "{what}"),
        }
    }
}
