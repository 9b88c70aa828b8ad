//! Running the trials of a case in turn, each in a new process.

use std::{
    collections::HashMap,
    env,
    path::PathBuf,
    process::Stdio,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use tokio::{process::Command, time::timeout};

use crate::{
    callgrind,
    case::{Build, Case, Side},
    job::Job,
    reading::Reading,
    servers::Servers,
    trial::Trial,
};

/// Only a trial that hangs takes this long.
const TIMEOUT: Duration = Duration::from_secs(300);

/// A reading for each round, or the first failure. A trial that is not built has no entry.
pub(crate) type Readings = HashMap<Side, Result<Vec<Reading>>>;

pub(crate) struct Rounds {
    count: u16,
    length: Duration,
    /// This program as [`Build::Other`].
    other_program: Option<PathBuf>,
    servers: Servers,
}

impl Rounds {
    pub(crate) fn new(count: u16, length: Duration, other_program: Option<PathBuf>) -> Self {
        Self { count, length, other_program, servers: Servers::default() }
    }

    pub(crate) async fn run(&mut self, case: &Case) -> Readings {
        let mut readings = Readings::new();
        let mut order = Vec::new();
        let sides = case.rows.iter().map(|row| [Some(row.ours), row.peer.as_ref().map(|p| p.1)]);
        for side in sides.flatten().flatten().filter(|side| side.trial.is_built()) {
            if readings.insert(side, Ok(Vec::new())).is_none() {
                order.push(side);
            }
        }
        // Counts hardly vary, and are slow to take.
        let count = if case.counts_instructions() { 1 } else { self.count };
        for _ in 0..count {
            for &side in &order {
                let Some(Ok(so_far)) = readings.get_mut(&side) else { continue };
                match self.run_once(&case.name, side).await {
                    Ok(reading) => so_far.push(reading),
                    Err(error) => {
                        eprintln!("{side:?} failed: {error:#}");
                        readings.insert(side, Err(error));
                    }
                }
            }
            // So that a machine that warms up or slows down favours nobody.
            order.reverse();
        }
        self.servers.stop();
        readings
    }

    async fn run_once(&mut self, case: &str, Side { trial, build }: Side) -> Result<Reading> {
        let program = match build {
            Build::This => env::current_exe()?,
            Build::Other => self.other_program.clone().context("there is no other build")?,
        };
        self.servers.stop_current();
        let began = Instant::now();
        let url = self.servers.prepare(trial.server(), &program)?;
        let mut job = Job {
            trial,
            url,
            server: self.servers.process(),
            started_in: began.elapsed(),
            length: self.length,
            bursts: 0,
        };
        let Trial::Instructions(contender, _) = trial else {
            return run_job(Command::new(program), &job).await;
        };

        let name = if build == Build::This { contender.name() } else { "against" };
        let profile = callgrind::profile_path(&format!("{case}/{name}"))?;
        let mut totals = [0; 2];
        for (total, bursts) in totals.iter_mut().zip(callgrind::BURSTS) {
            job.bursts = bursts;
            run_job(callgrind::command(&program, &profile), &job).await?;
            *total = callgrind::total(&profile)?;
        }
        eprintln!("      {}", profile.display());
        callgrind::reading(totals)
    }
}

async fn run_job(mut command: Command, job: &Job) -> Result<Reading> {
    command.args(["--job", &serde_json::to_string(job)?]).stdin(Stdio::null()).kill_on_drop(true);
    let output =
        timeout(TIMEOUT + job.length, command.output()).await.context("it never finished")?;
    let output =
        output.with_context(|| format!("cannot run {:?}", command.as_std().get_program()))?;
    let complaint = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "{} ({})", complaint.trim(), output.status);
    Ok(serde_json::from_slice(&output.stdout)?)
}
