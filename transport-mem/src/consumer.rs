//! `Consumer` for a queue in this process.

use std::sync::Arc;

use dotroute_core::{
    QueueName, Result,
    exchange::ConsumerKey,
    transport::{
        Consumer, ConsumerSpec, Outcome, Outcomes, RawDelivery, Run, Terms, Window, async_trait,
        queue_not_found,
    },
};
use tokio::sync::Notify;

use crate::shared::Session;

pub(crate) struct MemConsumer {
    session: Session,
    queue: QueueName,
    key: ConsumerKey,
    waker: Arc<Notify>,
    terms: Option<Box<Terms>>,
}

impl MemConsumer {
    pub(crate) fn attach(session: Session, spec: &ConsumerSpec) -> Result<Self> {
        let waker = Arc::new(Notify::new());
        let key = session.with_state(|state, _| {
            let attached = state.broker.consume(session.id, spec);
            attached.inspect(|&key| drop(state.wakers.insert(key, Arc::clone(&waker))))
        })?;
        Ok(Self { session, queue: spec.queue.clone(), key, waker, terms: None })
    }
}

#[async_trait]
impl Consumer for MemConsumer {
    async fn trade(&mut self, outcomes: &[Outcome], window: Window) -> Result<Vec<RawDelivery>> {
        let runs = self.lease(&outcomes.iter().cloned().collect(), window).await?;
        Ok(runs.iter().flat_map(Run::to_deliveries).collect())
    }

    async fn lease(&mut self, outcomes: &Outcomes, window: Window) -> Result<Vec<Run>> {
        let leased = self
            .session
            .with(|broker, now, me| broker.lease(now, me, self.key.id, outcomes, window))?;
        let leased = leased.ok_or_else(|| queue_not_found(&self.queue))?;
        self.terms = leased.terms.or(self.terms.take());
        Ok(leased.runs)
    }

    fn take_terms(&mut self) -> Option<Terms> {
        self.terms.take().map(|terms| *terms)
    }

    async fn ready(&mut self) {
        self.waker.notified().await;
    }

    async fn close(&mut self) -> Result<()> {
        self.session.with(|broker, now, me| broker.close_consumer(now, me, self.key.id));
        Ok(())
    }
}

impl Drop for MemConsumer {
    fn drop(&mut self) {
        self.session.with_state(|state, _| {
            // A resumed consumer has put its own there by now.
            if state.wakers.get(&self.key).is_some_and(|waker| Arc::ptr_eq(waker, &self.waker)) {
                state.wakers.remove(&self.key);
            }
        });
    }
}
