//! A broker over a store: it reports its changes, and is loaded from what was saved of them.
//!
//! Its owner passes on no answer and no delivery before the [commit](Broker::awaited_commit) that
//! has all that led to it.

use super::{
    Broker, Now,
    commits::{Commits, DiskReading, FAILURE_BYTES},
    sessions::SavedClient,
};
use crate::{
    Envelope, Error, QueueName, Result,
    exchange::changes::{ExchangeChanges, SavedQueue},
};

/// All that has changed since the commit before.
#[derive(Debug)]
pub struct Changes {
    /// The commit's, which counts up from 1 for the life of the store.
    pub number: u64,
    /// Roughly those of its new messages.
    pub bytes: u64,
    pub(crate) last_session: u64,
    pub(crate) exchanges: Vec<(String, ExchangeChanges)>,
    /// `None` for one that is forgotten.
    pub(crate) clients: Vec<(String, Option<SavedClient>)>,
}

/// A broker as a store has it.
#[derive(Debug, Default)]
pub(crate) struct Saved {
    pub(crate) commit: u64,
    pub(crate) earlier_epochs: Vec<(String, u64)>,
    pub(crate) last_session: u64,
    /// Each with the name of its exchange.
    pub(crate) queues: Vec<(String, SavedQueue)>,
    /// The private queues that clients are likely to declare again.
    pub(crate) awaited: Vec<(String, QueueName)>,
    pub(crate) clients: Vec<(String, SavedClient)>,
    /// The exchange, key and value of each shared record.
    pub(crate) records: Vec<(String, String, String)>,
}

impl Broker {
    /// A saved message as this broker would keep it.
    pub(crate) fn adopt(&self, message: Envelope) -> Envelope {
        self.exchanges.metered(&message).unwrap_or(message)
    }

    /// Makes a new broker durable, with this state.
    pub(crate) fn load(&mut self, now: Now, saved: Saved) -> Result<()> {
        let Saved { commit, earlier_epochs, last_session, queues, awaited, clients, records } =
            saved;
        let mut commits = Box::<Commits>::default();
        (commits.taken, commits.made, commits.earlier) = (commit, commit, earlier_epochs);
        self.commits = Some(commits);
        self.sessions.load(now, last_session, clients);
        self.exchanges.load(now.wall, queues, awaited, records)
    }

    pub fn has_changes(&self) -> bool {
        self.commits.is_some()
            && (self.sessions.has_changes() || self.exchanges.iter().any(|it| it.has_changes()))
    }

    /// Begins the next commit, if there is anything for it. That can wake consumers.
    pub fn take_changes(&mut self, now: Now) -> Option<Changes> {
        if !self.has_changes() {
            return None;
        }
        let commits = self.commits.as_mut()?;
        let (last_session, clients) = self.sessions.take_changes(now);
        let (bytes, exchanges) = (commits.begin(), self.exchanges.take_changes());
        Some(Changes { number: commits.taken, bytes, last_session, exchanges, clients })
    }

    /// Notes that the commit of this number has been made.
    pub fn committed(&mut self, number: u64) {
        self.commits.iter_mut().for_each(|commits| commits.made = number);
    }

    /// The commit that has, or will have, every change so far. It is 0 without a store.
    pub fn awaited_commit(&self) -> u64 {
        self.commits.as_ref().map_or(0, |commits| commits.taken + u64::from(self.has_changes()))
    }

    pub fn last_commit(&self) -> u64 {
        self.commits.as_ref().map_or(0, |commits| commits.made)
    }

    /// Whether its state comes from that of an earlier epoch, up to this commit at least.
    pub(crate) fn continues(&self, epoch: &str, commit: u64) -> bool {
        let mut earlier = self.commits.iter().flat_map(|commits| &commits.earlier);
        earlier.any(|(other, last)| other == epoch && commit <= *last)
    }

    /// Takes the store's figures, between two commits. That can bring its next deadline forward.
    pub fn measure_store(&mut self, reading: DiskReading) {
        if let Some(commits) = &mut self.commits {
            self.exchanges.set_expiry_room(reading.failure_room / FAILURE_BYTES);
            commits.measure(reading);
        }
    }

    /// Notes that the store has lost commits that were confirmed.
    pub fn note_lost_state(&mut self, now: Now) {
        self.exchanges.note_lost_state(now.wall);
    }

    /// Gives up its state and sessions, since a commit has failed, and refuses all with `cause`.
    /// Returns them to be dropped.
    #[must_use]
    pub fn unload(&mut self, cause: &Error) -> Self {
        let mut commits = Box::<Commits>::default();
        commits.failure = Some(cause.clone());
        self.replace(Self { commits: Some(commits), ..Self::new(None) })
    }

    /// Goes on as a broker that was just loaded, and returns what it was.
    #[must_use]
    pub fn replace(&mut self, mut next: Self) -> Self {
        std::mem::swap(&mut self.broadcast, &mut next.broadcast);
        next.plain = self.plain.map(|old| next.exchanges.enter(self.exchanges.name(old)));
        next.sessions.skip_numbers_of(&self.sessions);
        std::mem::replace(self, next)
    }

    /// The messages and dead letters that no store has.
    pub fn volatile(&mut self) -> u64 {
        self.exchanges.ids().into_iter().map(|id| self.exchanges.get(id).volatile()).sum()
    }
}
