//! A handler that takes many messages at once, and the task that calls it.

use std::{future::poll_fn, pin::pin, sync::Arc, time::Duration};

use futures::TryFutureExt;

use super::{
    QueueBuilder, Subscription,
    builder::Reader,
    runner::{ABORTED, drop_handler, in_time, poll_handler, without_panic},
    shared::SharedSubscriber,
};
use crate::{
    Error, FromPayload, HandlerError, HandlerResult, Message, Result,
    bus::connection::{Timer, now},
    limits,
    spans::Spans,
    worker::{Attempt, Ending, Gathered},
};

/// Batches.
impl QueueBuilder {
    /// Runs `handler` for up to `size` messages at a time, in order: when it has that many, or `wait` after
    /// the first of them came. `Ok` acknowledges all, and [`failed_members`](crate::failed_members) fails some.
    ///
    /// Any other error fails them all, and they are [retried](Self::retry). Those with no attempt left then
    /// run in ever smaller batches, so that only a message that fails alone becomes a dead letter.
    pub async fn handle_batch<T, F, H>(
        self,
        size: usize,
        wait: Duration,
        handler: H,
    ) -> Result<Subscription>
    where
        H: Fn(Vec<Message<T>>) -> F + Send + Sync + 'static,
        F: Future<Output = HandlerResult> + Send + 'static, // For another error type, use `fallible`.
        T: FromPayload + Send + 'static,
    {
        let (reader, timeout) = (self.check_batch(size)?, self.timeout);
        let subscription = self.attach(reader).await?;
        let (subscriber, wait) = (Arc::clone(&subscription.0), wait.min(limits::LONGEST_WAIT));
        let task = tokio::spawn(BatchRunner { subscriber, handler, wait, timeout }.run());
        subscription.0.runner.get_or_init(|| task.abort_handle());
        Ok(subscription)
    }

    /// Like [`handle_batch`](Self::handle_batch), for a handler that takes a clone of `state` and has an
    /// error type of its own.
    pub async fn handle_batch_with<S, T, E, F, H>(
        self,
        size: usize,
        wait: Duration,
        state: S,
        handler: H,
    ) -> Result<Subscription>
    where
        H: Fn(S, Vec<Message<T>>) -> F + Send + Sync + 'static,
        F: Future<Output = Result<(), E>> + Send + 'static,
        S: Clone + Send + Sync + 'static,
        T: FromPayload + Send + 'static,
        E: Into<HandlerError> + 'static,
    {
        self.handle_batch(size, wait, move |batch| handler(state.clone(), batch).err_into()).await
    }

    fn check_batch(&self, size: usize) -> Result<Reader> {
        let mistake = match u16::try_from(size) {
            Ok(0) | Err(_) => format!("a batch of {size} is not possible; choose 1 to {}", u16::MAX),
            _ if self.prefetch.is_some_and(|prefetch| prefetch < size) => {
                format!("a batch of {size} could never fill; raise `prefetch`, or leave it out")
            }
            _ if self.concurrency > Some(1) || self.key.is_some() => {
                "batches run one at a time, in order; remove `concurrency` and `order_by`, and subscribe again for each more that is to run".to_owned()
            }
            _ if !self.layers.is_empty() => {
                "`layer` goes around single messages; wrap a batch handler with `layered`".to_owned()
            }
            Ok(size) => return Ok(Reader::Batches(size)),
        };
        Err(Error::invalid(mistake))
    }
}

struct BatchRunner<H> {
    subscriber: Arc<SharedSubscriber>,
    handler: H,
    wait: Duration,
    timeout: Option<Duration>,
}

impl<H> BatchRunner<H> {
    async fn run<T, F>(self)
    where
        H: Fn(Vec<Message<T>>) -> F,
        F: Future<Output = HandlerResult>,
        T: FromPayload,
    {
        while let Some(batch) = self.gather().await {
            let mut parts = vec![batch];
            while let Some(part) = parts.pop() {
                self.handle(part, &mut parts).await;
                tokio::task::coop::consume_budget().await;
            }
        }
    }

    /// Returns nothing once there will be no more.
    async fn gather(&self) -> Option<Vec<Attempt>> {
        let (mut batch, mut deadline) = (Vec::new(), None);
        let mut timer = Timer::default();
        loop {
            let gathered =
                self.subscriber.update_for_driver(|machine| machine.gather(now(), &mut batch));
            deadline =
                (gathered == Gathered::Part).then(|| deadline.unwrap_or_else(|| now() + self.wait));
            let has_more = gathered != Gathered::All
                && tokio::select! {
                    biased;
                    has_more = self.subscriber.has_more() => has_more,
                    () = timer.until(deadline) => false,
                };
            if !has_more {
                return (gathered != Gathered::Nothing).then_some(batch);
            }
        }
    }

    /// Decodes a batch's messages, and takes those out of it that cannot be.
    fn open<T: FromPayload>(&self, batch: &mut Vec<Attempt>) -> Vec<Message<T>> {
        let mut opened = Vec::with_capacity(batch.iter().map(Attempt::count).sum());
        let all = batch.iter().try_for_each(|attempt| {
            attempt.messages().try_for_each(|it| {
                Message::open_to_handle(it.clone(), attempt.deliveries(), attempt.number())
                    .map(|it| opened.push(it))
            })
        });
        if all.is_err() {
            opened.clear();
            for attempt in self.subscriber.update(|machine| machine.separate(std::mem::take(batch)))
            {
                match attempt.open() {
                    Ok(message) => {
                        opened.push(message);
                        batch.push(attempt);
                    }
                    Err(error) => {
                        self.subscriber.finish(now(), attempt, Ending::Failed(error), None);
                    }
                }
            }
        }
        opened
    }

    async fn handle<T, F>(&self, mut batch: Vec<Attempt>, parts: &mut Vec<Vec<Attempt>>)
    where
        H: Fn(Vec<Message<T>>) -> F,
        F: Future<Output = HandlerResult>,
        T: FromPayload,
    {
        let subscriber = &self.subscriber;
        while !subscriber.update_for_driver(|machine| machine.may_start_batch(now(), &mut batch)) {
            subscriber.has_more().await;
        }
        let (began, messages) = (now(), self.open(&mut batch));
        let Some(first) = batch.first() else { return };
        let (queue, count) = (&subscriber.queue, messages.len());
        let spans = Spans::of_batch_handler(queue, messages.iter().map(|message| &**message));
        let (mut messages, mut handling) = (Some(messages), pin!(None));
        let handled = poll_fn(|cx| {
            without_panic(|| {
                spans.within(|| {
                    if let Some(messages) = messages.take() {
                        handling.set(Some((self.handler)(messages)));
                    }
                    poll_handler(handling.as_mut(), cx)
                })
            })
        });
        let result = tokio::select! {
            biased;
            result = in_time(handled, began, self.timeout) => result,
            () = subscriber.aborted(first) => Err(ABORTED.into()),
        };
        let result =
            result.or_else(|error| if error.names_no_member() { Ok(()) } else { Err(error) });
        let result = result.and(drop_handler(handling));
        spans.end(&result);
        if let Err(HandlerError { reason, .. }) = &result {
            tracing::warn!(?queue, messages = count, ?reason, "the batch handler failed");
        }
        let ended = now();
        subscriber.update_for_driver(|machine| {
            machine.finish_batch(ended, batch, result, ended - began, parts)
        });
    }
}
