//! A directory with a store in it.

use std::{
    collections::BTreeMap,
    fs,
    ops::Range,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::Result;
use dotroute_file::{Bus, Error, FileTransport, Message, Outgoing};
use tempfile::TempDir;

pub(crate) const JOBS: &str = "jobs";
pub(crate) const MIB: u64 = 1024 * 1024;

pub(crate) struct Site {
    pub(crate) path: PathBuf,
    _temporary: Option<TempDir>,
}

impl Site {
    pub(crate) fn new() -> Result<Self> {
        let temporary = tempfile::tempdir()?;
        Ok(Self { path: temporary.path().join("data"), _temporary: Some(temporary) })
    }

    pub(crate) fn at(path: &Path) -> Self {
        Self { path: path.into(), _temporary: None }
    }

    pub(crate) fn url(&self, options: &str) -> String {
        format!("file://{}?{options}", self.path.display())
    }

    pub(crate) async fn open(&self, options: &str) -> Result<Bus, Error> {
        FileTransport::connect(&self.url(options)).await.map(Bus::new)
    }

    /// Opens it with a queue of jobs.
    pub(crate) async fn open_jobs(&self, options: &str) -> Result<Bus> {
        let bus = self.open(options).await?;
        bus.queue(JOBS).bind(JOBS).declare().await?;
        Ok(bus)
    }

    pub(crate) fn files(&self) -> Result<BTreeMap<PathBuf, Vec<u8>>> {
        let read = |entry: fs::DirEntry| Ok((entry.file_name().into(), fs::read(entry.path())?));
        fs::read_dir(&self.path)?.map(|entry| read(entry?)).collect()
    }

    pub(crate) fn bytes(&self) -> Result<u64> {
        fs::read_dir(&self.path)?.map(|entry| Ok(entry?.metadata()?.len())).sum()
    }

    /// While the store is open and at rest, that is what a SIGKILL would leave.
    pub(crate) fn copy(&self) -> Result<Self> {
        let copy = Self::new()?;
        fs::create_dir(&copy.path)?;
        self.files()?
            .iter()
            .try_for_each(|(name, bytes)| fs::write(copy.path.join(name), bytes))?;
        Ok(copy)
    }
}

pub(crate) async fn close(bus: Bus) -> Result<()> {
    let report = bus.shutdown(Duration::from_secs(60)).await?;
    anyhow::ensure!(report.is_clean(), "{report:?}");
    Ok(())
}

pub(crate) async fn publish(bus: &Bus, numbers: Range<u64>) -> Result<()> {
    let answers = bus.publish_all(numbers.map(|it| Outgoing::new(JOBS, &it))).await;
    answers.into_iter().try_for_each(|answer| Ok(answer.map(drop)?))
}

pub(crate) async fn backlog(bus: &Bus) -> Result<Vec<u64>> {
    bus.peek(JOBS, usize::MAX).await?.iter().map(|it| Ok(it.decode()?)).collect()
}

/// Handles every job, and returns how many it has ever handled.
pub(crate) async fn drain(bus: &Bus) -> Result<u64> {
    let subscription = bus.queue(JOBS).handle(|_: Message| async { Ok(()) }).await?;
    bus.idle().await?;
    subscription.unsubscribe().await?;
    Ok(bus.stats().await?.queue(JOBS).unwrap().counters.acked)
}
