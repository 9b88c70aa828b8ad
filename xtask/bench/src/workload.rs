//! What is sent, and to how many.

use std::iter;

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
    /// For dotroute and the channels: an [`Order`] is encoded and decoded in place of the bytes.
    pub(crate) typed: bool,
    /// For dotroute alone.
    pub(crate) unrelated_bindings: usize,
    /// For dotroute alone: how many matching topics take turns.
    pub(crate) topics: usize,
    /// For dotroute and the channels: the subscribers take turns, each with a topic of its own.
    /// Otherwise each gets every message.
    pub(crate) partitioned: bool,
}

impl Workload {
    pub(crate) const PIPE: Self = Self {
        payload_bytes: 64,
        publishers: 1,
        subscribers: 1,
        typed: false,
        unrelated_bindings: 0,
        topics: 1,
        partitioned: false,
    };
    pub(crate) const FAN_OUT: Self = Self { subscribers: 10, ..Self::PIPE };
    /// No two successive messages have the same topic, or reach the same queue.
    pub(crate) const SHORT_RUNS: Self = Self { partitioned: true, ..Self::FAN_OUT };

    /// How many subscribers get each message.
    pub(crate) fn copies(self) -> usize {
        if self.partitioned { 1 } else { self.subscribers }
    }

    /// The pattern that binds this subscriber's queue.
    pub(crate) fn pattern(self, subscriber: usize) -> String {
        if self.partitioned { format!("order.*.eu.shop{subscriber}") } else { PATTERN.to_owned() }
    }

    /// The topics that a publisher uses in turn.
    pub(crate) fn topic_cycle(self) -> Vec<String> {
        if self.partitioned {
            return (0..self.subscribers).map(|n| format!("order.created.eu.shop{n}")).collect();
        }
        let others = (1..self.topics).map(|n| format!("{TOPIC}{n}"));
        iter::once(TOPIC.to_owned()).chain(others).collect()
    }

    /// Those of one publisher's payloads that this subscriber gets.
    pub(crate) fn share(self, subscriber: usize, sent: &[Bytes]) -> impl Iterator<Item = &Bytes> {
        let (first, step) = if self.partitioned { (subscriber, self.subscribers) } else { (0, 1) };
        sent.iter().skip(first).step_by(step)
    }

    /// The most messages in a burst. They fit a default queue even if nothing is consumed.
    pub(crate) fn largest_burst(self) -> usize {
        (1_000_000 / self.copies()).min(500_000).min(128 * MIB / self.payload_bytes)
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

/// The body of a typed message: about 64 bytes as MessagePack.
#[derive(Serialize, Deserialize)]
pub(crate) struct Order {
    pub(crate) id: u64,
    customer: String,
    pub(crate) cents: usize,
    paid: bool,
}

impl Order {
    pub(crate) fn new() -> Self {
        Self { id: 0, customer: "ada.lovelace@example.com".to_owned(), cents: 0, paid: true }
    }

    /// Takes on the payload's [`mark`] and length, so that both kinds of message are checked alike.
    pub(crate) fn represent(&mut self, payload: &[u8]) -> &Self {
        (self.id, self.cents) = (mark(payload), payload.len());
        self
    }
}

/// What tells this message from the others.
pub(crate) fn mark(payload: &[u8]) -> u64 {
    payload.first_chunk().copied().map_or(0, u64::from_le_bytes)
}
