//! The publishes that wait for a shard only because of its observers, which must not hold them up.

use std::{
    collections::VecDeque,
    sync::Arc,
    time::{Duration, Instant},
};

use super::whole::{Part, SharedWhole};
use crate::{Role, publisher::Caller};

const LONGEST_WAIT: Duration = Duration::from_secs(1);

#[derive(Debug)]
pub(super) struct Observed<C> {
    /// Each with when it began to, earliest first. Some may have stopped.
    waiting: VecDeque<(Instant, SharedWhole<C>)>,
    is_down: bool,
    /// Set when one has waited too long, until the shard next answers.
    pub(super) is_late: bool,
}

impl<C> Default for Observed<C> {
    fn default() -> Self {
        Self { waiting: VecDeque::new(), is_down: false, is_late: false }
    }
}

impl<C: Caller> Observed<C> {
    /// Whether a publish waits for them at all.
    pub(super) fn is_awaited(&self) -> bool {
        !(self.is_down || self.is_late)
    }

    /// Says whether that has set a new [`deadline`](Self::deadline).
    pub(super) fn add(&mut self, now: Instant, whole: &SharedWhole<C>) -> bool {
        self.waiting.extend(self.is_awaited().then(|| (now, Arc::clone(whole))));
        self.waiting.len() == 1
    }

    pub(super) fn deadline(&self) -> Option<Instant> {
        self.waiting.front().map(|(since, _)| *since + LONGEST_WAIT)
    }

    /// Returns the publishes that stop waiting for this shard now.
    pub(super) fn give_up(
        &mut self,
        now: Instant,
        shard: usize,
        is_down: bool,
    ) -> Vec<SharedWhole<C>> {
        let is_its = |part: &Part| usize::from(part.shard) == shard && part.role == Role::Observer;
        let has_stopped = |(_, whole): &mut (Instant, SharedWhole<C>)| {
            whole
                .lock()
                .as_ref()
                .is_none_or(|it| it.publish.is_withdrawn() || !it.awaited.iter().any(is_its))
        };
        while self.waiting.pop_front_if(has_stopped).is_some() {}
        self.is_down = is_down;
        self.is_late |= self.deadline().is_some_and(|deadline| deadline <= now);
        if self.is_awaited() {
            return Vec::new();
        }
        let all = Vec::from_iter(self.waiting.drain(..).map(|(_, whole)| whole));
        for whole in &all {
            whole.lock().iter_mut().for_each(|whole| whole.awaited.retain(|part| !is_its(part)));
        }
        all
    }
}
