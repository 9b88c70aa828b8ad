//! The hub's sockets.

mod accepting;
mod client;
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
    Violation(#[from] crate::zmtp::Violation),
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
