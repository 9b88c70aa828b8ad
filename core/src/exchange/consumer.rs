//! What one consumer holds, and whether it may be handed more.

use std::collections::VecDeque;

use hashbrown::HashSet;

use super::backlog::Entry;
use crate::{
    limits,
    transport::{Tag, Window},
};

/// Names a consumer in an [`Exchange`](super::Exchange).
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ConsumerKey {
    /// The session that attached it.
    pub session: u64,
    /// Its [`id`](crate::transport::ConsumerSpec::id) in that session.
    pub id: u64,
}

#[derive(Debug)]
pub(super) struct Consumer {
    pub(super) key: ConsumerKey,
    pub(super) name: String,
    pub(super) window: Window,
    /// Whether it is in its queue's line for the next message.
    pub(super) waiting: bool,
    /// In delivery order, which is nearly the order of settling, so searches end early.
    held: VecDeque<Entry>,
    held_bytes: u64,
}

fn travels_alone(delivery: u32) -> bool {
    delivery >= limits::ALONE_FROM_DELIVERY
}

impl Consumer {
    pub(super) fn new(key: ConsumerKey, name: String) -> Self {
        Self {
            key,
            name,
            window: Window::default(),
            waiting: false,
            held: VecDeque::new(),
            held_bytes: 0,
        }
    }

    pub(super) fn held(&self) -> impl ExactSizeIterator<Item = &Entry> {
        self.held.iter()
    }

    pub(super) fn has_room(&self) -> bool {
        self.held.len() < self.window.messages
            && self.held_bytes < self.window.bytes
            && !self.held.front().is_some_and(|entry| travels_alone(entry.deliveries))
    }

    pub(super) fn can_take(&self, entry: &Entry) -> bool {
        self.has_room() && (self.held.is_empty() || !travels_alone(entry.deliveries + 1))
    }

    pub(super) fn hold(&mut self, entry: Entry) {
        self.held_bytes += entry.message.size();
        self.held.push_back(entry);
    }

    #[inline]
    pub(super) fn let_go(&mut self, tag: Tag) -> Option<Entry> {
        let entry = self.held.pop_front_if(|first| first.tag() == tag).or_else(|| {
            let place = self.held.iter().position(|entry| entry.tag() == tag)?;
            self.held.remove(place)
        });
        entry.inspect(|entry| self.held_bytes -= entry.message.size())
    }

    pub(super) fn let_go_of_all_but(&mut self, kept: &[Tag]) -> VecDeque<Entry> {
        let kept: HashSet<_> = kept.iter().collect();
        let (held, others) = self.held.drain(..).partition(|entry| kept.contains(&entry.tag()));
        self.held = held;
        self.held_bytes = self.held.iter().map(|entry| entry.message.size()).sum();
        others
    }
}
