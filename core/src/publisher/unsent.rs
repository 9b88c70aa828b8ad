//! The publishes that wait for a batch.

use std::collections::VecDeque;

use super::pending::{Answers, Caller, Expiry, PendingPublish};
use crate::{Error, ErrorKind, exchange::page, limits};

/// Roughly what a pending publish occupies beyond its size.
const OVERHEAD: u64 = 512;

#[derive(Debug)]
pub(super) struct Unsent<C> {
    publishes: VecDeque<PendingPublish<C>>,
    bytes: u64,
    /// The footprint at which to look again for publishes that nobody awaits.
    sweep_at: u64,
}

impl<C> Default for Unsent<C> {
    fn default() -> Self {
        Self { publishes: VecDeque::new(), bytes: 0, sweep_at: limits::UNSENT_BYTES }
    }
}

impl<C: Caller> Unsent<C> {
    pub(super) fn is_empty(&self) -> bool {
        self.publishes.is_empty()
    }

    pub(super) fn fills_a_batch(&self, batch_messages: usize) -> bool {
        self.publishes.len() >= batch_messages || self.bytes >= limits::BATCH_BYTES
    }

    fn footprint(&self) -> u64 {
        self.bytes + OVERHEAD * self.publishes.len() as u64
    }

    pub(super) fn push(&mut self, publish: PendingPublish<C>, answers: &mut Answers<C>) {
        self.bytes += publish.size();
        self.publishes.push_back(publish);
        if self.footprint() > self.sweep_at {
            self.drop_abandoned(answers);
        }
    }

    /// Callers bound what they wait for. This bounds the rest.
    #[cold]
    fn drop_abandoned(&mut self, answers: &mut Answers<C>) {
        let cause = "too many publishes were unsent; await each, or have fewer at a time";
        let cause = Error::new(ErrorKind::BackendFull, cause);
        let mut ahead = 0;
        self.publishes.retain_mut(|publish| {
            if ahead > limits::UNSENT_BYTES && publish.is_abandoned() {
                publish.fail(&cause, answers);
                self.bytes -= publish.size();
                return false;
            }
            ahead += publish.size() + OVERHEAD;
            true
        });
        // Growing by a share keeps a long line of waiting callers cheap.
        self.sweep_at = limits::UNSENT_BYTES.max(ahead + ahead / 4);
    }

    /// Puts publishes back at the front, in their order.
    pub(super) fn put_back(&mut self, publishes: Vec<PendingPublish<C>>) {
        for publish in publishes.into_iter().rev().filter(PendingPublish::is_unanswered) {
            self.bytes += publish.size();
            self.publishes.push_front(publish);
        }
    }

    pub(super) fn take_batch(&mut self, most: usize) -> Vec<PendingPublish<C>> {
        let sizes = page(self.publishes.iter().map(PendingPublish::size), most, |&size| size);
        self.bytes -= sizes.iter().sum::<u64>();
        let batch = self.publishes.drain(..sizes.len()).collect();
        if self.publishes.is_empty() {
            self.publishes.shrink_to(4 * limits::BATCH_MESSAGES);
            self.sweep_at = limits::UNSENT_BYTES;
        }
        batch
    }

    pub(super) fn expire(&mut self, expiry: &mut Expiry<'_, C>) {
        expiry.check(&mut self.publishes);
        while let Some(publish) = self.publishes.pop_front_if(|first| !first.is_unanswered()) {
            self.bytes -= publish.size();
        }
    }

    pub(super) fn into_publishes(self) -> impl Iterator<Item = PendingPublish<C>> {
        self.publishes.into_iter()
    }
}
