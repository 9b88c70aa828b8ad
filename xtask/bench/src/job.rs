//! The process of one trial.

use std::time::Duration;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::{
    contenders::{Contender, Transport},
    measurements::{distance, flow, footprint, growth, matching, shards},
    reading::Reading,
    trial::Trial,
};

/// What the process of one trial is told.
#[derive(Serialize, Deserialize)]
pub(crate) struct Job {
    pub(crate) trial: Trial,
    pub(crate) url: String,
    /// The process id of dotroute's backend, if that is a server.
    pub(crate) server: Option<u32>,
    /// How long its server took to start.
    pub(crate) started_in: Duration,
    /// About how long a timed trial lasts.
    pub(crate) length: Duration,
    /// How many bursts a trial under callgrind sends.
    pub(crate) bursts: usize,
}

impl Job {
    pub(crate) async fn run(self) -> Result<Reading> {
        let (url, length) = (self.url.as_str(), self.length);
        match self.trial {
            Trial::Throughput(contender, workload) => {
                flow::throughput(contender, url, workload, length).await
            }
            Trial::Instructions(contender, workload) => {
                flow::bursts(contender, url, workload, self.bursts).await
            }
            Trial::Latency(contender) => flow::latency(contender, url, length).await,
            Trial::Matching { index, patterns } => matching::measure(index, patterns, length),
            Trial::Backlog { messages, .. } => growth::backlog(url, messages, length).await,
            Trial::Queues { queues, .. } => growth::queues(url, queues, length).await,
            Trial::Copies { queues, .. } => growth::copies(url, queues, length).await,
            Trial::PublishUnderChurn(_) => distance::churn(url).await,
            Trial::Far { consumes, .. } => distance::far(url, consumes).await,
            Trial::Restore(transport) => distance::restore(transport).await,
            Trial::IdleSubscriptions => footprint::idle_subscription(url).await,
            Trial::QueuedMessages => footprint::queued_message(url).await,
            Trial::Shards { .. } => shards::measure(url, length).await,
            Trial::ShardLatency(_) => {
                flow::latency(Contender::Dotroute(Transport::Redis), url, length).await
            }
            Trial::Churn => footprint::churn(url).await,
            #[cfg(feature = "latest")]
            Trial::Time(_, trial) => {
                crate::measurements::timing::measure(trial, url, self.server, length).await
            }
            #[cfg(feature = "latest")]
            Trial::Fleet(transport, trial) => {
                crate::measurements::fleet::measure(trial, transport, url, length).await
            }
            #[cfg(feature = "latest")]
            Trial::Service(transport, trial) => {
                crate::measurements::service::measure(trial, transport, url, length).await
            }
            #[cfg(feature = "latest")]
            Trial::NatsRequest => crate::measurements::service::nats_request(url, length).await,
            #[cfg(feature = "latest")]
            Trial::Disk(durability, trial) => {
                crate::measurements::disk::measure(trial, durability, url, length).await
            }
            #[cfg(feature = "all-peers")]
            Trial::Gateway | Trial::RabbitMq => {
                crate::measurements::amqp::footprint(url, self.server, self.started_in).await
            }
            #[cfg(not(feature = "all-peers"))]
            Trial::Gateway | Trial::RabbitMq => anyhow::bail!("this build leaves it out"),
            #[cfg(not(feature = "latest"))]
            Trial::Disk(..)
            | Trial::Time(..)
            | Trial::Fleet(..)
            | Trial::Service(..)
            | Trial::NatsRequest => {
                anyhow::bail!("this build leaves it out")
            }
        }
    }
}
