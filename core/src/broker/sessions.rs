//! A broker's clients: who has a session, when it lapses, and what each was last answered.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::{Duration, Instant},
};

use serde::{Deserialize, Serialize};

use super::{
    confirmations::{Confirmations, SavedAnswer},
    exchanges::ExchangeId,
    limits::{BrokerLimits, full},
};
use crate::{
    Error, Result,
    exchange::ConsumerKey,
    limits,
    notice::Notice,
    transport::{Settings, Timestamp},
};

/// How much longer than its client's timeout an answer is kept, for a repeat on its way.
const ANSWER_GRACE: Duration = Duration::from_secs(30);
/// The most that all remembered answers take. A usual one is under 100 bytes.
const ANSWER_BYTES: u64 = 64 * 1024 * 1024;

/// One moment on both clocks: deadlines must not follow a wall clock that steps.
#[derive(Clone, Copy, Debug)]
pub struct Now {
    pub instant: Instant,
    pub wall: Timestamp,
}

/// Names a session in a [`Broker`](super::Broker).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SessionId {
    /// Never used twice by one broker.
    pub(crate) number: u64,
    pub(crate) exchange: ExchangeId,
}

impl SessionId {
    pub(crate) fn consumer(self, id: u64) -> ConsumerKey {
        ConsumerKey { session: self.number, id }
    }
}

#[derive(Debug)]
struct Session {
    id: SessionId,
    remote: Option<Remote>,
    confirmations: Confirmations,
}

/// A client in another process.
#[derive(Debug)]
struct Remote {
    /// From its hello. The client's name there is its id.
    settings: Settings,
    heard: Instant,
}

/// The answers of a client whose session has lapsed. It may still repeat a batch.
#[derive(Debug)]
struct Lapsed {
    confirmations: Confirmations,
    forget_at: Instant,
}

/// What a store keeps of a client, in this form.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct SavedClient {
    answers: Vec<SavedAnswer>,
    /// It repeats none of those batches after this.
    pub(crate) forget_at: Timestamp,
}

/// What has happened since a store last took the changes.
#[derive(Debug, Default)]
struct SessionLog {
    has_new_number: bool,
    clients: BTreeSet<String>,
}

#[derive(Debug)]
pub(super) struct Sessions {
    max_clients: usize,
    last_number: u64,
    by_number: BTreeMap<u64, Session>,
    by_client: BTreeMap<String, u64>,
    lapsed: BTreeMap<String, Lapsed>,
    answer_bytes: u64,
    log: Option<SessionLog>,
}

impl Sessions {
    pub(super) fn new(limits: Option<BrokerLimits>) -> Self {
        let max_clients = limits.map_or(usize::MAX, |limits| limits.clients);
        let (by_number, by_client, lapsed) = Default::default();
        Self {
            max_clients,
            last_number: 0,
            by_number,
            by_client,
            lapsed,
            answer_bytes: 0,
            log: None,
        }
    }

    pub(super) fn check_room_for(&self, client: &str) -> Result<()> {
        let limit = self.max_clients;
        if self.by_number.len() + self.lapsed.len() >= limit && !self.lapsed.contains_key(client) {
            return Err(full(format!(
                "the hub remembers its limit of {limit} clients; wait for those that vanished to \
                 lapse, or raise its connection limit"
            )));
        }
        Ok(())
    }

    pub(super) fn begin_local(&mut self, exchange: ExchangeId) -> SessionId {
        self.insert(exchange, None, Confirmations::default())
    }

    pub(super) fn begin(
        &mut self,
        now: Instant,
        settings: Settings,
        exchange: ExchangeId,
    ) -> SessionId {
        let client = settings.client().to_owned();
        let confirmations = self.lapsed.remove(&client).map(|lapsed| lapsed.confirmations);
        let remote = Some(Remote { settings, heard: now });
        let id = self.insert(exchange, remote, confirmations.unwrap_or_default());
        self.by_client.insert(client, id.number);
        id
    }

    fn insert(
        &mut self,
        exchange: ExchangeId,
        remote: Option<Remote>,
        confirmations: Confirmations,
    ) -> SessionId {
        self.last_number += 1;
        self.log.iter_mut().for_each(|log| log.has_new_number = true);
        let id = SessionId { number: self.last_number, exchange };
        self.by_number.insert(id.number, Session { id, remote, confirmations });
        id
    }

    /// The session of this client, if it still has one.
    pub(super) fn resume(
        &mut self,
        now: Instant,
        settings: &Settings,
    ) -> Result<Option<SessionId>> {
        let number = self.by_client.get(settings.client());
        let Some(session) = number.and_then(|number| self.by_number.get_mut(number)) else {
            return Ok(None);
        };
        let remote = session.remote.as_mut().filter(|remote| remote.settings == *settings);
        let taken = || Error::invalid("another client has this id; give each a random one");
        remote.ok_or_else(taken)?.heard = now;
        Ok(Some(session.id))
    }

    pub(super) fn hear(&mut self, now: Instant, id: SessionId) {
        if let Some(Session { remote: Some(remote), .. }) = self.by_number.get_mut(&id.number) {
            remote.heard = now;
        }
    }

    pub(super) fn excuse_silence(&mut self, now: Instant, pause: Duration) {
        for remote in self.by_number.values_mut().flat_map(|session| &mut session.remote) {
            remote.heard = now.min(remote.heard + pause);
        }
    }

    /// The sessions whose silence `is_long` for their liveness limit.
    fn silent(&self, now: Instant, is_long: impl Fn(Duration, Duration) -> bool) -> Vec<SessionId> {
        let is_silent = |it: &Remote| is_long(now.duration_since(it.heard), it.settings.liveness());
        let silent = self.by_number.values().filter(|it| it.remote.as_ref().is_some_and(is_silent));
        silent.map(|session| session.id).collect()
    }

    fn due_to_lapse(&self, now: Instant) -> Vec<SessionId> {
        self.silent(now, |silence, liveness| silence >= liveness)
    }

    /// Clients that were cut off together lapse one after another. With their windows open, each
    /// would inherit the messages of the last, and use up one more of their deliveries.
    pub(super) fn fading(&self, now: Instant) -> Vec<SessionId> {
        let exchanges: BTreeSet<_> = self.due_to_lapse(now).iter().map(|id| id.exchange).collect();
        if exchanges.is_empty() {
            return Vec::new();
        }
        let mut fading = self.silent(now, |silence, liveness| silence > liveness / 2);
        fading.retain(|id| exchanges.contains(&id.exchange));
        fading
    }

    /// Ends the sessions that are due to lapse, and returns them.
    pub(super) fn expire(&mut self, now: Instant) -> Vec<(SessionId, Notice)> {
        let mut lapsed = Vec::new();
        for id in self.due_to_lapse(now) {
            let Some((Some(Remote { settings, .. }), confirmations)) = self.remove(id) else {
                continue;
            };
            let (exchange, liveness) = (settings.exchange().to_owned(), settings.liveness());
            lapsed.push((id, Notice::Silent { exchange, liveness }));
            if !confirmations.is_empty() {
                let forget_at = now + settings.timeout() + ANSWER_GRACE;
                self.lapsed.insert(settings.client().into(), Lapsed { confirmations, forget_at });
            }
        }
        lapsed
    }

    pub(super) fn forget_lapsed(&mut self, now: Instant) {
        for (client, forgotten) in self.lapsed.extract_if(.., |_, lapsed| lapsed.forget_at <= now) {
            self.answer_bytes -= forgotten.confirmations.weight();
            self.log.as_mut().map(|log| log.clients.insert(client));
        }
    }

    pub(super) fn forget(&mut self, id: SessionId) {
        self.save_confirmations(id);
        self.answer_bytes -= self.remove(id).map_or(0, |(_, confirmations)| confirmations.weight());
    }

    fn remove(&mut self, id: SessionId) -> Option<(Option<Remote>, Confirmations)> {
        let Session { remote, confirmations, .. } = self.by_number.remove(&id.number)?;
        if let Some(remote) = &remote {
            self.by_client.remove(remote.settings.client());
        }
        Some((remote, confirmations))
    }

    pub(super) fn confirmations(&self, id: SessionId) -> Option<&Confirmations> {
        self.by_number.get(&id.number).map(|session| &session.confirmations)
    }

    pub(super) fn change_confirmations(
        &mut self,
        id: SessionId,
        change: impl FnOnce(&mut Confirmations),
    ) {
        if let Some(Session { confirmations, .. }) = self.by_number.get_mut(&id.number) {
            self.answer_bytes -= confirmations.weight();
            change(confirmations);
            self.answer_bytes += confirmations.weight();
        }
    }

    pub(super) fn check_room_for_answer(&self) -> Result<()> {
        if self.answer_bytes >= ANSWER_BYTES {
            return Err(full("there are too many refusals to remember; drain the full queues"));
        }
        Ok(())
    }
}

/// For a store.
impl Sessions {
    /// The sessions of all that were saved have lapsed. Its first commit is due at once.
    pub(super) fn load(&mut self, now: Now, last_number: u64, saved: Vec<(String, SavedClient)>) {
        self.last_number = last_number;
        self.log = Some(SessionLog { has_new_number: true, clients: BTreeSet::new() });
        for (client, SavedClient { answers, forget_at }) in saved {
            let (confirmations, left) = (Confirmations::load(answers), forget_at.since(now.wall));
            self.answer_bytes += confirmations.weight();
            let forget_at = now.instant + left.min(limits::LONGEST_WAIT);
            self.lapsed.insert(client, Lapsed { confirmations, forget_at });
        }
        self.forget_lapsed(now.instant);
    }

    pub(super) fn skip_numbers_of(&mut self, earlier: &Self) {
        self.last_number = self.last_number.max(earlier.last_number);
    }

    /// Has the next commit take the session's answers as they are then.
    pub(super) fn save_confirmations(&mut self, id: SessionId) {
        if let Some(log) = &mut self.log
            && let Some(Session { remote: Some(remote), confirmations, .. }) =
                self.by_number.get(&id.number)
            && !confirmations.is_empty()
        {
            log.clients.insert(remote.settings.client().to_owned());
        }
    }

    pub(super) fn has_changes(&self) -> bool {
        self.log.as_ref().is_some_and(|log| log.has_new_number || !log.clients.is_empty())
    }

    /// The last number, and the clients that have changed.
    pub(super) fn take_changes(&mut self, now: Now) -> (u64, Vec<(String, Option<SavedClient>)>) {
        let clients = self.log.as_mut().map(std::mem::take).unwrap_or_default().clients;
        let with_state = |client: String| {
            let saved = self.save(now, &client);
            (client, saved)
        };
        (self.last_number, clients.into_iter().map(with_state).collect())
    }

    fn save(&self, now: Now, client: &str) -> Option<SavedClient> {
        let (confirmations, left) = match self.lapsed.get(client) {
            Some(lapsed) => (&lapsed.confirmations, lapsed.forget_at - now.instant),
            None => {
                let session = self.by_number.get(self.by_client.get(client)?)?;
                let settings = &session.remote.as_ref()?.settings;
                (&session.confirmations, settings.liveness() + settings.timeout() + ANSWER_GRACE)
            }
        };
        Some(SavedClient { answers: confirmations.save(), forget_at: now.wall.plus(left) })
    }
}
