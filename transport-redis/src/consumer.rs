//! One consumer's end of a queue.

use std::{collections::HashSet, sync::Arc};

use dotroute_core::{
    Failure, QueueName, Result,
    transport::{Consumer, ConsumerSpec, Outcome, RawDelivery, Verdict, Window, async_trait},
};
use futures::future::BoxFuture;
use redis::Value;
use serde::Serialize;
use tokio::sync::Notify;

use crate::{
    entry::{Id, Listed, write_json},
    link::Link,
    script,
};

pub(crate) struct RedisConsumer {
    link: Arc<Link>,
    queue: QueueName,
    id: u64,
    doorbell: Arc<Notify>,
    /// The trade under way. It outlives a dropped call, or what it fetches would be held unseen.
    fetching: Option<BoxFuture<'static, Result<Vec<Value>>>>,
    fetched: Vec<RawDelivery>,
    /// For entries that are no messages: they go to the dead letters without reaching the bus.
    unreadable: Vec<Outcome>,
}

/// Outcomes, sorted for `trade.lua`.
#[derive(Default, Serialize)]
struct Settlement {
    acked: Vec<Id>,
    released: Vec<Id>,
    failed: Vec<Id>,
    /// One for each of `failed`.
    failures: Vec<Failure>,
}

impl Settlement {
    fn of<'a>(outcomes: impl Iterator<Item = &'a Outcome>) -> Self {
        let mut settlement = Self::default();
        let mut settled = HashSet::with_capacity(outcomes.size_hint().0);
        for outcome in outcomes.filter(|outcome| settled.insert(outcome.tag)) {
            let list = match &outcome.verdict {
                Verdict::Ack => &mut settlement.acked,
                Verdict::DeadLetter(why) => {
                    settlement.failures.push(Failure::new(&why.reason, why.attempts));
                    &mut settlement.failed
                }
                // A release, which is also what loses nothing for a verdict of a later core.
                _ => &mut settlement.released,
            };
            list.push(Id(outcome.tag));
        }
        settlement
    }
}

impl RedisConsumer {
    pub(crate) async fn attach(link: Arc<Link>, spec: &ConsumerSpec) -> Result<Self> {
        let kept: Vec<_> = spec.resume.iter().flatten().copied().map(Id).collect();
        let call = link.call(&script::ATTACH).queue(&spec.queue).arg(spec.id).arg(&spec.name);
        call.arg(spec.resume.is_some()).arg(kept).run::<()>().await?;
        // The queue may have been deleted before the doorbell hung, which the first trade finds.
        let doorbell = link.signals.hang_doorbell(spec.id);
        Ok(Self {
            link,
            queue: spec.queue.clone(),
            id: spec.id,
            doorbell,
            fetching: None,
            fetched: Vec::new(),
            unreadable: Vec::new(),
        })
    }

    fn start_trade(&mut self, outcomes: &[Outcome], window: Window) {
        let settlement =
            Settlement::of(std::mem::take(&mut self.unreadable).iter().chain(outcomes));
        let (link, queue, id) = (Arc::clone(&self.link), self.queue.clone(), self.id);
        self.fetching = Some(Box::pin(async move {
            let call = link.call(&script::TRADE).about(&queue).arg(id);
            let call = call.arg(window.messages).arg(window.bytes);
            call.args(|command| write_json(command, &settlement)).run().await
        }));
    }

    async fn finish_trade(&mut self) -> Result<()> {
        let Some(fetching) = &mut self.fetching else {
            return Ok(());
        };
        let values = fetching.await;
        self.fetching = None;
        for listed in Listed::all(values?) {
            let listed = listed?;
            match listed.entry.read() {
                Ok(message) => self.fetched.push(listed.deliver(message)),
                Err(cause) => {
                    let reason = format!("the entry {} is no message: {cause}", Id(listed.tag));
                    tracing::error!(queue = ?self.queue, "dead letter: {reason}");
                    let verdict = Verdict::DeadLetter(Box::new(Failure::new(&reason, 1)));
                    self.unreadable.push(Outcome::new(listed.tag, verdict));
                }
            }
        }
        Ok(())
    }
}

#[async_trait]
impl Consumer for RedisConsumer {
    async fn trade(
        &mut self,
        mut outcomes: &[Outcome],
        window: Window,
    ) -> Result<Vec<RawDelivery>> {
        self.finish_trade().await?;
        loop {
            self.start_trade(std::mem::take(&mut outcomes), window);
            self.finish_trade().await?;
            if self.unreadable.is_empty() {
                return Ok(std::mem::take(&mut self.fetched));
            }
        }
    }

    async fn ready(&mut self) {
        if self.fetching.is_none() && self.fetched.is_empty() && self.unreadable.is_empty() {
            tokio::select! {
                () = self.doorbell.notified() => {}
                _ = self.link.signals.lost() => {}
            }
        }
    }

    async fn close(&mut self) -> Result<()> {
        self.link.call(&script::DETACH).arg(self.id).run().await
    }
}

impl Drop for RedisConsumer {
    fn drop(&mut self) {
        self.link.signals.take_down(self.id, &self.doorbell);
    }
}
