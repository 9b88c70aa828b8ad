//! From the result of a command to its exit status.

use std::{fmt, process::ExitCode};

use crate::terminal;

const WRONG_USAGE: u8 = 2;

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

/// The parser's own printing would repeat an argument's control characters on a terminal.
pub(crate) fn wrong_usage(error: &clap::Error) -> ExitCode {
    error.render().to_string().lines().for_each(terminal::note);
    ExitCode::from(WRONG_USAGE)
}

pub(crate) fn status_of(result: anyhow::Result<()>) -> ExitCode {
    let Err(error) = result else {
        return ExitCode::SUCCESS;
    };
    let status = match error.downcast_ref() {
        Some(Exit::ClosedPipe) => return ExitCode::SUCCESS,
        Some(Exit::No) => return ExitCode::FAILURE,
        Some(Exit::Usage(_)) => ExitCode::from(WRONG_USAGE),
        None => ExitCode::FAILURE,
    };
    terminal::note(format_args!("error: {error:#}"));
    status
}
