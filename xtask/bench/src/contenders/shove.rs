//! shove on Redis Streams, with raw bytes and concurrent handlers, without which it prefetches one.

use std::{
    future::pending,
    sync::{Arc, LazyLock},
    time::Duration,
};

use anyhow::{Result, bail};
use dotroute::{Bytes, transport::async_trait};
use shove::{
    Broker, ConsumerGroupConfig, MessageHandler, MessageMetadata, Outcome, Publisher,
    QueueTopology, RawBytesCodec, Redis, Topic, TopologyBuilder,
    redis::{RedisConfig, RedisConsumerGroupConfig, RedisMode},
};

use super::{
    Route, keep_in_flight,
    redis::{Groups, STREAM},
};
use crate::{counter::Counter, workload::IN_FLIGHT};

const PREFETCH: u16 = 1_000;

pub(super) struct Shove {
    publisher: Publisher<Redis>,
    groups: Groups,
}

struct Orders;

impl Topic for Orders {
    type Message = Vec<u8>;
    type Codec = RawBytesCodec;

    fn topology() -> &'static QueueTopology {
        static TOPOLOGY: LazyLock<QueueTopology> =
            LazyLock::new(|| TopologyBuilder::new(STREAM).build());
        &TOPOLOGY
    }
}

struct Handler(Arc<Counter>);

impl MessageHandler<Orders> for Handler {
    type Context = ();

    async fn handle(&self, payload: Vec<u8>, _: MessageMetadata, (): &()) -> Outcome {
        self.0.receive(&payload);
        Outcome::Ack
    }
}

pub(super) async fn open(url: &str, counters: &[Arc<Counter>]) -> Result<Shove> {
    let [counter] = counters else { bail!("shove is measured with one subscriber") };
    let config = RedisConfig::new(RedisMode::Standalone { url: url.to_owned() });
    let broker = Broker::<Redis>::new(config).await?;
    broker.topology().declare::<Orders>().await?;

    let one_consumer = RedisConsumerGroupConfig::new(1..=1)
        .with_prefetch_count(PREFETCH)
        .with_concurrent_processing(true);
    let (mut group, counted) = (broker.consumer_group(), Arc::clone(counter));
    let handler = move || Handler(Arc::clone(&counted));
    group.register::<Orders, _>(ConsumerGroupConfig::new(one_consumer), handler).await?;
    counter.spawn_subscriber(async move {
        let outcome = group.run_until_timeout(pending(), Duration::ZERO).await;
        bail!("shove stopped: {outcome:?}")
    });
    Ok(Shove { publisher: broker.publisher().await?, groups: Groups::watch(url).await? })
}

#[async_trait]
impl Route for Shove {
    /// Its `publish_batch` awaits each `XADD` in turn, so concurrent publishes are faster.
    async fn publish(&self, _: usize, payloads: Vec<Bytes>) -> Result<()> {
        let publish =
            |payload: Bytes| async move { self.publisher.publish::<Orders>(&payload.into()).await };
        Ok(keep_in_flight(IN_FLIGHT, payloads, publish).await?)
    }

    async fn acknowledged(&self) -> Result<()> {
        self.groups.acknowledged().await
    }
}
