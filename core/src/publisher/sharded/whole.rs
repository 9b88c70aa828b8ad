//! A publish that has been split over shards, and what its parts have said so far.

use std::sync::Arc;

use parking_lot::Mutex;
use smallvec::SmallVec;

use crate::{
    Error, Overflow, QueueName, Role,
    publisher::{Caller, pending::PendingPublish},
    transport::{FullQueue, Routing},
};

/// Whom a shard's publisher answers.
#[derive(Debug)]
pub(super) enum Recipient<C> {
    Caller(C),
    Part(SharedWhole<C>, Part),
}

impl<C: Caller> Caller for Recipient<C> {
    fn has_left(&self) -> bool {
        match self {
            Self::Caller(caller) => caller.has_left(),
            Self::Part(whole, _) => {
                whole.lock().as_ref().is_none_or(|it| it.publish.is_abandoned())
            }
        }
    }

    fn is_part(&self) -> bool {
        matches!(self, Self::Part(..))
    }
}

/// What one shard is sent of a publish.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Part {
    pub(super) shard: u8,
    /// That of the queue which it is for, or `Bound` if the shard routes it.
    pub(super) role: Role,
    /// Its place among the whole's [`offers`](Whole::offers), if it is for one queue by name.
    pub(super) offer: Option<u32>,
}

/// `None` once it is answered.
pub(super) type SharedWhole<C> = Arc<Mutex<Option<Whole<C>>>>;

#[derive(Debug)]
pub(super) struct Whole<C> {
    pub(super) publish: PendingPublish<C>,
    pub(super) awaited: SmallVec<[Part; 2]>,
    pub(super) offers: Vec<QueueName>,
    pub(super) routing: Routing,
    /// The first.
    pub(super) failure: Option<Error>,
    /// Whether some shard has routed it.
    pub(super) is_heard: bool,
    /// Whether the queues for unrouted messages have had their turn.
    pub(super) was_offered_to_catchers: bool,
}

impl<C> Whole<C> {
    pub(super) fn new(publish: PendingPublish<C>) -> Self {
        let (awaited, offers, routing, failure, is_heard, was_offered_to_catchers) =
            Default::default();
        Self { publish, awaited, offers, routing, failure, is_heard, was_offered_to_catchers }
    }

    /// Says whether it was waiting for that part.
    pub(super) fn stop_awaiting(&mut self, part: Part) -> bool {
        let place = self.awaited.iter().position(|&awaited| awaited == part);
        place.map(|place| self.awaited.swap_remove(place)).is_some()
    }

    pub(super) fn add(&mut self, role: Role, mut routing: Routing) {
        match role {
            Role::Bound => self.routing.matched += routing.matched,
            Role::Catcher => self.routing.catchers += routing.matched,
            Role::Observer => {}
        }
        self.routing.full.append(&mut routing.full);
        self.routing.duplicates += routing.duplicates;
        self.routing.incomplete |= routing.incomplete;
        self.publish.was_in_lost_state |= routing.was_in_lost_state;
    }

    /// Notes queues whose shard has not confirmed their copy.
    pub(super) fn add_unconfirmed(&mut self, role: Role, queues: Vec<QueueName>) {
        let full =
            Vec::from_iter(queues.into_iter().map(|it| FullQueue::new(it, Overflow::Reject)));
        self.add(role, Routing { matched: full.len() as u32, full, ..Routing::default() });
    }

    pub(super) fn fail(&mut self, cause: Error) {
        let is_in_doubt = cause.may_be_stored();
        let first = self.failure.take().unwrap_or(cause);
        self.failure = Some(if is_in_doubt { first.perhaps_stored() } else { first });
    }
}
