//! The workload of the runs that use time: a queue of its own, with delays, cancelling, expiry, stored
//! retries, ids that are published twice, and one recurring message. It may have priorities and a rate,
//! and its consumers are evicted now and then.

mod ledger;

use std::time::Duration;

use anyhow::Result;
use dotroute_chaos::history::{SECOND, Time};
use dotroute_core::{Declaration, QueueSpec, Rate, Retry};
pub(crate) use ledger::{Ledger, Order};

use crate::plan::{MILLISECOND, Plan};

/// The queue's name, and the topic that it is bound by.
pub(crate) const QUEUE: &str = "timed";
/// The pauses of its consumers' retries.
const LADDER: [Time; 2] = [100 * MILLISECOND, 700 * MILLISECOND];
pub(crate) const TICK_PERIOD: Time = 2 * SECOND;

pub(crate) fn declaration(plan: &Plan) -> Result<Declaration> {
    let mut spec = QueueSpec::default();
    spec.bindings.insert(QUEUE.parse()?);
    spec.ttl = plan.queue_ttl.map(Duration::from_micros);
    spec.priorities = plan.priorities;
    spec.rate = plan.per_second.map(|messages| Rate::new(messages, Duration::from_secs(1)));
    Ok(Declaration::new(QUEUE.parse()?, spec))
}

pub(crate) fn retry() -> Retry {
    Retry::ladder(LADDER.map(Duration::from_micros))
}
