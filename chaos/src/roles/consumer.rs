//! Consumes every named queue and one private queue, while other private queues come and go.

use std::{io, time::Duration};

use anyhow::Result;
use dotroute_core::{Bus, Envelope, HandlerResult, Message, Retry, Subscription, permanent};
use tokio::time::sleep;

use super::{Order, Orders, insist, join, leave, measure_again, measure_first};
use crate::{
    history::{History, Record, Stage},
    workload::{Key, NAMED, Nature, Queue},
};

/// Long enough that a consumer which is killed usually holds something.
const SLOW_HANDLER: Duration = Duration::from_millis(50);
const RETRY_PAUSE: Duration = Duration::from_millis(10);

struct Consumer<'a> {
    bus: Bus,
    history: &'a History,
    private_queues: u32,
}

pub(super) async fn play(url: &str, history: &History, orders: &Orders) -> Result<()> {
    let mut consumer = Consumer { bus: join(url, history).await?, history, private_queues: 0 };
    let work = async {
        for queue in NAMED {
            insist(async || consumer.consume(queue).await).await?;
        }
        let lasting = consumer.subscribe().await?;
        let before = measure_first(history)?;
        while orders.is_working() {
            let passing = consumer.subscribe().await?;
            sleep(Duration::from_millis(fastrand::u64(..800))).await;
            consumer.unsubscribe(passing).await?;
            sleep(Duration::from_millis(fastrand::u64(..400))).await;
        }
        println!("rested");
        let is_calm = measure_again(before, history, orders).await?;
        consumer.unsubscribe(lasting).await?;
        anyhow::Ok(is_calm)
    };
    let is_calm = tokio::select! {
        is_calm = work => is_calm?,
        _ = orders.reach(Order::Leave) => false,
    };
    leave(consumer.bus, is_calm).await
}

impl Consumer<'_> {
    async fn consume(&self, queue: Queue) -> dotroute_core::Result<Subscription> {
        let history = self.history.clone();
        let builder = queue.describe(&self.bus);
        // At its own pace, one consumer on a busy machine falls ever further behind.
        (if queue == Queue::Ordered { builder.prefetch(64) } else { builder })
            .concurrency(if queue == Queue::Shared { 4 } else { 1 })
            .retry(Retry::attempts(2).backoff(RETRY_PAUSE, RETRY_PAUSE))
            .handle(move |message| handle(history.clone(), queue, message))
            .await
    }

    async fn subscribe(&mut self) -> Result<(Queue, Subscription)> {
        insist(async || {
            self.private_queues += 1;
            let queue = Queue::Private(self.history.process, self.private_queues);
            self.reach(queue, Stage::Subscribing);
            let subscription = self.consume(queue).await?;
            self.reach(queue, Stage::Subscribed);
            Ok((queue, subscription))
        })
        .await
    }

    async fn unsubscribe(&self, (queue, subscription): (Queue, Subscription)) -> Result<()> {
        self.reach(queue, Stage::Unsubscribing);
        insist(async || subscription.unsubscribe().await).await?;
        self.reach(queue, Stage::Unsubscribed);
        subscription.finished().await?;
        self.reach(queue, Stage::Finished);
        Ok(())
    }

    fn reach(&self, queue: Queue, stage: Stage) {
        self.history.write(Record::Subscription { queue, stage });
    }
}

async fn handle(history: History, queue: Queue, message: Message) -> HandlerResult {
    let began = history.now();
    let Some(key) = recognize(&message, &history) else { return Ok(()) };
    let nature = if queue.is_private() { Nature::Plain } else { key.nature() };
    match nature {
        Nature::Slow => sleep(SLOW_HANDLER).await,
        Nature::FailsOnce if message.attempt() == 1 => Err(io::Error::other("not yet"))?,
        _ => {}
    }
    history.write(Record::Handled { queue, key, deliveries: message.deliveries(), began });
    if nature == Nature::Poison {
        Err(permanent(io::Error::other("poison")))?;
    }
    Ok(())
}

/// The key of a message, if it is as it was published.
pub(crate) fn recognize(message: &Envelope, history: &History) -> Option<Key> {
    let key = message.id().with_str(Key::parse);
    let key =
        key.filter(|key| *message.topic() == key.topic() && *message.payload() == key.payload());
    if key.is_none() {
        history.write(Record::Wrong(format!("a message arrived mangled: {message:?}")));
    }
    key
}
