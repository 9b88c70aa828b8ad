//! A hub with a data directory.

use std::{fs, path::Path};

use anyhow::{Context, Result};
use dotroute_testkit::{Proxy, eventually, in_time};
use dotroute_zmq::{
    Bus, Event, Events, Hub, SyncMode, ZmqTransport,
    conformance::{self, Backend},
    transport::{Transport, async_trait},
};
use futures::StreamExt;
use tempfile::{TempDir, tempdir};

use crate::{connect, local_hub, location, start_again};

struct Durable {
    hub: Hub,
    directory: TempDir,
}

impl Durable {
    async fn start() -> Result<Self> {
        let directory = tempdir()?;
        let hub = local_hub().data(directory.path()).sync(SyncMode::Normal).start().await?;
        Ok(Self { hub, directory })
    }

    /// `between` gets the directory, and may return another.
    async fn restart(self, between: impl FnOnce(TempDir) -> Result<TempDir>) -> Result<Self> {
        let address = location(&self.hub.url()).to_owned();
        self.hub.shutdown().await;
        let directory = between(self.directory)?;
        let hub = start_again(Hub::builder().listen(address).data(directory.path())).await?;
        Ok(Self { hub, directory })
    }

    /// A client with a queue of jobs, behind a proxy.
    async fn client(&self) -> Result<(Bus, Events, Proxy)> {
        let proxy = Proxy::start(location(&self.hub.url()).parse()?).await?;
        let bus = connect(&format!("zmq://{}", proxy.address())).await?;
        bus.queue("jobs").bind("job").declare().await?;
        Ok((bus.clone(), bus.events(), proxy))
    }
}

#[async_trait]
impl Backend for Durable {
    async fn connect(&self, options: &str) -> dotroute_zmq::Result<Box<dyn Transport>> {
        Ok(Box::new(ZmqTransport::connect(&format!("{}?{options}", self.hub.url())).await?))
    }
}

/// With `DOTROUTE_SHARE_SCENARIOS` it takes a third, since a hub and a store each pass them all.
#[test]
#[ignore = "waits out real timeouts"]
fn the_conformance_suite_passes() {
    let step = if std::env::var_os("DOTROUTE_SHARE_SCENARIOS").is_some() { 3 } else { 1 };
    for scenario in conformance::SCENARIOS.iter().step_by(step) {
        println!("{scenario}");
        conformance::run(scenario, async { Durable::start().await.unwrap() });
    }
}

/// What a client says has happened, once it is back.
async fn news(events: &mut Events) -> Result<&'static str> {
    loop {
        match in_time("its return", events.next()).await?.context("no event")? {
            Event::Lapsed { .. } => return Ok("lapsed"),
            Event::StateLost { .. } => return Ok("state lost"),
            _ => {}
        }
    }
}

async fn jobs(bus: &Bus) -> Result<Vec<u32>> {
    bus.peek("jobs", 100).await?.iter().map(|it| Ok(it.decode()?)).collect()
}

fn copy(directory: &Path) -> Result<TempDir> {
    let copy = tempdir()?;
    fs::copy(directory.join("store.db"), copy.path().join("store.db"))?;
    Ok(copy)
}

#[tokio::test]
async fn a_restart_ends_the_sessions_and_loses_nothing() -> Result<()> {
    let site = Durable::start().await?;
    let (bus, mut events, _proxy) = site.client().await?;
    bus.publish("job", &1).await?;
    let mut stream = bus.queue("jobs").stream::<u32>().await?;
    let held = stream.next().await.context("no job")??;
    let consumer = async || anyhow::Ok(bus.stats().await?.queues[0].consumers[0].id.clone());
    let before = consumer().await?;

    let site = site.restart(Ok).await?;
    assert_eq!(news(&mut events).await?, "lapsed");
    drop(held);
    let again = stream.next().await.context("no job")??;
    assert_eq!((*again.body(), again.redelivered()), (1, true));
    assert!(consumer().await? != before && bus.stats().await?.state_lost.is_none());
    assert_eq!(site.hub.shutdown().await, 0);
    Ok(())
}

#[tokio::test]
async fn a_publish_whose_answer_was_lost_is_stored_once() -> Result<()> {
    let site = Durable::start().await?;
    let ((bus, _, proxy), operator) = (site.client().await?, connect(&site.hub.url()).await?);
    proxy.lose_replies();
    let restart = async {
        eventually("it to be stored", async || Ok(jobs(&operator).await? == [1])).await?;
        proxy.refuse();
        let site = site.restart(Ok).await?;
        proxy.heal();
        anyhow::Ok(site)
    };
    let (receipt, site) = tokio::join!(bus.publish("job", &1).into_future(), restart);
    let _site = site?;
    assert_eq!((receipt?.queues(), jobs(&bus).await?), (1, vec![1]));
    Ok(())
}

#[tokio::test]
async fn only_a_client_that_saw_more_than_a_backup_has_reports_lost_state() -> Result<()> {
    let site = Durable::start().await?;
    let (_early, mut early_events, early_proxy) = site.client().await?;
    early_proxy.refuse();
    let mut backup = None;
    let site =
        site.restart(|it| copy(it.path()).map(|copy| backup = Some(copy)).map(|()| it)).await?;
    let (late, mut late_events, late_proxy) = site.client().await?;
    late.publish("job", &1).await?;
    late_proxy.refuse();

    let site = site.restart(|_| backup.context("no backup")).await?;
    // The store passes the number that the client saw, with other commits.
    let (busy, _, _proxy) = site.client().await?;
    for job in 10..30 {
        busy.publish("job", &job).await?;
    }
    early_proxy.heal();
    late_proxy.heal();
    assert_eq!(
        [news(&mut early_events).await?, news(&mut late_events).await?],
        ["lapsed", "state lost"]
    );
    assert_eq!(jobs(&late).await?, Vec::from_iter(10..30));
    Ok(())
}

#[tokio::test]
async fn a_second_hub_is_told_of_the_first_and_sync_needs_a_directory() -> Result<()> {
    let site = Durable::start().await?;
    let error = local_hub().data(site.directory.path()).start().await.unwrap_err();
    assert!(error.to_string().contains(&site.hub.url()), "{error}");
    let error = local_hub().sync(SyncMode::Full).start().await.unwrap_err();
    assert!(error.to_string().contains("data directory"), "{error}");
    Ok(())
}
