//! The future of one publish.

use std::{
    fmt,
    pin::Pin,
    task::{Context, Poll},
    time::{Duration, SystemTime},
};

use futures::FutureExt;
use tokio::task::coop::poll_proceed;

use super::{
    answers::PendingAnswer,
    outgoing::Outgoing,
    shared::{SharedPublisher, Started},
};
use crate::{Receipt, Result, spans::SendSpan};

/// A publish: add to the message, then await it. It takes its place among the bus's publishes at its
/// first poll, and nothing is sent before.
///
/// If it is dropped after that, the message may or may not be stored, and the bus is unharmed.
#[must_use = "nothing is published unless this is awaited"]
pub struct Publish<'bus> {
    publisher: &'bus SharedPublisher,
    unsent: Option<Outgoing>,
    answer: Option<(PendingAnswer<'bus>, SendSpan)>,
}

impl<'bus> Publish<'bus> {
    pub(in crate::bus) fn new(publisher: &'bus SharedPublisher, message: Outgoing) -> Self {
        Self { publisher, unsent: Some(message), answer: None }
    }

    fn with(self, change: impl FnOnce(Outgoing) -> Outgoing) -> Self {
        Self { unsent: self.unsent.map(change), ..self }
    }

    /// See [`Outgoing::id`].
    pub fn id(self, id: impl AsRef<str>) -> Self {
        self.with(|message| message.id(id))
    }

    /// See [`Outgoing::header`].
    pub fn header(self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.with(|message| message.header(name, value))
    }

    /// See [`Outgoing::key`].
    pub fn key(self, key: impl fmt::Display) -> Self {
        self.with(|message| message.key(key))
    }

    /// See [`Outgoing::priority`].
    pub fn priority(self, priority: u8) -> Self {
        self.with(|message| message.priority(priority))
    }

    /// See [`Outgoing::mandatory`].
    pub fn mandatory(self) -> Self {
        self.with(Outgoing::mandatory)
    }

    /// See [`Outgoing::to_queue`].
    pub fn to_queue(self, queue: impl AsRef<str>) -> Self {
        self.with(|message| message.to_queue(queue))
    }

    /// See [`Outgoing::delay`].
    pub fn delay(self, delay: Duration) -> Self {
        self.with(|message| message.delay(delay))
    }

    /// See [`Outgoing::at`].
    pub fn at(self, time: SystemTime) -> Self {
        self.with(|message| message.at(time))
    }

    /// See [`Outgoing::ttl`].
    pub fn ttl(self, ttl: Duration) -> Self {
        self.with(|message| message.ttl(ttl))
    }

    /// See [`Outgoing::once`].
    pub fn once(self, window: Duration) -> Self {
        self.with(|message| message.once(window))
    }
}

impl Future for Publish<'_> {
    type Output = Result<Receipt>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        if let Some(message) = self.unsent.take() {
            let (publisher, spends_budget) = (self.publisher, self.publisher.spends_budget());
            // A loop of publishes that never wait must be made to yield to workers. Only the answer is
            // put off: the message would lose its place to those polled next.
            self.answer = Some(match publisher.seal(message) {
                Ok((request, span)) => match publisher.start(request, cx.waker()) {
                    Started::Stored(receipt) if spends_budget && is_budget_spent(cx) => {
                        (publisher.answers.known(Ok(receipt)), span)
                    }
                    Started::Stored(receipt) => return Poll::Ready(span.end(Ok(receipt))),
                    Started::Pending(answer) => (answer, span),
                },
                Err(mistake) if is_budget_spent(cx) => {
                    (publisher.answers.known(Err(mistake)), SendSpan::default())
                }
                Err(mistake) => return Poll::Ready(Err(mistake)),
            });
            return Poll::Pending;
        }
        self.answer
            .as_mut()
            .map_or(Poll::Pending, |(answer, span)| answer.poll_unpin(cx).map(|it| span.end(it)))
    }
}

/// Spends some of the task's budget. If there is none, the task is woken after it has yielded.
#[inline]
fn is_budget_spent(cx: &mut Context<'_>) -> bool {
    poll_proceed(cx).map(|budget| budget.made_progress()).is_pending()
}

impl fmt::Debug for Publish<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Publish").field("unsent", &self.unsent).finish_non_exhaustive()
    }
}
