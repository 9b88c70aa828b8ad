//! What one consumer has leased, and whether it may lease more.

use std::collections::VecDeque;

use hashbrown::HashSet;

use super::load::Load;
use crate::{
    limits,
    transport::{ConsumerSpec, Run, Tag, TagRange, Window},
};

/// Names a consumer in an [`Exchange`](super::Exchange).
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ConsumerKey {
    /// The session that attached it.
    pub session: u64,
    /// Its [`id`](crate::transport::ConsumerSpec::id) in that session.
    pub id: u64,
}

#[derive(Debug)]
pub(super) struct Consumer {
    pub(super) key: ConsumerKey,
    pub(super) name: String,
    pub(super) window: Window,
    /// Whether it is among its queue's waiting consumers.
    pub(super) waiting: bool,
    pub(super) ignores_expiry: bool,
    /// In delivery order, which is nearly the order of settling, so searches end early.
    leased: VecDeque<Run>,
    load: Load,
}

fn travels_alone(delivery: u32) -> bool {
    delivery >= limits::ALONE_FROM_DELIVERY
}

impl Consumer {
    pub(super) fn new(key: ConsumerKey, spec: &ConsumerSpec) -> Self {
        let (name, ignores_expiry) = (spec.name.clone(), spec.ignores_expiry);
        let (window, leased, load) = Default::default();
        Self { key, name, window, waiting: false, ignores_expiry, leased, load }
    }

    pub(super) fn leased(&self) -> impl Iterator<Item = &Run> {
        self.leased.iter()
    }

    /// How many messages it holds.
    pub(super) fn held(&self) -> u64 {
        self.load.messages
    }

    pub(super) fn has_room(&self) -> bool {
        self.held() < self.window.messages as u64
            && self.load.bytes < self.window.bytes
            && !self.leased.front().is_some_and(|run| travels_alone(run.deliveries))
    }

    /// Whether it may have a message that was delivered so often before.
    pub(super) fn can_take(&self, deliveries: u32) -> bool {
        self.has_room() && (self.leased.is_empty() || !travels_alone(deliveries + 1))
    }

    /// How many of the first messages of `run` it may have.
    pub(super) fn share_of(&self, run: &Run) -> u64 {
        if !self.can_take(run.deliveries) {
            return 0;
        }
        if travels_alone(run.deliveries + 1) {
            return 1;
        }
        let messages = self.window.messages as u64 - self.held();
        messages.min(run.len_within(self.window.bytes - self.load.bytes))
    }

    pub(super) fn hold(&mut self, run: Run) {
        self.load += Load::of_run(&run);
        self.leased.push_back(run);
    }

    /// Gives up the first of `tags` and those behind it in its run, if it holds that message.
    pub(super) fn give_up(&mut self, tags: TagRange) -> Option<Run> {
        let find = |(index, run): (_, &Run)| Some((index, run.tags().position(tags.first)?));
        let (index, position) = self.leased.iter().enumerate().find_map(find)?;
        let mut run = self.leased.remove(index)?;
        let before = run.split_front(position);
        let behind = run.split_front(tags.len).map(|front| std::mem::replace(&mut run, front));
        for mut kept in [behind, before].into_iter().flatten() {
            kept.compact();
            self.leased.insert(index, kept);
        }
        self.load -= Load::of_run(&run);
        Some(run)
    }

    pub(super) fn give_up_all_but(&mut self, kept: &[Tag]) -> Vec<Run> {
        let kept: HashSet<_> = kept.iter().collect();
        let mut others = Vec::new();
        self.load = Load::default();
        for run in std::mem::take(&mut self.leased) {
            if !run.tags().iter().any(|tag| kept.contains(&tag)) {
                others.push(run);
                continue;
            }
            for single in run.singles() {
                if kept.contains(&single.tags().first) {
                    self.hold(single);
                } else {
                    others.push(single);
                }
            }
        }
        others
    }
}
