//! The core of dotroute: everything but the I/O.
//!
//! A program holds a [`Bus`], made from the transport of a sibling crate or by `dotroute::connect`.
//! Those crates re-export this one, so only the author of a new transport depends on it directly,
//! and starts at [`transport`].

mod allowance;
#[doc(hidden)]
mod broker;
mod bus;
mod capabilities;
#[cfg(feature = "conformance")]
pub mod conformance;
#[doc(hidden)]
mod connection;
mod dead_letter;
mod declaration;
mod duration;
mod error;
mod event;
pub mod exchange;
mod handler_error;
mod handler_stats;
#[doc(hidden)]
mod journal;
#[doc(hidden)]
mod lanes;
pub mod limits;
mod message;
mod name;
#[doc(hidden)]
mod notice;
#[doc(hidden)]
mod publisher;
mod queue_spec;
mod rate;
mod receipt;
#[doc(hidden)]
mod recurrence;
mod refusals;
#[doc(hidden)]
mod requester;
mod retry;
mod scheduled;
#[doc(hidden)]
mod server;
mod spans;
mod stats;
#[doc(hidden)]
mod subscriber;
mod throttle;
mod timestamp;
pub mod transport;
#[doc(hidden)]
mod worker;

#[cfg(feature = "cron")]
pub use bus::Every;
#[cfg(any(feature = "cron", feature = "conformance"))]
pub use bus::Recurring;
pub use bus::{
    Bus, DeadLetters, Deliveries, Delivery, Events, Health, Outgoing, Publish, QueueBuilder,
    Request, ShutdownReport, Subscription,
};
#[cfg(feature = "tower")]
pub use bus::{HandlerService, layered, service};
pub use bytes::Bytes;
pub use dead_letter::{DeadLetter, Failure};
pub use declaration::{Declaration, Precondition};
pub use error::{Error, ErrorKind, Result};
pub use event::Event;
pub use handler_error::{
    FailedMembers, HandlerError, HandlerResult, Permanent, Postponed, failed_members, fallible,
    permanent, retry_after, snooze,
};
pub use handler_stats::HandlerStats;
pub use lanes::PartitionBy;
pub use message::{
    ContentType, Envelope, FromPayload, Headers, IntoPayload, Json, Message, MessageId, Raw,
};
pub use name::{Pattern, QueueName, Topic};
pub use queue_spec::{OnExpiry, Overflow, QueueSpec};
pub use rate::Rate;
pub use receipt::Receipt;
pub use retry::Retry;
pub use scheduled::Scheduled;
pub use stats::{
    ConsumerStats, Counters, Publishes, QueueStats, Role, Route, ShardStats, Stats, StoreStats,
    TopicStats,
};
pub use transport::DeleteIf;

/// The state machines, for the transports and the simulation of this workspace. Any release can
/// change them.
#[doc(hidden)]
pub mod internal {
    pub use crate::{
        broker::{
            BroadcastLog, Broker, BrokerLimits, Changes, Chunk, DiskReading, ExchangeId, Now,
            Routings, SessionId,
        },
        connection::{Connected, Connection, ConnectionStep, RestoreCall, Status},
        exchange::{cleanup::Cleanup, operating::Progress},
        journal::{Journal, Loader, MemoryTables, Opening, Table, Tables},
        lanes::LaneRule,
        notice::Notice,
        publisher::{Caller, PublishRequest, Publisher, PublisherStep},
        recurrence::{Recurrence, RecurrenceStep, Ticks, sleep_towards},
        requester::{CORRELATION_ID, FAILED, PendingRequest, REPLY_STATUS, REPLY_TO, Requester},
        server::{ConnectionId, Server, protocol},
        subscriber::{Call, Effect, Phase, Returned, Stop, Subscriber, SubscriberStep},
        throttle::Throttle,
        transport::shards::{BindingChanges, ShardedExchange, Shards, shard_of},
        worker::{Attempt, Ending, Gathered, WorkerOptions},
    };
}
