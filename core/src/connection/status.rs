//! What the other state machines of a client know of its connection.

use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, Instant},
};

use crate::{Error, QueueName, transport::Capabilities};

/// Whether a client can reach its backend.
#[derive(Clone, Debug)]
pub enum Status {
    Up(Arc<Connected>),
    /// With the latest reason.
    Down(Error),
    /// For good, with the error that calls get.
    Closed(Error),
}

/// One connection.
#[derive(Clone, Debug, Default)]
pub struct Connected {
    /// Rises with each connection.
    pub number: u64,
    /// Rises when the backend has forgotten what this client held.
    pub(crate) session: u64,
    /// Rises when the backend has lost its state.
    pub(crate) epoch: u64,
    pub(crate) capabilities: Capabilities,
    pub(crate) publishes_held_until: Option<Instant>,
    /// When it last found that state was lost.
    pub(crate) state_lost: Option<Instant>,
    /// The queues that could not be restored for this session, since the backend refused their options.
    pub(crate) refused: BTreeMap<QueueName, Error>,
}

impl Status {
    /// The connection, if there is one.
    pub fn connected(&self) -> Option<&Arc<Connected>> {
        match self {
            Self::Up(connected) => Some(connected),
            Self::Down(_) | Self::Closed(_) => None,
        }
    }

    /// Whether the connection of this number still lasts.
    pub fn is_on(&self, number: u64) -> bool {
        self.connected().is_some_and(|connected| connected.number == number)
    }

    pub(crate) fn is_closed(&self) -> bool {
        self.closure().is_some()
    }

    pub(crate) fn closure(&self) -> Option<&Error> {
        match self {
            Self::Closed(cause) => Some(cause),
            Self::Up(_) | Self::Down(_) => None,
        }
    }

    pub(crate) fn explain_timeout(&self, what: &str, timeout: Duration) -> String {
        match self {
            Self::Down(cause) => {
                format!("{what} timed out after {timeout:?} with no connection ({cause})")
            }
            Self::Up(_) | Self::Closed(_) => format!(
                "{what} timed out after {timeout:?}; check the backend, or raise `timeout` in the URL"
            ),
        }
    }
}
