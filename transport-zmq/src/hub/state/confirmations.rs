//! The last publish batch of each client and its answer, so that a repeat stores nothing.

use std::{collections::HashMap, time::Instant};

use dotroute_core::{Error, ErrorKind, Result};

use super::hub_full;
use crate::protocol::Routings;

/// The most that all remembered answers take. A usual one is under 100 bytes.
const MAX_BYTES: u64 = 64 * 1024 * 1024;

/// Kept by client and not by session, because a batch may be repeated after a lapse.
#[derive(Debug, Default)]
pub(super) struct Confirmations {
    by_client: HashMap<String, Confirmation>,
    bytes: u64,
}

#[derive(Debug)]
struct Confirmation {
    sequence: u64,
    answer: Result<Routings>,
    /// Set once its client has no session.
    forget_at: Option<Instant>,
}

impl Confirmation {
    fn weight(&self) -> u64 {
        self.answer.as_ref().map_or(0, Routings::weight)
    }
}

impl Confirmations {
    /// The answer to a batch, which `store` gives only if the batch is new.
    pub(super) fn once(
        &mut self,
        client: &str,
        sequence: u64,
        store: impl FnOnce() -> Result<Routings>,
    ) -> Result<Routings> {
        match self.by_client.get(client) {
            Some(last) if last.sequence == sequence => return last.answer.clone(),
            Some(last) if last.sequence > sequence => {
                let message = format!("batch {sequence} came after batch {}", last.sequence);
                return Err(Error::new(ErrorKind::InvalidInput, message));
            }
            _ => self.forget(client),
        }
        let answer = if self.bytes < MAX_BYTES {
            store()
        } else {
            Err(hub_full("the hub has too many refusals to remember; drain its queues".into()))
        };
        let confirmation = Confirmation { sequence, answer: answer.clone(), forget_at: None };
        self.bytes += confirmation.weight();
        self.by_client.insert(client.to_owned(), confirmation);
        answer
    }

    /// Sets when the client's answer may go; `None` keeps it.
    pub(super) fn keep_until(&mut self, client: &str, forget_at: Option<Instant>) {
        if let Some(confirmation) = self.by_client.get_mut(client) {
            confirmation.forget_at = forget_at;
        }
    }

    pub(super) fn forget(&mut self, client: &str) {
        self.bytes -= self.by_client.remove(client).map_or(0, |last| last.weight());
    }

    pub(super) fn expire(&mut self, now: Instant) {
        let expired = self.by_client.extract_if(|_, last| last.forget_at.is_some_and(|t| t <= now));
        self.bytes -= expired.map(|(_, last)| last.weight()).sum::<u64>();
    }

    /// Whether remembering `client` too would make more than `limit` of them.
    pub(super) fn is_full_for(&self, client: &str, limit: usize) -> bool {
        self.by_client.len() >= limit && !self.by_client.contains_key(client)
    }
}
