//! How much room the disk has, and the reserve on which a full one can still be drained.

use std::{
    fs::{self, File},
    io::{self, Read},
    path::{Path, PathBuf},
};

use dotroute_core::Result;

use super::{database::LOG_BYTES, errors::of_io};

const MIB: u64 = 1024 * 1024;
/// Enough for the log to reach its length, and one commit of acknowledgements beyond.
const RESERVE_BYTES: u64 = 2 * LOG_BYTES;
/// What messages leave free, for the log.
const SPARE_BYTES: u64 = LOG_BYTES + MIB / 2;
/// With less than this free, the reserve is given up.
const LEAST_BYTES: u64 = MIB;

#[derive(Debug)]
pub(super) struct Space {
    directory: PathBuf,
    reserve: PathBuf,
    /// What must be shown to fit beside the reserve, since a write has failed. A quota or a limit on
    /// files can be far below what the file system says.
    doubted_bytes: Option<u64>,
}

impl Space {
    pub(super) fn new(directory: &Path) -> Self {
        Self {
            directory: directory.into(),
            reserve: directory.join("store.reserve"),
            doubted_bytes: None,
        }
    }

    pub(super) fn reserved(&self) -> u64 {
        fs::metadata(&self.reserve).map_or(0, |file| file.len())
    }

    fn available(&self) -> Result<u64> {
        fs4::available_space(&self.directory).map_err(|cause| of_io(&self.directory, cause))
    }

    pub(super) fn release_if_low(&mut self) -> Result<()> {
        if self.available()? < LEAST_BYTES { self.release() } else { Ok(()) }
    }

    /// For a failed commit that had so many bytes of messages.
    pub(super) fn note_failure(&mut self, bytes: u64) -> Result<()> {
        self.doubted_bytes = self.doubted_bytes.max(Some(2 * bytes));
        self.release()
    }

    fn release(&self) -> Result<()> {
        match fs::remove_file(&self.reserve) {
            Err(cause) if cause.kind() != io::ErrorKind::NotFound => {
                Err(of_io(&self.reserve, cause))
            }
            _ => Ok(()),
        }
    }

    /// The bytes of messages that fit, of which each is written twice. None do without the reserve.
    pub(super) fn room(&mut self) -> Result<u64> {
        self.release_if_low()?;
        if self.reserved() != RESERVE_BYTES && !self.try_to_reserve()? {
            return Ok(0);
        }
        Ok(self.available()?.saturating_sub(SPARE_BYTES) / 2)
    }

    /// The same for dead letters and retries, which may have what the log does not need of the reserve.
    pub(super) fn failure_room(&self) -> Result<u64> {
        let available = self.doubted_bytes.map_or_else(|| self.available(), |_| Ok(0))?;
        Ok((available + self.reserved()).saturating_sub(SPARE_BYTES).min(available) / 2)
    }

    fn try_to_reserve(&mut self) -> Result<bool> {
        self.release()?;
        if self.available()? < RESERVE_BYTES + SPARE_BYTES {
            return Ok(false);
        }
        let fill = |mut file: File| {
            io::copy(
                &mut io::repeat(0).take(RESERVE_BYTES + self.doubted_bytes.unwrap_or(0)),
                &mut file,
            )?;
            file.set_len(RESERVE_BYTES)
        };
        if let Err(cause) = File::create(&self.reserve).and_then(fill) {
            tracing::debug!(%cause, "there is no room for the reserve");
            // Half, so that one message that can never fit does not shut out all others.
            self.doubted_bytes = Some(self.doubted_bytes.unwrap_or(0) / 2);
            return self.release().map(|()| false);
        }
        self.doubted_bytes = None;
        Ok(true)
    }
}
