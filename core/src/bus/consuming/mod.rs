//! The way of a message from the transport to a handler or a stream.
//!
//! Each subscription's machine is [`shared`] by two sides. A [`driver`] task makes its calls to the
//! transport. A [`runner`] task calls the handler, or else the user polls a [`stream`].

mod any_handler;
mod batching;
mod builder;
mod dispatch;
mod driver;
#[cfg(feature = "tower")]
mod layers;
mod queue_options;
mod replies;
mod replying;
mod runner;
mod shared;
mod stream;
mod subscription;

pub use builder::QueueBuilder;
#[cfg(feature = "tower")]
pub use layers::{HandlerService, layered, service};
pub(super) use shared::SharedSubscriber;
pub use stream::{Deliveries, Delivery};
pub use subscription::Subscription;
