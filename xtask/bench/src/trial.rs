//! One thing to measure, and what comes of it.

use std::{collections::BTreeMap, time::Duration};

use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::{
    contenders::{Contender, Transport},
    measurements::{
        flow, footprint, growth,
        matching::{self, Index},
    },
    servers::Kind,
    workload::Workload,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) enum Trial {
    Throughput(Contender, Workload),
    Latency(Contender),
    Matching { index: Index, patterns: usize },
    Backlog { transport: Transport, messages: usize },
    Queues { transport: Transport, queues: usize },
    IdleSubscriptions,
    QueuedMessages,
    Churn,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Metric {
    DeliveriesPerSecond,
    Nanoseconds,
    P50Nanoseconds,
    P99Nanoseconds,
    Bytes,
}

pub(crate) type Reading = BTreeMap<Metric, f64>;

impl Trial {
    pub(crate) fn server(self) -> Option<Kind> {
        match self {
            Self::Throughput(contender, _) | Self::Latency(contender) => contender.server(),
            Self::Backlog { transport, .. } | Self::Queues { transport, .. } => transport.server(),
            _ => None,
        }
    }

    /// Whether this build has the code for it.
    pub(crate) fn is_built(self) -> bool {
        let is_heavy = match self {
            Self::Throughput(contender, _) | Self::Latency(contender) => contender.is_heavy(),
            Self::Matching { index, .. } => index == Index::Zenoh,
            _ => false,
        };
        cfg!(feature = "all-peers") || !is_heavy
    }
}

/// What the process of one trial is told.
#[derive(Serialize, Deserialize)]
pub(crate) struct Job {
    pub(crate) trial: Trial,
    pub(crate) url: String,
    pub(crate) length: Duration,
}

impl Job {
    pub(crate) async fn run(self) -> Result<Reading> {
        let (url, length) = (self.url.as_str(), self.length);
        match self.trial {
            Trial::Throughput(contender, workload) => {
                flow::throughput(contender, url, workload, length).await
            }
            Trial::Latency(contender) => flow::latency(contender, url, length).await,
            Trial::Matching { index, patterns } => matching::measure(index, patterns, length),
            Trial::Backlog { messages, .. } => growth::backlog(url, messages, length).await,
            Trial::Queues { queues, .. } => growth::queues(url, queues, length).await,
            Trial::IdleSubscriptions => footprint::idle_subscription(url).await,
            Trial::QueuedMessages => footprint::queued_message(url).await,
            Trial::Churn => footprint::churn(url).await,
        }
    }
}
