//! What is sent, and to how many.

use dotroute::Bytes;
use serde::{Deserialize, Serialize};

pub(crate) const TOPIC: &str = "order.created.eu.de";
pub(crate) const PATTERN: &str = "order.*.eu.#";
/// The same pattern for NATS and ruststream.
pub(crate) const NATS_PATTERN: &str = "order.*.eu.>";
/// The most unconfirmed publishes over a network, from all publishers together.
pub(crate) const IN_FLIGHT: usize = 1_000;
pub(crate) const MIB: usize = 1024 * 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Workload {
    pub(crate) payload_bytes: usize,
    pub(crate) publishers: usize,
    pub(crate) subscribers: usize,
    /// For dotroute alone: a struct is encoded and decoded in place of the bytes.
    pub(crate) typed: bool,
    /// For dotroute alone.
    pub(crate) unrelated_bindings: usize,
    /// For dotroute alone: how many matching topics take turns.
    pub(crate) topics: usize,
}

impl Workload {
    pub(crate) const PIPE: Self = Self {
        payload_bytes: 64,
        publishers: 1,
        subscribers: 1,
        typed: false,
        unrelated_bindings: 0,
        topics: 1,
    };
    pub(crate) const FAN_OUT: Self = Self { subscribers: 10, ..Self::PIPE };

    /// The most messages in a burst. They fit a default queue even if nothing is consumed meanwhile.
    pub(crate) fn largest_burst(self) -> usize {
        (1_000_000 / self.subscribers).min(500_000).min(128 * MIB / self.payload_bytes)
    }

    /// One publisher's share of [`IN_FLIGHT`].
    pub(crate) fn window(self) -> usize {
        IN_FLIGHT / self.publishers
    }

    /// Each payload has a buffer of its own, and begins with a random [`mark`].
    pub(crate) fn payloads(self, count: usize) -> Vec<Bytes> {
        // ASCII, because shove sends only text to Redis.
        const SEVEN_BITS: u64 = u64::from_le_bytes([0x7f; 8]);
        let payload = |_| {
            let mut bytes = vec![b'x'; self.payload_bytes];
            bytes[..8].copy_from_slice(&(fastrand::u64(..) & SEVEN_BITS).to_le_bytes());
            Bytes::from(bytes)
        };
        (0..count).map(payload).collect()
    }
}

/// What tells this message from the others.
pub(crate) fn mark(payload: &[u8]) -> u64 {
    payload.first_chunk().copied().map_or(0, u64::from_le_bytes)
}
