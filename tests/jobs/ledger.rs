//! Three processes keep 1,000 accounts in order, while they join, leave, are killed and are evicted.

use std::{
    collections::{BTreeMap, BTreeSet},
    future::pending,
    time::{Duration, UNIX_EPOCH},
};

use anyhow::{Context, Result};
use dotroute::{Bus, HandlerResult, Message, Outgoing, PartitionBy};
use dotroute_testkit::eventually;
use futures::StreamExt;
use tokio::time::sleep;

use crate::{
    child::{Family, say},
    sized,
};

const ACCOUNTS: u64 = 1_000;

fn micros() -> u64 {
    UNIX_EPOCH.elapsed().unwrap().as_micros() as u64
}

/// One call of a handler that returned.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Handling {
    began: u64,
    ended: u64,
    entry: u64,
    by: u64,
    deliveries: u64,
}

async fn book(by: u64, entry: Message<u64>) -> HandlerResult {
    let began = micros();
    sleep(Duration::from_millis(2)).await;
    say(&format!("booked,{began},{},{by},{}", micros(), entry.deliveries()), *entry.body());
    Ok(())
}

fn handlings(family: &Family) -> Vec<Handling> {
    let read = |(word, entry): (String, u64)| {
        let numbers =
            Vec::from_iter(word.strip_prefix("booked,")?.split(',').map(|it| it.parse().unwrap()));
        Some(Handling {
            began: numbers[0],
            ended: numbers[1],
            by: numbers[2],
            deliveries: numbers[3],
            entry,
        })
    };
    family.all_heard().into_iter().filter_map(read).collect()
}

/// A consumer, which leaves in order when it is told to.
pub(crate) async fn play(bus: &Bus, role: &str) -> Result<()> {
    let mut orders = bus.subscribe(format!("leave.{role}")).stream::<()>().await?;
    let ledger = bus.queue("ledger").consumer_name(role).concurrency(16);
    let subscription = ledger.handle_with(role.parse()?, book).await?;
    tokio::select! {
        _ = orders.next() => subscription.unsubscribe().await?,
        _ = subscription.finished() => {}
    }
    say(if subscription.finished().await.is_ok() { "left" } else { "evicted" }, micros());
    pending().await
}

pub(crate) async fn run(family: Family) -> Result<()> {
    let (bus, round) = (dotroute::connect(&family.url).await?, sized(3, 20) * ACCOUNTS);
    bus.queue("ledger").bind("entry").partitions(64, PartitionBy::Key).declare().await?;
    let stats = async || bus.stats().await?.queue("ledger").cloned().context("the queue is gone");
    let has = async |count| {
        eventually("the consumers", async || Ok(stats().await?.consumers.len() == count)).await
    };
    let drained =
        async || eventually("the queue to drain", async || Ok(stats().await?.depth() == 0)).await;
    let publish = async |number: u64| {
        let entry = |entry: u64| {
            Outgoing::new("entry", &entry).key(format!("account-{}", entry % ACCOUNTS))
        };
        let answers = bus.publish_all((number * round..(number + 1) * round).map(entry)).await;
        answers.into_iter().try_for_each(|answer| answer.map(drop))
    };

    let mut children = BTreeMap::new();
    for number in 0..3_u64 {
        children.insert(number, family.spawn(&number.to_string())?);
    }
    has(3).await?;
    publish(0).await?;
    drained().await?;

    let (mut cut_off, mut left) = (BTreeSet::new(), Vec::new());
    for victim in 0..6_u64 {
        publish(victim + 1).await?;
        match victim % 3 {
            0 => {
                let (consumers, name) = (stats().await?.consumers, victim.to_string());
                let own = consumers
                    .into_iter()
                    .find(|it| it.name == name)
                    .context("it is gone")?
                    .partitions;
                bus.publish(format!("leave.{victim}"), &()).await?;
                eventually("it to leave", async || Ok(family.heard("left").len() > left.len()))
                    .await?;
                left.push((victim, own));
                // So that its partitions have something to be seen by.
                publish_probes(&bus, left.len() as u64).await?;
            }
            1 => drop(cut_off.insert(victim)),
            _ => {
                cut_off.insert(victim);
                bus.evict("ledger", victim.to_string()).await?;
                eventually("it to hear", async || {
                    Ok(family.heard("evicted").len() as u64 > victim / 3)
                })
                .await?;
            }
        }
        children.remove(&victim).context("no such child")?.kill()?;
        children.insert(victim + 3, family.spawn(&(victim + 3).to_string())?);
        let is_replaced = async || {
            Ok(stats().await?.consumers.iter().any(|it| it.name == (victim + 3).to_string()))
        };
        eventually("its successor", is_replaced).await?;
        has(3).await?;
    }
    drained().await?;
    children.into_values().try_for_each(|child| child.kill())?;

    let mut all = handlings(&family);
    all.sort();
    let share =
        |by| all.iter().filter(|it| it.entry < round && it.by == by).count() as f64 / round as f64;
    let shares = [0, 1, 2].map(share);
    assert!(shares.iter().all(|share| (0.25..=0.4).contains(share)), "{shares:?}");
    let (mut next, mut last) = (BTreeMap::new(), BTreeMap::<u64, &Handling>::new());
    for handling in all.iter().filter(|it| it.entry < PROBES) {
        let account = handling.entry % ACCOUNTS;
        let next = next.entry(account).or_insert(account);
        assert!(
            handling.entry == *next || (handling.entry < *next && handling.deliveries > 1),
            "{handling:?} came for {next}"
        );
        *next = (*next).max(handling.entry + ACCOUNTS);
        if let Some(before) = last.insert(account, handling) {
            let is_excused =
                cut_off.contains(&before.by.min(handling.by)) && before.by != handling.by;
            assert!(
                before.ended <= handling.began || is_excused,
                "{before:?} overlaps {handling:?}"
            );
        }
    }
    assert!(
        next.len() as u64 == ACCOUNTS
            && next.iter().all(|(account, next)| *next == 7 * round + account)
    );
    let moves = Vec::from_iter(left.iter().map(|(victim, own)| time_to_move(&all, *victim, own)));
    println!(
        "shares {shares:.2?}, {} repeats, moved within {moves:?}",
        all.iter().filter(|it| it.deliveries > 1).count()
    );
    Ok(())
}

/// The numbers from here on are no entries.
const PROBES: u64 = 1_000 * 1_000 * ACCOUNTS;

async fn publish_probes(bus: &Bus, round: u64) -> Result<()> {
    let probe = |account| {
        Outgoing::new("entry", &(round * PROBES + account)).key(format!("account-{account}"))
    };
    Ok(bus
        .publish_all((0..ACCOUNTS).map(probe))
        .await
        .into_iter()
        .try_for_each(|it| it.map(drop))?)
}

/// From a consumer's last return until others had begun on each of its partitions.
fn time_to_move(all: &[Handling], leaver: u64, partitions: &[u32]) -> Duration {
    let partition =
        |it: &Handling| crc32fast::hash(format!("account-{}", it.entry % ACCOUNTS).as_bytes()) % 64;
    let last_return = all.iter().filter(|it| it.by == leaver).map(|it| it.ended).max().unwrap();
    let later = &all[all.partition_point(|it| it.began <= last_return)..];
    let begun =
        partitions.iter().map(|&own| later.iter().find(|it| partition(it) == own).unwrap().began);
    Duration::from_micros(begun.max().unwrap() - last_return)
}
