//! The directory follows the backlog.

use anyhow::Result;
use dotroute_testkit::eventually;

use crate::site::{JOBS, MIB, Site, close, drain};

#[tokio::test(flavor = "multi_thread")]
async fn a_payload_is_stored_once_and_its_room_is_given_back() -> Result<()> {
    let site = Site::new()?;
    let bus = site.open_jobs("sync=normal").await?;
    for copy in 1..10 {
        bus.queue(format!("copy-{copy}")).bind(JOBS).declare().await?;
    }
    for _ in 0..200 {
        bus.publish(JOBS, vec![7; MIB as usize / 8]).await?;
    }
    close(bus).await?;
    assert!((25 * MIB..32 * MIB).contains(&site.bytes()?), "{}", site.bytes()?);

    let bus = site.open("sync=normal").await?;
    for copy in 1..10 {
        bus.purge(format!("copy-{copy}")).await?;
    }
    assert_eq!(drain(&bus).await?, 200);
    eventually("it to shrink", async || Ok(site.bytes()? < 7 * MIB)).await?;
    let reported =
        async || Ok(bus.stats().await?.store.unwrap().bytes.abs_diff(site.bytes()?) < MIB);
    eventually("the stats to say so", reported).await
}

#[tokio::test(flavor = "multi_thread")]
async fn one_old_message_pins_nothing_else() -> Result<()> {
    let site = Site::new()?;
    let bus = site.open_jobs("sync=normal").await?;
    bus.queue("rare").bind("rare").declare().await?;
    for _ in 0..20 {
        let topics = [JOBS; 31].into_iter().chain(["rare"]);
        bus.publish_all(topics.map(|topic| (topic, vec![7; 32 * 1024]))).await;
        drain(&bus).await?;
    }
    assert_eq!(bus.stats().await?.queue("rare").unwrap().ready, 20);
    close(bus).await?;
    assert!(site.bytes()? < 8 * MIB, "{}", site.bytes()?);
    Ok(())
}
