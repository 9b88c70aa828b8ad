//! One thing to measure.

use serde::{Deserialize, Serialize};

use crate::{
    contenders::{Contender, Transport},
    durability::Durability,
    servers::Kind,
    workload::Workload,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) enum Trial {
    Throughput(Contender, Workload),
    /// The same workload under callgrind.
    Instructions(Contender, Workload),
    Latency(Contender),
    Matching {
        index: Index,
        patterns: usize,
    },
    Backlog {
        transport: Transport,
        messages: usize,
    },
    Queues {
        transport: Transport,
        queues: usize,
    },
    Copies {
        transport: Transport,
        queues: usize,
    },
    PublishUnderChurn(Transport),
    /// The publisher is far from the server, or else the consumer.
    Far {
        transport: Transport,
        consumes: bool,
    },
    /// It has a server of its own, to restart.
    Restore(Transport),
    IdleSubscriptions,
    QueuedMessages,
    Churn,
    Time(Transport, TimeTrial),
    Fleet(Transport, FleetTrial),
    Service(Transport, ServiceTrial),
    NatsRequest,
    Shards {
        masters: usize,
        shards: usize,
    },
    /// One message at a time, on three masters.
    ShardLatency(usize),
    Disk(Durability, DiskTrial),
    /// How long an AMQP server takes to start, and its size without connections and with them.
    Gateway,
    RabbitMq,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) enum DiskTrial {
    /// One at a time, in this process or through a hub.
    Publish,
    HubPublish,
    BareInsert,
    /// How long it takes to open, and what is left once it is drained.
    Backlog {
        messages: usize,
    },
    Steady,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) enum ServiceTrial {
    Handle,
    On,
    Batches,
    Request,
    TimedOutRequests,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) enum FleetTrial {
    /// With random keys, or else with none through a plain queue.
    Pipe {
        partitions: Option<u32>,
    },
    Consumers(usize),
    Urgent {
        backlog: usize,
    },
    Rate,
    Suspects {
        batch: Option<usize>,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) enum TimeTrial {
    Costs { scheduled: usize },
    Lateness,
    AllDue { messages: usize },
    Size { messages: usize },
    Tenant { retrying: usize },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) enum Index {
    Dotroute,
    HashMap,
    Zenoh,
}

impl Trial {
    pub(crate) fn server(self) -> Option<Kind> {
        match self {
            Self::Throughput(contender, _)
            | Self::Instructions(contender, _)
            | Self::Latency(contender) => contender.server(),
            Self::Backlog { transport, .. }
            | Self::Queues { transport, .. }
            | Self::Copies { transport, .. }
            | Self::Far { transport, .. }
            | Self::Time(transport, _)
            | Self::Fleet(transport, _)
            | Self::Service(transport, _)
            | Self::PublishUnderChurn(transport) => transport.server(),
            Self::Disk(it, DiskTrial::HubPublish) => Some(Kind::DurableHub(it)),
            Self::Disk(it, _) => Some(Kind::File(it)),
            Self::Shards { masters, shards } => Some(Kind::Cluster { masters, shards }),
            Self::ShardLatency(shards) => Some(Kind::Cluster { masters: 3, shards }),
            Self::Gateway => Some(Kind::Gateway(None)),
            Self::RabbitMq => Some(Kind::NewRabbitMq),
            Self::NatsRequest => Contender::CoreNats.server(),
            _ => None,
        }
    }

    /// Whether this build has the code for it.
    pub(crate) fn is_built(self) -> bool {
        let is_heavy = match self {
            Self::Throughput(Contender::Gateway(_), _)
            | Self::Latency(Contender::Gateway(_))
            | Self::Gateway
            | Self::RabbitMq => {
                return cfg!(all(feature = "latest", feature = "all-peers"));
            }
            Self::Throughput(Contender::DurableHub(_) | Contender::File(_), _) | Self::Disk(..) => {
                return cfg!(feature = "latest");
            }
            Self::Throughput(contender, _)
            | Self::Instructions(contender, _)
            | Self::Latency(contender) => contender.is_heavy(),
            Self::Matching { index, .. } => index == Index::Zenoh,
            Self::Time(..)
            | Self::Fleet(..)
            | Self::Service(..)
            | Self::NatsRequest
            | Self::Shards { .. }
            | Self::ShardLatency(_) => {
                return cfg!(feature = "latest");
            }
            _ => false,
        };
        cfg!(feature = "all-peers") || !is_heavy
    }
}
