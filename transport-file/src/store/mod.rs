//! A directory that keeps a broker's named queues. Core's journal decides what its rows are.

mod committer;
mod database;
mod directory;
mod errors;
mod space;

use std::{
    path::{Path, PathBuf},
    time::Instant,
};

pub use committer::{Committer, Host};
use database::{Database, LOG_BYTES};
pub(crate) use directory::locate;
use directory::{Directory, STATUS, Status};
use dotroute_core::{
    Error, ErrorKind, Result, StoreStats,
    internal::{Broker, BrokerLimits, Changes, DiskReading, Journal, Loader, Now, Opening},
    transport::Timestamp,
};
use space::Space;

use crate::SyncMode;

/// So many bytes of free pages are kept for the next messages.
const FREE_BYTES: u64 = 2 * 1024 * 1024;

pub(crate) fn now() -> Now {
    Now { instant: Instant::now(), wall: Timestamp::now() }
}

#[derive(Debug, Default)]
pub struct StoreOptions {
    pub sync: SyncMode,
    pub limits: Option<BrokerLimits>,
    /// For a hub: where its clients connect. They may return, so it waits for their private queues.
    pub url: Option<String>,
}

#[derive(Debug)]
pub struct Store {
    /// `None` after a failure, until it is loaded again.
    loaded: Option<(Database, Journal)>,
    limits: Option<BrokerLimits>,
    status: Status,
    space: Space,
    stats: StoreStats,
    /// Last, so that the lock outlives the database.
    directory: Directory,
}

impl Store {
    /// Locks and loads it, which blocks. Returns its broker, and that one's epoch. What `prepare`
    /// does to that is in its first commit.
    pub fn open(
        path: &Path,
        options: StoreOptions,
        prepare: impl FnOnce(&mut Broker) -> Result<()>,
    ) -> Result<(Self, Broker, String)> {
        let (StoreOptions { sync, limits, url }, directory) = (options, Directory::lock(path)?);
        let program = std::env::args_os().next().map(PathBuf::from).unwrap_or_default();
        let program = program.file_name().unwrap_or_default().to_string_lossy().into_owned();
        let status = Status { commit: 0, sync, pid: std::process::id(), program, url };
        let mut stats = StoreStats::default();
        stats.is_synced = sync == SyncMode::Full;
        let space = Space::new(&directory.path);
        let mut store = Self { loaded: None, limits, status, space, stats, directory };
        let (broker, epoch) = store.load(Opening::Program, prepare)?;
        Ok((store, broker, epoch))
    }

    /// Reads what was last committed, and commits the beginning of a new epoch.
    fn load(
        &mut self,
        unless_hub: Opening,
        prepare: impl FnOnce(&mut Broker) -> Result<()>,
    ) -> Result<(Broker, String)> {
        let opening = if self.status.url.is_some() { Opening::Hub } else { unless_hub };
        let last = self.directory.read_status();
        self.space.release_if_low()?;
        if last.is_none() && !Database::exists_in(&self.directory) {
            Database::create(&self.directory)?;
        }
        let (database, mut loader) =
            (Database::open(&self.directory)?, Loader::new(self.limits, opening));
        database.read(&mut loader)?;
        let epoch = uuid::Uuid::new_v4().to_string();
        let loaded = loader.finish(now(), epoch.clone());
        let (mut broker, journal) =
            loaded.map_err(|what| errors::damaged(&database.path, &what))?;
        if let Some(last) = last.filter(|last| last.commit > broker.last_commit()) {
            self.note_missing_commits(&last, &mut broker)?;
        }

        prepare(&mut broker)?;
        database.prepare_for_writing(self.status.sync)?;
        self.loaded = Some((database, journal));
        if let Some(changes) = broker.take_changes(now()) {
            let number = changes.number;
            self.commit(changes)?;
            broker.committed(number);
        }
        broker.measure_store(self.measure()?);
        Ok((broker, epoch))
    }

    fn note_missing_commits(&self, last: &Status, broker: &mut Broker) -> Result<()> {
        let (path, missing) = (&self.directory.path, last.commit - broker.last_commit());
        if last.sync == SyncMode::Full {
            let message = format!(
                "the store {path:?} is damaged, and was left as it is: its last {missing} commits are \
                 missing, as when a file was cut short or replaced; put that back, or delete the file \
                 {STATUS:?} there to go on without them"
            );
            return Err(Error::new(ErrorKind::Backend, message));
        }
        tracing::error!(
            ?path,
            missing,
            "the store has lost its last commits, as after a power cut with sync=normal"
        );
        broker.note_lost_state(now());
        Ok(())
    }

    fn loaded(&mut self) -> Result<&mut (Database, Journal)> {
        self.loaded
            .as_mut()
            .ok_or_else(|| Error::new(ErrorKind::Backend, "the store is not loaded"))
    }

    fn commit(&mut self, changes: Changes) -> Result<()> {
        self.status.commit = changes.number;
        let (database, journal) = self.loaded()?;
        database.transact(|tables| journal.write(changes, tables))?;
        self.directory.write_status(&self.status)
    }

    /// Closes the database, whose state is in doubt. The commit had so many bytes of messages.
    fn note_failure(&mut self, cause: &Error, bytes: u64) {
        tracing::error!(%cause, "a write to the store failed, so it is loaded again");
        self.loaded = None;
        (self.stats.failures, self.stats.last_failure) =
            (self.stats.failures + 1, Some(cause.to_string()));
        if let Err(cause) = self.space.note_failure(bytes) {
            tracing::error!(%cause, "cannot give up the store's reserve");
        }
    }

    fn measure(&mut self) -> Result<DiskReading> {
        self.stats.room = self.space.room()?;
        let sizes = self.loaded()?.0.sizes()?;
        self.stats.bytes = sizes.file + sizes.log + self.space.reserved();
        Ok(DiskReading { stats: self.stats.clone(), failure_room: self.space.failure_room()? })
    }

    /// Takes a short step towards a smaller directory, and says whether there are more. Unless it
    /// `has_time`, it does only what a busy store needs.
    fn shrink(&mut self, has_time: bool) -> Result<bool> {
        let is_tight = self.stats.room < LOG_BYTES;
        let (database, journal) = self.loaded()?;
        if journal.has_garbage() {
            return database.transact(|tables| journal.collect_garbage(tables)).map(|()| true);
        }
        let sizes = database.sizes()?;
        let kept = if is_tight {
            0
        } else if has_time {
            FREE_BYTES
        } else {
            FREE_BYTES.max(sizes.file / 2)
        };
        if sizes.free > kept {
            return database.vacuum_step().map(|()| true);
        }
        if sizes.log > 0 && (has_time || is_tight && sizes.log > 2 * LOG_BYTES) {
            database.truncate_log()?;
        }
        Ok(false)
    }
}
