//! The bytes of the payloads that are in memory, each counted once however many queues have it.

use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering::Relaxed},
};

use bytes::Bytes;

#[derive(Clone, Debug, Default)]
pub(crate) struct Meter(Arc<AtomicU64>);

impl Meter {
    pub(crate) fn bytes(&self) -> u64 {
        self.0.load(Relaxed)
    }

    /// Counts `payload` until the last clone of the result is dropped.
    pub(super) fn track(&self, payload: Bytes) -> Bytes {
        self.0.fetch_add(payload.len() as u64, Relaxed);
        Bytes::from_owner(Tracked { payload, meter: self.clone() })
    }
}

struct Tracked {
    payload: Bytes,
    meter: Meter,
}

impl AsRef<[u8]> for Tracked {
    fn as_ref(&self) -> &[u8] {
        &self.payload
    }
}

impl Drop for Tracked {
    fn drop(&mut self) {
        self.meter.0.fetch_sub(self.payload.len() as u64, Relaxed);
    }
}
