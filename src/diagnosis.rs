//! Why messages are not being handled, in words that a person can act on.
//!
//! The functions read a [`Stats`](crate::Stats) and do no I/O. Their sentences quote topics and names as
//! they were typed, but for invisible characters, so they are safe to print.
//!
//! ```
//! # #[tokio::main] async fn main() -> dotroute::Result<()> {
//! let bus = dotroute::connect("mem://").await?;
//! bus.queue("payments").bind("order.created.#").declare().await?;
//! bus.publish("order.craeted.eu", &1999).await?;
//!
//! let stats = bus.stats().await?;
//! for trouble in dotroute::diagnosis::troubles(&stats) {
//!     println!("{trouble}");
//! }
//! let misses = dotroute::diagnosis::near_misses(&"order.craeted.eu".parse()?, &stats);
//! assert_eq!(misses[0].to_string(), r#"word 2 is "craeted", not "created""#);
//! # Ok(()) }
//! ```

pub(crate) mod checks;
mod command_line;
mod near_miss;
mod note;
mod queue_checks;
#[cfg(feature = "dashboard")]
pub(crate) mod reason;
pub(crate) mod sentence;
#[cfg(test)]
mod tests;
mod trouble;
mod unrouted;

pub use checks::troubles;
pub use near_miss::{NearMiss, near_misses};
pub use note::{Note, notes};
#[cfg(feature = "dashboard")]
#[doc(hidden)]
pub use reason::error_line;
pub use trouble::{Trouble, TroubleKind};
