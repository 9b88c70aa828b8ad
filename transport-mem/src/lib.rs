//! The memory transport of dotroute: an exchange inside this process.
//!
//! It behaves as the other transports do, so a test in memory predicts production. Its queues last
//! as long as the process. This crate re-exports `dotroute-core`, so it is all that a program needs.
//!
//! ```
//! use dotroute_mem::{Bus, MemTransport, Message};
//!
//! # #[tokio::main] async fn main() -> dotroute_mem::Result<()> {
//! let bus = Bus::new(MemTransport::new());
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
mod clock;
mod consumer;
mod registry;
mod shared;

pub use client::MemTransport;
pub use dotroute_core::*;
