//! A record of every call of a handler.

use std::{ops::Range, sync::Arc};

use anyhow::{Context, Result};
use dotroute_core::{HandlerResult, Message, QueueBuilder, Subscription};
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use crate::in_time;

/// One call of a handler. Every message of a scenario is a number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Call {
    pub(super) number: u32,
    pub(super) deliveries: u32,
}

impl Call {
    pub(super) fn of(message: &Message<u32>) -> Self {
        Self { number: *message.body(), deliveries: message.deliveries() }
    }
}

/// The calls that handle each of `numbers` in order, as their delivery number `deliveries`.
pub(super) fn calls(numbers: Range<u32>, deliveries: u32) -> Vec<Call> {
    numbers.map(|number| Call { number, deliveries }).collect()
}

/// The calls of a handler that acknowledges everything, though only while its gate is open.
#[derive(Clone)]
pub(super) struct CallLog {
    calls: Arc<watch::Sender<Vec<Call>>>,
    is_open: Arc<watch::Sender<bool>>,
}

impl CallLog {
    pub(super) fn open() -> Self {
        Self { calls: Arc::default(), is_open: Arc::new(watch::Sender::new(true)) }
    }

    pub(super) fn gated() -> Self {
        Self { calls: Arc::default(), is_open: Arc::default() }
    }

    pub(super) fn open_gate(&self) {
        self.is_open.send_replace(true);
    }

    pub(super) async fn follow(&self, queue: QueueBuilder) -> Result<Subscription> {
        Ok(queue.handle_with(self.clone(), Self::handle).await?)
    }

    async fn handle(self, message: Message<u32>) -> HandlerResult {
        self.record(Call::of(&message));
        self.is_open.subscribe().wait_for(|is_open| *is_open).await?;
        Ok(())
    }

    pub(super) fn record(&self, call: Call) {
        self.calls.send_modify(|calls| calls.push(call));
    }

    pub(super) fn calls(&self) -> Vec<Call> {
        self.calls.borrow().clone()
    }

    /// Waits until at least `count` calls have begun, and returns all that have.
    pub(super) async fn reach(&self, count: usize) -> Result<Vec<Call>> {
        let mut calls = self.calls.subscribe();
        let reached = async { calls.wait_for(|calls| calls.len() >= count).await.map(drop) };
        in_time(&format!("{count} calls of the handler"), reached)
            .await
            .with_context(|| format!("there were {} calls", self.calls().len()))??;
        Ok(self.calls())
    }
}
