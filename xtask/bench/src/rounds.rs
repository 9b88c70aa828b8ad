//! Running the trials of a case in turn, each in a new process.

use std::{collections::HashMap, env, process::Stdio, time::Duration};

use anyhow::{Context, Result, ensure};
use tokio::{process::Command, time::timeout};

use crate::{
    cases::Case,
    servers::Servers,
    trial::{Job, Reading, Trial},
};

/// Only a trial that hangs takes this long.
const PATIENCE: Duration = Duration::from_secs(300);

/// A reading for each round, or the first failure. A trial that is not built has no entry.
pub(crate) type Readings = HashMap<Trial, Result<Vec<Reading>>>;

pub(crate) struct Rounds {
    count: u16,
    length: Duration,
    servers: Servers,
}

impl Rounds {
    pub(crate) fn new(count: u16, length: Duration) -> Self {
        Self { count, length, servers: Servers::default() }
    }

    pub(crate) async fn run(&mut self, case: &Case) -> Readings {
        let mut readings = Readings::new();
        let mut order = Vec::new();
        let sides = case.rows.iter().map(|row| [Some(row.ours), row.peer.as_ref().map(|p| p.1)]);
        for trial in sides.flatten().flatten().filter(|trial| trial.is_built()) {
            if readings.insert(trial, Ok(Vec::new())).is_none() {
                order.push(trial);
            }
        }
        for _ in 0..self.count {
            for &trial in &order {
                let Some(Ok(so_far)) = readings.get_mut(&trial) else { continue };
                match self.run_once(trial).await {
                    Ok(reading) => so_far.push(reading),
                    Err(error) => {
                        eprintln!("{trial:?} failed: {error:#}");
                        readings.insert(trial, Err(error));
                    }
                }
            }
            // So that a machine that warms up or slows down favours nobody.
            order.reverse();
        }
        self.servers.stop();
        readings
    }

    async fn run_once(&mut self, trial: Trial) -> Result<Reading> {
        let url = self.servers.prepare(trial.server())?;
        let job = serde_json::to_string(&Job { trial, url, length: self.length })?;
        let mut command = Command::new(env::current_exe()?);
        command.args(["--job", &job]).stdin(Stdio::null()).kill_on_drop(true);
        let output = timeout(PATIENCE, command.output()).await.context("it never finished")??;
        let complaint = String::from_utf8_lossy(&output.stderr);
        ensure!(output.status.success(), "{} ({})", complaint.trim(), output.status);
        Ok(serde_json::from_slice(&output.stdout)?)
    }
}
