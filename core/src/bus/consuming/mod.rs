//! The way of a message from the transport to a handler or a stream.
//!
//! Each subscription has a [`desk`], where its worker sits behind a lock. A [`feed`] task trades
//! with the transport on one side of it. On the other, a [`runner`] task calls the handler, or the
//! user polls a [`stream`].

mod builder;
mod desk;
mod feed;
mod runner;
mod stream;
mod subscription;

pub use builder::QueueBuilder;
pub(super) use desk::{Desk, Stop};
pub use stream::{Deliveries, Delivery};
pub use subscription::Subscription;
