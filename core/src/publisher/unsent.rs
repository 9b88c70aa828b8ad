//! The publishes that wait for a batch, and whose turn it is.

use std::collections::VecDeque;

use super::pending::{Answers, Caller, Expiry, PendingPublish};
use crate::{Error, ErrorKind, limits};

/// Roughly what a pending publish occupies beyond its size.
const OVERHEAD: u64 = 512;

/// Publishes that keep their order.
type Line<C> = VecDeque<PendingPublish<C>>;

/// A batch ends with the message that reaches either.
#[derive(Clone, Copy, Debug)]
pub(super) struct BatchSize {
    pub(super) messages: usize,
    pub(super) bytes: u64,
}

impl BatchSize {
    fn is_reached(self, messages: usize, bytes: u64) -> bool {
        messages >= self.messages || bytes >= self.bytes
    }
}

#[derive(Debug)]
pub(super) struct Unsent<C> {
    /// Those that were sent and not stored. They go before all others.
    returned: Line<C>,
    single: Line<C>,
    /// One for each call with more than a batch. The first has the next turn.
    bulk: VecDeque<Line<C>>,
    /// Whether other publishes left a bulk call no room in the last batch.
    bulk_goes_first: bool,
    messages: usize,
    bytes: u64,
    /// The footprint at which to look again for publishes that nobody awaits.
    sweep_at: u64,
}

impl<C> Default for Unsent<C> {
    fn default() -> Self {
        let (returned, single, bulk, bulk_goes_first, messages, bytes) = Default::default();
        Self {
            returned,
            single,
            bulk,
            bulk_goes_first,
            messages,
            bytes,
            sweep_at: limits::UNSENT_BYTES,
        }
    }
}

impl<C: Caller> Unsent<C> {
    pub(super) fn is_empty(&self) -> bool {
        self.messages == 0
    }

    pub(super) fn fills(&self, size: BatchSize) -> bool {
        size.is_reached(self.messages, self.bytes)
    }

    pub(super) fn push(&mut self, publish: PendingPublish<C>, answers: &mut Answers<C>) {
        let bytes = publish.size();
        self.single.push_back(publish);
        self.grow(1, bytes, answers);
    }

    /// Takes the publishes of one call.
    pub(super) fn push_all(&mut self, all: Line<C>, size: BatchSize, answers: &mut Answers<C>) {
        let (messages, bytes) = (all.len(), all.iter().map(PendingPublish::size).sum());
        if messages > size.messages || (messages > 1 && bytes > size.bytes) {
            self.bulk.push_back(all);
        } else {
            self.single.extend(all);
        }
        self.grow(messages, bytes, answers);
    }

    fn grow(&mut self, messages: usize, bytes: u64, answers: &mut Answers<C>) {
        (self.messages, self.bytes) = (self.messages + messages, self.bytes + bytes);
        if self.bytes + OVERHEAD * self.messages as u64 > self.sweep_at {
            self.drop_abandoned(answers);
        }
    }

    /// Callers bound what they wait for. This bounds the rest.
    #[cold]
    fn drop_abandoned(&mut self, answers: &mut Answers<C>) {
        let cause = "too many publishes were unsent; await each, or have fewer at a time";
        let cause = Error::new(ErrorKind::BackendFull, cause);
        let mut ahead = 0;
        for line in [&mut self.single].into_iter().chain(&mut self.bulk) {
            line.retain_mut(|publish| {
                if ahead > limits::UNSENT_BYTES && publish.is_abandoned() {
                    publish.fail(&cause, answers);
                    (self.messages, self.bytes) = (self.messages - 1, self.bytes - publish.size());
                    return false;
                }
                ahead += publish.size() + OVERHEAD;
                true
            });
        }
        self.bulk.retain(|line| !line.is_empty());
        // Growing by a share keeps a long line of waiting callers cheap.
        self.sweep_at = limits::UNSENT_BYTES.max(ahead + ahead / 4);
    }

    /// Puts publishes back at the front, in their order.
    pub(super) fn put_back(&mut self, publishes: Vec<PendingPublish<C>>) {
        for publish in publishes.into_iter().rev().filter(PendingPublish::is_unanswered) {
            (self.messages, self.bytes) = (self.messages + 1, self.bytes + publish.size());
            self.returned.push_front(publish);
        }
    }

    /// Single publishes get half of a batch, and one bulk call the rest. Also returns its bytes.
    pub(super) fn take_batch(&mut self, size: BatchSize) -> (Vec<PendingPublish<C>>, u64) {
        let (mut batch, mut bytes) = (Vec::with_capacity(self.messages.min(size.messages)), 0);
        let mut fill = |line: &mut Line<C>, size: BatchSize| {
            while !size.is_reached(batch.len(), bytes)
                && let Some(publish) = line.pop_front()
            {
                bytes += publish.size();
                batch.push(publish);
            }
        };
        fill(&mut self.returned, size);
        if let Some(mut line) = self.bulk.pop_front() {
            if !self.bulk_goes_first {
                let half = BatchSize { messages: size.messages / 2, bytes: size.bytes / 2 };
                fill(&mut self.single, half);
            }
            let waiting = line.len();
            fill(&mut line, size);
            self.bulk_goes_first = line.len() == waiting;
            self.bulk.extend(Some(line).filter(|line| !line.is_empty()));
        }
        fill(&mut self.single, size);
        (self.messages, self.bytes) = (self.messages - batch.len(), self.bytes - bytes);
        if self.is_empty() {
            self.returned.shrink_to_fit();
            self.single.shrink_to(4 * limits::BATCH_MESSAGES);
            self.sweep_at = limits::UNSENT_BYTES;
        }
        (batch, bytes)
    }

    /// Takes all: the single publishes, and those of each bulk call.
    pub(super) fn take_calls(&mut self) -> (Line<C>, VecDeque<Line<C>>) {
        let Self { mut returned, mut single, bulk, .. } = std::mem::take(self);
        returned.append(&mut single);
        (returned, bulk)
    }

    /// Forgets the oldest for as long as they are withdrawn, so that those do not pile up.
    pub(super) fn forget_withdrawn(&mut self) {
        for line in [&mut self.returned, &mut self.single] {
            while let Some(publish) = line.pop_front_if(|first| first.is_withdrawn()) {
                (self.messages, self.bytes) = (self.messages - 1, self.bytes - publish.size());
            }
        }
    }

    pub(super) fn expire(&mut self, expiry: &mut Expiry<'_, C>) {
        let mut forget = |publish: &PendingPublish<C>| {
            (self.messages, self.bytes) = (self.messages - 1, self.bytes - publish.size());
        };
        // Only these are not in order of age.
        self.returned
            .retain_mut(|publish| expiry.check(publish).then(|| forget(publish)).is_none());
        for line in [&mut self.single].into_iter().chain(&mut self.bulk) {
            while let Some(publish) = line.pop_front_if(|first| expiry.check(first)) {
                forget(&publish);
            }
        }
        self.bulk.retain(|line| !line.is_empty());
    }

    pub(super) fn into_publishes(self) -> impl Iterator<Item = PendingPublish<C>> {
        self.returned.into_iter().chain(self.single).chain(self.bulk.into_iter().flatten())
    }
}
