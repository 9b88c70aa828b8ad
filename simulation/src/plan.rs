//! What a seed decides about a whole run. Runs differ widely, since each mix hides some bugs.

use std::{ops::Range, time::Duration};

use dotroute_chaos::history::{SECOND, Time};
use fastrand::Rng;

pub(crate) const MILLISECOND: Time = SECOND / 1_000;
pub(crate) const LIVENESS: Time = 2 * SECOND;
pub(crate) const TIMEOUT: Duration = Duration::from_secs(4);
/// How long faults go on.
pub(crate) const FAULTY_TIME: Time = 60 * SECOND;
/// How long publishing goes on after that.
pub(crate) const RECOVERY_TIME: Time = 10 * SECOND;
/// By then every client is back, and the dead ones have lapsed.
pub(crate) const CALM: Range<Time> = FAULTY_TIME + 6 * SECOND..FAULTY_TIME + RECOVERY_TIME;
/// How long the queues then have to drain.
pub(crate) const DRAIN_TIME: Time = 60 * SECOND;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Plan {
    pub(crate) publishers: usize,
    pub(crate) consumers: usize,
    /// The most time between two faults, between two bursts of one publisher, and on the wire.
    pub(crate) fault_gap: Time,
    pub(crate) burst_gap: Time,
    pub(crate) latency: Time,
    /// So few that one burst makes several batches in flight.
    pub(crate) batch_messages: usize,
    pub(crate) narrow_capacity: u64,
    /// Of the narrow queue. It is never reached, but takes away the queue's suspects.
    pub(crate) delivery_limit: Option<u32>,
    /// Whether it has requests, temporary named queues, and the timed and the partitioned queue. If not, some hubs and clients stand for the
    /// first release.
    pub(crate) is_timed: bool,
    /// The longest that a commit takes, if the hub has a store.
    pub(crate) commit_time: Option<Time>,
    /// The timed queue's.
    pub(crate) priorities: Option<u32>,
    pub(crate) per_second: Option<u64>,
    pub(crate) queue_ttl: Option<Time>,
}

impl Plan {
    pub(crate) fn new(rng: &mut Rng) -> Self {
        let mut one_of = |choices: &[u64]| choices[rng.usize(..choices.len())];
        let latency = one_of(&[1, 2, 5, 20]) * MILLISECOND;
        Self {
            publishers: one_of(&[1, 2, 3]) as usize,
            consumers: one_of(&[1, 2, 3]) as usize,
            // Any faster, and no connection would last for the round trips that a delivery takes.
            fault_gap: (one_of(&[40, 100, 300, 1_000]) * MILLISECOND).max(16 * latency),
            // Any faster, and the smallest batches and queues could not keep up.
            burst_gap: (one_of(&[300, 1_000, 2_000]) * MILLISECOND).max(40 * latency),
            latency,
            batch_messages: one_of(&[2, 3, 5, 1_024]) as usize,
            narrow_capacity: one_of(&[1, 3, 24]),
            is_timed: one_of(&[0, 1]) == 1,
            commit_time: Some(one_of(&[0, 0, 1, 2]) * latency).filter(|&time| time > 0),
            priorities: (one_of(&[0, 1]) == 1).then_some(3),
            per_second: (one_of(&[0, 1]) == 1).then_some(50),
            queue_ttl: Some(one_of(&[0, 0, 1, 5]) * SECOND).filter(|&ttl| ttl > 0),
            delivery_limit: (one_of(&[0, 1]) == 1).then_some(u32::MAX),
        }
    }
}
