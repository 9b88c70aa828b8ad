//! ruststream, in memory and on Redis Streams, on its byte lane, which has no codec.

use std::{convert::Infallible, sync::Arc};

use anyhow::Result;
use dotroute::{Bytes, transport::async_trait};
use ruststream::{
    Broker, OutgoingMessage, Publisher,
    memory::{MemoryPublisher, prelude::*},
    runtime::RunningApp,
};
use ruststream_fred::{
    ConnectedRedisBroker, RedisBroker, RedisPublisher, RedisStream, pipeline::RedisPipelineSteps,
};
use tokio::task::coop;

use super::{
    Route, keep_in_flight,
    redis::{Groups, STREAM},
};
use crate::{
    counter::Counter,
    workload::{IN_FLIGHT, NATS_PATTERN, TOPIC},
};

#[derive(Deserialized)]
struct Payload<'a>(&'a [u8]);

#[subscriber(MemoryPattern::new(NATS_PATTERN))]
async fn by_pattern(
    payload: &Payload<'_>,
    ctx: &mut Context<'_, (), Arc<Counter>>,
) -> HandlerOutcome {
    ctx.state().receive(payload.0);
    HandlerOutcome::ack()
}

#[subscriber(RedisStream::new(STREAM))]
async fn by_group(
    payload: &Payload<'_>,
    ctx: &mut Context<'_, (), Arc<Counter>>,
) -> HandlerOutcome {
    ctx.state().receive(payload.0);
    HandlerOutcome::ack()
}

pub(super) struct InMemory {
    publisher: MemoryPublisher,
}

pub(super) struct OnRedis {
    publisher: RedisPublisher,
    groups: Groups,
    _broker: ConnectedRedisBroker,
}

pub(super) async fn in_memory(counters: &[Arc<Counter>]) -> Result<InMemory> {
    let broker = MemoryBroker::new();
    for counter in counters {
        let state = Arc::clone(counter);
        let app = RustStream::new(AppInfo::new("bench", "0"))
            .on_startup(move |()| async move { Ok::<_, Infallible>(state) })
            .with_broker(broker.clone(), |scope| {
                scope.include(by_pattern);
            });
        counter.spawn_subscriber(keep_running(app.start().await?));
    }
    Ok(InMemory { publisher: broker.publisher() })
}

pub(super) async fn on_redis(url: &str, counters: &[Arc<Counter>]) -> Result<OnRedis> {
    for (number, counter) in counters.iter().enumerate() {
        let state = Arc::clone(counter);
        let in_group = |stream: RedisStream| stream.group(format!("subscriber-{number}"));
        let app = RustStream::new(AppInfo::new("bench", "0"))
            .on_startup(move |()| async move { Ok::<_, Infallible>(state) })
            .with_broker(RedisBroker::standalone(url), |scope| {
                scope.include(by_group.map_source(in_group).pipeline());
            });
        counter.spawn_subscriber(keep_running(app.start().await?));
    }
    let broker = RedisBroker::standalone(url).connect().await?;
    let groups = Groups::watch(url).await?;
    Ok(OnRedis { publisher: broker.publisher(), groups, _broker: broker })
}

async fn keep_running(app: RunningApp) -> Result<()> {
    app.stopping().await;
    Ok(app.shutdown().await?)
}

#[async_trait]
impl Route for InMemory {
    async fn publish(&self, _: usize, payloads: Vec<Bytes>) -> Result<()> {
        for payload in payloads {
            // The buffer has one owner, so it is handed over and not copied.
            self.publisher.publish(OutgoingMessage::produced(TOPIC, payload.into()), None).await?;
            coop::consume_budget().await;
        }
        Ok(())
    }

    async fn acknowledged(&self) -> Result<()> {
        Ok(())
    }
}

#[async_trait]
impl Route for OnRedis {
    async fn publish(&self, _: usize, payloads: Vec<Bytes>) -> Result<()> {
        let publish = |payload: Bytes| {
            self.publisher.publish(OutgoingMessage::produced(STREAM, payload.into()), None)
        };
        Ok(keep_in_flight(IN_FLIGHT, payloads, publish).await?)
    }

    async fn acknowledged(&self) -> Result<()> {
        self.groups.acknowledged().await
    }
}
