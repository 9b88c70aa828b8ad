//! Three replicas run one recurring message, and one at a time is killed.

use std::{collections::VecDeque, time::Duration};

use anyhow::{Context, Result};
use dotroute::Bus;
use dotroute_testkit::{eventually, in_time};
use futures::StreamExt;

use crate::{
    child::{Family, say},
    sized,
};

pub(crate) async fn play(bus: &Bus, _role: &str) -> Result<()> {
    bus.every("sweep", "* * * * * *").zone("Europe/Berlin").publish("sweep.due", &()).await?;
    say("started", 0);
    std::future::pending().await
}

pub(crate) async fn run(family: Family) -> Result<()> {
    let bus = dotroute::connect(&family.url).await?;
    let mut ticks = bus.queue("sweeps").bind("sweep.due").stream::<()>().await?;
    let mut replicas = (0..3).map(|_| family.spawn("replica")).collect::<Result<VecDeque<_>>>()?;
    let mut last = None;
    for round in 0..sized(5, 60) {
        eventually("the replicas", async || Ok(family.heard("started").len() == 3 + round)).await?;
        let tick = in_time("a tick", ticks.next()).await?.context("the ticks have ended")??;
        if let Some(last) = last.replace(tick.time()) {
            assert_eq!(tick.time(), last + Duration::from_secs(1), "{tick:?}");
        }
        assert!(tick.time() <= std::time::SystemTime::now(), "{tick:?} is early");
        tick.ack();
        tokio::time::sleep(Duration::from_millis(round as u64 * 379 % 1_000)).await;
        replicas.pop_front().context("no replica")?.kill()?;
        replicas.push_back(family.spawn("replica")?);
    }
    assert!(bus.stats().await?.queues[0].counters.duplicates > 0);
    Ok(())
}
