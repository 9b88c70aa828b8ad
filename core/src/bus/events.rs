//! What a bus saw, as a stream.

use std::{
    fmt,
    pin::Pin,
    task::{Context, Poll},
};

use futures::{Stream, StreamExt, stream::BoxStream};
use parking_lot::RwLock;
use tokio::sync::broadcast::{self, error::RecvError};

use crate::Event;

const BUFFERED: usize = 1_024;

/// The stream of [`Bus::events`](crate::Bus::events). It ends when the bus is shut down.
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

pub(super) struct EventSender(RwLock<Option<broadcast::Sender<Event>>>);

impl EventSender {
    pub(super) fn new() -> Self {
        Self(RwLock::new(Some(broadcast::Sender::new(BUFFERED))))
    }

    pub(super) fn send(&self, event: Event) {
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
