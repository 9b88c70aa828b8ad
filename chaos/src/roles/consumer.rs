//! Consumes every named queue and one private queue, while other private queues come and go.

use std::{io, time::Duration};

use anyhow::Result;
use dotroute_core::{
    Bus, Envelope, HandlerResult, Message, Retry, Subscription, internal::shard_of, permanent,
};
use tokio::time::sleep;

use super::{
    ChildArguments, Phase, Phases, connect, flood, measure_again, measure_first, retry, shut_down,
    timed,
};
use crate::{
    history::{Record, SubscriptionState},
    recorder::Recorder,
    schedule::Setup,
    workload::{Behavior, FLOOD, Key, NAMED, Queue},
};

/// Long enough that a consumer which is killed usually holds something.
const SLOW_HANDLER: Duration = Duration::from_millis(50);
const RETRY_PAUSE: Duration = Duration::from_millis(10);

struct Consumer<'a> {
    bus: Bus,
    recorder: &'a Recorder,
    phases: &'a Phases,
    private_queues: u32,
}

pub(super) async fn run(
    arguments: &ChildArguments,
    recorder: &Recorder,
    phases: &Phases,
) -> Result<()> {
    let mut consumer = Consumer {
        bus: connect(&arguments.address, recorder).await?,
        recorder,
        phases,
        private_queues: 0,
    };
    let work = async {
        for queue in NAMED {
            retry(async || consumer.consume(queue).await).await?;
        }
        retry(async || timed::consume(&consumer.bus, recorder).await).await?;
        for queue in FLOOD.into_iter().filter(|_| arguments.full_speed) {
            retry(async || flood::consume(&consumer.bus, recorder, queue).await).await?;
        }
        let lasting = consumer.subscribe().await?;
        let before = measure_first(recorder)?;
        while phases.is_working() {
            let temporary = consumer.subscribe().await?;
            sleep(Duration::from_millis(fastrand::u64(..800))).await;
            consumer.unsubscribe(temporary).await?;
            sleep(Duration::from_millis(fastrand::u64(..400))).await;
        }
        println!("idle");
        let is_fault_free = measure_again(before, recorder, phases).await?;
        consumer.unsubscribe(lasting).await?;
        anyhow::Ok(is_fault_free)
    };
    let is_fault_free = tokio::select! {
        is_fault_free = work => is_fault_free?,
        _ = phases.wait_until(Phase::Exit) => false,
    };
    shut_down(consumer.bus, is_fault_free).await
}

impl Consumer<'_> {
    async fn consume(&self, queue: Queue) -> dotroute_core::Result<Subscription> {
        let (recorder, phases) = (self.recorder.clone(), self.phases.clone());
        let builder = queue.describe(&self.bus);
        // At its own pace, one consumer on a busy machine falls ever further behind.
        (if queue == Queue::Ordered { builder.prefetch(64) } else { builder })
            .concurrency(if matches!(queue, Queue::Shared | Queue::Partitioned) { 4 } else { 1 })
            .retry(Retry::attempts(2).backoff(RETRY_PAUSE, RETRY_PAUSE))
            .handle(move |message| handle(recorder.clone(), phases.clone(), queue, message))
            .await
    }

    async fn subscribe(&mut self) -> Result<(Queue, Subscription)> {
        retry(async || {
            self.private_queues += 1;
            let queue = Queue::Private(self.recorder.process, self.private_queues);
            self.record(queue, SubscriptionState::Subscribing);
            let subscription = self.consume(queue).await?;
            let shard = shard_of(subscription.queue(), Setup::Shards.shards());
            self.recorder.write(Record::Placed(queue, shard));
            self.record(queue, SubscriptionState::Subscribed);
            Ok((queue, subscription))
        })
        .await
    }

    async fn unsubscribe(&self, (queue, subscription): (Queue, Subscription)) -> Result<()> {
        self.record(queue, SubscriptionState::Unsubscribing);
        retry(async || subscription.unsubscribe().await).await?;
        self.record(queue, SubscriptionState::Unsubscribed);
        subscription.finished().await?;
        self.record(queue, SubscriptionState::Finished);
        Ok(())
    }

    fn record(&self, queue: Queue, state: SubscriptionState) {
        self.recorder.write(Record::Subscription { queue, state });
    }
}

async fn handle(
    recorder: Recorder,
    phases: Phases,
    queue: Queue,
    message: Message,
) -> HandlerResult {
    let began = recorder.now();
    phases.block_if_asked();
    let Some(key) = recognize(&message, &recorder) else { return Ok(()) };
    let behavior = if queue.is_private() { Behavior::Plain } else { key.behavior() };
    match behavior {
        Behavior::Slow => sleep(SLOW_HANDLER).await,
        Behavior::FailsOnce if message.attempt() == 1 => Err(io::Error::other("not yet"))?,
        _ => {}
    }
    recorder.write(Record::Handled { queue, key, deliveries: message.deliveries(), began });
    if behavior == Behavior::Poison {
        Err(permanent(io::Error::other("poison")))?;
    }
    Ok(())
}

/// The key of a message, if it is as it was published.
pub(crate) fn recognize(message: &Envelope, recorder: &Recorder) -> Option<Key> {
    let key = message.id().with_str(Key::parse);
    let key =
        key.filter(|key| *message.topic() == key.topic() && *message.payload() == key.payload());
    if key.is_none() {
        recorder.write(Record::Unexpected(format!("a message arrived mangled: {message:?}")));
    }
    key
}
