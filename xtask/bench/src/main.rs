//! Measures dotroute beside its peers. `docs/benchmark.md` gives the method.
//!
//! `cases` says which trials are compared, and the targets. `rounds` runs each trial in a copy of
//! this program, against a server from `servers`. There one of the `measurements` drives one of the
//! `contenders`. `report` turns the readings into ratios.

mod callgrind;
mod case;
mod cases;
mod chart;
mod contenders;
mod counter;
mod durability;
mod job;
mod measurements;
mod reading;
mod report;
mod rounds;
mod servers;
mod trial;
mod workload;

use std::{path::PathBuf, time::Duration};

use anyhow::{Result, bail, ensure};
use clap::Parser;
use tokio::signal::unix::{SignalKind, signal};

use crate::{job::Job, report::Report, rounds::Rounds};

/// Measures dotroute beside its peers, and prints the ratios.
#[derive(Parser)]
#[command(bin_name = "cargo xtask bench")]
struct Arguments {
    /// Run only these: a case such as `redis/pipe`, or half a name such as `redis` or `latency`.
    cases: Vec<String>,
    /// Name the cases, and run nothing.
    #[arg(long)]
    list: bool,
    /// How often each figure is measured. The table gives the median.
    #[arg(long, default_value_t = 9, value_parser = clap::value_parser!(u16).range(1..))]
    rounds: u16,
    /// About how long one measurement lasts.
    #[arg(long, default_value_t = 500, value_parser = clap::value_parser!(u64).range(1..=3_600_000))]
    millis: u64,
    /// Print JSON, with the reading of every round.
    #[arg(long, conflicts_with = "markdown")]
    json: bool,
    /// Print the table as Markdown.
    #[arg(long)]
    markdown: bool,
    /// Also draw the ratios, as SVG.
    #[arg(long, value_name = "FILE")]
    chart: Option<PathBuf>,
    /// Compare with this commit, and with no peer.
    #[arg(long, value_name = "REV", requires = "against_program")]
    against: Option<String>,
    /// This program, built against that commit's crates.
    #[arg(long, hide = true)]
    against_program: Option<PathBuf>,

    /// Be the process of one trial.
    #[arg(long, hide = true)]
    job: Option<String>,
    /// Be the hub.
    #[arg(long, hide = true)]
    hub: bool,
    /// Be the gateway.
    #[arg(long, hide = true)]
    gateway: bool,
    /// Keep its queues in the current directory.
    #[arg(long, hide = true)]
    sync: Option<String>,
}

#[tokio::main]
async fn main() -> Result<()> {
    let arguments = Arguments::parse();
    if arguments.hub {
        return servers::serve_hub(arguments.sync.as_deref()).await;
    }
    #[cfg(feature = "latest")]
    if arguments.gateway {
        return servers::serve_gateway(arguments.sync.as_deref()).await;
    }
    if let Some(job) = &arguments.job {
        let job: Job = serde_json::from_str(job)?;
        // As a task, since tokio wakes the main thread more slowly than it does a task.
        println!("{}", serde_json::to_string(&tokio::spawn(job.run()).await??)?);
        return Ok(());
    }

    // Returning, where a signal would just end the process, stops the servers.
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    let mut hangup = signal(SignalKind::hangup())?;
    tokio::select! {
        biased;
        _ = interrupt.recv() => bail!("interrupted"),
        _ = terminate.recv() => bail!("terminated"),
        _ = hangup.recv() => bail!("the terminal closed"),
        outcome = compare(&arguments) => outcome,
    }
}

async fn compare(arguments: &Arguments) -> Result<()> {
    let mut cases = cases::select(&arguments.cases)?;
    if arguments.list {
        cases.iter().for_each(|case| println!("{}", case.name));
        return Ok(());
    }

    if let Some(revision) = &arguments.against {
        cases.iter_mut().for_each(|case| case.compare_with(revision));
    }
    let length = Duration::from_millis(arguments.millis);
    let mut rounds = Rounds::new(arguments.rounds, length, arguments.against_program.clone());
    let mut report = Report::new(arguments.rounds)?;
    for (done, case) in cases.iter().enumerate() {
        eprintln!("[{}/{}] {}", done + 1, cases.len(), case.name);
        report.add(case, &rounds.run(case).await);
    }

    if arguments.json {
        println!("{}", serde_json::to_string_pretty(&report)?);
    } else {
        println!("{}", report.table(arguments.markdown));
    }
    if let Some(path) = &arguments.chart {
        chart::draw(&report.speed_ratios(), path)?;
    }
    ensure!(!report.has_failures(), "some figures could not be measured; the report says why");
    Ok(())
}
