//! Copies of this program that play a role, and what they say.

use std::{
    env,
    io::{BufRead, BufReader},
    process::{Command, Stdio},
    sync::{Arc, Mutex},
    thread::JoinHandle,
};

use anyhow::{Context, Result, ensure};
use dotroute::Bus;
use dotroute_testkit::Process;

const URL: &str = "DOTROUTE_TEST_URL";
const ROLE: &str = "DOTROUTE_TEST_ROLE";
/// Tells a child's lines from those of the test harness.
const MARK: &str = "said: ";

/// In a child: its bus and its role.
pub(crate) async fn role() -> Result<Option<(Bus, String)>> {
    let Some((url, role)) = env::var(URL).ok().zip(env::var(ROLE).ok()) else { return Ok(None) };
    // Its parent holds the other end, so it cannot outlive that.
    std::thread::spawn(|| std::process::exit(std::io::stdin().lines().count() as i32));
    Ok(Some((dotroute::connect(&url).await?, role)))
}

/// Tells the parent a word and a number, in one write.
pub(crate) fn say(word: &str, number: u64) {
    let line = format!("\n{MARK}{word} {number}\n");
    print!("{line}");
}

pub(crate) struct Family {
    test: &'static str,
    pub(crate) url: String,
    said: Arc<Mutex<Vec<(String, u64)>>>,
}

pub(crate) struct Child(Process, JoinHandle<()>);

impl Family {
    pub(crate) fn new(test: &'static str, url: &str) -> Self {
        Self { test, url: url.to_owned(), said: Arc::default() }
    }

    pub(crate) fn spawn(&self, role: &str) -> Result<Child> {
        let mut command = Command::new(env::current_exe()?);
        command.args(["--exact", self.test, "--include-ignored", "--nocapture"]);
        command.env(URL, &self.url).env(ROLE, role).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut process = Process::spawn(&mut command)?;
        let (output, said) = (process.take_stdout().context("no output")?, Arc::clone(&self.said));
        let listener = std::thread::spawn(move || {
            for line in BufReader::new(output).lines().map(Result::unwrap) {
                if let Some((word, number)) =
                    line.strip_prefix(MARK).and_then(|it| it.split_once(' '))
                {
                    said.lock().unwrap().push((word.to_owned(), number.parse().unwrap()));
                }
            }
        });
        Ok(Child(process, listener))
    }

    /// Every word with its number.
    pub(crate) fn all_heard(&self) -> Vec<(String, u64)> {
        self.said.lock().unwrap().clone()
    }

    /// The numbers that any child has said with this word.
    pub(crate) fn heard(&self, word: &str) -> Vec<u64> {
        self.said.lock().unwrap().iter().filter(|it| it.0 == word).map(|it| it.1).collect()
    }
}

impl Child {
    /// Sends SIGKILL, and returns once all that it said has been heard.
    pub(crate) fn kill(mut self) -> Result<()> {
        ensure!(self.0.ended()?.is_none(), "a child ended by itself");
        self.0.kill()?;
        ensure!(self.1.join().is_ok(), "a child said something unreadable");
        Ok(())
    }
}
