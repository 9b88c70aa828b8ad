//! How far a durable broker's changes have been saved, and how much more it may take on.

use crate::{Error, ErrorKind, Result, StoreStats, broker::limits::full, transport::Publication};

/// Publishes wait while so much has gathered behind a slow commit.
const GATHERED_BYTES: u64 = 64 * 1024 * 1024;
/// Roughly what a stored message takes beyond its size.
const MESSAGE_BYTES: u64 = 128;

#[derive(Debug, Default)]
pub(super) struct Commits {
    /// The number of the last commit whose changes were taken, and of the last that was made.
    pub(super) taken: u64,
    pub(super) made: u64,
    /// The earlier epochs on this store, each with the last of its commits that the store has.
    pub(super) earlier: Vec<(String, u64)>,
    /// Of the messages since the changes were last taken.
    gathered_bytes: u64,
    store: StoreStats,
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
        let bytes = stored.iter().map(stored_size).sum();
        self.gathered_bytes += bytes;
        self.store.room = self.store.room.saturating_sub(bytes);
    }

    /// Numbers the next commit, and returns the bytes of its messages.
    pub(super) fn begin(&mut self) -> u64 {
        self.taken += 1;
        std::mem::take(&mut self.gathered_bytes)
    }

    pub(super) fn measure(&mut self, store: StoreStats) {
        self.store = StoreStats { room: store.room.saturating_sub(self.gathered_bytes), ..store };
    }

    pub(super) fn stats(&self) -> StoreStats {
        StoreStats { commits: self.made, ..self.store.clone() }
    }
}
