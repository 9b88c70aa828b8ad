//! Messages are scheduled and a third of them cancelled, while publishers and consumers are killed.

use std::{
    collections::BTreeSet,
    future::pending,
    time::{Duration, SystemTime},
};

use anyhow::{Context, Result};
use dotroute::{Bus, Message, Outgoing};
use dotroute_testkit::eventually;
use futures::future::try_join_all;
use tokio::time::{MissedTickBehavior, interval, sleep};

use crate::{
    child::{Family, say},
    sized,
};

const CHUNK: u64 = 250;
/// At full size that makes 100,000 a minute.
const CHUNK_PERIOD: Duration = Duration::from_millis(150);

fn total() -> u64 {
    sized(5_000, 100_000)
}

pub(crate) async fn play(bus: &Bus, role: &str) -> Result<()> {
    match role.split_once(' ') {
        Some((published, finished)) => publish(bus, published.parse()?, finished.parse()?).await?,
        None => drop(bus.queue("reminders").concurrency(4).handle(remind).await?),
    }
    pending().await
}

async fn remind(message: Message<(u64, SystemTime)>) -> dotroute::HandlerResult {
    let &(number, due) = message.body();
    say(if SystemTime::now() < due { "early" } else { "handled" }, number);
    Ok(())
}

/// Goes on where its predecessor was killed. What that had sent of a chunk is skipped by `once`.
async fn publish(bus: &Bus, published: u64, finished: u64) -> Result<()> {
    let mut pace = interval(CHUNK_PERIOD);
    pace.set_missed_tick_behavior(MissedTickBehavior::Burst);
    for first in (finished..total()).step_by(CHUNK as usize) {
        pace.tick().await;
        let reminder = |number: u64| {
            let due = SystemTime::now()
                + Duration::from_millis(fastrand::u64(2_000..sized(3_000, 10_000)));
            Outgoing::new("remind", &(number, due))
                .id(number.to_string())
                .at(due)
                .once(Duration::from_hours(1))
        };
        if first >= published {
            bus.publish_all((first..first + CHUNK).map(reminder))
                .await
                .into_iter()
                .try_for_each(|it| it.map(drop))?;
            say("published", first + CHUNK);
        }
        let cancel = async |number: u64| {
            if bus.cancel(number.to_string()).await? > 0 {
                say("cancelled", number);
            }
            anyhow::Ok(())
        };
        try_join_all((first..first + CHUNK).filter(|number| number % 3 == 0).map(cancel)).await?;
        say("finished", first + CHUNK);
    }
    Ok(())
}

pub(crate) async fn run(family: Family) -> Result<()> {
    let (bus, mut rng) = (dotroute::connect(&family.url).await?, fastrand::Rng::with_seed(7));
    bus.queue("reminders").bind("remind").declare().await?;
    let reached = |word| family.heard(word).last().copied().unwrap_or(0);
    let start = |place: usize| match place {
        0 => family.spawn(&format!("{} {}", reached("published"), reached("finished"))),
        _ => family.spawn("consumer"),
    };
    let mut children = (0..3).map(start).collect::<Result<Vec<_>>>()?;
    let mut kills = 0;
    while reached("finished") < total() || family.heard("handled").len() < total() as usize / 2 {
        sleep(Duration::from_millis(rng.u64(200..1_500))).await;
        let place = rng.usize(..children.len());
        children.remove(place).kill()?;
        children.insert(place, start(place)?);
        kills += 1;
    }
    let stats =
        async || bus.stats().await?.queue("reminders").cloned().context("the queue is gone");
    eventually("the queue to drain", async || Ok(stats().await?.bytes == 0)).await?;
    children.into_iter().try_for_each(|child| child.kill())?;

    let [handled, cancelled] =
        ["handled", "cancelled"].map(|word| BTreeSet::from_iter(family.heard(word)));
    let (queue, count) = (stats().await?, handled.len() as u64);
    println!("{kills} kills, {count} handled, {} cancelled", queue.counters.purged);
    assert_eq!(family.heard("early"), [0; 0]);
    assert_eq!(handled.intersection(&cancelled).next(), None);
    assert_eq!((0..total()).find(|number| number % 3 > 0 && !handled.contains(number)), None);
    assert!(cancelled.len() as u64 > total() / 6, "only {} were cancelled", cancelled.len());
    let counters = queue.counters;
    assert_eq!(
        (counters.enqueued, counters.acked, counters.purged),
        (total(), count, total() - count)
    );
    assert!(queue.adds_up(), "{queue:?}");
    Ok(())
}
