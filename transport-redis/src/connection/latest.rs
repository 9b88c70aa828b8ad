//! The latest connection to one shard, for all who use it.

use std::sync::Arc;

use dotroute_core::{Error, Result};
use parking_lot::Mutex;

use super::Connection;

/// Until there has been a connection, it has the reason.
pub(crate) struct LatestConnection(Mutex<Result<Arc<Connection>>>);

impl LatestConnection {
    pub(crate) fn new(first: Result<Arc<Connection>>) -> Self {
        Self(Mutex::new(first))
    }

    /// It may be lost.
    pub(crate) fn get(&self) -> Result<Arc<Connection>> {
        self.0.lock().clone()
    }

    pub(crate) fn live(&self) -> Result<Arc<Connection>> {
        let connection = self.get()?;
        connection.signals.loss().map_or(Ok(connection), Err)
    }

    pub(crate) fn replace(&self, connection: Arc<Connection>) {
        *self.0.lock() = Ok(connection);
    }

    /// Gives up the connection, if there is one, and returns it.
    pub(crate) fn end(&self, cause: Error) -> Option<Arc<Connection>> {
        self.get().ok().inspect(|connection| connection.signals.mark_lost(cause))
    }
}
