//! Everything that a hub decides, as state machines: requests in, replies out, time as an argument.

mod confirmations;
mod exchanges;
mod feed;
mod outbox;
mod sessions;
#[cfg(test)]
mod tests;

use std::time::Instant;

use dotroute_core::{Error, ErrorKind, transport::Timestamp};
pub(super) use exchanges::Exchanges;
pub(super) use outbox::{Parcel, weight};
pub(super) use sessions::{ConnectionId, Sessions};

/// One moment on both clocks: deadlines must not follow a wall clock that steps.
#[derive(Clone, Copy, Debug)]
pub(super) struct Now {
    pub(super) instant: Instant,
    pub(super) wall: Timestamp,
}

fn hub_full(message: String) -> Error {
    Error::new(ErrorKind::BackendFull, message)
}
