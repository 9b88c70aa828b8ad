//! Which consumer gets which of a queue's ready messages, and when.

use std::{iter::StepBy, ops::Range};

use super::Queue;
use crate::{
    exchange::{changes::Change, consumer::ConsumerKey, load::Load},
    lanes::LaneRule,
    transport::{Run, Terms, Timestamp},
};

/// What a consumer gets.
#[derive(Debug, Default)]
pub struct Leased {
    /// In the order to handle them.
    pub runs: Vec<Run>,
    /// Unless it is known to have them.
    pub terms: Option<Box<Terms>>,
}

/// What is out of one partition.
#[derive(Debug, Default)]
pub(super) struct Partition {
    pub(super) held: Load,
    /// Who last leased from it.
    holder: Option<ConsumerKey>,
}

/// How much more a consumer may take of one lane: messages, and the bytes within which they begin.
#[derive(Clone, Copy)]
struct Share(u64, u64);

const WHOLE_WINDOW: Share = Share(u64::MAX, u64::MAX);

impl Queue {
    /// The terms of the consumer, or else those that all have.
    pub(in crate::exchange) fn current_terms(&self, key: Option<ConsumerKey>) -> Terms {
        let partition_by = match self.ready.rule() {
            Some(LaneRule::Partitions(_, by)) => Some(by.clone()),
            _ => None,
        };
        let own = key.and_then(|key| self.index_of(key)).map(|index| self.partitions_of(index));
        let own_partitions = own.map_or(0, |own| own.len() as u32);
        Terms { partition_by, own_partitions, paused: self.options.paused, evicted: false }
    }

    pub(in crate::exchange) fn terms_revision(&self) -> u32 {
        self.terms
    }

    fn partitions_of(&self, index: usize) -> StepBy<Range<u32>> {
        (index as u32..self.partitions.len() as u32).step_by(self.consumers.len())
    }

    /// Its terms, unless the consumer has them. One that `is_trading` is sure to hear of them now.
    #[inline]
    pub(in crate::exchange) fn news_for(
        &mut self,
        key: ConsumerKey,
        is_trading: bool,
    ) -> Option<Box<Terms>> {
        let index = (self.terms > 0).then(|| self.index_of(key))??;
        let known = self.consumers[index].terms;
        if is_trading {
            self.consumers[index].terms = self.terms;
        }
        (known != self.terms).then(|| Box::new(self.current_terms(Some(key))))
    }

    pub(super) fn largest_partition(&self) -> Option<(u32, u64)> {
        let size = |lane| (lane, self.ready.lane(lane).load().messages);
        let sizes = (0..self.partitions.len() as u32).rev().map(size);
        sizes.filter(|&(_, ready)| ready > 0).max_by_key(|&(_, ready)| ready)
    }

    pub(super) fn reassign_partitions(&mut self) {
        if !self.partitions.is_empty() {
            self.consumers.iter_mut().for_each(|consumer| consumer.may_be_served = true);
            self.terms = self.terms.wrapping_add(1);
        }
    }

    fn has_turn(&self, now: Timestamp, index: usize) -> bool {
        let is_active = || index == 0 && self.consumers[0].held() == self.in_flight.messages;
        !self.options.paused
            && (!self.options.single_active || is_active())
            && self.allowance(now) > 0
    }

    #[inline]
    fn has_suspects(&self) -> bool {
        self.options.delivery_limit.is_none()
    }

    /// How many of the next messages of a lane the consumer may have, their size aside.
    #[inline]
    fn room_for_head(&self, now: Timestamp, index: usize, lane: u32) -> u64 {
        let head =
            self.ready.lane(lane).head_deliveries().filter(|_| !self.is_head_expired(now, lane));
        let counted = |deliveries| if self.has_suspects() { deliveries } else { 0 };
        head.map_or(0, |deliveries| self.consumers[index].room_for(counted(deliveries)))
    }

    /// With partitions it may say yes for nothing, once for each change to them.
    pub(super) fn can_serve(&self, now: Timestamp, index: usize) -> bool {
        let consumer = &self.consumers[index];
        self.has_turn(now, index)
            && if self.partitions.is_empty() {
                self.ready.first_lane().is_some_and(|lane| self.room_for_head(now, index, lane) > 0)
            } else {
                consumer.may_be_served && consumer.has_room()
            }
    }

    /// Hands over what fits in the consumer's window. If it has room for more, it then waits.
    pub(in crate::exchange) fn lease(&mut self, now: Timestamp, key: ConsumerKey) -> Vec<Run> {
        let mut leased = Vec::new();
        let Some(index) = self.index_of(key) else {
            return leased;
        };
        if self.partitions.is_empty() {
            while let Some(lane) = self.ready.first_lane()
                && let Some(run) = self.lease_run(now, index, lane, WHOLE_WINDOW)
            {
                leased.push(run);
            }
        } else {
            self.lease_partitions(now, index, &mut leased);
        }
        let consumer = &mut self.consumers[index];
        if consumer.has_room() && !std::mem::replace(&mut consumer.waiting, true) {
            self.waiting.push_back(index);
        }
        leased
    }

    fn lease_run(
        &mut self,
        now: Timestamp,
        index: usize,
        lane: u32,
        Share(messages, bytes): Share,
    ) -> Option<Run> {
        // Messages expire one by one.
        let most = if self.ttl().is_some() { 1 } else { messages };
        let most = most.min(self.room_for_head(now, index, lane)).min(self.allowance(now));
        if most == 0 || !self.has_turn(now, index) {
            return None;
        }
        let bytes = bytes.min(self.consumers[index].room_in_bytes());
        let mut run = self.ready.pop(lane, |head| most.min(head.len_within(bytes)))?;
        run.compact();
        run.deliveries += 1;
        self.record(|| Change::Delivered(run.tags(), run.deliveries));
        let load = Load::of_run(&run);
        self.in_flight += load;
        if let Some(partition) = self.partitions.get_mut(lane as usize) {
            (partition.held, partition.holder) =
                (partition.held + load, Some(self.consumers[index].key));
        }
        self.spend_allowance(now, run.len());
        let has_suspects = self.has_suspects();
        self.consumers[index].hold(now, run.clone(), load, has_suspects);
        run.history = self.history(now, &run);
        Some(run)
    }

    /// Goes once round the consumer's partitions, from the one whose turn it is.
    fn lease_partitions(&mut self, now: Timestamp, index: usize, leased: &mut Vec<Run>) {
        let (consumer, own) = (&self.consumers[index], self.partitions_of(index));
        let (key, next, count) = (consumer.key, consumer.next_partition, own.len().max(1) as u64);
        let share = Share(
            (consumer.window.messages as u64).div_ceil(count),
            consumer.window.bytes.div_ceil(count),
        );
        self.consumers[index].may_be_served = true;
        for lane in
            own.clone().skip_while(|&lane| lane < next).chain(own.take_while(|&lane| lane < next))
        {
            while let Some(left) =
                self.share_left(key, lane, share).filter(|_| !self.is_head_expired(now, lane))
            {
                let Some(run) = self.lease_run(now, index, lane, left) else {
                    // If a suspect is the cause, nothing passes it, and the consumer's own trade ends that.
                    let is_suspect = self.consumers[index].has_room() && self.has_turn(now, index);
                    self.consumers[index].may_be_served = !is_suspect;
                    return;
                };
                self.consumers[index].next_partition = lane + 1;
                leased.push(run);
            }
        }
        self.consumers[index].may_be_served = false;
    }

    /// What is left of its share of a partition that has a message, and that no other holds anything of.
    fn share_left(
        &self,
        key: ConsumerKey,
        lane: u32,
        Share(messages, bytes): Share,
    ) -> Option<Share> {
        let Partition { held, holder } = self.partitions[lane as usize];
        let is_free = held.messages == 0
            || (holder == Some(key) && held.messages < messages && held.bytes < bytes);
        (is_free && self.ready.lane(lane).load().messages > 0)
            .then(|| Share(messages - held.messages, bytes - held.bytes))
    }

    /// The longest-waiting consumer that can take a message now. When it has, the next gets its turn.
    #[inline]
    pub(in crate::exchange) fn next_to_wake(&mut self, now: Timestamp) -> Option<ConsumerKey> {
        while let Some(lane) = self.ready.pop_changed() {
            let owner = (lane as usize).checked_rem(self.consumers.len());
            if let Some(owner) = owner.filter(|_| self.ready.lane(lane).load().messages > 0) {
                self.consumers[owner].may_be_served = true;
            }
        }
        if self.waiting.is_empty() || self.ready.load().messages == 0 {
            return None;
        }
        let place = self.waiting.iter().position(|&index| self.can_serve(now, index))?;
        self.wake(place)
    }

    /// Whether consumers each have messages of their own, so that none can wait for another to go first.
    #[inline]
    pub(in crate::exchange) fn wakes_several(&self) -> bool {
        !self.partitions.is_empty() && self.pacing().is_none()
    }

    /// The longest-waiting consumer, whether or not there is anything for it yet.
    pub(in crate::exchange) fn wake_any(&mut self) -> Option<ConsumerKey> {
        self.wake(0)
    }

    fn wake(&mut self, place: usize) -> Option<ConsumerKey> {
        let consumer = &mut self.consumers[self.waiting.remove(place)?];
        consumer.waiting = false;
        Some(consumer.key)
    }
}
