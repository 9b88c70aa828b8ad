//! The one error type, and the kinds that a program can branch on.

use std::{
    any::Any,
    panic::{AssertUnwindSafe, RefUnwindSafe, UnwindSafe},
    sync::Arc,
};

use serde::{Deserialize, Serialize};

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
    /// The backend answers, but takes no such call for now. A publish waits that out.
    Unavailable,
    /// An operator has [evicted](crate::Bus::evict) this consumer.
    Evicted,
    /// The handler of a [request](crate::Bus::request) failed for the last time. The message has its error.
    ReplierFailed,
    /// The backend failed in some other way.
    #[serde(other)]
    Backend,
}

/// A failure, with a message that names the cause and the way out.
#[derive(Clone)]
pub struct Error(Arc<Details>);

#[derive(Clone)]
struct Details {
    kind: ErrorKind,
    message: String,
    attachment: Option<Arc<dyn Attachment>>,
    may_be_stored: bool,
    source: Option<Arc<AssertUnwindSafe<Source>>>,
}

type Source = Box<dyn std::error::Error + Send + Sync>;

/// A value that an error carries. Its type can fail with an `Error` itself, so it is not named here.
pub(crate) trait Attachment: Any + Send + Sync + UnwindSafe + RefUnwindSafe {}

impl Error {
    /// Makes an error. The message must hold no secret.
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self(Arc::new(Details {
            kind,
            message: message.into(),
            attachment: None,
            may_be_stored: false,
            source: None,
        }))
    }

    /// What went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// Whether the same call can succeed later with nothing changed by the caller.
    pub fn is_transient(&self) -> bool {
        use ErrorKind::{BackendFull, Disconnected, QueueFull, Timeout, Unavailable};
        matches!(self.kind(), QueueFull | BackendFull | Timeout | Disconnected | Unavailable)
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

    /// Gives it the underlying error as its [`source`](std::error::Error::source). The message still has
    /// to name the cause, since many programs print no more.
    #[must_use]
    pub fn with_source(mut self, source: impl Into<Source>) -> Self {
        Arc::make_mut(&mut self.0).source = Some(Arc::new(AssertUnwindSafe(source.into())));
        self
    }

    /// Another error of its kind, with its source.
    pub(crate) fn reworded(&self, message: String) -> Self {
        let mut error = Self::new(self.kind(), message);
        Arc::make_mut(&mut error.0).source = self.0.source.clone();
        error
    }

    pub(crate) fn attach(mut self, attachment: impl Attachment) -> Self {
        Arc::make_mut(&mut self.0).attachment = Some(Arc::new(attachment));
        self
    }

    pub(crate) fn attachment<T: Attachment>(&self) -> Option<&T> {
        let attachment: &dyn Any = self.0.attachment.as_deref()?;
        attachment.downcast_ref()
    }

    pub(crate) fn invalid(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::InvalidInput, message)
    }

    pub(crate) fn closed() -> Self {
        Self::new(ErrorKind::Closed, "this bus was shut down; connect again")
    }

    pub(crate) fn runtime_ended() -> Self {
        Self::new(
            ErrorKind::Closed,
            "the tokio runtime in which this bus was made has ended; connect again in one that \
             lasts as long as the bus",
        )
    }

    /// For a transport that answers a question that it was not asked.
    pub(crate) fn wrong_answer() -> Self {
        Self::new(
            ErrorKind::Backend,
            "the transport's answer does not fit the request; report this to its author",
        )
    }
}

impl std::fmt::Display for Error {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.0.message)
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        Some(&*self.0.source.as_ref()?.0)
    }
}

// `main` prints its error with `Debug`, so that must read well too.
impl std::fmt::Debug for Error {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{:?}: {self}", self.kind())
    }
}
