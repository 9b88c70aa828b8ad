//! The messages that plain subscribers have yet to see: one log, and a place in it for each.

use std::collections::VecDeque;

use slab::Slab;

use super::chunk::{Chunk, weight};
use crate::Envelope;

#[derive(Debug)]
pub struct BroadcastLog {
    log: VecDeque<Envelope>,
    /// The place of the log's first message.
    start: u64,
    bytes: u64,
    max_bytes: u64,
    readers: Slab<u64>,
    has_news: bool,
}

impl BroadcastLog {
    pub fn new(max_bytes: u64) -> Self {
        let (log, readers) = Default::default();
        Self { log, start: 0, bytes: 0, max_bytes, readers, has_news: false }
    }

    /// Never waits for a reader: past its limit the log loses its start.
    pub fn append(&mut self, message: &Envelope) {
        if self.readers.is_empty() {
            return;
        }
        self.bytes += message.footprint();
        self.log.push_back(message.clone());
        self.has_news = true;
        while self.bytes > self.max_bytes {
            self.drop_first();
        }
    }

    /// Whether anything was appended since the last call.
    pub fn take_news(&mut self) -> bool {
        std::mem::take(&mut self.has_news)
    }

    /// Adds a reader at the end of the log.
    pub fn join(&mut self) -> usize {
        self.readers.insert(self.end())
    }

    pub fn leave(&mut self, reader: usize) {
        self.readers.try_remove(reader);
        self.drop_seen();
    }

    /// The reader's next messages, or `None` if it fell so far behind that it missed some.
    pub fn read(&mut self, reader: usize) -> Option<Chunk<Envelope>> {
        let place = self.readers.get_mut(reader)?;
        let unseen = self.log.range(place.checked_sub(self.start)? as usize..);
        let chunk = Chunk::fill(unseen.map(|message| (message.clone(), weight(message))));
        *place += chunk.items.len() as u64;
        self.drop_seen();
        Some(chunk)
    }

    fn end(&self) -> u64 {
        self.start + self.log.len() as u64
    }

    fn drop_seen(&mut self) {
        let slowest = self.readers.iter().map(|(_, &place)| place).min().unwrap_or(self.end());
        while self.start < slowest {
            self.drop_first();
        }
    }

    fn drop_first(&mut self) {
        self.bytes -= self.log.pop_front().map_or(0, |message| message.footprint());
        self.start += 1;
    }
}
