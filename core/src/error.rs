//! The one error type, and the kinds that a program can branch on.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::Receipt;

/// A `Result` whose error is dotroute's [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong, in a form to branch on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ErrorKind {
    /// An argument, URL or option makes no sense.
    InvalidInput,
    /// Something is past one of the [`limits`](crate::limits).
    TooLarge,
    /// A value could not be encoded, or a payload decoded.
    Codec,
    /// The queue does not exist, or was deleted.
    NotFound,
    /// A mandatory publish matched no queue.
    Unrouted,
    /// A full queue refused its copy. See [`Error::receipt`].
    QueueFull,
    /// The backend as a whole has no room.
    BackendFull,
    /// The call did not finish in time. See [`Error::may_be_stored`].
    Timeout,
    /// The backend cannot be reached.
    Disconnected,
    /// The backend refused the credentials, or what they may do.
    Unauthorized,
    /// This build, the backend or its stored data is of the wrong version or lacks a feature.
    Unsupported,
    /// The bus was shut down.
    Closed,
    /// The backend failed in some other way.
    #[serde(other)]
    Backend,
}

/// A failure, with a message that names the cause and the way out.
#[derive(Clone, thiserror::Error)]
#[error("{}", .0.message)]
pub struct Error(Arc<Details>);

#[derive(Clone)]
struct Details {
    kind: ErrorKind,
    message: String,
    receipt: Option<Receipt>,
    may_be_stored: bool,
}

impl Error {
    /// Makes an error. The message must hold no secret.
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self(Arc::new(Details {
            kind,
            message: message.into(),
            receipt: None,
            may_be_stored: false,
        }))
    }

    /// What went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// Whether the same call can succeed later with nothing changed by the caller.
    pub fn is_transient(&self) -> bool {
        use ErrorKind::{BackendFull, Disconnected, QueueFull, Timeout};
        matches!(self.kind(), QueueFull | BackendFull | Timeout | Disconnected)
    }

    /// For a publish that some queues refused: which did, and how many kept their copy.
    pub fn receipt(&self) -> Option<&Receipt> {
        self.0.receipt.as_ref()
    }

    /// Whether a failed publish may have left a copy in a queue, so that publishing it again
    /// can make a duplicate.
    pub fn may_be_stored(&self) -> bool {
        self.0.may_be_stored
    }

    /// Marks the error of a publish that the backend may have stored all the same.
    #[must_use]
    pub fn perhaps_stored(mut self) -> Self {
        Arc::make_mut(&mut self.0).may_be_stored = true;
        self
    }

    pub(crate) fn with_receipt(mut self, receipt: Receipt) -> Self {
        let details = Arc::make_mut(&mut self.0);
        details.may_be_stored |= receipt.queues() > 0;
        details.receipt = Some(receipt);
        self
    }

    pub(crate) fn invalid(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::InvalidInput, message)
    }

    pub(crate) fn closed() -> Self {
        Self::new(ErrorKind::Closed, "this bus was shut down; connect again")
    }
}

// `main` prints its error with `Debug`, so that must read well too.
impl std::fmt::Debug for Error {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{:?}: {self}", self.kind())
    }
}
