//! What one consumer has leased, and whether it may lease more.

use std::collections::VecDeque;

use hashbrown::HashSet;

use super::{load::Load, ready::lane_of};
use crate::{
    ConsumerStats, limits,
    transport::{Capabilities, ConsumerSpec, Run, Tag, TagRange, Timestamp, Window},
};

/// Names a consumer in an [`Exchange`](super::Exchange).
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ConsumerKey {
    /// The session that attached it.
    pub session: u64,
    /// Its [`id`](crate::transport::ConsumerSpec::id) in that session.
    pub id: u64,
}

impl ConsumerKey {
    /// What [stats](crate::ConsumerStats::id) call it.
    pub(super) fn text(self) -> String {
        format!("{}:{}", self.session, self.id)
    }
}

#[derive(Debug)]
pub(super) struct Consumer {
    pub(super) key: ConsumerKey,
    pub(super) name: String,
    pub(super) window: Window,
    /// Whether it is among its queue's waiting consumers.
    pub(super) waiting: bool,
    pub(super) lacks: Capabilities,
    pub(super) takes_one: bool,
    /// The revision of its queue's terms that it is known to have.
    pub(super) terms: u32,
    /// Whether one of its partitions may have a message for it, and the one whose turn is next.
    pub(super) may_be_served: bool,
    pub(super) next_partition: u32,
    /// In delivery order, which is nearly the order of settling, so searches end early. Each has when
    /// it was leased.
    leased: VecDeque<(Run, Timestamp)>,
    /// When it last settled a message, and when that was leased.
    last_settled: (Timestamp, Timestamp),
    load: Load,
    suspects: Suspects,
}

/// The suspects that a consumer was last given, until they are cleared.
#[derive(Debug, Default)]
struct Suspects {
    count: u32,
    /// Which delivery it is for each of them.
    delivery: u32,
    /// How many it has cleared before, if it does that.
    cleared: Option<u32>,
}

impl Suspects {
    /// How many more may join them on this delivery.
    fn room(&self, delivery: u32) -> u64 {
        let most = delivery
            .checked_sub(limits::ALONE_FROM_DELIVERY)
            .and_then(|it| limits::SUSPECTS_TOGETHER.get(it as usize));
        let most =
            most.zip(self.cleared).map_or(1, |(&most, cleared)| most.min(u64::from(cleared) + 1));
        if self.count == 0 || delivery == self.delivery {
            most.saturating_sub(self.count.into())
        } else {
            0
        }
    }
}

impl Consumer {
    pub(super) fn new(key: ConsumerKey, spec: &ConsumerSpec) -> Self {
        Self {
            key,
            name: spec.name.clone(),
            window: Window::default(),
            waiting: false,
            lacks: spec.lacks,
            takes_one: spec.takes_one,
            terms: 0,
            may_be_served: true,
            next_partition: 0,
            leased: VecDeque::new(),
            last_settled: Default::default(),
            load: Load::default(),
            suspects: Suspects {
                cleared: spec.clears_suspects.then_some(0),
                ..Suspects::default()
            },
        }
    }

    pub(super) fn leased(&self) -> impl Iterator<Item = &Run> {
        self.leased.iter().map(|(run, _)| run)
    }

    /// How many messages it holds.
    pub(super) fn held(&self) -> u64 {
        self.load.messages
    }

    fn is_idle(&self) -> bool {
        self.held() <= self.suspects.cleared.map_or(0, |_| self.window.idle.into())
    }

    /// Clears its suspects, if its last trade allows that.
    #[inline]
    pub(super) fn clear_suspects(&mut self) {
        let is_last = |(run, _): &(Run, _)| run.deliveries >= limits::MAX_DELIVERIES;
        if self.suspects.count > 0 && self.is_idle() && !self.leased.back().is_some_and(is_last) {
            let Suspects { count, cleared, .. } = &mut self.suspects;
            *cleared = cleared.map(|cleared| cleared.saturating_add(*count));
            *count = 0;
        }
    }

    pub(super) fn has_room(&self) -> bool {
        self.held() < self.window.messages as u64
            && self.load.bytes < self.window.bytes
            && (self.suspects.count == 0 || self.suspects.room(self.suspects.delivery) > 0)
    }

    /// How many messages that were delivered so often before it may have, their size aside.
    pub(super) fn room_for(&self, deliveries: u32) -> u64 {
        let most = match self.suspects.count {
            _ if !self.has_room() => return 0,
            0 if !limits::is_suspect(deliveries + 1) => u64::MAX,
            0 if !self.is_idle() => 0,
            _ => self.suspects.room(deliveries + 1),
        };
        most.min(self.window.messages as u64 - self.held())
    }

    /// The bytes within which a message that it takes must begin.
    pub(super) fn room_in_bytes(&self) -> u64 {
        self.window.bytes.saturating_sub(self.load.bytes)
    }

    pub(super) fn hold(&mut self, now: Timestamp, run: Run, load: Load, has_suspects: bool) {
        if has_suspects && limits::is_suspect(run.deliveries) {
            self.suspects.count += run.len() as u32;
            self.suspects.delivery = run.deliveries;
        }
        self.load += load;
        self.leased.push_back((run, now));
    }

    pub(super) fn stats(&self, now: Timestamp, is_partitioned: bool) -> ConsumerStats {
        let (oldest, (settled_at, settled_lease)) = (self.leased.front(), self.last_settled);
        let stall =
            |since: Timestamp| now.since(since.max(settled_at)).max(settled_lease.since(since));
        ConsumerStats {
            name: self.name.clone(),
            held: self.held(),
            id: self.key.text(),
            held_for: oldest.map(|&(_, since)| now.since(since)),
            stalled_for: oldest.map(|&(_, since)| stall(since)),
            held_partition: oldest
                .filter(|_| is_partitioned)
                .map(|(run, _)| lane_of(run.tags().first)),
            partitions: Vec::new(),
        }
    }

    /// Gives up the first of `tags` and those behind it in its run, if it holds that message.
    pub(super) fn give_up(&mut self, now: Timestamp, tags: TagRange) -> Option<Run> {
        let find = |(index, run): (_, &Run)| Some((index, run.tags().position(tags.first)?));
        let (index, position) = self.leased().enumerate().find_map(find)?;
        let (mut run, since) = self.leased.remove(index)?;
        self.last_settled = (now, since);
        let before = run.split_front(position);
        let behind = run.split_front(tags.len).map(|front| std::mem::replace(&mut run, front));
        for mut kept in [behind, before].into_iter().flatten() {
            kept.compact();
            self.leased.insert(index, (kept, since));
        }
        self.load -= Load::of_run(&run);
        Some(run)
    }

    pub(super) fn give_up_all_but(&mut self, kept: &[Tag]) -> Vec<Run> {
        let kept: HashSet<_> = kept.iter().collect();
        let mut others = Vec::new();
        self.load = Load::default();
        for (run, since) in std::mem::take(&mut self.leased) {
            if !run.tags().iter().any(|tag| kept.contains(&tag)) {
                others.push(run);
                continue;
            }
            for single in run.singles() {
                if kept.contains(&single.tags().first) {
                    self.load += Load::of_run(&single);
                    self.leased.push_back((single, since));
                } else {
                    others.push(single);
                }
            }
        }
        self.clear_suspects();
        others
    }
}
