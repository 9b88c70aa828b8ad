//! What is written to a peer in one go.

use crate::Envelope;

/// Roughly what a reply, or an item in one, takes beyond its texts and payload.
pub(crate) const ITEM_BYTES: u64 = 64;

/// Items to write at once, with roughly their size on the wire.
#[derive(Debug)]
pub struct Chunk<T> {
    pub items: Vec<T>,
    pub weight: u64,
}

impl<T> Chunk<T> {
    /// A chunk ends with the item that reaches this weight.
    pub(crate) const BYTES: u64 = 128 * 1024;

    /// Draws from `weighed` until the chunk is heavy enough.
    pub(crate) fn fill(mut weighed: impl Iterator<Item = (T, u64)>) -> Self {
        let mut chunk = Self { items: Vec::new(), weight: 0 };
        while chunk.weight < Self::BYTES
            && let Some((item, weight)) = weighed.next()
        {
            chunk.items.push(item);
            chunk.weight += weight;
        }
        chunk
    }
}

/// Roughly a message's size on the wire.
pub(crate) fn weight(message: &Envelope) -> u64 {
    ITEM_BYTES + message.size()
}
