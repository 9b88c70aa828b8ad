//! Which queues get a copy of a message.

use std::collections::BTreeSet;

use hashbrown::HashMap;
use slab::Slab;

use super::recent::RememberingMatcher;
use crate::{
    QueueName, QueueSpec, Role, Route, Topic,
    transport::{Publication, Routing},
};

/// The queues of an exchange, by name and by binding, each with some state `Q`.
///
/// A backend that cannot run an [`Exchange`](super::Exchange) keeps a copy of its bindings in one.
#[derive(Debug)]
pub struct Router<Q> {
    queues: Slab<Target<Q>>,
    by_name: HashMap<QueueName, usize>,
    matcher: RememberingMatcher,
    catchers: BTreeSet<usize>,
    /// Numbers the routings, so that a queue can tell that it has had its copy.
    round: u64,
    /// Counts the queues that routings have found.
    reached: u64,
}

/// A queue in a [`Router`].
#[derive(Debug)]
pub struct Target<Q> {
    name: QueueName,
    spec: QueueSpec,
    slot: usize,
    reached_in: u64,
    /// What the router's owner keeps for this queue.
    pub state: Q,
}

impl<Q> Target<Q> {
    /// The queue's name.
    pub fn name(&self) -> &QueueName {
        &self.name
    }

    /// Its bindings and options.
    pub fn spec(&self) -> &QueueSpec {
        &self.spec
    }

    fn route(&self, topic: &Topic, role: Role) -> Route {
        let matching = self.spec.bindings.iter().filter(|pattern| pattern.matches(topic));
        Route { queue: self.name.clone(), bindings: matching.cloned().collect(), role, shard: None }
    }

    pub(super) fn spec_and_state(&mut self) -> (&QueueSpec, &mut Q) {
        (&self.spec, &mut self.state)
    }
}

impl<Q> Default for Router<Q> {
    fn default() -> Self {
        Self {
            queues: Slab::new(),
            by_name: HashMap::new(),
            matcher: RememberingMatcher::default(),
            catchers: BTreeSet::new(),
            round: 0,
            reached: 0,
        }
    }
}

impl<Q> Router<Q> {
    /// Makes the queue exactly `spec`. If it is new, `state` makes its state.
    pub fn set(
        &mut self,
        name: &QueueName,
        spec: QueueSpec,
        state: impl FnOnce() -> Q,
    ) -> &mut Target<Q> {
        let slot = *self.by_name.entry(name.clone()).or_insert_with(|| {
            let (name, spec) = (name.clone(), QueueSpec::default());
            let slot = self.queues.vacant_key();
            self.queues.insert(Target { name, spec, slot, reached_in: 0, state: state() })
        });
        self.rebind(slot, spec);
        &mut self.queues[slot]
    }

    /// Removes the queue and its bindings, and returns its state.
    pub fn remove(&mut self, name: &QueueName) -> Option<Q> {
        let slot = self.by_name.remove(name)?;
        self.rebind(slot, QueueSpec::default());
        Some(self.queues.remove(slot).state)
    }

    fn rebind(&mut self, slot: usize, spec: QueueSpec) {
        let current = &mut self.queues[slot].spec;
        for pattern in current.bindings.difference(&spec.bindings) {
            self.matcher.remove(pattern, slot);
        }
        for pattern in spec.bindings.difference(&current.bindings) {
            self.matcher.insert(pattern, slot);
        }
        if spec.catch_unrouted() {
            self.catchers.insert(slot);
        } else {
            self.catchers.remove(&slot);
        }
        *current = spec;
    }

    /// The queue of this name.
    pub(super) fn get(&self, name: &QueueName) -> Option<&Target<Q>> {
        self.by_name.get(name).map(|&slot| &self.queues[slot])
    }

    /// The queue of this name.
    pub(super) fn get_mut(&mut self, name: &QueueName) -> Option<&mut Target<Q>> {
        self.by_name.get(name).map(|&slot| &mut self.queues[slot])
    }

    /// Every queue, in no particular order.
    pub(super) fn iter(&self) -> impl ExactSizeIterator<Item = &Target<Q>> {
        self.queues.iter().map(|(_, target)| target)
    }

    /// Calls `reach` once for each queue that gets a copy. It is for the caller to add the queues
    /// that turn out to be [full](Routing::full).
    #[inline]
    pub fn route(
        &mut self,
        publication: &Publication,
        mut reach: impl FnMut(&mut Target<Q>),
    ) -> Routing {
        match &publication.queue {
            None => self.route_topic(publication.message.topic(), |target, _| reach(target)),
            Some(queue) => {
                let matched = self.get_mut(queue).map(reach).is_some().into();
                Routing { matched, ..Routing::default() }
            }
        }
    }

    /// Like [`route`](Self::route), but puts the queues' slots in `slots`.
    #[inline]
    pub(super) fn find_slots(
        &mut self,
        publication: &Publication,
        slots: &mut Vec<usize>,
    ) -> Routing {
        slots.clear();
        self.route(publication, |target| slots.push(target.slot))
    }

    /// The queue in a slot that was found since the last one was removed.
    pub(super) fn in_slot(&mut self, slot: usize) -> &mut Target<Q> {
        &mut self.queues[slot]
    }

    /// The queues and bindings that a publish to `topic` would reach, in order of name.
    pub fn explain(&mut self, topic: &Topic) -> Vec<Route> {
        let mut routes = Vec::new();
        self.route_topic(topic, |target, role| routes.push(target.route(topic, role)));
        routes.sort_by(|a, b| a.queue.cmp(&b.queue));
        routes
    }

    /// The observers and catchers that it would reach if no other queue were bound for it.
    pub(crate) fn explain_as_unrouted(&mut self, topic: &Topic) -> Vec<Route> {
        let mut routes = self.explain(topic);
        if routes.iter().any(|route| route.role == Role::Bound) {
            let catchers = self.catchers.iter().map(|&slot| &self.queues[slot]);
            let others = catchers.filter(|it| routes.iter().all(|route| route.queue != it.name));
            let role =
                |it: &Target<Q>| if it.spec.observer() { Role::Observer } else { Role::Catcher };
            routes.extend(Vec::from_iter(others.map(|it| it.route(topic, role(it)))));
            routes.retain(|route| route.role != Role::Bound);
        }
        routes
    }

    fn route_topic(
        &mut self,
        topic: &Topic,
        mut reach: impl FnMut(&mut Target<Q>, Role),
    ) -> Routing {
        self.round += 1;
        let mut routing = Routing::default();
        let mut reach_once = |slot: usize, unrouted: bool| {
            let target = &mut self.queues[slot];
            let role = match (target.spec.observer(), unrouted) {
                (true, _) => Role::Observer,
                (false, true) => Role::Catcher,
                (false, false) => Role::Bound,
            };
            let is_first = std::mem::replace(&mut target.reached_in, self.round) != self.round;
            if is_first {
                reach(target, role);
            }
            u32::from(is_first && role != Role::Observer)
        };
        self.matcher.for_each_match(topic, |&slot| routing.matched += reach_once(slot, false));
        if routing.matched == 0 {
            routing.catchers = self.catchers.iter().map(|&slot| reach_once(slot, true)).sum();
        }
        self.reached += u64::from(routing.matched + routing.catchers);
        routing
    }

    /// Rises with the steps that routing takes.
    pub(super) fn work(&self) -> u64 {
        self.reached + self.matcher.backtracked()
    }
}
