//! One run of the user's program, for one message.

use std::{
    ffi::OsString,
    future::pending,
    io::{self, Write},
    pin::pin,
    process::Stdio,
    time::Duration,
};

use anyhow::anyhow;
use dotroute::Message;
use futures::FutureExt;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    process::{Child, ChildStderr, Command},
    time::{sleep, timeout},
};

use crate::exit::Exit;

/// How much of the end of its standard error goes into the reason for a failure.
const STDERR_TAIL: usize = 8 * 1_024;
/// How long to wait for the end of its standard error, which something it started may hold open.
const LINGER: Duration = Duration::from_millis(250);

pub(super) struct Program {
    path: OsString,
    arguments: Vec<OsString>,
    timeout: Option<Duration>,
}

pub(super) enum Fault {
    /// This message failed, for this reason.
    Message(String),
    /// Every message would fail, so none must be blamed.
    Setup(anyhow::Error),
}

impl Program {
    pub(super) fn new(path: &OsString, arguments: &[OsString], timeout: Option<Duration>) -> Self {
        Self { path: path.clone(), arguments: arguments.to_vec(), timeout }
    }

    pub(super) async fn run(&self, message: &Message) -> Result<(), Fault> {
        let mut group = self.spawn(message)?;
        let child = &mut group.0;
        let (stdin, stderr) = (child.stdin.take(), child.stderr.take());
        let write_input = async {
            if let Some(mut stdin) = stdin {
                // A program need not read its input, and its exit status says how it fared.
                stdin.write_all(message.payload()).await.ok();
            }
            pending().await
        };
        let mut stderr_tail = Vec::new();
        let failure = {
            let mut relay = pin!(futures::future::maybe_done(relay(stderr, &mut stderr_tail)));
            let limit = self.timeout.unwrap_or(Duration::MAX);
            let failure = tokio::select! {
                status = child.wait() => match status {
                    Ok(status) if status.success() => None,
                    Ok(status) => Some(format!("ended with {status}")),
                    Err(error) => Some(format!("could not be waited for: {error}")),
                },
                () = sleep(limit) => Some(format!("timed out after {limit:?}")),
                never = write_input => never,
                never = relay.as_mut().then(|()| pending()) => never,
            };
            drop(group);
            timeout(LINGER, relay).await.ok();
            failure
        };
        let Some(failure) = failure else {
            return Ok(());
        };
        if nobody_reads_stdout() {
            return Err(Fault::Setup(Exit::ClosedPipe.into()));
        }
        let reason = format!("{} {failure}", self.path.display());
        let cut = if stderr_tail.len() == STDERR_TAIL { "…" } else { "" };
        Err(Fault::Message(match String::from_utf8_lossy(&stderr_tail).trim() {
            "" => reason,
            stderr_tail => format!("{reason}: {cut}{stderr_tail}"),
        }))
    }

    fn spawn(&self, message: &Message) -> Result<Group, Fault> {
        let id = message.id().to_string();
        let variables = [
            ("DOTROUTE_TOPIC", message.topic().as_str()),
            ("DOTROUTE_ID", &id),
            ("DOTROUTE_CONTENT_TYPE", message.content_type().as_str()),
            ("DOTROUTE_ATTEMPT", &message.attempt().to_string()),
        ];
        if let Some((name, _)) = variables.iter().find(|(_, value)| value.contains('\0')) {
            return Err(Fault::Message(format!("{name} would hold a NUL, which no variable can")));
        }
        let mut command = Command::new(&self.path);
        command.args(&self.arguments).envs(variables).kill_on_drop(true);
        command.stdin(Stdio::piped()).stderr(Stdio::piped());
        // In a group of its own, it is spared the terminal's Ctrl-C and can finish its message.
        #[cfg(unix)]
        command.process_group(0);
        let cannot_run = |error| anyhow!("cannot run {}: {error}", self.path.display());
        command.spawn().map(Group).map_err(|error| Fault::Setup(cannot_run(error)))
    }
}

/// A child that is killed, with all that it started, if it is dropped while it runs.
struct Group(Child);

#[cfg(unix)]
impl Drop for Group {
    fn drop(&mut self) {
        use rustix::process::{Pid, Signal, kill_process_group};
        if let Some(leader) = self.0.id().and_then(|id| Pid::from_raw(id.try_into().ok()?)) {
            // It fails only if they have all ended.
            kill_process_group(leader, Signal::KILL).ok();
        }
    }
}

/// Passes a child's standard error on, and keeps the end of it.
async fn relay(stderr: Option<ChildStderr>, stderr_tail: &mut Vec<u8>) {
    let Some(mut stderr) = stderr else { return };
    let mut chunk = [0; 4_096];
    while let Ok(length @ 1..) = stderr.read(&mut chunk).await {
        stderr_tail.extend(&chunk[..length]);
        stderr_tail.drain(..stderr_tail.len().saturating_sub(STDERR_TAIL));
        tokio::task::block_in_place(|| io::stderr().write_all(&chunk[..length])).ok();
    }
}

/// Children share standard output, so after `| head` each would fail through no fault of its message.
#[cfg(unix)]
fn nobody_reads_stdout() -> bool {
    use rustix::event::{PollFd, PollFlags, Timespec, poll};
    let stdout = io::stdout();
    let mut watched = [PollFd::new(&stdout, PollFlags::OUT)];
    poll(&mut watched, Some(&Timespec::default())).is_ok()
        && watched[0].revents().intersects(PollFlags::ERR | PollFlags::HUP)
}

#[cfg(not(unix))]
fn nobody_reads_stdout() -> bool {
    false
}
