//! How each figure is taken. One of these runs in a process of its own.

pub(crate) mod distance;
pub(crate) mod flow;
pub(crate) mod footprint;
pub(crate) mod growth;
pub(crate) mod matching;
#[cfg(feature = "time")]
pub(crate) mod timing;
