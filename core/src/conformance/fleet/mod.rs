//! Partitions, priorities, rates, pausing, evicting, suspects and payloads that only some can decode.

mod control;
mod partitions;
mod priorities;
mod suspects;
mod undecodable;

use std::time::Duration;

pub(super) use self::{control::*, partitions::*, priorities::*, suspects::*, undecodable::*};
use super::world::*;
use crate::{
    Bus, ErrorKind, Message, Outgoing, PartitionBy, Result, Retry,
    transport::{Capability, ConsumerSpec, Window},
};

const HOUR: Duration = Duration::from_secs(3_600);

/// A client with the queue `q` bound to `a`, if the backend has this capability. If not, this checks that
/// what needs it is refused with nothing stored.
pub(super) async fn bus_with(world: &World, capability: Capability) -> Result<Option<Bus>> {
    let (bus, is_capable) = (world.bus().await?, world.has(capability).await?);
    bus.queue("q").bind("a").declare().await?;
    if is_capable {
        return Ok(Some(bus));
    }
    let queue = || bus.queue("r").bind("a");
    let refused = match capability {
        Capability::Lanes => vec![
            bus.publish("a", &0).key("k").await.map(drop),
            bus.publish("a", &0).priority(1).await.map(drop),
            queue().partitions(2, PartitionBy::Key).declare().await,
            queue().priorities(2).declare().await,
        ],
        Capability::FlowControl => vec![
            queue().rate(1, HOUR).declare().await,
            bus.pause("q").await.map(drop),
            bus.evict("q", "anyone").await.map(drop),
        ],
        Capability::Scheduling => vec![record(queue().defer_undecodable(HOUR)).await.map(drop)],
        _ => Vec::new(),
    };
    for result in refused {
        refusal(result, ErrorKind::Unsupported, "does not support");
    }
    let stats = bus.stats().await?;
    assert_eq!((stats.queues.len(), stats.queues[0].counters.enqueued), (1, 0));
    Ok(None)
}

/// Publishes each number to `a`, in order, as `describe` has it.
async fn publish_as(
    bus: &Bus,
    numbers: impl IntoIterator<Item = u32>,
    describe: impl Fn(Outgoing, u32) -> Outgoing,
) -> Result<()> {
    let messages = Vec::from_iter(
        numbers.into_iter().map(|number| describe(Outgoing::new("a", &number), number)),
    );
    bus.publish_all(messages).await.into_iter().try_for_each(|answer| answer.map(drop))
}

fn after_an_hour() -> Retry {
    Retry::attempts(2).backoff(HOUR, HOUR)
}
