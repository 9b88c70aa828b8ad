//! `Consumer` for a durable queue in this process.

use std::{sync::Arc, time::Instant};

use dotroute_core::{
    QueueName, Result,
    exchange::ConsumerKey,
    transport::{
        Consumer, ConsumerSpec, Outcome, Outcomes, RawDelivery, Run, Terms, Verdict, Window,
        async_trait, queue_not_found,
    },
};
use tokio::sync::Notify;

use crate::{inbox::Inbox, shared::Session};

pub(crate) struct FileConsumer {
    session: Session,
    queue: QueueName,
    key: ConsumerKey,
    waker: Arc<Notify>,
    terms: Option<Box<Terms>>,
}

impl FileConsumer {
    pub(crate) async fn attach(session: Session, spec: &ConsumerSpec) -> Result<Self> {
        let inbox = Inbox::default();
        let waker = Arc::clone(&inbox.waker);
        let (key, commit) = session.begin(|state, now, me| {
            state.broker.advance(now, me);
            let attached = state.broker.consume(me, spec);
            attached.inspect(|&key| drop(state.inboxes.insert(key, inbox)))
        })?;

        let consumer = Self { session, queue: spec.queue.clone(), key: key?, waker, terms: None };
        consumer.session.committed(commit).await?;
        Ok(consumer)
    }

    fn inbox<R>(&self, read: impl FnOnce(&mut Inbox) -> R) -> Option<R> {
        self.session.shared.inbox(self.key, &self.waker, read)
    }
}

#[async_trait]
impl Consumer for FileConsumer {
    async fn trade(&mut self, outcomes: &[Outcome], window: Window) -> Result<Vec<RawDelivery>> {
        let runs = self.lease(&outcomes.iter().cloned().collect(), window).await?;
        Ok(runs.iter().flat_map(Run::to_deliveries).collect())
    }

    async fn lease(&mut self, outcomes: &Outcomes, window: Window) -> Result<Vec<Run>> {
        let (exists, commit) = self.session.lease(self.key, outcomes, window)?;
        self.session.committed(commit).await?;
        if !exists {
            return Err(queue_not_found(&self.queue));
        }
        let leased = self.inbox(|inbox| inbox.take(commit, Instant::now())).unwrap_or_default();
        self.terms = leased.terms.or(self.terms.take());
        Ok(leased.runs)
    }

    fn take_terms(&mut self) -> Option<Terms> {
        self.terms.take().map(|terms| *terms)
    }

    async fn ready(&mut self) {
        if self.inbox(|inbox| inbox.is_empty()).unwrap_or(true) {
            self.waker.notified().await;
        }
    }

    async fn close(&mut self) -> Result<()> {
        let id = self.key.id;
        let close = self.session.call(|broker, now, me| {
            broker.close_consumer(now, me, id);
            Ok(())
        });
        close.await
    }
}

/// It stays attached, and so must get no more.
impl Drop for FileConsumer {
    fn drop(&mut self) {
        let Some(()) = self.inbox(|_| ()) else { return };
        let key = self.key;
        let closed = self.session.begin(|state, now, me| {
            let mut inbox = state.inboxes.remove(&key).unwrap_or_default();
            let runs = inbox.take(u64::MAX, Instant::now()).runs;
            let unseen = runs
                .iter()
                .flat_map(Run::to_deliveries)
                .map(|it| Outcome::new(it.tag, Verdict::Release));
            state.broker.lease(now, me, key.id, &unseen.collect(), Window::default())
        });
        if let Err(cause) = closed.and_then(|(leased, _)| leased) {
            tracing::debug!(%cause, "a consumer was dropped after its session");
            self.session.shared.with(|state, _| drop(state.inboxes.remove(&key)));
        }
    }
}
