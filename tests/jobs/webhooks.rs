//! Webhooks to a dead endpoint follow a ladder, while their consumer is restarted in order.

use std::time::Duration;

use anyhow::{Result, ensure};
use dotroute::{Bus, Failure, HandlerResult, Message, Retry};
use dotroute_testkit::eventually;
use tokio::time::sleep;

use crate::{
    child::{Family, say},
    sized,
};

const ATTEMPTS: u64 = 4;

async fn deliver(hook: Message<u64>) -> HandlerResult {
    say("tried", hook.body() * ATTEMPTS + u64::from(hook.attempt()) - 1);
    Err("connection refused".into())
}

/// A consumer that stops after a short while.
pub(crate) async fn play(bus: &Bus, _role: &str) -> Result<()> {
    let ladder = [1, 2, 3].map(|step| step * Duration::from_millis(sized(200, 2_000)));
    bus.queue("hooks").concurrency(16).retry(Retry::ladder(ladder)).handle(deliver).await?;
    sleep(Duration::from_millis(300)).await;
    ensure!(bus.shutdown(Duration::from_secs(30)).await?.is_clean());
    say("stopped", 0);
    std::future::pending().await
}

pub(crate) async fn run(family: Family) -> Result<()> {
    let (bus, total) = (dotroute::connect(&family.url).await?, sized(1_000, 10_000));
    bus.queue("hooks").bind("hook").declare().await?;
    let hooks = Vec::from_iter(0..total);
    bus.publish_all(hooks.iter().map(|it| ("hook", it)))
        .await
        .into_iter()
        .try_for_each(|it| it.map(drop))?;
    let mut restarts = 0;
    while bus.stats().await?.queues[0].dead < total {
        let consumer = family.spawn("consumer")?;
        eventually("the consumer to stop", async || Ok(family.heard("stopped").len() > restarts))
            .await?;
        consumer.kill()?;
        restarts += 1;
    }
    println!("{restarts} restarts");
    let mut tried = family.heard("tried");
    tried.sort_unstable();
    assert!(tried.into_iter().eq(0..total * ATTEMPTS), "some attempt was missed or repeated");
    let (letters, expected) =
        (bus.dead_letters("hooks").list(usize::MAX).await?, Failure::new("connection refused", 4));
    assert!(
        letters.len() as u64 == total && letters.iter().all(|letter| letter.failure == expected)
    );
    Ok(())
}
