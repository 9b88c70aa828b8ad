//! From the result of a command to its exit status.

use std::process::ExitCode;

use crate::{exit::Exit, terminal};

const WRONG_USAGE: u8 = 2;

/// The parser's own printing would repeat an argument's control characters on a terminal.
pub(crate) fn wrong_usage(error: &clap::Error) -> ExitCode {
    error.render().to_string().lines().for_each(terminal::note);
    ExitCode::from(WRONG_USAGE)
}

pub(crate) fn of(result: anyhow::Result<()>) -> ExitCode {
    let Err(error) = result else {
        return ExitCode::SUCCESS;
    };
    let status = match error.downcast_ref() {
        Some(Exit::ClosedPipe) => return ExitCode::SUCCESS,
        Some(Exit::No) => return ExitCode::FAILURE,
        Some(Exit::Usage(_)) => ExitCode::from(WRONG_USAGE),
        None => ExitCode::FAILURE,
    };
    // The library's own errors have said what their sources would.
    let own = error.chain().position(|cause| cause.is::<dotroute::Error>());
    let causes = error.chain().take(own.map_or(usize::MAX, |own| own + 1));
    terminal::note(format_args!(
        "error: {}",
        Vec::from_iter(causes.map(ToString::to_string)).join(": ")
    ));
    status
}
