//! Writes one process's history to a file, on the clock that all processes share.

use std::{fs::File, io::Write, path::Path, sync::Arc};

use anyhow::Result;
use rustix::time::{ClockId, clock_gettime};

use crate::history::{Entry, ProcessId, Record, SECOND, Time};

/// The machine's monotonic clock, which all processes share, in microseconds.
pub(crate) fn machine_time() -> u64 {
    let now = clock_gettime(ClockId::Monotonic);
    now.tv_sec.unsigned_abs() * SECOND + now.tv_nsec.unsigned_abs() / 1_000
}

#[derive(Clone)]
pub(crate) struct Recorder {
    pub(crate) process: ProcessId,
    /// The [`machine_time`] at which the run began.
    pub(crate) origin: u64,
    file: Arc<File>,
}

impl Recorder {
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
