//! The stores that this process has open, so that its clients of one directory share it.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    sync::{Arc, Weak},
};

use dotroute_core::{Error, ErrorKind, Result};
use parking_lot::Mutex;

use crate::{
    SyncMode,
    shared::SharedBroker,
    store::{Committer, Store, StoreOptions, locate},
};

/// Locked while its store opens or closes, which holds up no other directory.
type Slot = Mutex<Option<OpenStore>>;

static SLOTS: Mutex<BTreeMap<PathBuf, Weak<Slot>>> = Mutex::new(BTreeMap::new());

#[derive(Debug)]
struct OpenStore {
    shared: Arc<SharedBroker>,
    sync: SyncMode,
    users: usize,
    _committer: Committer,
}

/// Keeps a store open. Getting and dropping one can block.
#[derive(Debug)]
pub(crate) struct StoreUse {
    slot: Arc<Slot>,
    pub(crate) shared: Arc<SharedBroker>,
}

impl StoreUse {
    pub(crate) fn begin(path: &Path, sync: SyncMode) -> Result<Self> {
        let path = locate(path)?;
        let slot = slot_of(&path);
        let mut guard = slot.lock();
        let open = match &mut *guard {
            Some(open) => open,
            none => none.insert(open(&path, sync)?),
        };
        if (open.sync, sync) == (SyncMode::Normal, SyncMode::Full) {
            let message = format!(
                "this process has {path:?} open with sync=normal; give all its URLs the same"
            );
            return Err(Error::new(ErrorKind::InvalidInput, message));
        }
        open.users += 1;
        Ok(Self { slot: Arc::clone(&slot), shared: Arc::clone(&open.shared) })
    }
}

impl Drop for StoreUse {
    fn drop(&mut self) {
        let mut slot = self.slot.lock();
        drop(slot.take_if(|open| {
            open.users -= 1;
            open.users == 0
        }));
    }
}

fn slot_of(path: &Path) -> Arc<Slot> {
    let mut slots = SLOTS.lock();
    slots.retain(|_, slot| slot.strong_count() > 0);
    slots.get(path).and_then(Weak::upgrade).unwrap_or_else(|| {
        let slot = Arc::default();
        slots.insert(path.to_owned(), Arc::downgrade(&slot));
        slot
    })
}

fn open(path: &Path, sync: SyncMode) -> Result<OpenStore> {
    let (store, broker, _) =
        Store::open(path, StoreOptions { sync, ..StoreOptions::default() }, |_| Ok(()))?;
    let shared = Arc::new(SharedBroker::new(broker));
    let (committer, thread) = Committer::start(store, Arc::clone(&shared))?;
    shared.committer.get_or_init(|| thread);
    Ok(OpenStore { shared, sync, users: 0, _committer: committer })
}
