//! The command line of the fault run, which `cargo xtask chaos` starts.

use std::{fs, path::PathBuf, process::ExitCode, time::Duration};

use anyhow::{Context, Result, ensure};
use clap::{Parser, Subcommand};
use dotroute_chaos::{
    ChildArguments, checker, history,
    schedule::{Plan, Setup},
    supervise,
};

/// Breaks publishers, consumers and servers, and checks that dotroute keeps its promises.
#[derive(Parser)]
#[command(bin_name = "cargo xtask chaos", args_conflicts_with_subcommands = true)]
struct Arguments {
    /// Decides the faults, their order and their lengths. Random unless given.
    #[arg(long)]
    seed: Option<u64>,
    /// How long faults go on.
    #[arg(long, default_value = "1", value_parser = minutes)]
    minutes: Duration,
    /// The servers to run against.
    #[arg(long, value_enum, default_value_t = Setup::Redis)]
    setup: Setup,
    /// Has the publishers also send as much as they can.
    #[arg(long)]
    full_speed: bool,
    /// Keeps the histories and logs even if the run passes.
    #[arg(long)]
    keep: bool,
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(Subcommand)]
enum Command {
    /// Judges the histories that an earlier run kept.
    Check { directory: PathBuf },
    #[command(hide = true)]
    Child(ChildArguments),
}

fn minutes(text: &str) -> Result<Duration> {
    let length = Duration::try_from_secs_f64(60.0 * text.parse::<f64>()?).ok();
    length.filter(|length| !length.is_zero()).context("give a number above 0")
}

fn main() -> Result<ExitCode> {
    let Arguments { seed, minutes, setup, full_speed, keep, command } = Arguments::parse();
    let passed = match command {
        Some(Command::Child(child)) => child.run().map(|()| true)?,
        Some(Command::Check { directory }) => judge(&directory)?,
        None => {
            let seed = seed.unwrap_or_else(|| fastrand::u64(..1_000_000));
            run(Plan { setup, seed, length: minutes, full_speed }, keep)?
        }
    };
    Ok(if passed { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn run(plan: Plan, keep: bool) -> Result<bool> {
    ensure!(cfg!(target_os = "linux"), "the fault run looks for leaks in /proc, so it needs Linux");
    let directory = tempfile::Builder::new().prefix("dotroute-chaos-").tempdir()?.keep();
    eprintln!("running {plan}, in {}", directory.display());
    let passed = supervise(plan, &directory).and_then(|()| judge(&directory));
    if keep || !matches!(passed, Ok(true)) {
        println!("the histories and logs are in {}", directory.display());
    } else {
        fs::remove_dir_all(&directory)?;
    }
    passed
}

fn judge(directory: &std::path::Path) -> Result<bool> {
    let summary = checker::check(history::read(directory)?);
    print!("{summary}");
    ensure!(
        summary.in_order > 0 && summary.measured > 0,
        "the histories have too little to check for order and leaks; run for longer"
    );
    Ok(summary.violations.is_empty())
}
