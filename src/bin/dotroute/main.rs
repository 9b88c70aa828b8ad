//! The `dotroute` command. It uses only the library's public API, and the hidden `error_line`.

mod commands;
mod connection;
mod exit;
mod format;
mod logging;
mod output;
mod payload;
mod signals;
mod status;
mod terminal;

use std::process::ExitCode;

use clap::Parser;

use crate::{commands::Command, output::Output, signals::Signals};

const EXAMPLES: &str = "\
Examples:
  dotroute hub &
  dotroute declare payments 'order.*.eu.#'
  dotroute publish order.created.eu.de '{\"id\": 7}'
  dotroute stats
  dotroute consume payments -- ./charge.sh

Quote patterns, because a shell gives * and # meanings of its own.
Exit status: 0 done, 1 failed, 2 wrong usage.";

/// Publish to, watch and repair a dotroute exchange.
#[derive(Parser)]
#[command(name = "dotroute", version, after_help = EXAMPLES)]
struct Cli {
    /// The exchange: zmq://HOST:PORT for a hub, redis://HOST:PORT, or file://PATH
    #[arg(long, global = true, help_heading = "Global options")]
    #[arg(env = connection::URL_VARIABLE, hide_env_values = true, default_value = connection::LOCAL_HUB)]
    url: String,
    /// Print JSON, one object a line
    #[arg(long, global = true, help_heading = "Global options")]
    json: bool,
    /// Log all that the library reports
    #[arg(long, short, global = true, help_heading = "Global options")]
    verbose: bool,
    #[command(subcommand)]
    command: Command,
}

fn main() -> ExitCode {
    let cli = match Cli::try_parse() {
        Ok(cli) => cli,
        Err(error) if error.use_stderr() => return status::wrong_usage(&error),
        Err(help) => help.exit(),
    };
    logging::start(cli.verbose);
    status::of(run(cli))
}

fn run(cli: Cli) -> anyhow::Result<()> {
    let runtime = tokio::runtime::Runtime::new()?;
    let result = runtime.block_on(async {
        cli.command.run(&cli.url, &mut Output::new(cli.json), &Signals::listen()?).await
    });
    // A thread may be blocked on standard input or output for good.
    runtime.shutdown_background();
    result
}
