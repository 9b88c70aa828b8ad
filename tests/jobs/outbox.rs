//! The outbox example's store, killed after its commit, after its publish, and at random.

#[path = "../../examples/programs/outbox/store.rs"]
mod store;

use std::{future::pending, time::Duration};

use anyhow::{Context, Result};
use dotroute::Bus;
use dotroute_testkit::eventually;

use crate::{
    child::{Family, say},
    sized,
};

pub(crate) async fn play(bus: &Bus, role: &str) -> Result<()> {
    let (last_step, path) = role.split_once(' ').context("no database")?;
    let mut db = store::open(path.as_ref())?;
    let reach = async |step| {
        if step == last_step {
            say("reached", 0);
            pending().await
        }
    };
    if last_step == "none" {
        say("reached", 0);
    }
    loop {
        store::place_order(&mut db)?;
        reach("commit").await;
        let published = store::publish(&db, bus).await?;
        reach("publish").await;
        store::forget(&db, &published)?;
    }
}

pub(crate) async fn run(family: Family) -> Result<()> {
    let (bus, folder) = (dotroute::connect(&family.url).await?, tempfile::tempdir()?);
    let (path, mut rng) = (folder.path().join("shop.db"), fastrand::Rng::with_seed(7));
    bus.queue("shipping").bind("order.created").declare().await?;
    let steps = ["commit", "publish", "none", "publish", "commit"].repeat(sized(2, 20));
    for (earlier, step) in steps.into_iter().enumerate() {
        let child = family.spawn(&format!("{step} {}", path.display()))?;
        eventually("its step", async || Ok(family.heard("reached").len() > earlier)).await?;
        tokio::time::sleep(Duration::from_millis(rng.u64(..100))).await;
        child.kill()?;
    }
    let db = store::open(&path)?;
    assert!(!store::publish(&db, &bus).await?.is_empty(), "the last commit was published");

    let orders = db.query_one("SELECT count(*) FROM orders", (), |row| row.get::<_, i64>(0))?;
    let events = bus.peek("shipping", usize::MAX).await?;
    let numbers = events.iter().map(|it| it.decode()).collect::<Result<Vec<i64>, _>>()?;
    assert_eq!(numbers, Vec::from_iter(1..=orders));
    assert!(bus.stats().await?.queues[0].counters.duplicates >= 4);
    Ok(())
}
