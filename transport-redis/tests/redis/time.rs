//! What only Redis can do to a schedule: restart with it, lose a key, or have nobody look after it.

use std::time::Duration;

use anyhow::Result;
use dotroute_redis::{Message, Outgoing, Retry, limits};
use dotroute_testkit::{eventually, in_time};
use futures::StreamExt;

use crate::site::{JOB, JOBS, Site};

const HOUR: Duration = Duration::from_hours(1);
const SCHEDULE: &str = "dotroute:{default:0}:schedule:jobs";
const IDS: &str = "dotroute:{default:0}:ids:jobs";

#[tokio::test]
#[ignore = "needs Redis: run `cargo xtask integration redis`"]
async fn all_that_is_about_time_is_saved_and_goes_with_its_queue() -> Result<()> {
    let site = Site::start(&["--enable-debug-command", "local"])?;
    let bus = site.bus("").await?;
    let failing = bus.queue(JOBS).bind(JOB).retry(Retry::ladder([HOUR]));
    let subscription = failing.handle(|_: Message| async { Err("down".into()) }).await?;
    bus.publish(JOB, &0).id("0").once(HOUR).await?;
    bus.idle().await?;
    subscription.unsubscribe().await?;
    subscription.finished().await?;
    bus.publish(JOB, &1).delay(2 * HOUR).await?;
    bus.publish(JOB, &2).ttl(HOUR).await?;
    site.tell(&["DEBUG", "RELOAD"])?;

    let failures = bus.scheduled(JOBS, 9).await?.into_iter().map(|it| Some(it.failure?.reason));
    assert_eq!(Vec::from_iter(failures), [Some("down".to_owned()), None]);
    assert_eq!(bus.publish(JOB, &0).id("0").once(HOUR).await?.duplicates(), 1);
    assert_eq!(bus.delete(JOBS).await?, 3);
    for pattern in ["*:jobs", "*:timers", "*:scheduling"] {
        assert_eq!(site.ask::<Vec<String>>(&["KEYS", pattern])?, [""; 0]);
    }
    Ok(())
}

#[tokio::test]
#[ignore = "needs Redis: run `cargo xtask integration redis`"]
async fn heartbeats_look_after_a_queue_that_nobody_consumes() -> Result<()> {
    let site = Site::start(&[])?;
    let bus = site.bus("").await?;
    bus.queue(JOBS).bind(JOB).declare().await?;
    let brief = Duration::from_millis(100);
    let once =
        |id: u32| Outgoing::new(JOB, &0).id(id.to_string()).delay(brief).ttl(brief).once(brief);
    bus.publish_all((0..2_000).map(once)).await;
    let is_done = async || {
        let dead: u32 = site.ask(&["XLEN", "dotroute:{default:0}:dead:jobs"])?;
        Ok(dead == 2_000
            && site.ask::<u32>(&["EXISTS", SCHEDULE, IDS, "dotroute:{default:0}:timers"])? == 0)
    };
    eventually("all to fall due, expire and be forgotten", is_done).await
}

#[tokio::test]
#[ignore = "needs Redis: run `cargo xtask integration redis`"]
async fn another_consumer_keeps_the_time_when_the_first_is_cut_off() -> Result<()> {
    let site = Site::start(&[])?;
    let (first, proxy) = site.proxied("liveness=10m").await?;
    let first = dotroute_redis::Bus::new(first);
    first.queue(JOBS).bind(JOB).handle(|_: Message| async { Ok(()) }).await?;
    first.publish(JOB, &7).delay(Duration::from_secs(1)).await?;
    let timekeeper = ["HEXISTS", "dotroute:{default:0}:queue:jobs", "timekeeper"];
    eventually("a timekeeper", async || site.ask(&timekeeper)).await?;
    proxy.refuse();
    let mut stream = site.bus("").await?.queue(JOBS).stream::<u32>().await?;
    assert_eq!(*in_time("the message", stream.next()).await?.unwrap()?.body(), 7);
    Ok(())
}

#[tokio::test]
#[ignore = "needs Redis: run `cargo xtask integration redis`"]
async fn a_schedule_that_was_evicted_is_counted_as_dropped() -> Result<()> {
    let site = Site::start(&[])?;
    let bus = site.bus("").await?;
    bus.queue(JOBS).bind(JOB).declare().await?;
    bus.publish(JOB, &0).delay(HOUR).await?;
    site.tell(&["DEL", SCHEDULE])?;
    let is_counted = async || {
        let queue = bus.stats().await?.queues.remove(0);
        assert!(queue.adds_up(), "{queue:?}");
        Ok((queue.scheduled, queue.bytes, queue.counters.dropped) == (0, 0, 1))
    };
    eventually("the loss to be counted", is_counted).await
}

#[tokio::test]
#[ignore = "needs Redis: run `cargo xtask integration redis`"]
async fn remembered_ids_are_bounded_and_forgetting_one_is_counted() -> Result<()> {
    let site = Site::start(&[])?;
    let bus = site.bus("").await?;
    bus.queue(JOBS).bind(JOB).capacity(9).declare().await?;
    bus.publish(JOB, &0).id("first").once(3 * HOUR).await?;
    bus.publish(JOB, &0).id("short").once(HOUR).await?;
    let fill = "for id = 3, ARGV[1] do redis.call('ZADD', KEYS[1], 9e15, id) end";
    site.tell(&["EVAL", fill, "1", IDS, &limits::LEAST_REMEMBERED_IDS.to_string()])?;
    bus.publish(JOB, &1).id("last").once(2 * HOUR).await?;
    assert_eq!(bus.stats().await?.queues[0].counters.ids_forgotten, 1);
    assert_eq!(bus.publish(JOB, &0).id("short").once(HOUR).await?.duplicates(), 1);
    assert_eq!(bus.publish(JOB, &0).id("first").once(HOUR).await?.duplicates(), 0);
    Ok(())
}

#[tokio::test]
#[ignore = "needs Redis: run `cargo xtask integration redis`"]
async fn a_consumer_keeps_the_time_anew_for_each_delay() -> Result<()> {
    let site = Site::start(&[])?;
    let bus = site.bus("").await?;
    let mut jobs = bus.queue(JOBS).bind(JOB).prefetch(9).stream::<u32>().await?;
    let timekeeper =
        || site.ask::<String>(&["HGET", "dotroute:{default:0}:queue:jobs", "timekeeper"]);
    bus.publish(JOB, &0).delay(Duration::from_millis(50)).await?;
    in_time("the message", jobs.next()).await?.transpose()?.into_iter().for_each(|job| job.ack());
    bus.idle().await?;
    assert_eq!(timekeeper()?, "");
    bus.publish(JOB, &1).delay(HOUR).await?;
    eventually("a timekeeper", async || Ok(!timekeeper()?.is_empty())).await
}
