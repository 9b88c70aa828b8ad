//! NATS JetStream: one stream, and a pull consumer for each subscriber.

use std::sync::Arc;

use anyhow::{Result, anyhow};
use async_nats::{
    Subject,
    jetstream::{
        self, Context,
        consumer::{AckPolicy, PullConsumer, pull},
        stream::{self, StorageType},
    },
};
use dotroute::{Bytes, transport::async_trait};
use futures::StreamExt;

use super::{Route, keep_in_flight};
use crate::{
    counter::Counter,
    workload::{IN_FLIGHT, NATS_PATTERN, TOPIC},
};

const BATCH: usize = 1_000;

pub(super) struct JetStream {
    publisher: Context,
    consumers: Vec<PullConsumer>,
}

pub(super) async fn open(
    url: &str,
    counters: &[Arc<Counter>],
    is_durable: bool,
) -> Result<JetStream> {
    let subscribers = jetstream::new(async_nats::connect(url).await?);
    let stream = subscribers
        .create_stream(stream::Config {
            name: "orders".to_owned(),
            subjects: vec![NATS_PATTERN.to_owned()],
            storage: if is_durable { StorageType::File } else { StorageType::Memory },
            ..Default::default()
        })
        .await?;

    let mut consumers = Vec::new();
    for (number, counter) in counters.iter().enumerate() {
        let consumer = stream
            .create_consumer(pull::Config {
                durable_name: Some(format!("subscriber-{number}")),
                // One acknowledgement covers all before it, which is the cheapest kind.
                ack_policy: AckPolicy::All,
                max_ack_pending: -1,
                memory_storage: !is_durable,
                ..Default::default()
            })
            .await?;
        counter.spawn_subscriber(consume(consumer.clone(), Arc::clone(counter)));
        consumers.push(consumer);
    }
    Ok(JetStream { publisher: jetstream::new(async_nats::connect(url).await?), consumers })
}

async fn consume(consumer: PullConsumer, counter: Arc<Counter>) -> Result<()> {
    let messages = consumer.stream().max_messages_per_batch(BATCH).messages().await?;
    let mut batches = messages.ready_chunks(BATCH);
    while let Some(batch) = batches.next().await {
        let mut last = None;
        for message in batch {
            counter.receive(&last.insert(message?).payload);
        }
        if let Some(last) = last {
            last.ack().await.map_err(|cause| anyhow!(cause))?;
        }
    }
    Ok(())
}

#[async_trait]
impl Route for JetStream {
    async fn publish(&self, _: usize, payloads: Vec<Bytes>) -> Result<()> {
        let publish = |payload| async {
            self.publisher.publish(Subject::from_static(TOPIC), payload).await?.await
        };
        Ok(keep_in_flight(IN_FLIGHT, payloads, publish).await?)
    }

    async fn acknowledged(&self) -> Result<()> {
        for consumer in &self.consumers {
            while consumer.get_info().await?.num_ack_pending > 0 {}
        }
        Ok(())
    }
}
