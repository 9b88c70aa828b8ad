//! Recurring messages, with ticks that need no cron expression.

use super::*;
use crate::{Outgoing, bus::Recurring, transport::Timestamp};

async fn every(bus: &Bus, period: Duration) -> Result<Recurring> {
    let period = period.as_micros() as u64;
    let ticks = move |after: Timestamp| Some(((u64::from(after) / period + 1) * period).into());
    bus.recur("job", Box::new(ticks), Outgoing::new("a", &0)).await
}

pub(crate) async fn each_tick_is_stored_once_while_replicas_come_and_go(
    world: &World,
) -> Result<()> {
    const PERIOD: Duration = millis(100);
    let Some(bus) = timed_bus(world).await? else { return Ok(()) };
    let ticks = Seen::new();
    let note = async |ticks: Seen<_>, tick: Message<u32>| {
        ticks.push(tick.timestamp());
        Ok::<_, String>(())
    };
    bus.queue("q").handle_with(ticks.clone(), note).await?;
    let mut replicas = std::collections::VecDeque::new();
    for round in 0..5 {
        let replica = world.bus().await?;
        every(&replica, PERIOD).await?;
        replicas.push_back(replica);
        ticks.at_least(2 * round).await;
        if let Some(oldest) = (replicas.len() > 2).then(|| replicas.pop_front()).flatten() {
            oldest.shutdown(Duration::ZERO).await?;
        }
    }
    let mut ticks = ticks.at_least(10).await;
    ticks.sort_unstable();
    assert!(ticks[..8].windows(2).all(|pair| pair[1].since(pair[0]) == PERIOD), "{ticks:?}");
    Ok(())
}

pub(crate) async fn another_schedule_replaces_the_pending_tick(world: &World) -> Result<()> {
    let Some(bus) = timed_bus(world).await? else { return Ok(()) };
    let pending = async || -> Result<Vec<String>> {
        Ok(bus.scheduled("q", 9).await?.iter().map(|it| it.message.id().to_string()).collect())
    };
    let start = async |time: Timestamp| {
        bus.recur("job", Box::new(move |_| Some(time)), Outgoing::new("a", &0))
            .await
            .map(|it| it.stop())
    };
    let id = |time: Timestamp| format!("job@{}", humantime::format_rfc3339_millis(time.into()));
    let [first, second] = [HOUR, 2 * HOUR].map(|delay| Timestamp::now().plus(delay));
    start(first).await?;
    start(first).await?;
    assert_eq!(
        (pending().await?, queue_stats(&bus, "q").await?.counters.purged),
        (vec![id(first)], 0)
    );
    start(second).await?;
    assert_eq!(pending().await?, [id(second)]);
    assert_eq!((bus.cancel("job").await?, pending().await?), (1, vec![]));
    Ok(())
}

pub(crate) async fn a_tick_reaches_a_queue_that_was_bound_meanwhile(world: &World) -> Result<()> {
    let Some(bus) = timed_bus(world).await? else { return Ok(()) };
    let due = Timestamp::now().plus(millis(1_500));
    let one_tick = Box::new(move |after| (after < due).then_some(due));
    bus.recur("job", one_tick, Outgoing::new("a", &0)).await?;
    let late = record(bus.queue("late").bind("a")).await?;
    assert_eq!((late.at_least(1).await, waiting(&bus, "q").await?), (vec![0], vec![0]));
    Ok(())
}
