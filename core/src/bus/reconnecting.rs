//! The task that drives the [`Connection`](crate::connection::Connection) machine.

use std::{sync::Arc, time::Duration};

use futures::future::join_all;
use tokio::time::{sleep, sleep_until, timeout_at};

use super::connection::{SharedConnection, now};
use crate::{
    Error, QueueName, Result,
    connection::{ConnectionStep, RestoreCall, Status},
    limits,
    transport::{Answer, Capability, Command, Query},
};

/// The least time between two looks at the queues that others have changed.
const REFRESH_PAUSE: Duration = Duration::from_millis(100);

/// Runs until the bus is closed.
pub(super) fn drive(connection: Arc<SharedConnection>) -> impl Future<Output = ()> {
    // Made out here, so that it is dropped even if its task is never polled.
    let driver = Driver(connection);
    async move {
        tokio::select! {
            biased;
            _ = driver.0.wait_for(Status::is_closed) => {}
            () = async { while driver.take_step().await {} } => {}
        }
    }
}

struct Driver(Arc<SharedConnection>);

impl Driver {
    /// Says whether there are more.
    async fn take_step(&self) -> bool {
        let (connection, transport) = (&self.0, &self.0.transport);
        match connection.update(|machine| machine.next(now())) {
            ConnectionStep::Watch(number) => {
                let watch = async {
                    tokio::select! {
                        biased;
                        cause = transport.disconnected() => Ok(cause),
                        cause = self.follow_queues() => Ok(cause),
                    }
                };
                if let Some(Ok(cause)) = connection.call_on(number, watch).await {
                    connection.update(|machine| machine.lost(now(), number, cause));
                }
            }
            ConnectionStep::Sleep(until) => sleep_until(until.into()).await,
            ConnectionStep::Reconnect { deadline } => {
                let attempt =
                    async { Ok((transport.reconnect().await?, transport.capabilities())) };
                let result = timeout_at(deadline.into(), attempt).await;
                connection.update(|machine| match result {
                    Ok(result) => machine.reconnected(now(), result),
                    Err(_) => machine.timed_out(now()),
                });
            }
            ConnectionStep::Restore { calls, deadline } => {
                let all = join_all(calls.iter().map(|call| self.restore(call)));
                let results = timeout_at(deadline.into(), all).await;
                connection.update(|machine| match results {
                    Ok(results) => machine.restored(now(), results),
                    Err(_) => machine.timed_out(now()),
                });
            }
            ConnectionStep::Stop => return false,
        }
        true
    }

    async fn restore(&self, call: &RestoreCall) -> Result<()> {
        match call {
            RestoreCall::Declare(declaration) => {
                self.0.transport.declare(declaration).await.map(drop)
            }
            RestoreCall::Hold(on) => {
                self.0.transport.manage(&Command::Restoring(*on)).await.map(drop)
            }
        }
    }

    /// Keeps up with what others do to the declared queues, until that finds the connection lost.
    async fn follow_queues(&self) -> Error {
        if !self.0.transport.capabilities().contains(Capability::Restoring) {
            return std::future::pending().await;
        }
        loop {
            let Some(queues) = self.0.update(|machine| machine.declared.begin_refresh()) else {
                tokio::select! {
                    () = self.0.transport.queues_changed() => {
                        self.0.update(|machine| machine.declared.note_change());
                    }
                    () = self.0.has_declared.notified() => {}
                }
                continue;
            };
            match self.refresh(&queues).await {
                Ok(()) => {}
                Err(cause) if cause.kind() == crate::ErrorKind::Disconnected => return cause,
                Err(cause) => {
                    tracing::warn!(%cause, "cannot read what has become of the declared queues");
                }
            }
            sleep(REFRESH_PAUSE).await;
        }
    }

    async fn refresh(&self, queues: &[QueueName]) -> Result<()> {
        for queues in queues.chunks(limits::BATCH_MESSAGES) {
            let Answer::Specs(specs) =
                self.0.transport.inspect(&Query::Specs(queues.to_vec())).await?
            else {
                return Err(Error::wrong_answer());
            };
            self.0.update(|machine| {
                for (queue, spec) in queues.iter().zip(specs) {
                    machine.declared.refresh(queue, spec);
                }
            });
        }
        Ok(())
    }
}

impl Drop for Driver {
    fn drop(&mut self) {
        if !self.0.status().is_closed() {
            self.0.update(|machine| machine.close(Error::runtime_ended()));
            self.0.transport.abandon();
            self.0.events.close();
        }
    }
}
