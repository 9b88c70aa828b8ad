//! How each figure is taken. One of these runs in a process of its own.

#[cfg(feature = "all-peers")]
pub(crate) mod amqp;
#[cfg(feature = "latest")]
mod bursts;
#[cfg(feature = "latest")]
pub(crate) mod disk;
pub(crate) mod distance;
#[cfg(feature = "latest")]
pub(crate) mod fleet;
pub(crate) mod flow;
pub(crate) mod footprint;
pub(crate) mod growth;
pub(crate) mod matching;
#[cfg(feature = "latest")]
pub(crate) mod service;
pub(crate) mod shards;
#[cfg(feature = "latest")]
pub(crate) mod timing;
