//! The ways in which a command can end early.

use std::fmt;

/// The endings that are not a plain failure.
#[derive(Debug)]
pub(crate) enum Exit {
    /// Nobody reads standard output any more, as after `| head`.
    ClosedPipe,
    /// The output is complete, and its answer is no.
    No,
    /// The arguments are wrong in a way that their parser cannot see.
    Usage(String),
}

impl fmt::Display for Exit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::ClosedPipe => "standard output was closed",
            Self::No => "the answer is no",
            Self::Usage(mistake) => mistake,
        })
    }
}

impl std::error::Error for Exit {}
