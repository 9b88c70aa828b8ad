//! What a consumer has leased, and is yet to be handed.

use std::{sync::Arc, time::Instant};

use dotroute_core::{
    exchange::Leased,
    transport::{Run, Terms},
};
use tokio::sync::Notify;

/// A message is leased as it arrives, so that one commit has both its publish and its delivery.
#[derive(Debug, Default)]
pub(crate) struct Inbox {
    pub(crate) waker: Arc<Notify>,
    /// With the commit that each must wait for, and since when.
    runs: Vec<(Run, u64, Instant)>,
    terms: Option<Box<Terms>>,
}

impl Inbox {
    pub(crate) fn add(&mut self, leased: Leased, commit: u64, now: Instant) {
        self.runs.extend(leased.runs.into_iter().map(|run| (run, commit, now)));
        self.terms = leased.terms.or(self.terms.take());
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.runs.is_empty()
    }

    /// All that needs no later commit than this.
    pub(crate) fn take(&mut self, made: u64, now: Instant) -> Leased {
        let count = self.runs.partition_point(|&(_, commit, _)| commit <= made);
        let aged = |(mut run, _, since): (Run, _, Instant)| {
            run.elapse(now - since);
            run
        };
        Leased { runs: self.runs.drain(..count).map(aged).collect(), terms: self.terms.take() }
    }
}
