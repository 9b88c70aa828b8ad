//! A consumer in another process: a copy of the test binary that runs the same test.

use std::{
    convert::Infallible,
    env,
    io::{self, BufRead, BufReader},
    process::{Command, Stdio},
    thread::JoinHandle,
};

use anyhow::{Context, Result, anyhow};
use dotroute_core::{HandlerResult, Message};
use rustix::process::{Signal, getpid, kill_process};
use serde::{Deserialize, Serialize};

use super::{
    call_log::{Call, CallLog},
    client::Connect,
    workload::{JOB, JOBS},
};
use crate::Process;

const CONFIG_VARIABLE: &str = "DOTROUTE_TESTKIT_CONSUMER";
/// Tells a report of a call from the log and the test harness's own output.
const CALL_MARK: &str = "handler called: ";
/// How many messages a remote consumer holds.
pub(super) const PREFETCH: u32 = 10;

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) enum Role {
    /// Handles [`JOBS`] until it meets this number or a greater one, and then hangs.
    HangsAt(u32),
    /// Handles [`JOBS`], and is killed by this number.
    DiesAt(u32),
    /// Has a private queue for [`JOB`], and hangs on its first message.
    Subscriber,
}

#[derive(Serialize, Deserialize)]
pub(super) struct ConsumerConfig {
    url: String,
    role: Role,
}

pub(super) struct Remote {
    pub(super) process: Process,
    pub(super) call_log: CallLog,
    reader: JoinHandle<Result<()>>,
}

impl Remote {
    pub(super) fn start(test: &str, url: String, role: Role) -> Result<Self> {
        let (_crate, test) = test.split_once("::").context("the test has no path")?;
        let mut process = Process::spawn(
            Command::new(env::current_exe()?)
                .args([test, "--exact", "--include-ignored", "--nocapture"])
                .env(CONFIG_VARIABLE, serde_json::to_string(&ConsumerConfig { url, role })?)
                .stdin(Stdio::piped())
                .stdout(Stdio::piped()),
        )?;
        let output = BufReader::new(process.take_stdout().context("the output is not piped")?);
        let call_log = CallLog::open();
        let reader = std::thread::spawn({
            let (call_log, id) = (call_log.clone(), process.id());
            move || {
                for line in output.lines() {
                    let line = line?;
                    match line.split_once(CALL_MARK) {
                        Some((_, call)) => call_log.record(serde_json::from_str(call)?),
                        None => println!("[{id}] {line}"),
                    }
                }
                Ok(())
            }
        });
        Ok(Self { process, call_log, reader })
    }

    /// Sends SIGKILL, unless it is dead already, and returns every call that it had begun.
    pub(super) fn kill(mut self) -> Result<Vec<Call>> {
        self.process.kill()?;
        self.reader.join().map_err(|_| anyhow!("reading the consumer's output panicked"))??;
        Ok(self.call_log.calls())
    }
}

/// What this process is to do, if a scenario started it.
pub(super) fn config() -> Result<Option<ConsumerConfig>> {
    Ok(env::var(CONFIG_VARIABLE).ok().map(|config| serde_json::from_str(&config)).transpose()?)
}

impl ConsumerConfig {
    /// Never succeeds, so that such a process cannot pass for a test that ran.
    pub(super) async fn run(self, connect: Connect) -> Result<Infallible> {
        // The input ends with the parent, even one that was killed and dropped nothing.
        std::thread::spawn(|| {
            let ended = io::copy(&mut io::stdin(), &mut io::sink());
            eprintln!("the scenario that started this consumer is gone ({ended:?})");
            std::process::exit(1);
        });
        let bus = connect(self.url).await?;
        let queue = match self.role {
            Role::HangsAt(_) | Role::DiesAt(_) => bus.queue(JOBS),
            Role::Subscriber => bus.subscribe(JOB),
        };
        let subscription = queue.prefetch(PREFETCH as usize).handle_with(self.role, handle).await?;
        subscription.finished().await?;
        Err(anyhow!("the subscription ended unasked"))
    }
}

async fn handle(role: Role, message: Message<u32>) -> HandlerResult {
    let call = Call::of(&message);
    println!("{CALL_MARK}{}", serde_json::to_string(&call)?);
    match role {
        Role::HangsAt(first) if call.number < first => return Ok(()),
        Role::DiesAt(poison) if call.number != poison => return Ok(()),
        // As sudden as an abort, and with no core dump.
        Role::DiesAt(_) => kill_process(getpid(), Signal::KILL)?,
        Role::HangsAt(_) | Role::Subscriber => {}
    }
    std::future::pending().await
}
