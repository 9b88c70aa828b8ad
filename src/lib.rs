//! RabbitMQ's topic routing for Rust programs, without a RabbitMQ.
//!
//! A publisher sends to a topic such as `order.created.eu.de`. The exchange copies the message to
//! every queue with a matching pattern, where `*` is one word and `#` any number. Each subscription
//! has its own worker, so a slow or failing one hurts nobody else.
//!
//! ```
//! use dotroute::Message;
//!
//! # #[tokio::main] async fn main() -> dotroute::Result<()> {
//! let bus = dotroute::connect("mem://").await?;
//! bus.queue("payments")
//!     .bind("order.*.eu.#")
//!     .handle(|total: Message<u32>| async move {
//!         println!("{}: charging {}", total.topic(), total.body());
//!         Ok(())
//!     })
//!     .await?;
//! bus.publish("order.created.eu.de", &1999).await?;
//! bus.idle().await
//! # }
//! ```
//!
//! Start at [`connect`], then read [`Bus`] and [`QueueBuilder`].

mod connect;
#[cfg(feature = "dashboard")]
pub mod dashboard;
pub mod diagnosis;
#[cfg(feature = "metrics")]
pub mod metrics;

pub use connect::connect;
#[cfg(feature = "amqp")]
pub use dotroute_amqp::{Gateway, GatewayBuilder};
pub use dotroute_core::*;
#[cfg(feature = "file")]
pub use dotroute_file::{FileTransport, SyncMode};
#[cfg(feature = "mem")]
pub use dotroute_mem::MemTransport;
#[cfg(feature = "redis")]
pub use dotroute_redis::RedisTransport;
#[cfg(feature = "zmq")]
pub use dotroute_zmq::{Hub, HubBuilder, ZmqTransport};

/// Compiles and runs the code in the README and the manual.
#[cfg(all(doctest, feature = "mem"))]
mod manual {
    #[doc = include_str!("../README.md")]
    struct Readme;
    #[doc = include_str!("../docs/guide.md")]
    struct Guide;
    #[cfg(feature = "tower")]
    #[doc = include_str!("../docs/handlers.md")]
    struct Handlers;
    #[doc = include_str!("../docs/recipes.md")]
    struct Recipes;
    #[cfg(feature = "cron")]
    #[doc = include_str!("../docs/time.md")]
    struct Time;
    #[doc = include_str!("../docs/fleet.md")]
    struct Fleet;
    #[doc = include_str!("../docs/architecture.md")]
    struct Architecture;
    #[cfg(feature = "zmq")]
    #[doc = include_str!("../docs/zeromq.md")]
    struct ZeroMq;
    #[cfg(all(feature = "file", feature = "zmq"))]
    #[doc = include_str!("../docs/disk.md")]
    struct Disk;
    #[cfg(feature = "amqp")]
    #[doc = include_str!("../docs/rabbitmq.md")]
    struct RabbitMq;
    #[doc = include_str!("../docs/redis.md")]
    struct Redis;
    #[doc = include_str!("../docs/redis-production.md")]
    struct RedisInProduction;
    #[doc = include_str!("../docs/shards.md")]
    struct Shards;
    #[cfg(feature = "dashboard")]
    #[doc = include_str!("../docs/monitoring.md")]
    struct Monitoring;
}
