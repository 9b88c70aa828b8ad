//! The task that drives a [`Recurrence`], and its handle.

use std::{pin::pin, time::Duration};

use tokio::{
    task::AbortHandle,
    time::{sleep, timeout},
};

use super::Outgoing;
use crate::{
    Bus, Error, ErrorKind, Result,
    connection::Status,
    notice::Notice,
    publisher::PublishRequest,
    recurrence::{Recurrence, RecurrenceStep, Ticks},
    transport::{Answer, Query, Timestamp},
};

const PAUSE_WITHOUT_CLOCK: Duration = Duration::from_secs(1);
/// One full queue must not keep later ticks from the others.
const LONGEST_WAIT_FOR_ROOM: Duration = Duration::from_millis(500);

/// A handle to this replica's part in a recurring message. Dropping it leaves that running, until the
/// bus is shut down.
#[derive(Clone, Debug)]
pub struct Recurring(AbortHandle);

impl Recurring {
    /// Has this replica schedule no more ticks. The one that is scheduled still comes, unless it is
    /// [cancelled](Bus::cancel) by the recurring message's name.
    pub fn stop(&self) {
        self.0.abort();
    }
}

impl Bus {
    /// Returns once the first tick is scheduled.
    pub(crate) async fn recur(
        &self,
        name: &str,
        ticks: Ticks,
        mut message: Outgoing,
    ) -> Result<Recurring> {
        self.inner.publisher.run_hooks(&mut message);
        let (template, now) = (message.seal()?.publication, self.clock().await?);
        let mut machine = Recurrence::new(now, name, ticks, template)?;
        while !machine.is_scheduled() {
            match self.carry_out(machine.next(now)?).await {
                // One full queue must not keep a service from starting.
                Err(refusal) if refusal.receipt().is_some() => machine.answered(Err(refusal)),
                result => machine.answered(Ok(result?)),
            }
        }
        let bus = self.clone();
        let task = tokio::spawn(async move {
            tokio::select! {
                biased;
                _ = bus.inner.connections.first().wait_for(Status::is_closed) => {}
                Err(cause) = bus.keep_ticking(&mut machine) => {
                    tracing::error!(?machine, %cause, "a recurring message has ended");
                }
            }
        });
        Ok(Recurring(task.abort_handle()))
    }

    async fn keep_ticking(&self, machine: &mut Recurrence) -> Result<()> {
        loop {
            machine.take_notices().iter().for_each(Notice::log);
            let step = match self.clock().await {
                Ok(now) => machine.next(now)?,
                Err(cause) => {
                    tracing::warn!(?machine, %cause, "cannot read the backend's clock");
                    RecurrenceStep::Sleep(PAUSE_WITHOUT_CLOCK)
                }
            };
            match step {
                RecurrenceStep::Sleep(pause) => sleep(pause).await,
                RecurrenceStep::Stop => return Ok(()),
                step => match self.carry_out(step).await {
                    Err(cause) if cause.kind() == ErrorKind::Closed => return Ok(()),
                    result => machine.answered(result),
                },
            }
        }
    }

    async fn carry_out(&self, step: RecurrenceStep) -> Result<()> {
        match step {
            RecurrenceStep::Manage(command) => {
                self.inner.connections.manage_where_up(&command).await.map(drop)
            }
            RecurrenceStep::Publish(publication) => {
                let request = PublishRequest { publication, mandatory: false };
                let mut publish = pin!(self.inner.publisher.publish(request));
                loop {
                    match timeout(LONGEST_WAIT_FOR_ROOM, &mut publish).await {
                        Ok(answer) => return answer.map(drop),
                        // The backend answers, so a full queue is the cause. The publish goes on alone.
                        Err(_) if self.clock().await.is_ok() => return Ok(()),
                        Err(_) => {}
                    }
                }
            }
            RecurrenceStep::Sleep(_) | RecurrenceStep::Stop => Ok(()),
        }
    }

    async fn clock(&self) -> Result<Timestamp> {
        match self.inner.connections.any().inspect(&Query::Clock).await? {
            Answer::Clock(now) => Ok(now),
            _ => Err(Error::wrong_answer()),
        }
    }
}
