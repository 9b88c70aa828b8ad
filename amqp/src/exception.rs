//! Why a channel or a connection is closed.

use std::fmt;

use amq_protocol::protocol::AMQPErrorKind;
use dotroute_core::{Error, ErrorKind};

pub(crate) type Result<T, E = Exception> = std::result::Result<T, E>;

/// A reply code.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Code {
    ConnectionForced = 320,
    AccessRefused = 403,
    NotFound = 404,
    ResourceLocked = 405,
    PreconditionFailed = 406,
    FrameError = 501,
    CommandInvalid = 503,
    ChannelError = 504,
    UnexpectedFrame = 505,
    ResourceError = 506,
    NotAllowed = 530,
    NotImplemented = 540,
    InternalError = 541,
}

impl Code {
    pub(crate) fn because(self, cause: impl Into<String>) -> Exception {
        Exception { code: self, cause: cause.into() }
    }

    /// Fails with this code unless `condition` holds.
    pub(crate) fn unless<S: Into<String>>(
        self,
        condition: bool,
        cause: impl FnOnce() -> S,
    ) -> Result<()> {
        if condition { Ok(()) } else { Err(self.because(cause())) }
    }

    /// Any other closes the whole connection.
    pub(crate) fn closes_only_a_channel(self) -> bool {
        (400..500).contains(&(self as u16))
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Exception {
    pub(crate) code: Code,
    cause: String,
}

/// As RabbitMQ writes it, since programs look for the name: `NOT_FOUND - no queue 'q'`.
impl fmt::Display for Exception {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = AMQPErrorKind::from_id(self.code as u16).map(|kind| match kind {
            AMQPErrorKind::Soft(name) => name.to_string(),
            AMQPErrorKind::Hard(name) => name.to_string(),
        });
        write!(f, "{} - {}", name.unwrap_or_default().replace('-', "_"), self.cause)
    }
}

impl From<Error> for Exception {
    fn from(error: Error) -> Self {
        let code = match error.kind() {
            ErrorKind::NotFound => Code::NotFound,
            ErrorKind::Unauthorized => Code::AccessRefused,
            ErrorKind::InvalidInput | ErrorKind::TooLarge => Code::PreconditionFailed,
            ErrorKind::Unsupported => Code::NotImplemented,
            ErrorKind::BackendFull => Code::ResourceError,
            // Clients take this code as a reason to connect again.
            ErrorKind::Closed => Code::ConnectionForced,
            _ if error.is_transient() => Code::ConnectionForced,
            _ => Code::InternalError,
        };
        code.because(error.to_string())
    }
}

/// For a call to which a missing queue is no fault.
pub(crate) fn if_found<T>(result: dotroute_core::Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        result => Ok(Some(result?)),
    }
}
