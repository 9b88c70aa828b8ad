//! One run of the binary.

use std::process::Stdio;

use dotroute_testkit::in_time;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    process::{Child, ChildStderr, ChildStdin, ChildStdout, Command},
};

pub(crate) const BINARY: &str = env!("CARGO_BIN_EXE_dotroute");

/// It is killed if it is dropped.
pub(crate) struct Invocation {
    child: Child,
    stdin: Option<ChildStdin>,
    stdout: Option<BufReader<ChildStdout>>,
    stderr: BufReader<ChildStderr>,
    heard: String,
}

#[derive(Debug)]
pub(crate) struct Outcome {
    pub(crate) status: Option<i32>,
    pub(crate) stdout: String,
    pub(crate) stderr: String,
}

impl Invocation {
    /// Starts `dotroute` with `arguments`, which are split as a shell would.
    pub(crate) fn start(url: &str, arguments: &str) -> Self {
        Self::of(Command::new(BINARY).args(shell_words::split(arguments).unwrap()), url)
    }

    pub(crate) fn of(command: &mut Command, url: &str) -> Self {
        command.env("DOTROUTE_URL", url).env_remove("DOTROUTE_TOKEN").kill_on_drop(true);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = command.spawn().unwrap();
        let (stdin, stdout) = (child.stdin.take(), child.stdout.take().map(BufReader::new));
        let stderr = BufReader::new(child.stderr.take().unwrap());
        Self { child, stdin, stdout, stderr, heard: String::new() }
    }

    pub(crate) async fn ready(mut self) -> Self {
        self.await_stderr("ready\n").await;
        self
    }

    /// Reads standard error until it has said `text`.
    pub(crate) async fn await_stderr(&mut self, text: &str) {
        while !self.heard.contains(text) {
            let line = in_time(text, self.stderr.read_line(&mut self.heard)).await;
            assert!(line.unwrap().unwrap() > 0, "it ended without {text:?}: {}", self.heard);
        }
    }

    pub(crate) async fn line(&mut self) -> String {
        let mut line = String::new();
        let stdout = self.stdout.as_mut().unwrap();
        in_time("a line of output", stdout.read_line(&mut line)).await.unwrap().unwrap();
        line.trim_end().to_owned()
    }

    /// Returns whether it took all of `input`.
    pub(crate) async fn send(&mut self, input: impl AsRef<[u8]>) -> bool {
        let write = self.stdin.as_mut().unwrap().write_all(input.as_ref());
        in_time("it to read its input", write).await.unwrap().is_ok()
    }

    pub(crate) fn close_stdout(&mut self) {
        self.stdout = None;
    }

    pub(crate) fn signal(&self, signal: Signal) {
        let id = self.child.id().unwrap().try_into().unwrap();
        kill_process(Pid::from_raw(id).unwrap(), signal).unwrap();
    }

    pub(crate) fn is_running(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }

    /// Waits for it to end, with its input open and its output unread.
    pub(crate) async fn exited(mut self) -> Outcome {
        in_time("it to exit", self.child.wait()).await.unwrap().unwrap();
        self.finish().await
    }

    /// Closes its input, and collects the rest of its output.
    pub(crate) async fn finish(mut self) -> Outcome {
        self.stdin = None;
        let mut stdout = String::new();
        let read_stdout = async {
            match &mut self.stdout {
                Some(pipe) => pipe.read_to_string(&mut stdout).await,
                None => Ok(0),
            }
        };
        let read_stderr = self.stderr.read_to_string(&mut self.heard);
        let all = async { tokio::try_join!(read_stdout, read_stderr, self.child.wait()) };
        let (.., status) = in_time("it to finish", all).await.unwrap().unwrap();
        Outcome { status: status.code(), stdout, stderr: self.heard }
    }
}

impl Outcome {
    #[track_caller]
    pub(crate) fn ok(self) -> Self {
        assert_eq!(self.status, Some(0), "{self:#?}");
        self
    }

    #[track_caller]
    pub(crate) fn fails(self, status: i32, cause: &str) -> Self {
        assert_eq!(self.status, Some(status), "{self:#?}");
        self.says(cause)
    }

    /// On standard error.
    #[track_caller]
    pub(crate) fn says(self, text: &str) -> Self {
        assert!(self.stderr.contains(text), "it did not say {text:?}: {self:#?}");
        self
    }

    /// On standard output, however its tables are spaced.
    #[track_caller]
    pub(crate) fn prints(self, text: &str) -> Self {
        let words = self.stdout.split_whitespace().collect::<Vec<_>>().join(" ");
        assert!(words.contains(text), "it did not print {text:?}:\n{}", self.stdout);
        self
    }

    pub(crate) fn objects(&self) -> Vec<Value> {
        self.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    #[track_caller]
    pub(crate) fn object(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap()
    }

    /// The payloads of messages in JSON, where each is a number.
    pub(crate) fn numbers(&self) -> Vec<u64> {
        self.objects().iter().map(|message| message["payload"].as_u64().unwrap()).collect()
    }
}
