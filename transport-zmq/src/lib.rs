//! The ZeroMQ transport of dotroute: acknowledged topic routing between processes, with nothing to
//! install.
//!
//! One process runs a [`Hub`], which keeps the queues in its memory, and with the feature `file` on
//! disk too. The others reach it with a [`ZmqTransport`].
//! This crate re-exports `dotroute-core`, so it is all that a program needs.
//!
//! ```
//! use dotroute_zmq::{Bus, Hub, Message, ZmqTransport};
//!
//! # #[tokio::main] async fn main() -> dotroute_zmq::Result<()> {
//! let hub = Hub::builder().listen("127.0.0.1:0").start().await?;
//! let bus = Bus::new(ZmqTransport::connect(&hub.url()).await?);
//! bus.subscribe("greeting.*")
//!     .handle(|text: Message<String>| async move {
//!         println!("{}: {}", text.topic(), text.body());
//!         Ok(())
//!     })
//!     .await?;
//! assert_eq!(bus.publish("greeting.en", "hello").await?.queues(), 1);
//! bus.idle().await
//! # }
//! ```

mod client;
mod endpoint;
mod hub;
mod protocol;
mod zmtp;

pub use client::ZmqTransport;
pub use dotroute_core::*;
#[cfg(feature = "file")]
pub use dotroute_file::SyncMode;
#[cfg(any(test, fuzzing))]
pub use hub::fuzzing;
pub use hub::{Hub, HubBuilder};
