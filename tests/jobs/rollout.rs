//! A new type of payload rolls out while replicas that cannot read it still share the queue.

use std::{future::pending, time::Duration};

use anyhow::Result;
use dotroute::{Bus, FromPayload, Message};
use dotroute_testkit::eventually;
use serde::{Deserialize, Serialize};

use crate::{
    child::{Family, say},
    sized,
};

#[derive(Deserialize)]
enum Old {
    Created(u64),
}

#[derive(Serialize, Deserialize)]
enum New {
    Created(u64),
    Refunded(u64),
}

async fn consume<T: FromPayload + Send + 'static>(bus: &Bus, number: fn(T) -> u64) -> Result<()> {
    let queue = bus.queue("orders").defer_undecodable(Duration::from_secs(60));
    let note = move |order: Message<T>| async move {
        say("handled", number(order.into_body()));
        Ok(())
    };
    queue.handle(note).await?;
    pending().await
}

pub(crate) async fn play(bus: &Bus, role: &str) -> Result<()> {
    match role {
        "old" => consume(bus, |Old::Created(number)| number).await,
        _ => consume(bus, |(New::Created(number) | New::Refunded(number))| number).await,
    }
}

pub(crate) async fn run(family: Family) -> Result<()> {
    let (bus, total) = (dotroute::connect(&family.url).await?, sized(600, 6_000));
    bus.queue("orders").bind("order").declare().await?;
    let stats = async || anyhow::Ok(bus.stats().await?.queues.remove(0));
    let mut replicas = vec![family.spawn("old")?, family.spawn("old")?];
    let orders = Vec::from_iter(
        (0..total).map(|it| if it % 2 == 0 { New::Created(it) } else { New::Refunded(it) }),
    );
    bus.publish_all(orders.iter().map(|it| ("order", it)))
        .await
        .into_iter()
        .try_for_each(|it| it.map(drop))?;
    eventually("the old type to be handled", async || {
        Ok(stats().await?.counters.acked == total / 2)
    })
    .await?;

    replicas.push(family.spawn("new")?);
    eventually("the new type too", async || Ok(stats().await?.counters.acked == total)).await?;
    replicas.into_iter().try_for_each(|replica| replica.kill())?;
    let mut handled = family.heard("handled");
    handled.sort_unstable();
    assert!(handled.into_iter().eq(0..total));
    assert_eq!(stats().await?.counters.dead_lettered, 0);
    Ok(())
}
