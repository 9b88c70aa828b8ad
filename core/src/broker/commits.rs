//! How far a durable broker's changes have been saved, and how much more it may take on.

use crate::{
    Error, ErrorKind, Result, StoreStats,
    broker::limits::full,
    limits,
    transport::{Outcomes, Publication, Verdict},
};

/// Publishes wait while so much has gathered behind a slow commit.
const GATHERED_BYTES: u64 = 64 * 1024 * 1024;
/// Roughly what a stored message takes beyond its size.
const MESSAGE_BYTES: u64 = 128;
/// The same for a dead letter or a stored retry, beyond its reason.
pub(super) const FAILURE_BYTES: u64 = 256;

/// What a store knows of its disk.
#[derive(Clone, Debug, Default)]
pub struct DiskReading {
    pub stats: StoreStats,
    /// The bytes for dead letters and stored retries, which may use a part of the reserve.
    pub failure_room: u64,
}

impl DiskReading {
    pub fn unlimited() -> Self {
        Self {
            stats: StoreStats { room: u64::MAX, ..StoreStats::default() },
            failure_room: u64::MAX,
        }
    }
}

#[derive(Debug, Default)]
pub(super) struct Commits {
    /// The number of the last commit whose changes were taken, and of the last that was made.
    pub(super) taken: u64,
    pub(super) made: u64,
    /// The earlier epochs on this store, each with the last of its commits that the store has.
    pub(super) earlier: Vec<(String, u64)>,
    /// Of the messages, dead letters and retries since the changes were last taken.
    gathered_bytes: u64,
    store: StoreStats,
    failure_room: u64,
    /// Why the broker has no state for now.
    pub(super) failure: Option<Error>,
}

fn stored_size(publication: &Publication) -> u64 {
    MESSAGE_BYTES + publication.message.size()
}

impl Commits {
    /// The start of `messages` that the disk has room for.
    pub(super) fn fitting<'a>(&self, messages: &'a [Publication]) -> Result<&'a [Publication]> {
        self.failure.clone().map_or(Ok(()), Err)?;
        if self.gathered_bytes > GATHERED_BYTES {
            let cause = "the disk has yet to write earlier messages; check its speed";
            return Err(Error::new(ErrorKind::Unavailable, cause));
        }
        let mut room = Some(self.store.room);
        let fits = |message: &&Publication| {
            room = room.and_then(|room| room.checked_sub(stored_size(message)));
            room.is_some()
        };
        match messages.iter().take_while(fits).count() {
            0 if !messages.is_empty() => {
                let since = self.store.last_failure.iter().map(|it| format!(" ({it})"));
                Err(full(format!(
                    "the disk of the store has no room for the message{}; consume or purge some, \
                     or free space",
                    String::from_iter(since)
                )))
            }
            count => Ok(&messages[..count]),
        }
    }

    pub(super) fn gather(&mut self, stored: &[Publication]) {
        self.take_room(stored.iter().map(stored_size).sum());
    }

    fn take_room(&mut self, bytes: u64) {
        self.gathered_bytes += bytes;
        self.store.room = self.store.room.saturating_sub(bytes);
        self.failure_room = self.failure_room.saturating_sub(bytes);
    }

    /// Numbers the next commit, and returns the bytes of its messages.
    pub(super) fn begin(&mut self) -> u64 {
        self.taken += 1;
        std::mem::take(&mut self.gathered_bytes)
    }

    /// Takes room for the dead letters and retries of these outcomes.
    pub(super) fn admit(&mut self, outcomes: &Outcomes) -> Result<()> {
        let bytes = failure_bytes(outcomes);
        if bytes > self.failure_room {
            let cause = "the disk of the store has no room for more dead letters or retries; purge some, or free space";
            return Err(Error::new(ErrorKind::Unavailable, cause));
        }
        self.take_room(bytes);
        Ok(())
    }

    /// Whether the reasons of these outcomes are better kept short. Otherwise they could be refused for good.
    pub(super) fn is_nearly_full(&self, outcomes: &Outcomes) -> bool {
        self.store.room.saturating_sub(failure_bytes(outcomes)) < limits::BATCH_BYTES
    }

    pub(super) fn measure(&mut self, DiskReading { stats: store, failure_room }: DiskReading) {
        self.failure_room = failure_room.saturating_sub(self.gathered_bytes);
        self.store = StoreStats { room: store.room.saturating_sub(self.gathered_bytes), ..store };
    }

    pub(super) fn stats(&self) -> StoreStats {
        StoreStats { commits: self.made, ..self.store.clone() }
    }
}

/// What the dead letters and retries of these outcomes add to the store.
fn failure_bytes(outcomes: &Outcomes) -> u64 {
    let grows = |it: &Verdict| {
        matches!(it, Verdict::DeadLetter(_) | Verdict::Defer(_) | Verdict::Expire(_))
    };
    let each = |it: &Verdict| FAILURE_BYTES + it.failure().map_or(0, |why| why.reason.len() as u64);
    let growing = outcomes.ranges().iter().filter(|(_, verdict)| grows(verdict));
    growing.map(|(tags, verdict)| tags.len * each(verdict)).sum()
}
