//! A child process, and the lines that it has printed.

use std::{
    env,
    io::{BufRead, BufReader, stdin},
    process::{Command, Stdio},
    sync::Arc,
    thread,
};

use anyhow::{Context, Result};
use dotroute_testkit::{Process, eventually};
use parking_lot::Mutex;

const ROLE: &str = "DOTROUTE_TEST_ROLE";
/// In KiB. An allocation past it aborts the child.
const MEMORY_CAP: u32 = 256 * 1024;

pub(crate) struct Child {
    pub(crate) process: Process,
    lines: Arc<Mutex<Vec<String>>>,
}

impl Child {
    pub(crate) fn spawn(command: &mut Command) -> Result<Self> {
        let mut process = Process::spawn(command.stdin(Stdio::piped()).stdout(Stdio::piped()))
            .with_context(|| format!("cannot run {command:?}"))?;
        let output = BufReader::new(process.take_stdout().context("no output")?);
        let lines = Arc::new(Mutex::new(Vec::new()));
        let sink = Arc::clone(&lines);
        thread::spawn(move || {
            output.lines().map_while(Result::ok).for_each(|line| sink.lock().push(line));
        });
        Ok(Self { process, lines })
    }

    /// Runs `test` again, under a memory cap, in a process where [`role`] gives `role`.
    pub(crate) fn playing(test: &str, role: &str) -> Result<Self> {
        let capped = format!("ulimit -d {MEMORY_CAP} && exec \"$@\"");
        let mut command = Command::new("sh");
        command.args(["-c", &capped, "sh"]).arg(env::current_exe()?).env(ROLE, role);
        Self::spawn(command.args([test, "--exact", "--include-ignored", "--nocapture", "--quiet"]))
    }

    pub(crate) fn lines(&self) -> Vec<String> {
        self.lines.lock().clone()
    }

    /// Waits for a line with `text` in it, and returns what follows that.
    pub(crate) async fn says(&self, text: &str) -> Result<String> {
        let find = || Some(self.lines.lock().iter().find_map(|l| l.split_once(text))?.1.to_owned());
        eventually(&format!("a line with {text:?}"), async || Ok(find().is_some())).await?;
        find().context("the line went")
    }

    pub(crate) async fn succeeds(mut self) -> Result<()> {
        eventually("the child to end", async || Ok(self.process.ended()?.is_some())).await?;
        let status = self.process.ended()?;
        anyhow::ensure!(status.is_some_and(|status| status.success()), "the child: {status:?}");
        Ok(())
    }
}

/// What this process is to do, if it is a child. From then on it ends with its parent.
pub(crate) fn role() -> Option<String> {
    let role = env::var(ROLE).ok()?;
    thread::spawn(|| {
        stdin().lines().for_each(drop);
        std::process::exit(0);
    });
    Some(role)
}
