//! What only Redis can do to a queue with lanes or a rate: lose a key, or set its clock back.

use std::time::Duration;

use anyhow::Result;
use dotroute_redis::{Bus, Message, Outgoing, Overflow, PartitionBy};
use dotroute_testkit::{eventually, in_time};

use crate::site::{JOB, JOBS, Site};

const QUEUE: &str = "dotroute:{default:0}:queue:jobs";

async fn handle_all(bus: &Bus) -> Result<()> {
    bus.queue(JOBS).handle(|_: Message| async { Ok(()) }).await?;
    Ok(in_time("all to be handled", bus.idle()).await??)
}

#[tokio::test]
#[ignore = "needs Redis: run `cargo xtask integration redis`"]
async fn a_lost_list_of_ready_messages_is_noticed_behind_a_new_one() -> Result<()> {
    let site = Site::start(&[])?;
    let bus = site.bus("liveness=2s").await?;
    bus.queue(JOBS).bind(JOB).partitions(1, PartitionBy::Key).declare().await?;
    bus.publish_all((0..100).map(|n| Outgoing::new(JOB, &n))).await;
    site.ask::<u32>(&["DEL", "dotroute:{default:0}:returned:jobs"])?;
    bus.publish(JOB, &100).await?;
    eventually("the repair", async || Ok(bus.peek(JOBS, 200).await?.len() == 101)).await
}

#[tokio::test]
#[ignore = "needs Redis: run `cargo xtask integration redis`"]
async fn the_format_outlasts_the_loss_of_meta() -> Result<()> {
    const META: &str = "dotroute:{default:0}:meta";
    let site = Site::start(&[])?;
    site.bus("").await?.queue(JOBS).priorities(2).declare().await?;
    site.ask::<u32>(&["DEL", META])?;
    site.bus("").await?;
    assert_eq!(site.ask::<String>(&["HGET", META, "format"])?, "2");
    Ok(())
}

#[tokio::test]
#[ignore = "needs Redis: run `cargo xtask integration redis`"]
async fn a_rate_forgets_its_turns_when_the_clock_steps_back() -> Result<()> {
    let site = Site::start(&[])?;
    let bus = site.bus("").await?;
    bus.queue(JOBS).bind(JOB).rate(100, Duration::from_secs(1)).declare().await?;
    let ahead = (site.ask::<(u64, u64)>(&["TIME"])?.0 + 600) * 1_000_000;
    let text = ahead.to_string();
    site.ask::<u32>(&["HSET", QUEUE, "next_turn", &text, "reserved", &text])?;
    bus.publish_all((0..20).map(|n| Outgoing::new(JOB, &n))).await;
    handle_all(&bus).await?;
    assert!(site.ask::<u64>(&["HGET", QUEUE, "reserved"])? < ahead);
    Ok(())
}

#[tokio::test]
#[ignore = "needs Redis: run `cargo xtask integration redis`"]
async fn an_urgent_message_makes_room_over_several_calls() -> Result<()> {
    let site = Site::start(&[])?;
    let bus = site.bus("").await?;
    let queue = bus.queue(JOBS).bind(JOB).priorities(3).max_bytes(1_000_000);
    queue.overflow(Overflow::DropOldest).declare().await?;
    bus.publish_all((0..30_000).map(|n| Outgoing::new(JOB, &n).priority(1))).await;
    let ready = bus.stats().await?.queues[0].ready;
    assert!(ready > 10_000, "{ready}");

    site.tell(&["CONFIG", "RESETSTAT"])?;
    bus.publish_all([Outgoing::new(JOB, &"x".repeat(999_000)).priority(2)]).await;
    let commands: String = site.ask(&["INFO", "commandstats"])?;
    let calls = commands.split("cmdstat_evalsha:calls=").nth(1).and_then(|it| it.split(',').next());
    assert!(calls.unwrap_or_default().parse::<u64>()? >= 3, "{commands}");
    assert!(bus.stats().await?.queues[0].ready < 100);
    Ok(())
}
