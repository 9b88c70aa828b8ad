//! dotroute and its peers, each behind the same two calls.

mod channels;
pub(crate) mod dotroute;
mod jetstream;
mod nats;
#[cfg(feature = "all-peers")]
mod rabbitmq;
mod redis;
#[cfg(feature = "all-peers")]
mod ruststream;
#[cfg(feature = "all-peers")]
mod shove;

use std::sync::Arc;

use ::dotroute::{Bytes, transport::async_trait};
use anyhow::Result;
use futures::{StreamExt, stream::FuturesUnordered};
use serde::{Deserialize, Serialize};

use crate::{counter::Counter, durability::Durability, servers::Kind, workload::Workload};

/// Publishers that are connected to subscribers, each of which hands every message to its counter.
#[async_trait]
pub(crate) trait Route: Send + Sync {
    /// Returns once all are confirmed, where the contender confirms.
    async fn publish(&self, publisher: usize, payloads: Vec<Bytes>) -> Result<()>;

    /// Called once all is handled. Returns when the server has the last acknowledgement.
    async fn acknowledged(&self) -> Result<()>;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) enum Transport {
    Memory,
    Redis,
    Hub,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) enum Contender {
    Dotroute(Transport),
    Channels,
    Ruststream,
    RedisByHand,
    RuststreamFred,
    Shove,
    CoreNats,
    JetStream,
    RabbitMq,
    // These keep their messages on disk.
    DurableHub(Durability),
    File(Durability),
    OnSyncedRedis,
    SyncedRedisByHand,
    JetStreamOnFile,
    DurableRabbitMq,
    /// The program that uses RabbitMQ, on a gateway in memory or on a file.
    Gateway(Option<Durability>),
}

impl Transport {
    pub(crate) const ALL: [Self; 3] = [Self::Memory, Self::Redis, Self::Hub];

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Memory => "memory",
            Self::Redis => "redis",
            Self::Hub => "hub",
        }
    }

    /// The barest way to move messages over the same medium.
    pub(crate) fn baseline(self) -> Contender {
        match self {
            Self::Memory => Contender::Channels,
            Self::Redis => Contender::RedisByHand,
            Self::Hub => Contender::CoreNats,
        }
    }

    pub(crate) fn server(self) -> Option<Kind> {
        match self {
            Self::Memory => None,
            Self::Redis => Some(Kind::Redis),
            Self::Hub => Some(Kind::Hub),
        }
    }
}

impl Contender {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Dotroute(_) | Self::DurableHub(_) | Self::File(_) | Self::Gateway(_) => {
                "dotroute"
            }
            Self::OnSyncedRedis => "dotroute on Redis, appendfsync always",
            Self::SyncedRedisByHand => "redis-rs by hand, appendfsync always",
            Self::JetStreamOnFile => "JetStream, file storage",
            Self::DurableRabbitMq => "RabbitMQ, durable",
            Self::Channels => "tokio mpsc",
            Self::Ruststream => "ruststream",
            Self::RedisByHand => "redis-rs by hand",
            Self::RuststreamFred => "ruststream-fred",
            Self::Shove => "shove",
            Self::CoreNats => "core NATS",
            Self::JetStream => "JetStream",
            Self::RabbitMq => "RabbitMQ",
        }
    }

    pub(crate) fn server(self) -> Option<Kind> {
        match self {
            Self::Dotroute(transport) => transport.server(),
            Self::Channels | Self::Ruststream => None,
            Self::RedisByHand | Self::RuststreamFred | Self::Shove => Some(Kind::Redis),
            Self::DurableHub(it) => Some(Kind::DurableHub(it)),
            Self::Gateway(it) => Some(Kind::Gateway(it)),
            Self::File(it) => Some(Kind::File(it)),
            Self::OnSyncedRedis | Self::SyncedRedisByHand => Some(Kind::SyncedRedis),
            Self::CoreNats | Self::JetStream | Self::JetStreamOnFile => Some(Kind::Nats),
            Self::RabbitMq | Self::DurableRabbitMq => Some(Kind::RabbitMq),
        }
    }

    /// Whether it needs the feature `all-peers`.
    pub(crate) fn is_heavy(self) -> bool {
        matches!(
            self,
            Self::Ruststream
                | Self::RuststreamFred
                | Self::Shove
                | Self::RabbitMq
                | Self::DurableRabbitMq
                | Self::Gateway(_)
        )
    }

    pub(crate) async fn open(
        self,
        url: &str,
        workload: Workload,
        counters: &[Arc<Counter>],
    ) -> Result<Arc<dyn Route>> {
        Ok(match self {
            Self::Dotroute(_) | Self::DurableHub(_) | Self::File(_) | Self::OnSyncedRedis => {
                Arc::new(dotroute::open(self, url, workload, counters).await?)
            }
            Self::Channels => Arc::new(channels::open(workload, counters)),
            Self::RedisByHand | Self::SyncedRedisByHand => {
                Arc::new(redis::open(url, workload, counters).await?)
            }
            Self::CoreNats => Arc::new(nats::open(url, workload, counters).await?),
            Self::JetStream | Self::JetStreamOnFile => {
                Arc::new(jetstream::open(url, counters, self != Self::JetStream).await?)
            }
            #[cfg(feature = "all-peers")]
            Self::Ruststream => Arc::new(ruststream::in_memory(counters).await?),
            #[cfg(feature = "all-peers")]
            Self::RuststreamFred => Arc::new(ruststream::on_redis(url, counters).await?),
            #[cfg(feature = "all-peers")]
            Self::Shove => Arc::new(shove::open(url, counters).await?),
            #[cfg(feature = "all-peers")]
            Self::RabbitMq | Self::DurableRabbitMq => {
                Arc::new(rabbitmq::open(url, counters, self != Self::RabbitMq).await?)
            }
            #[cfg(feature = "all-peers")]
            Self::Gateway(it) => Arc::new(rabbitmq::open(url, counters, it.is_some()).await?),
            #[cfg(not(feature = "all-peers"))]
            _ => anyhow::bail!("{} is not in this build", self.name()),
        })
    }
}

/// Runs `publish` on every item, `window` at a time.
pub(crate) async fn keep_in_flight<I, F, T, E>(
    window: usize,
    items: impl IntoIterator<Item = I>,
    publish: impl Fn(I) -> F,
) -> Result<(), E>
where
    F: Future<Output = Result<T, E>>,
{
    let mut in_flight = FuturesUnordered::new();
    for item in items {
        if in_flight.len() == window {
            in_flight.next().await.transpose()?;
        }
        in_flight.push(publish(item));
    }
    while in_flight.next().await.transpose()?.is_some() {}
    Ok(())
}
