//! A consumer whose deliveries the hub pushes ahead.

use std::{borrow::Cow, sync::Arc};

use dotroute_core::{
    QueueName, Result,
    transport::{
        Consumer, ConsumerSpec, Outcome, Outcomes, RawDelivery, Run, Terms, Window, async_trait,
        queue_not_found,
    },
};

use super::{connection::HubConnection, inbox::Inbox};
use crate::protocol::{Request, split_outcomes};

pub(super) struct ZmqConsumer {
    connection: Arc<HubConnection>,
    queue: QueueName,
    id: u64,
    inbox: Arc<Inbox>,
    /// The window that the hub has, unless a dropped call left that in doubt.
    window: Option<Window>,
    terms: Option<Terms>,
}

impl ZmqConsumer {
    pub(super) async fn attach(
        connection: Arc<HubConnection>,
        spec: &ConsumerSpec,
    ) -> Result<Self> {
        connection.call(Request::Consume(Cow::Borrowed(spec))).await?;
        // Only now, because attaching released whatever was pushed before the answer.
        let inbox = Arc::default();
        connection.inboxes.lock().insert(spec.id, Arc::clone(&inbox));
        Ok(Self {
            connection,
            queue: spec.queue.clone(),
            id: spec.id,
            inbox,
            window: None,
            terms: None,
        })
    }

    async fn settle(&self, outcomes: &Outcomes, window: Window) -> Result<()> {
        let trade = |outcomes, window| {
            self.connection.start_call(Request::Trade { consumer: self.id, outcomes, window })
        };
        let mut parts = split_outcomes(outcomes, self.connection.welcome.runs);
        let last = parts.pop().unwrap_or_default();
        // The window stays shut until the last part, or a later release would lose its place.
        let earlier = parts.into_iter().map(|part| trade(part, Window::default()));
        for answer in earlier.collect::<Result<Vec<_>>>()?.into_iter().chain([trade(last, window)?])
        {
            answer.await?;
        }
        Ok(())
    }
}

#[async_trait]
impl Consumer for ZmqConsumer {
    async fn trade(&mut self, outcomes: &[Outcome], window: Window) -> Result<Vec<RawDelivery>> {
        let runs = self.lease(&outcomes.iter().cloned().collect(), window).await?;
        Ok(runs.iter().flat_map(Run::to_deliveries).collect())
    }

    async fn lease(&mut self, outcomes: &Outcomes, window: Window) -> Result<Vec<Run>> {
        let only_collects = outcomes.is_empty() && self.window == Some(window);
        if !(only_collects && self.inbox.has_news()) {
            self.window = None;
            self.settle(outcomes, window).await?;
            self.window = Some(window);
        }
        let deliveries = self.inbox.take().ok_or_else(|| queue_not_found(&self.queue))?;
        // Second, so that they are no older than the deliveries.
        self.terms = self.inbox.take_terms().or(self.terms.take());
        Ok(deliveries)
    }

    fn take_terms(&mut self) -> Option<Terms> {
        self.terms.take()
    }

    async fn ready(&mut self) {
        while !self.inbox.has_news() {
            tokio::select! {
                biased;
                () = self.inbox.changed.notified() => {}
                _ = self.connection.lost() => return,
            }
        }
    }

    async fn close(&mut self) -> Result<()> {
        self.window = None;
        self.connection.call(Request::Close { consumer: self.id }).await?;
        self.inbox.end();
        Ok(())
    }
}

impl Drop for ZmqConsumer {
    fn drop(&mut self) {
        let mut inboxes = self.connection.inboxes.lock();
        // A resumed consumer has put its own inbox there by now.
        if inboxes.get(&self.id).is_some_and(|inbox| Arc::ptr_eq(inbox, &self.inbox)) {
            inboxes.remove(&self.id);
        }
    }
}
