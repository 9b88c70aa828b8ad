//! The exchanges of this process that have names.

use std::{collections::BTreeMap, sync::Arc};

use parking_lot::Mutex;

use crate::shared::SharedBroker;

/// The `NAME` of `mem://NAME`, and the `exchange` option.
pub(crate) type Name = (String, String);

static EXCHANGES: Mutex<BTreeMap<Name, Arc<SharedBroker>>> = Mutex::new(BTreeMap::new());

pub(crate) fn open(name: &Name) -> Arc<SharedBroker> {
    Arc::clone(EXCHANGES.lock().entry(name.clone()).or_default())
}

/// Forgets the exchange if it has no queue, and no user but the caller.
pub(crate) fn leave(name: &Name) {
    let mut exchanges = EXCHANGES.lock();
    let is_unused = |shared: &Arc<SharedBroker>| {
        Arc::strong_count(shared) <= 2 && !shared.0.lock().broker.has_queues()
    };
    if exchanges.get(name).is_some_and(is_unused) {
        exchanges.remove(name);
    }
}
