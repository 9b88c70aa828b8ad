//! Which queues get which messages of a batch, and how much of that one script does.
//!
//! A script holds up every other client. So a plan covers only the start of a batch that is too much
//! work, and if even one message is, its queues are served in parts, in order of name.

use std::{collections::BTreeMap, ops::Range};

use dotroute_core::{
    QueueName, Topic,
    internal::LaneRule,
    transport::{Batch, Publication, Timing},
};
use redis::Cmd;
use serde::Serialize;

use super::catalog::Catalog;
use crate::{
    format::{pack::Packer, record, write_json},
    lua::{QUEUE_COST, STEP_COST},
};

/// A plan that must not turn out stale has so few topics, for the script to route again.
const TOPICS_IF_JUST_READ: usize = 64;

/// What is known so far of how to store a batch.
#[derive(Default)]
pub(super) struct Progress {
    /// Whether the bindings were read during this publish. The script then takes any changes since.
    pub(super) just_read: bool,
    /// The most messages to plan for.
    pub(super) most: Option<usize>,
    /// The queues up to this one have exactly `most` messages.
    pub(super) after: Option<QueueName>,
}

#[derive(Serialize)]
pub(super) struct Plan {
    /// Of the bindings that it was made from.
    pub(super) revision: u64,
    just_read: bool,
    /// See [`Batch::follows`].
    #[serde(skip_serializing_if = "Option::is_none")]
    follows: Option<u64>,
    /// How many messages it is for, and whether that leaves out the end of the batch.
    pub(super) count: usize,
    partial: bool,
    /// It is for the queues behind `after` and up to `through`.
    #[serde(skip_serializing_if = "Option::is_none")]
    after: Option<QueueName>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) through: Option<QueueName>,
    /// What all its parts write.
    bytes: usize,
    targets: Vec<Target>,
    /// Those of the parts to come, the next one last.
    #[serde(skip)]
    later: Vec<Target>,
    blocked: Vec<QueueName>,
    catchers: Vec<QueueName>,
    /// By the numbers of the messages that have one.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    timings: BTreeMap<usize, Box<Timing>>,
    #[serde(skip)]
    pub(super) account: Vec<Routed>,
    #[serde(skip)]
    destinations: Vec<Destination>,
}

/// So many messages in a row, with their [`matched`](dotroute_core::transport::Routing::matched) and
/// `catchers`.
pub(super) type Routed = (usize, u32, u32);

/// Where the messages of one [`Routed`] were sent.
#[derive(Serialize)]
#[serde(untagged)]
enum Destination {
    Topic(Topic),
    Queue { queue: QueueName },
}

#[derive(Serialize)]
struct Target {
    name: QueueName,
    /// Its messages are in these packs, and so many, and count for these bytes.
    packs: Vec<usize>,
    count: usize,
    bytes: u64,
    /// Whether its copies count as routes.
    counted: bool,
    /// If it has lanes: that of each pack.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    lanes: Vec<u32>,
    #[serde(skip)]
    rule: Option<LaneRule>,
    #[serde(skip)]
    messages: Vec<Range<usize>>,
    #[serde(skip)]
    written: usize,
}

impl Target {
    fn add(&mut self, messages: Range<usize>, bytes: u64, written: usize) {
        self.count += messages.len();
        (self.bytes, self.written) = (self.bytes + bytes, self.written + written);
        match self.messages.last_mut() {
            Some(last) if last.end == messages.start => last.end = messages.end,
            _ => self.messages.push(messages),
        }
    }

    fn pack(&mut self, batch: &Batch, packer: &mut Packer<'_>) {
        let places = std::mem::take(&mut self.messages);
        let Some(rule) = &self.rule else { return self.packs = packer.pack(places) };
        let with_lane = |place: usize| (rule.lane_of(&batch.messages[place].message), place);
        let mut places = Vec::from_iter(places.into_iter().flatten().map(with_lane));
        places.sort_unstable();
        for lane in places.chunk_by(|a, b| a.0 == b.0) {
            self.packs.extend(packer.pack_each(lane.iter().map(|&(_, place)| place)));
            self.lanes.resize(self.packs.len(), lane[0].0);
        }
    }
}

impl Plan {
    /// Unless it is for one message, its command has about `upload` bytes at most.
    pub(super) fn new(
        catalog: &mut Catalog,
        batch: &Batch,
        progress: &Progress,
        upload: usize,
    ) -> Self {
        let mut plan = Self {
            revision: catalog.revision,
            just_read: progress.just_read,
            follows: batch.follows,
            count: 0,
            partial: false,
            after: progress.after.clone(),
            through: None,
            bytes: 0,
            targets: Vec::new(),
            later: Vec::new(),
            blocked: batch.blocked.clone(),
            catchers: catalog.catchers.iter().cloned().collect(),
            timings: BTreeMap::new(),
            account: Vec::new(),
            destinations: Vec::new(),
        };
        let most = progress.most.unwrap_or(usize::MAX).min(batch.messages.len());
        plan.route(catalog, &batch.messages[..most], upload);
        let planned = (1..).zip(&batch.messages[..plan.count]);
        plan.timings =
            planned.filter_map(|(number, it)| Some((number, it.timing.clone()?))).collect();
        plan.partial = plan.count < batch.messages.len();
        plan.later = std::mem::take(&mut plan.targets);
        plan.later.retain(|target| Some(&target.name) > plan.after.as_ref());
        plan.later.sort_unstable_by(|a, b| b.name.cmp(&a.name));
        plan.take_part();
        plan
    }

    fn route(&mut self, catalog: &mut Catalog, messages: &[Publication], upload: usize) {
        let is_fixed = self.after.is_some();
        let (mut most_cost, mut uploaded, mut reached) = (STEP_COST, 0, Vec::new());
        let goes_alike = |a: &Publication, b: &Publication| {
            a.queue == b.queue && a.message.topic() == b.message.topic()
        };
        for group in messages.chunk_by(goes_alike) {
            if self.just_read && !is_fixed && self.account.len() == TOPICS_IF_JUST_READ {
                return;
            }
            let known_targets = self.targets.len();
            let (matched, catchers) = self.find_targets(catalog, &group[0], &mut reached);
            let (first, mut bytes, mut written) = (self.count, 0, 0);
            for Publication { message, .. } in group {
                let length = record::usual_length(message);
                let cost = QUEUE_COST * self.targets.len() + self.bytes + length * reached.len();
                if self.count == 0 {
                    // Visiting its queues must not be all that a step has time for.
                    most_cost = most_cost.max(2 * cost);
                } else if !is_fixed && (cost > most_cost || uploaded + length > upload) {
                    break;
                }
                (self.count, self.bytes) = (self.count + 1, self.bytes + length * reached.len());
                (bytes, written, uploaded) =
                    (bytes + message.size(), written + length, uploaded + length);
            }
            if self.count == first {
                return self.targets.truncate(known_targets);
            }
            reached
                .iter()
                .for_each(|&place| self.targets[place].add(first..self.count, bytes, written));
            self.account.push((self.count - first, matched, catchers));
            self.destinations.push(match &group[0].queue {
                Some(queue) => Destination::Queue { queue: queue.clone() },
                None => Destination::Topic(group[0].message.topic().clone()),
            });
            if self.count - first < group.len() {
                return;
            }
        }
    }

    /// Puts the places of the message's targets in `reached`, and adds those that are new.
    fn find_targets(
        &mut self,
        catalog: &mut Catalog,
        message: &Publication,
        reached: &mut Vec<usize>,
    ) -> (u32, u32) {
        reached.clear();
        let routing = catalog.router.route(message, |queue| {
            if self.targets.get(queue.state).is_none_or(|target| target.name != *queue.name()) {
                queue.state = self.targets.len();
                let (name, counted) = (queue.name().clone(), !queue.spec().observer());
                let ((packs, count, bytes, lanes, messages, written), rule) =
                    (Default::default(), queue.spec().lanes());
                self.targets.push(Target {
                    name,
                    packs,
                    count,
                    bytes,
                    counted,
                    lanes,
                    rule,
                    messages,
                    written,
                });
            }
            reached.push(queue.state);
        });
        (routing.matched, routing.catchers)
    }

    fn take_part(&mut self) {
        let mut cost = 0;
        let fits = |target: &&Target| {
            cost += QUEUE_COST + target.written;
            cost <= STEP_COST
        };
        let count = self.later.iter().rev().take_while(fits).count().max(1);
        self.targets = self.later.drain(self.later.len().saturating_sub(count)..).rev().collect();
        let last = self.targets.last().filter(|_| !self.later.is_empty());
        self.through = last.map(|last| last.name.clone());
    }

    /// The next part, if all went as planned. Routing again for each would take quadratic time.
    pub(super) fn go_on(mut self, catalog: &Catalog, progress: &Progress) -> Option<Self> {
        let is_as_planned = self.through.is_some()
            && (&self.through, Some(self.count)) == (&progress.after, progress.most)
            && self.revision == catalog.revision;
        is_as_planned.then(|| {
            self.after = self.through.take();
            self.take_part();
            self
        })
    }

    /// Adds the arguments of `publish.lua` that follow the sequence.
    pub(super) fn write(&mut self, batch: &Batch, command: &mut Cmd) {
        let mut packer = Packer::new(&batch.messages[..self.count]);
        self.targets.iter_mut().for_each(|target| target.pack(batch, &mut packer));
        write_json(command, self);
        write_json(command, &self.account);
        write_json(command, &self.destinations);
        packer.write(command);
    }
}
