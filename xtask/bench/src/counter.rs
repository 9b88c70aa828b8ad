//! The handler that every contender runs, and the proof that each message reached it once.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Instant,
};

use anyhow::{Result, anyhow, ensure};
use dotroute::Bytes;
use tokio::sync::watch;

use crate::workload::mark;

/// What one subscriber has received. It is aligned so that no two share a cache line.
#[derive(Default)]
#[repr(align(128))]
pub(crate) struct Counter {
    received: Sum,
    expected: Sum,
    /// When the last expected message came, or why it never will.
    end: watch::Sender<Option<Result<Instant, String>>>,
}

#[derive(Default)]
struct Sum {
    messages: AtomicU64,
    /// Wraps around. A lost message and a duplicate do not cancel out here.
    marks: AtomicU64,
}

impl Counter {
    pub(crate) fn expect<'a>(&self, payloads: impl IntoIterator<Item = &'a Bytes>) {
        self.end.send_if_modified(|end| end.take_if(|end| end.is_ok()).is_some());
        // Summed first, since callgrind counts this too, once for each subscriber.
        let (messages, marks) = payloads.into_iter().fold((0, 0_u64), |(messages, marks), it| {
            (messages + 1, marks.wrapping_add(checksum(mark(it), it.len())))
        });
        self.expected.add(messages, marks);
    }

    pub(crate) fn receive(&self, payload: &[u8]) {
        self.receive_marked(mark(payload), payload.len());
    }

    pub(crate) fn receive_marked(&self, mark: u64, length: usize) {
        if self.received.add(1, checksum(mark, length)) == self.expected.messages.load(Relaxed) {
            self.end.send_replace(Some(Ok(Instant::now())));
        }
    }

    /// Runs a subscriber's loop as a task. If it ever ends, [`complete`](Self::complete) says why.
    pub(crate) fn spawn_subscriber(
        self: &Arc<Self>,
        subscriber: impl Future<Output = Result<()>> + Send + 'static,
    ) {
        let counter = Arc::clone(self);
        tokio::spawn(async move {
            let cause = subscriber.await.err().unwrap_or_else(|| anyhow!("the subscription ended"));
            counter.end.send_replace(Some(Err(format!("{cause:#}"))));
        });
    }

    /// Waits for all that is expected, and says when the last of it came.
    pub(crate) async fn complete(&self) -> Result<Instant> {
        let mut end = self.end.subscribe();
        loop {
            if let Some(end) = end.borrow_and_update().clone() {
                return end.map_err(anyhow::Error::msg);
            }
            end.changed().await?;
        }
    }

    pub(crate) fn check(&self) -> Result<()> {
        let (received, expected) = (self.received.read(), self.expected.read());
        ensure!(received.0 == expected.0, "{} of {} messages arrived", received.0, expected.0);
        ensure!(received.1 == expected.1, "the messages that arrived are not those that were sent");
        Ok(())
    }
}

impl Sum {
    /// Returns how many messages that makes.
    fn add(&self, messages: u64, marks: u64) -> u64 {
        self.marks.fetch_add(marks, Relaxed);
        self.messages.fetch_add(messages, Relaxed) + messages
    }

    fn read(&self) -> (u64, u64) {
        (self.messages.load(Relaxed), self.marks.load(Relaxed))
    }
}

fn checksum(mark: u64, length: usize) -> u64 {
    mark.wrapping_add(length as u64)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::workload::Workload;

    #[test]
    fn only_each_message_once_and_whole_will_do() {
        let sent = Workload::PIPE.payloads(2);
        let passes = |received: &[&[u8]]| {
            let counter = Counter::default();
            counter.expect(&sent);
            received.iter().for_each(|payload| counter.receive(payload));
            counter.check().is_ok()
        };
        assert!(passes(&[&sent[1], &sent[0]]));
        assert!(!passes(&[&sent[0]]));
        assert!(!passes(&[&sent[0], &sent[0]]));
        assert!(!passes(&[&sent[0], &sent[1], &sent[1]]));
        assert!(!passes(&[&sent[0], &sent[1][..63]]));
    }
}
