//! Consumers whose processes are killed.

use std::{collections::BTreeMap, os::unix::process::ExitStatusExt, time::Duration};

use anyhow::Result;
use dotroute_core::{Failure, limits::MAX_DELIVERIES};
use rustix::process::Signal;

use super::{
    Stage,
    call_log::{Call, CallLog, calls},
    remote::{PREFETCH, Role},
    stage::LONG_LIVENESS,
    workload::{JOB, JOBS},
};
use crate::eventually;

/// Shorter than elsewhere, since these scenarios wait for one lapse after another.
const LIVENESS: Duration = Duration::from_secs(1);

/// Checks that the calls handled `0..count`, and that each repeat was a later delivery.
fn assert_all_handled(calls: &[Call], count: u32) {
    let mut latest = BTreeMap::new();
    for call in calls {
        let before = latest.insert(call.number, call.deliveries).unwrap_or(0);
        assert!(call.deliveries > before, "{call:?} is not marked as a repeat in {calls:?}");
    }
    assert_eq!(Vec::from_iter(latest.into_keys()), Vec::from_iter(0..count));
}

/// Five times over, a consumer is killed while it holds ten messages, and another is started. That
/// one handles them once, marked as redelivered, and nothing of the dead stays behind.
pub async fn killed_consumers_leave_nothing_behind(stage: &mut Stage) -> Result<()> {
    stage.declare_jobs().await?;
    for first in (0..5).map(|round| round * PREFETCH) {
        let round = first..first + PREFETCH;
        stage.publish(round.clone()).await?;
        let victim = stage.remote(LIVENESS, Role::HangsAt(0))?;
        victim.call_log.reach(1).await?;
        stage.until(JOBS, "all to be held", |queue| queue.ready == 0).await?;
        victim.kill()?;

        let (successor, call_log) = (stage.client(LONG_LIVENESS).await?, CallLog::open());
        call_log.follow(successor.bus.queue(JOBS)).await?;
        stage.drained(JOBS, round.end.into()).await?;
        let handled = call_log.calls();
        assert!(handled.iter().map(|call| call.number).eq(round), "{handled:?}");
        assert!(handled.iter().all(|call| call.deliveries > 1), "{handled:?}");
        assert!(successor.bus.shutdown(Duration::from_secs(30)).await?.is_clean());
    }
    let queue = stage.queue(JOBS).await?;
    assert_eq!((queue.consumers.len(), queue.dead), (0, 0), "{queue:?}");
    Ok(())
}

/// The owner of a private queue is killed. The queue goes, with its messages and its binding.
pub async fn a_private_queue_goes_with_its_killed_owner(stage: &mut Stage) -> Result<()> {
    let operator = &stage.operator;
    let owner = stage.remote(2 * LIVENESS, Role::Subscriber)?;
    eventually("the private queue", async || Ok(operator.route(JOB).await?.len() == 1)).await?;
    stage.publish(0..2 * PREFETCH).await?;
    owner.call_log.reach(1).await?;
    assert_eq!(owner.kill()?, calls(0..1, 1));

    eventually("the queue to go", async || Ok(operator.stats().await?.queues.is_empty())).await?;
    assert_eq!(operator.route(JOB).await?, []);
    assert_eq!(operator.publish(JOB, &0).await?.queues(), 0);
    Ok(())
}

/// Three times over, the active consumer of a single-active queue is killed with messages prefetched,
/// while the next stands by. Each goes on exactly where the last one stopped.
pub async fn single_active_order_survives_kills(stage: &mut Stage) -> Result<()> {
    const SHARE: u32 = 50;
    stage.operator.queue(JOBS).bind(JOB).single_active(true).declare().await?;
    stage.publish(0..4 * SHARE).await?;

    let mut handled = Vec::new();
    let mut active = stage.remote(2 * LIVENESS, Role::HangsAt(SHARE))?;
    for stop in [SHARE, 2 * SHARE, 3 * SHARE] {
        let first = stop - SHARE;
        stage
            .until(JOBS, "a share to be done", |queue| queue.counters.acked == u64::from(stop))
            .await?;
        active.call_log.reach(SHARE as usize + 1).await?;
        let standby = stage.remote(2 * LIVENESS, Role::HangsAt(stop + SHARE))?;
        stage.until(JOBS, "the next to stand by", |queue| queue.consumers.len() == 2).await?;
        assert_eq!(standby.call_log.calls(), []);

        let share = std::mem::replace(&mut active, standby).kill()?;
        assert!(share.iter().map(|call| call.number).eq(first..=stop), "{share:?}");
        handled.extend(share);
    }
    stage.drained(JOBS, (4 * SHARE).into()).await?;
    let share = active.kill()?;
    assert!(share.iter().map(|call| call.number).eq(3 * SHARE..4 * SHARE), "{share:?}");
    assert_all_handled(&[handled, share].concat(), 4 * SHARE);
    Ok(())
}

/// One message among a hundred kills each process that handles it. It alone becomes a dead letter.
pub async fn a_message_that_kills_consumers_is_dead_lettered_alone(
    stage: &mut Stage,
) -> Result<()> {
    const POISON: u32 = 42;
    stage.declare_jobs().await?;
    stage.publish(0..100).await?;

    let (mut handled, mut deaths) = (Vec::new(), 0);
    while stage.queue(JOBS).await?.depth() > 0 {
        assert!(deaths <= MAX_DELIVERIES, "{deaths} consumers have died");
        let mut consumer = stage.remote(LIVENESS / 2, Role::DiesAt(POISON))?;
        eventually("the consumer to die or to finish", async || {
            Ok(consumer.process.ended()?.is_some() || stage.queue(JOBS).await?.depth() == 0)
        })
        .await?;
        if let Some(status) = consumer.process.ended()? {
            assert_eq!(status.signal(), Some(Signal::KILL.as_raw()), "the consumer: {status}");
            deaths += 1;
        }
        handled.extend(consumer.kill()?);
    }

    // On a loaded machine a consumer can lapse before it reaches the message, and use up a delivery.
    assert!((MAX_DELIVERIES - 5..=MAX_DELIVERIES).contains(&deaths), "{deaths} consumers died");
    assert_all_handled(&handled, 100);
    let letters = stage.operator.dead_letters(JOBS).list(100).await?;
    let [letter] = &letters[..] else { anyhow::bail!("the dead letters are {letters:?}") };
    assert_eq!((letter.message.decode()?, &letter.failure), (POISON, &Failure::abandoned()));
    let queue = stage.queue(JOBS).await?;
    assert!(queue.counters.acked == 99 && queue.adds_up(), "{queue:?}");
    Ok(())
}
