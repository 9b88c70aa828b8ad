//! Delays, stored retries, expiry, deduplication and recurring messages.
//!
//! No scenario depends on how soon something happens, only on that it does not happen too soon.

mod delays;
mod expiry;
mod once;
mod recurring;
mod retries;

use std::time::Duration;

pub(super) use self::{delays::*, expiry::*, once::*, recurring::*, retries::*};
use super::world::*;
use crate::{Bus, ErrorKind, Message, Result, Retry, transport::Capability};

const HOUR: Duration = Duration::from_secs(3_600);

/// A client with the queue `q` bound to `a`, if the backend keeps time. If not, this checks that all of
/// that is refused with nothing stored, and that plain publishes go on.
async fn timed_bus(world: &World) -> Result<Option<Bus>> {
    let (bus, keeps_time) = (world.bus().await?, world.has(Capability::Scheduling).await?);
    bus.queue("q").bind("a").declare().await?;
    if keeps_time {
        return Ok(Some(bus));
    }
    let (delayed, plain, mortal, unique) = futures::join!(
        bus.publish("a", &0).delay(HOUR),
        bus.publish("a", &1),
        bus.publish("a", &2).ttl(HOUR),
        bus.publish("a", &3).id("3").once(HOUR),
    );
    let stored = bus.queue("r").bind("a").retry(Retry::ladder([HOUR]));
    for refused in [
        delayed.map(drop),
        mortal.map(drop),
        unique.map(drop),
        bus.cancel("3").await.map(drop),
        bus.scheduled("q", 1).await.map(drop),
        bus.queue("q").ttl(HOUR).declare().await,
        stored.handle(|_: Message| async { Ok(()) }).await.map(drop),
    ] {
        assert!(!refusal(refused, ErrorKind::Unsupported, "delays").may_be_stored());
    }
    assert_eq!((plain?.queues(), waiting(&bus, "q").await?), (1, vec![1]));
    assert_eq!(bus.stats().await?.queues.len(), 1);
    Ok(None)
}

/// The numbers that are scheduled in a queue.
async fn scheduled(bus: &Bus, queue: &str) -> Result<Vec<u32>> {
    bus.scheduled(queue, usize::MAX).await?.iter().map(|it| it.message.decode()).collect()
}
