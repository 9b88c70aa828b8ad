//! What each process writes down: a file of JSON lines, on one clock.

use std::{
    fs::{self, File},
    io::Write,
    path::Path,
    sync::Arc,
};

use anyhow::{Context, Result};
use rustix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};

use crate::{
    schedule::{Fault, Plan},
    workload::{Key, Queue},
};

/// One life of a publisher, a consumer or the hub. A replacement has a new one.
pub(crate) type ProcessId = u32;
pub(crate) const DIRECTOR: ProcessId = 0;

/// Microseconds since the run began.
pub(crate) type Time = u64;
pub(crate) const SECOND: Time = 1_000_000;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Entry(pub(crate) Time, pub(crate) ProcessId, pub(crate) Record);

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Record {
    /// A `publish_all` of these numbers is about to begin. `replicated` if it waits for all replicas.
    Sending {
        first: u32,
        count: u32,
        replicated: bool,
    },
    /// It has returned.
    Answered {
        first: u32,
        answers: Vec<Answer>,
    },
    /// A handler is about to return for the last time in this delivery.
    Handled {
        queue: Queue,
        key: Key,
        deliveries: u32,
        began: Time,
    },
    /// A private queue's subscription has come this far.
    Subscription {
        queue: Queue,
        stage: Stage,
    },
    /// The bus announced this.
    Heard(News),
    /// What the process holds while it has no work: once before the faults, and once after.
    Resting(Usage),
    /// Something that must never happen, such as a mangled payload or an unexpected error.
    Wrong(String),

    // The rest is the director's.
    Planned(Plan),
    Began(Fault),
    Ended(Fault),
    /// The process is dead, or has shut down.
    Gone(ProcessId),
    /// Since this time the backend has lost state, in the way that it is allowed to.
    Upheaval {
        kind: Upheaval,
        since: Time,
    },
    /// A dead letter, before it is purged.
    Buried {
        queue: Queue,
        key: Key,
        letter: u64,
    },
    /// What was stored in the queue before this time has left it, and is `Buried` if it is dead.
    Cleared {
        queue: Queue,
        before: Time,
    },
    /// The faults have stopped, and the servers are whole.
    Calm,
    /// A named queue's stats, once publishing has stopped and it has had time to drain.
    Drained {
        queue: Queue,
        depth: u64,
        enqueued: u64,
        unaccounted: u64,
    },
    /// Something that is still in the backend after its owner has gone.
    LeftBehind(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Answer {
    Confirmed,
    /// It failed, but may have been stored.
    Unsure,
    /// It failed, and was not stored.
    Refused,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Stage {
    Subscribing,
    Subscribed,
    Unsubscribing,
    Unsubscribed,
    Finished,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum News {
    Connected,
    Disconnected,
    Reconnected,
    Lapsed,
    StateLost,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Upheaval {
    /// The server started again with nothing.
    Wipe,
    /// A replica took over without the master's help, and the old master now follows it.
    Failover,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Usage {
    pub(crate) tasks: usize,
    pub(crate) descriptors: usize,
    pub(crate) memory_kib: u64,
}

/// The machine's monotonic clock, which all processes share, in microseconds.
pub(crate) fn machine_time() -> u64 {
    let now = clock_gettime(ClockId::Monotonic);
    now.tv_sec.unsigned_abs() * SECOND + now.tv_nsec.unsigned_abs() / 1_000
}

#[derive(Clone)]
pub(crate) struct History {
    pub(crate) process: ProcessId,
    /// The [`machine_time`] at which the run began.
    pub(crate) origin: u64,
    file: Arc<File>,
}

impl History {
    /// Begins this process's history, and sends the product's logs to a file beside it.
    pub(crate) fn begin(directory: &Path, process: ProcessId, origin: u64) -> Result<Self> {
        let open = |ending| {
            let path = directory.join(format!("{process}.{ending}"));
            File::options().create(true).append(true).open(path)
        };
        tracing_subscriber::fmt().with_writer(open("log")?).with_timer(Since(origin)).init();
        Ok(Self { process, origin, file: Arc::new(open("jsonl")?) })
    }

    pub(crate) fn now(&self) -> Time {
        machine_time() - self.origin
    }

    /// Hands the line to the kernel before it returns, so it survives SIGKILL.
    pub(crate) fn write(&self, record: Record) {
        let line = serde_json::to_string(&Entry(self.now(), self.process, record));
        let written = line
            .map_err(Into::into)
            .and_then(|line| (&*self.file).write_all((line + "\n").as_bytes()));
        if let Err(error) = written {
            // A history with a hole would mislead the checker.
            eprintln!("cannot write the history: {error}");
            std::process::exit(1);
        }
    }
}

struct Since(u64);

impl tracing_subscriber::fmt::time::FormatTime for Since {
    fn format_time(
        &self,
        to: &mut tracing_subscriber::fmt::format::Writer<'_>,
    ) -> std::fmt::Result {
        write!(to, "{}", machine_time() - self.0)
    }
}

/// Every history in `directory`.
pub(crate) fn read(directory: &Path) -> Result<Vec<Entry>> {
    let mut entries = Vec::new();
    let files = fs::read_dir(directory);
    for file in files.with_context(|| format!("cannot list {}", directory.display()))? {
        let path = file?.path();
        if path.extension().is_some_and(|ending| ending == "jsonl") {
            // A line that SIGKILL cut short has no end, and its process never acted on it.
            let text = fs::read_to_string(&path)?;
            for line in text.split_inclusive('\n').filter(|line| line.ends_with('\n')) {
                let entry = serde_json::from_str(line);
                entries.push(entry.with_context(|| format!("in {}: {line}", path.display()))?);
            }
        }
    }
    Ok(entries)
}
