//! RabbitMQ through lapin: a topic exchange and classic queues.

use std::sync::Arc;

use anyhow::{Result, ensure};
use dotroute::{Bytes, transport::async_trait};
use futures::StreamExt;
use lapin::{
    BasicProperties, Channel, Connection, ConnectionProperties, Consumer,
    options::{BasicAckOptions, QueueDeclareOptions},
    types::{AMQPValue, FieldTable},
};

use super::{Route, keep_in_flight};
use crate::{
    counter::Counter,
    workload::{IN_FLIGHT, PATTERN, TOPIC},
};

const PERSISTENT: u8 = 2;
const PREFETCH: u16 = 1_000;

pub(super) struct RabbitMq {
    publisher: Channel,
    exchange: String,
    properties: BasicProperties,
    subscribers: Vec<Channel>,
    _connections: [Connection; 2],
}

pub(super) async fn open(
    url: &str,
    counters: &[Arc<Counter>],
    is_durable: bool,
) -> Result<RabbitMq> {
    let connect = || Connection::connect(url, ConnectionProperties::default());
    let (publishing, consuming) = (connect().await?, connect().await?);
    // Its own, since the last round's queues refuse messages while they are being deleted.
    let (exchange, publisher) =
        (format!("orders-{}", std::process::id()), publishing.create_channel().await?);
    let options = lapin::options::ExchangeDeclareOptions { durable: true, ..<_>::default() };
    publisher
        .exchange_declare(
            exchange.as_str().into(),
            lapin::ExchangeKind::Topic,
            options,
            <_>::default(),
        )
        .await?;
    let mut subscribers = Vec::new();
    for counter in counters {
        let channel = consuming.create_channel().await?;
        channel.basic_qos(PREFETCH, <_>::default()).await?;
        // An exclusive queue is never durable.
        let (durable, exclusive) = (is_durable, !is_durable);
        let options =
            QueueDeclareOptions { durable, exclusive, auto_delete: durable, ..<_>::default() };
        let mut version_2 = FieldTable::default();
        version_2.insert("x-queue-version".into(), AMQPValue::LongInt(2));
        let queue = channel.queue_declare("".into(), options, version_2).await?;
        let name = || queue.name().clone();
        channel
            .queue_bind(
                name(),
                exchange.as_str().into(),
                PATTERN.into(),
                <_>::default(),
                <_>::default(),
            )
            .await?;
        let consumer =
            channel.basic_consume(name(), "".into(), <_>::default(), <_>::default()).await?;
        counter.spawn_subscriber(consume(consumer, Arc::clone(counter)));
        subscribers.push(channel);
    }
    publisher.confirm_select(<_>::default()).await?;
    let properties = BasicProperties::default();
    let properties =
        if is_durable { properties.with_delivery_mode(PERSISTENT) } else { properties };
    Ok(RabbitMq {
        publisher,
        exchange,
        properties,
        subscribers,
        _connections: [publishing, consuming],
    })
}

/// One acknowledgement covers all the deliveries that were ready together.
async fn consume(consumer: Consumer, counter: Arc<Counter>) -> Result<()> {
    let mut batches = consumer.ready_chunks(usize::from(PREFETCH / 2));
    while let Some(batch) = batches.next().await {
        let mut last = None;
        for delivery in batch {
            counter.receive(&last.insert(delivery?).data);
        }
        if let Some(last) = last {
            last.ack(BasicAckOptions { multiple: true }).await?;
        }
    }
    Ok(())
}

#[async_trait]
impl Route for RabbitMq {
    async fn publish(&self, _: usize, payloads: Vec<Bytes>) -> Result<()> {
        let publish = |payload: Bytes| async move {
            let (exchange, topic) = (self.exchange.as_str().into(), TOPIC.into());
            let sent = self.publisher.basic_publish(
                exchange,
                topic,
                <_>::default(),
                &payload,
                self.properties.clone(),
            );
            ensure!(sent.await?.await?.is_ack(), "RabbitMQ refused a message");
            Ok(())
        };
        keep_in_flight(IN_FLIGHT, payloads, publish).await
    }

    /// Nothing answers an acknowledgement, but a channel takes its commands in order.
    async fn acknowledged(&self) -> Result<()> {
        for channel in &self.subscribers {
            channel.basic_qos(PREFETCH, <_>::default()).await?;
        }
        Ok(())
    }
}
