//! What a bus saw, as a stream.

use std::{
    fmt,
    pin::Pin,
    task::{Context, Poll},
};

use futures::{Stream, StreamExt, stream::BoxStream};
use parking_lot::RwLock;
use tokio::sync::broadcast::{self, error::RecvError};

use crate::{Error, Failure, MessageId, Overflow, QueueName, Topic};

const BUFFERED: usize = 1_024;

/// Something that one bus saw and that a program may want to act on. Each is logged too.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Event {
    /// The connection was lost, and is being made again.
    #[non_exhaustive]
    Disconnected {
        /// Why.
        cause: Error,
    },
    /// The connection is back. If anything was lost, `Lapsed` or `StateLost` came just before.
    #[non_exhaustive]
    Reconnected,
    /// The backend heard nothing from this bus for too long. What its subscriptions held is
    /// delivered again, and its private queues start again empty.
    #[non_exhaustive]
    Lapsed,
    /// The backend lost its state, so queued messages may be gone. This bus has declared its queues
    /// again.
    #[non_exhaustive]
    StateLost,
    /// A queue had no room for a message that this bus published. It comes at most once a second
    /// for each queue; the queue's stats have the counts.
    #[non_exhaustive]
    Overflow {
        /// The full queue.
        queue: QueueName,
        /// What it did about it.
        overflow: Overflow,
        /// The message's topic.
        topic: Topic,
    },
    /// A subscription of this bus made a dead letter.
    #[non_exhaustive]
    DeadLetter {
        /// The queue that keeps it.
        queue: QueueName,
        /// The message's id.
        id: MessageId,
        /// The message's topic.
        topic: Topic,
        /// Why.
        failure: Failure,
    },
    /// A subscription ended without being asked to, as when its queue is deleted.
    #[non_exhaustive]
    SubscriptionFailed {
        /// Its queue.
        queue: QueueName,
        /// Why.
        cause: Error,
    },
    /// The reader fell more than 1,024 events behind.
    #[non_exhaustive]
    Missed {
        /// How many it will not see.
        count: u64,
    },
}

/// The stream of [`Bus::events`](super::Bus::events). It ends when the bus is shut down.
pub struct Events(BoxStream<'static, Event>);

impl Stream for Events {
    type Item = Event;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Event>> {
        self.0.poll_next_unpin(cx)
    }
}

impl fmt::Debug for Events {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Events").finish_non_exhaustive()
    }
}

pub(super) struct Announcer(RwLock<Option<broadcast::Sender<Event>>>);

impl Announcer {
    pub(super) fn new() -> Self {
        Self(RwLock::new(Some(broadcast::Sender::new(BUFFERED))))
    }

    pub(super) fn announce(&self, event: Event) {
        if let Some(sender) = &*self.0.read() {
            // It fails only when nobody listens.
            sender.send(event).ok();
        }
    }

    pub(super) fn listen(&self) -> Events {
        let receiver = self.0.read().as_ref().map(broadcast::Sender::subscribe);
        let events = futures::stream::unfold(receiver, |receiver| async {
            let mut receiver = receiver?;
            let event = match receiver.recv().await {
                Ok(event) => event,
                Err(RecvError::Lagged(count)) => Event::Missed { count },
                Err(RecvError::Closed) => return None,
            };
            Some((event, Some(receiver)))
        });
        Events(events.fuse().boxed())
    }

    pub(super) fn close(&self) {
        *self.0.write() = None;
    }
}
