//! The Redis transport of dotroute: durable queues on Redis 7.0 or later, or on Valkey.
//!
//! Each queue is a stream. A publisher routes with core's matcher over its own copy of the bindings,
//! and Lua scripts store, hand out and settle whole batches atomically. This crate re-exports
//! `dotroute-core`, so it is all that a program needs.
//!
//! ```no_run
//! use dotroute_redis::{Bus, Message, RedisTransport};
//!
//! # #[tokio::main] async fn main() -> dotroute_redis::Result<()> {
//! let bus = Bus::new(RedisTransport::connect("redis://localhost").await?);
//! bus.queue("greetings")
//!     .bind("greeting.*")
//!     .handle(|text: Message<String>| async move {
//!         println!("{}: {}", text.topic(), text.body());
//!         Ok(())
//!     })
//!     .await?;
//! bus.publish("greeting.en", "hello").await?;
//! bus.idle().await
//! # }
//! ```

mod client;
mod connection;
mod declaring;
mod format;
#[cfg(any(test, fuzzing))]
pub mod fuzzing;
mod lua;
mod operations;
mod shards;

pub use client::RedisTransport;
pub use dotroute_core::*;
