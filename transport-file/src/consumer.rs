//! `Consumer` for a durable queue in this process.

use std::{sync::Arc, time::Instant};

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

pub(crate) struct FileConsumer {
    session: Session,
    queue: QueueName,
    key: ConsumerKey,
    waker: Arc<Notify>,
    terms: Option<Box<Terms>>,
    /// What waits for its commit, and since when. It outlives a call that is dropped.
    leased: Vec<(Run, Instant)>,
}

impl FileConsumer {
    pub(crate) async fn attach(session: Session, spec: &ConsumerSpec) -> Result<Self> {
        let waker = Arc::new(Notify::new());
        let (key, commit) = session.begin(|state, now, me| {
            state.broker.advance(now, me);
            let attached = state.broker.consume(me, spec);
            attached.inspect(|&key| drop(state.wakers.insert(key, Arc::clone(&waker))))
        })?;
        let (queue, leased) = (spec.queue.clone(), Vec::new());
        let consumer = Self { session, queue, key: key?, waker, terms: None, leased };
        consumer.session.committed(commit).await?;
        Ok(consumer)
    }
}

#[async_trait]
impl Consumer for FileConsumer {
    async fn trade(&mut self, outcomes: &[Outcome], window: Window) -> Result<Vec<RawDelivery>> {
        let runs = self.lease(&outcomes.iter().cloned().collect(), window).await?;
        Ok(runs.iter().flat_map(Run::to_deliveries).collect())
    }

    async fn lease(&mut self, outcomes: &Outcomes, window: Window) -> Result<Vec<Run>> {
        let (id, began) = (self.key.id, Instant::now());
        let (leased, commit) = self
            .session
            .begin(|state, now, me| state.broker.lease(now, me, id, outcomes, window))?;
        let leased = leased?;
        let is_gone = leased.is_none();
        let leased = leased.unwrap_or_default();
        self.terms = leased.terms.or(self.terms.take());
        self.leased.extend(leased.runs.into_iter().map(|run| (run, began)));
        self.session.committed(commit).await?;
        if is_gone {
            return Err(queue_not_found(&self.queue));
        }
        let now = Instant::now();
        self.leased.iter_mut().for_each(|(run, since)| run.elapse(now - *since));
        Ok(std::mem::take(&mut self.leased).into_iter().map(|(run, _)| run).collect())
    }

    fn take_terms(&mut self) -> Option<Terms> {
        self.terms.take().map(|terms| *terms)
    }

    async fn ready(&mut self) {
        if self.leased.is_empty() {
            self.waker.notified().await;
        }
    }

    async fn close(&mut self) -> Result<()> {
        let id = self.key.id;
        self.leased.clear();
        let close = self.session.call(|broker, now, me| {
            broker.close_consumer(now, me, id);
            Ok(())
        });
        close.await
    }
}

impl Drop for FileConsumer {
    fn drop(&mut self) {
        self.session.shared.with(|state, _| {
            // A resumed consumer has put its own there by now.
            if state.wakers.get(&self.key).is_some_and(|waker| Arc::ptr_eq(waker, &self.waker)) {
                state.wakers.remove(&self.key);
            }
        });
    }
}
