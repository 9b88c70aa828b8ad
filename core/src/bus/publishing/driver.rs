//! The task that sends the publisher's batches to one shard.

use std::{future::poll_fn, sync::Arc, task::Poll};

use futures::{FutureExt, future::BoxFuture};

use super::shared::SharedPublisher;
use crate::{
    Error, Result,
    bus::connection::{Timer, now},
    publisher::PublisherStep,
    transport::Routing,
};

/// `None` if its connection ended first.
type BatchAnswer = Option<Result<Vec<Routing>>>;

/// Runs until the bus is closed, and returns how many publishes that left unanswered.
pub(in crate::bus) fn drive(
    publisher: Arc<SharedPublisher>,
    shard: usize,
) -> impl Future<Output = u64> {
    // Made out here, so that it is dropped even if its task is never polled.
    let driver = Driver { publisher, shard };
    async move { driver.run().await }
}

struct Driver {
    publisher: Arc<SharedPublisher>,
    shard: usize,
}

impl Driver {
    async fn run(&self) -> u64 {
        let (publisher, shard) = (&*self.publisher, self.shard);
        let connection = &*publisher.connections.all()[shard];
        let mut statuses = connection.watch();
        let mut timer = Timer::default();
        let mut calls: Vec<(u64, BoxFuture<'_, BatchAnswer>)> = Vec::new();
        loop {
            tokio::task::coop::consume_budget().await;
            let uploaded = connection.transport.last_upload();
            let (step, is_sent, status) = publisher.update(|machine| {
                // Under the lock, so that no publish meets a status from before it began.
                let status = statuses.borrow_and_update().clone();
                uploaded.into_iter().for_each(|at| machine.uploaded(shard, at));
                (machine.next(shard, now(), &status), machine.is_sent(), status)
            });
            if is_sent {
                publisher.progress.notify_waiters();
            }
            match (step, status.connected().map(|connected| connected.number)) {
                (PublisherStep::Send(batch), Some(number)) => {
                    let sequence = batch.sequence;
                    let call = async move { connection.transport.publish(&batch).await };
                    calls.push((sequence, connection.call_on(number, call).boxed()));
                }
                (PublisherStep::Wait(deadline), _) => {
                    calls.retain(|&(sequence, _)| {
                        publisher.update(|it| it.is_in_flight(shard, sequence))
                    });
                    tokio::select! {
                        biased;
                        (sequence, answer) = first_answer(&mut calls) => {
                            if let Some(answer) = answer {
                                publisher.update(|machine| machine.answered(shard, now(), sequence, answer));
                            }
                        }
                        () = publisher.wake_drivers[shard].notified() => {}
                        _ = statuses.changed() => {}
                        () = timer.until(deadline) => {}
                    }
                }
                _ => {
                    return self.fail_all(&status.closure().cloned().unwrap_or_else(Error::closed));
                }
            }
        }
    }

    fn fail_all(&self, cause: &Error) -> u64 {
        let failed = self.publisher.update(|machine| machine.fail_all(now(), cause));
        self.publisher.progress.notify_waiters();
        failed
    }
}

impl Drop for Driver {
    fn drop(&mut self) {
        self.fail_all(&Error::runtime_ended());
    }
}

/// Polls the calls in the order of their batches, which is the order in which they must be sent.
async fn first_answer(calls: &mut Vec<(u64, BoxFuture<'_, BatchAnswer>)>) -> (u64, BatchAnswer) {
    poll_fn(|cx| {
        for place in 0..calls.len() {
            if let Poll::Ready(answer) = calls[place].1.poll_unpin(cx) {
                return Poll::Ready((calls.remove(place).0, answer));
            }
        }
        Poll::Pending
    })
    .await
}
