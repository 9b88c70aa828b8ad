//! A hub's store on disk.

use std::{path::PathBuf, sync::Arc};

use dotroute_core::{
    Error, ErrorKind, Result,
    internal::{Broker, BrokerLimits, Changes, DiskReading},
};
use dotroute_file::{
    SyncMode,
    storage::{Committer, Host, Store, StoreOptions},
};
use tokio::task::spawn_blocking;

use super::shared::Shared;

/// Where and how a hub keeps its queues.
#[derive(Clone, Default)]
pub(super) struct Storage {
    pub(super) directory: Option<PathBuf>,
    pub(super) sync: Option<SyncMode>,
}

impl Storage {
    /// Returns the store with its broker and epoch, if there is a directory.
    pub(super) async fn open(
        &self,
        limits: BrokerLimits,
        url: String,
        prepare: impl FnOnce(&mut Broker) -> Result<()> + Send + 'static,
    ) -> Result<Option<(Store, Broker, String)>> {
        let invalid = |message| Err(Error::new(ErrorKind::InvalidInput, message));
        let directory = match self.directory.clone() {
            None if self.sync.is_some() => {
                return invalid("sync is for a hub on disk; name its data directory");
            }
            None => return Ok(None),
            Some(path) if path.as_os_str().is_empty() => {
                return invalid("the data directory is empty text; name one");
            }
            Some(path) if path.to_string_lossy().contains("://") => {
                return invalid("the data directory is a URL; give its path");
            }
            Some(path) => path,
        };
        let options = StoreOptions {
            sync: self.sync.unwrap_or_default(),
            limits: Some(limits),
            url: Some(url),
        };
        let opened = spawn_blocking(move || Store::open(&directory, options, prepare)).await;
        opened
            .map_err(|cause| {
                Error::new(ErrorKind::Closed, format!("the start was interrupted: {cause}"))
            })?
            .map(Some)
    }
}

pub(super) fn start_committing(store: Store, shared: &Arc<Shared>) -> Result<Committer> {
    let (committer, thread) = Committer::start(store, Arc::clone(shared))?;
    shared.committer.get_or_init(|| thread);
    Ok(committer)
}

impl Host for Shared {
    fn take_changes(&self) -> Option<Changes> {
        self.with(|server, now| server.take_changes(now))
    }

    fn committed(&self, number: u64) {
        self.with(|server, _| server.committed(number));
    }

    fn measure_store(&self, reading: DiskReading) {
        self.with(|server, now| server.measure_store(now, reading));
    }

    fn unload(&self, cause: &Error) {
        drop(self.with(|server, _| server.unload(cause)));
    }

    fn reload(&self, broker: Broker, epoch: String) {
        self.with(|server, now| server.reload(now, broker, epoch));
    }
}
