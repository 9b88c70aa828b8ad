//! The file transport of dotroute: an exchange inside this process, whose named queues are on disk.
//!
//! This crate re-exports `dotroute-core`, so it is all that a program needs.
//!
//! ```
//! use dotroute_file::{Bus, FileTransport};
//!
//! # #[tokio::main] async fn main() -> anyhow::Result<()> {
//! # let directory = tempfile::tempdir()?;
//! let url = format!("file://{}", directory.path().display());
//! let bus = Bus::new(FileTransport::connect(&url).await?);
//! bus.queue("mail").bind("user.created").declare().await?;
//! bus.publish("user.created", &7).await?;
//! bus.shutdown(std::time::Duration::from_secs(10)).await?;
//!
//! let bus = Bus::new(FileTransport::connect(&url).await?);
//! assert_eq!(bus.peek("mail", 10).await?.len(), 1);
//! # Ok(()) }
//! ```

mod client;
mod consumer;
mod inbox;
mod registry;
mod shared;
#[doc(hidden)]
mod store;
mod sync_mode;

pub use client::FileTransport;
pub use dotroute_core::*;
pub use sync_mode::SyncMode;

/// The store, for the hub. Any release can change it.
#[doc(hidden)]
pub mod storage {
    pub use crate::store::{Committer, Host, Store, StoreOptions};
}
