//! The one thread that writes to a store. Each commit takes whatever has gathered since the last.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    thread::{self, JoinHandle, Thread},
    time::{Duration, Instant},
};

use dotroute_core::{
    Error, ErrorKind, Result,
    internal::{Broker, Changes, DiskReading, Opening},
};

use super::{Store, errors::of_io};

/// The disk is looked at after this long, or after so many bytes of messages.
const MEASURE_AFTER: (Duration, u64) = (Duration::from_millis(250), 1024 * 1024);
/// With no commit for this long, the store has time to shrink.
const QUIET: Duration = Duration::from_secs(1);
/// Between two attempts to load a store whose write has failed.
const RELOAD_PAUSE: Duration = Duration::from_millis(250);

/// Whoever has the broker. Each method does what the broker's of the same name does.
pub trait Host: Send + Sync + 'static {
    fn take_changes(&self) -> Option<Changes>;
    fn committed(&self, number: u64);
    fn measure_store(&self, reading: DiskReading);
    fn unload(&self, cause: &Error);
    fn reload(&self, broker: Broker, epoch: String);

    /// For a host that has no timer of its own. Returns how long until it is to be called again.
    fn advance(&self) -> Option<Duration> {
        None
    }
}

/// Dropping it makes a last commit and unlocks the store, which blocks.
#[derive(Debug)]
pub struct Committer {
    thread: Option<JoinHandle<()>>,
    is_stopping: Arc<AtomicBool>,
}

impl Committer {
    /// The host is to unpark the returned thread whenever its broker has changes.
    pub fn start(store: Store, host: Arc<impl Host>) -> Result<(Self, Thread)> {
        let (path, is_stopping) = (store.directory.path.clone(), Arc::<AtomicBool>::default());
        let (began, stop) = (Instant::now(), Arc::clone(&is_stopping));
        let work = Work {
            store,
            host,
            stop,
            measured: began,
            bytes: 0,
            committed: Some(began),
            is_shrinking: false,
        };
        let thread = thread::Builder::new().name("dotroute-store".into()).spawn(|| work.run());
        let thread = thread.map_err(|cause| of_io(&path, cause))?;
        let handle = thread.thread().clone();
        Ok((Self { thread: Some(thread), is_stopping }, handle))
    }
}

impl Drop for Committer {
    fn drop(&mut self) {
        self.is_stopping.store(true, Ordering::Release);
        let thread = self.thread.take().inspect(|it| it.thread().unpark());
        if thread.is_some_and(|it| it.join().is_err()) {
            tracing::error!("the thread of the store has panicked");
        }
    }
}

struct Work<H: Host> {
    store: Store,
    host: Arc<H>,
    stop: Arc<AtomicBool>,
    /// When the disk was last looked at, and the bytes of messages since.
    measured: Instant,
    bytes: u64,
    /// When the last commit was made, unless the store has shrunk all that it can since.
    committed: Option<Instant>,
    /// Whether it has more to give back than can wait for a quiet moment.
    is_shrinking: bool,
}

impl<H: Host> Drop for Work<H> {
    fn drop(&mut self) {
        if thread::panicking() {
            let cause =
                "the thread of the store has panicked; restart this process, and report that";
            self.host.unload(&Error::new(ErrorKind::Disconnected, cause));
        }
    }
}

impl<H: Host> Work<H> {
    fn run(mut self) {
        loop {
            let is_stopping = self.stop.load(Ordering::Acquire);
            let until_due = if is_stopping { None } else { self.host.advance() };
            match self.step(is_stopping) {
                Ok(true) => {}
                Ok(false) if is_stopping => return,
                Ok(false) => {
                    thread::park_timeout(until_due.unwrap_or(Duration::MAX).min(MEASURE_AFTER.0))
                }
                Err(cause) if self.recover(cause.clone()) => {}
                Err(cause) => {
                    return tracing::error!(%cause, "the store closes without its last commit");
                }
            }
        }
    }

    /// Says whether there may be more to do at once.
    fn step(&mut self, is_stopping: bool) -> Result<bool> {
        let is_measure_due =
            self.measured.elapsed() >= MEASURE_AFTER.0 || self.bytes >= MEASURE_AFTER.1;
        if is_measure_due {
            self.host.measure_store(self.store.measure()?);
            (self.measured, self.bytes) = (Instant::now(), 0);
            self.is_shrinking = self.store.shrink(false)?;
        }
        if let Some(changes) = self.host.take_changes() {
            let number = changes.number;
            self.bytes += changes.bytes;
            self.store.commit(changes)?;
            self.host.committed(number);
            self.committed = Some(Instant::now());
            return Ok(true);
        }
        let is_quiet = self.committed.is_some_and(|last| is_stopping || last.elapsed() >= QUIET);
        if is_quiet || self.is_shrinking {
            self.is_shrinking = self.store.shrink(is_quiet)?;
            self.committed.take_if(|_| is_quiet && !self.is_shrinking);
        }
        Ok(self.is_shrinking)
    }

    /// Loads the last good commit. Says whether that was done before the time came to stop.
    fn recover(&mut self, mut cause: Error) -> bool {
        loop {
            let lost = Error::new(
                ErrorKind::Disconnected,
                format!("a write to the store failed: {cause}"),
            );
            self.host.unload(&lost.with_source(cause.clone()));
            self.store.note_failure(&cause, std::mem::take(&mut self.bytes));
            thread::sleep(RELOAD_PAUSE);
            if self.stop.load(Ordering::Acquire) {
                return false;
            }
            match self.store.load(Opening::SameProgram, |_| Ok(())) {
                Ok((broker, epoch)) => {
                    self.host.reload(broker, epoch);
                    return true;
                }
                Err(next) => cause = next,
            }
        }
    }
}
