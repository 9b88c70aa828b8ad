//! A store's directory: its lock, and the note of who has it and how far it has come.

use std::{
    fs::{self, File, TryLockError},
    io::{self, Seek, Write},
    path::{Path, PathBuf},
};

use dotroute_core::{Error, ErrorKind, Result};
use serde::{Deserialize, Serialize};

use super::errors::of_io;
use crate::SyncMode;

const LOCK: &str = "store.lock";
pub(super) const STATUS: &str = "store.status";

/// Written after each commit. SQLite takes a log that was cut short for one that ends there, and
/// this tells the two apart.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Status {
    pub(super) commit: u64,
    pub(super) sync: SyncMode,
    pub(super) pid: u32,
    pub(super) program: String,
    /// Where its clients connect, if it is a hub.
    pub(super) url: Option<String>,
}

/// No other can be had for the same path until it is dropped, in this process or another.
#[derive(Debug)]
pub(super) struct Directory {
    pub(super) path: PathBuf,
    status: Option<File>,
    lock: File,
}

impl Drop for Directory {
    /// Closing is not enough, since a child that is being started has a copy of the descriptor.
    fn drop(&mut self) {
        if let Err(cause) = self.lock.unlock() {
            tracing::warn!(%cause, "cannot unlock the store");
        }
    }
}

/// Makes the directory if it is missing, and returns its one true name.
pub(crate) fn locate(path: &Path) -> Result<PathBuf> {
    if path.exists() && !path.is_dir() {
        let message = format!("{path:?} is a file; name a directory for the store");
        return Err(Error::new(ErrorKind::InvalidInput, message));
    }
    fs::create_dir_all(path).and_then(|()| path.canonicalize()).map_err(|it| of_io(path, it))
}

fn open_for_writing(path: &Path) -> io::Result<File> {
    File::options().write(true).create(true).truncate(false).open(path)
}

impl Directory {
    pub(super) fn lock(path: &Path) -> Result<Self> {
        let path = locate(path)?;
        let lock = open_for_writing(&path.join(LOCK)).map_err(|cause| of_io(&path, cause))?;
        match lock.try_lock() {
            Ok(()) => Ok(Self { path, status: None, lock }),
            Err(TryLockError::WouldBlock) => Err(in_use(&path)),
            Err(TryLockError::Error(cause)) => Err(of_io(&path, cause)),
        }
    }

    pub(super) fn read_status(&self) -> Option<Status> {
        read_status(&self.path)
    }

    pub(super) fn write_status(&mut self, status: &Status) -> Result<()> {
        let mut write = || {
            let text = serde_json::to_string(status)? + "\n";
            let file = match &mut self.status {
                Some(file) => file,
                None => {
                    // In place, since a full disk may have no block for a new one.
                    let file = open_for_writing(&self.path.join(STATUS))?;
                    file.set_len(text.len() as u64)?;
                    self.status.insert(file)
                }
            };
            file.rewind()?;
            file.write_all(text.as_bytes())
        };
        write().map_err(|cause| of_io(&self.path.join(STATUS), cause))
    }

    /// Has its entries, and its own, survive a power cut.
    pub(super) fn sync(&self) -> Result<()> {
        for path in self.path.ancestors().take(2).filter(|_| cfg!(unix)) {
            File::open(path).and_then(|it| it.sync_all()).map_err(|cause| of_io(path, cause))?;
        }
        Ok(())
    }
}

/// It is never synced, so after a power cut it may be anything.
fn read_status(directory: &Path) -> Option<Status> {
    serde_json::from_slice(&fs::read(directory.join(STATUS)).ok()?).ok()
}

fn in_use(path: &Path) -> Error {
    let status = read_status(path);
    let holder = status.as_ref().map_or("another process".to_owned(), |it| {
        format!("process {} ({:?})", it.pid, it.program)
    });
    let way_out = match status.and_then(|it| it.url) {
        Some(url) => format!("that is a hub, so connect to {url:?}"),
        None => format!(
            "stop that, or share the store: run `dotroute hub --data {path:?}`, and have every \
             program connect to its zmq:// URL"
        ),
    };
    Error::new(ErrorKind::Unavailable, format!("the store {path:?} is open in {holder}; {way_out}"))
}
