//! A hub, two publishers and three competing consumers, each in a process of its own.

use std::{
    collections::{BTreeMap, BTreeSet},
    future::pending,
    time::Duration,
};

use anyhow::{Result, bail};
use dotroute_testkit::{Proxy, eventually};
use dotroute_zmq::{Bus, Hub, Message};
use futures::{StreamExt, future::try_join_all};
use tokio::time::sleep;

use crate::{
    ANY_PORT,
    child::{self, Child},
    connect, location,
};

const TEST: &str = "processes::confirmed_messages_are_handled_and_clients_outlive_the_hub";

async fn play(role: &str) -> Result<()> {
    match role.split(' ').collect::<Vec<_>>()[..] {
        ["hub", address] => {
            let hub = Hub::builder().listen(address).start().await?;
            println!("listening at {}", hub.url());
            pending().await
        }
        ["consumer", url] => {
            let handle = |job: Message<String>| async move {
                println!("handled {} {}", job.body(), job.deliveries());
                Ok(())
            };
            client(url).await?.queue("jobs").bind("job").prefetch(4).handle(handle).await?;
            println!("consuming");
            pending().await
        }
        ["publisher", url, name] => {
            let bus = &client(url).await?;
            for first in (0..).step_by(10) {
                let publish = async |number| {
                    let job = format!("{name}{number}");
                    bus.publish("job", &job).mandatory().await?;
                    println!("confirmed {job}");
                    anyhow::Ok(())
                };
                try_join_all((first..first + 10).map(publish)).await?;
                sleep(Duration::from_millis(5)).await;
            }
            Ok(())
        }
        _ => bail!("there is no role {role:?}"),
    }
}

async fn client(url: &str) -> Result<Bus> {
    let bus = connect(url).await?;
    tokio::spawn(bus.events().for_each(async |event| println!("event {event:?}")));
    Ok(bus)
}

fn said(children: &[Child], word: &str) -> Vec<String> {
    let lines = children.iter().flat_map(Child::lines);
    lines.filter_map(|line| Some(line.strip_prefix(word)?.trim().to_owned())).collect()
}

/// Each handled job, with the delivery counts that it was handled under.
fn handled(consumers: &[Child]) -> BTreeMap<String, Vec<String>> {
    let mut jobs = BTreeMap::<_, Vec<_>>::new();
    for (job, count) in said(consumers, "handled").iter().filter_map(|line| line.split_once(' ')) {
        jobs.entry(job.to_owned()).or_default().push(count.to_owned());
    }
    jobs
}

async fn each_says_more(children: &[Child], word: &str, more: usize) -> Result<()> {
    for child in children.chunks(1) {
        let goal = said(child, word).len() + more;
        eventually(word, async || Ok(said(child, word).len() >= goal)).await?;
    }
    Ok(())
}

async fn all_are_handled(jobs: &[String], consumers: &[Child]) -> Result<()> {
    assert!(jobs.len() >= 100);
    eventually("every confirmed job to be handled", async || {
        let handled = handled(consumers);
        Ok(jobs.iter().all(|job| handled.contains_key(job)))
    })
    .await
}

#[tokio::test]
#[ignore = "waits out real timeouts"]
async fn confirmed_messages_are_handled_and_clients_outlive_the_hub() -> Result<()> {
    if let Some(role) = child::role() {
        return play(&role).await;
    }
    let mut hub = Child::playing(TEST, &format!("hub {ANY_PORT}"))?;
    let hub_url = hub.says("listening at ").await?;
    let proxy = Proxy::start(location(&hub_url).parse()?).await?;
    let url = format!("zmq://{}?liveness=4s", proxy.address());
    let mut consumers = Vec::new();
    for name in ["doomed", "second", "third"] {
        let consumer = Child::playing(TEST, &format!("consumer {url}&client={name}"))?;
        consumer.says("consuming").await?;
        consumers.push(consumer);
    }
    let publisher = |name| Child::playing(TEST, &format!("publisher {url} {name}"));
    let publishers = [publisher("a")?, publisher("b")?];
    each_says_more(&consumers, "handled", 20).await?;

    // Frozen first, so that it is sure to die with messages in hand.
    consumers[0].process.freeze()?;
    let operator = connect(&hub_url).await?;
    eventually("the doomed consumer to hold messages", async || {
        let queues = operator.stats().await?.queues;
        Ok(queues[0].consumers.iter().any(|c| c.name == "doomed" && c.held == 4))
    })
    .await?;
    consumers[0].process.kill()?;
    for _ in 0..3 {
        proxy.cut();
        each_says_more(&publishers, "confirmed", 50).await?;
        each_says_more(&consumers[1..], "handled", 20).await?;
    }
    all_are_handled(&said(&publishers, "confirmed"), &consumers).await?;
    let is_redelivered = |counts: &Vec<String>| counts.iter().any(|count| count != "1");
    eventually("a redelivery", async || Ok(handled(&consumers).values().any(is_redelivered)))
        .await?;
    for (job, counts) in handled(&consumers) {
        assert_eq!(BTreeSet::from_iter(&counts).len(), counts.len(), "{job} was stored twice");
    }

    hub.process.kill()?;
    let _hub = Child::playing(TEST, &format!("hub {hub_url}"))?;
    for client in publishers.iter().chain(&consumers[1..]) {
        client.says("event Disconnected").await?;
        client.says("event StateLost").await?;
    }
    let before = BTreeSet::from_iter(said(&publishers, "confirmed"));
    each_says_more(&publishers, "confirmed", 50).await?;
    let mut since = said(&publishers, "confirmed");
    since.retain(|job| !before.contains(job));
    all_are_handled(&since, &consumers).await
}
