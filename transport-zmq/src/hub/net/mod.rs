//! The hub's sockets.
//!
//! The hub speaks ZeroMQ's wire format, ZMTP, itself. The listening sockets of the `zeromq` crate
//! allocate whatever length a stranger announces and let one stalled peer block the rest, so every
//! byte would need the [`guard`] first, and a frame that has passed it needs no second parser.

mod accepting;
mod client;
mod guard;
mod listener;
mod log_budget;
mod peer;
mod plain;
mod port;

pub(super) use listener::Listener;
pub(super) use port::{Port, Role};

/// Why a connection ends.
#[derive(Debug, thiserror::Error)]
enum HangUp {
    #[error("it is over")]
    Ended,
    #[error(transparent)]
    Io(#[from] std::io::Error),
    #[error(transparent)]
    Violation(#[from] guard::Violation),
    #[error(transparent)]
    Refused(#[from] dotroute_core::Error),
    #[error("it was too slow to {0}")]
    Slow(&'static str),
}

impl HangUp {
    fn is_peers_fault(&self) -> bool {
        !matches!(self, Self::Ended | Self::Io(_))
    }
}
