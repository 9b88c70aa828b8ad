//! A consumer and the server are killed together.

use std::{
    collections::BTreeSet,
    env, fs,
    io::Write,
    path::Path,
    process::{Command, Stdio},
    sync::Arc,
    time::Duration,
};

use anyhow::Result;
use dotroute_redis::Message;
use dotroute_testkit::{Process, eventually};

use crate::site::{JOB, JOBS, Site, connect};

const TEST: &str = "crash::every_confirmed_message_outlives_a_killed_consumer_and_server";
const URL: &str = "DOTROUTE_TEST_CONSUMER_URL";
const JOURNAL: &str = "DOTROUTE_TEST_CONSUMER_JOURNAL";
const COUNT: usize = 3_000;

/// Runs this test again in another process, where it is a consumer.
fn start_consumer(url: &str, journal: &Path) -> Result<Process> {
    fs::write(journal, "")?;
    let mut command = Command::new(env::current_exe()?);
    command.args([TEST, "--exact", "--include-ignored"]).env(URL, url).env(JOURNAL, journal);
    Ok(Process::spawn(command.stdin(Stdio::piped()).stdout(Stdio::null()))?)
}

/// Writes down each number that it handles, until its parent is gone.
async fn consume(url: &str, journal: &str) -> Result<()> {
    let journal = Arc::new(fs::File::options().append(true).open(journal)?);
    let handle = async |journal: Arc<fs::File>, job: Message<usize>| {
        tokio::time::sleep(Duration::from_millis(1)).await;
        (&*journal).write_all(format!("{} {}\n", job.body(), job.deliveries()).as_bytes())
    };
    let bus = connect(url).await?;
    bus.queue(JOBS).prefetch(20).concurrency(2).handle_with(journal, handle).await?;
    tokio::task::spawn_blocking(|| std::io::read_to_string(std::io::stdin())).await??;
    anyhow::bail!("the test that started this consumer is gone")
}

/// Each call's number and deliveries.
fn calls(journal: &Path) -> Result<Vec<(usize, u32)>> {
    let text = fs::read_to_string(journal)?;
    let call = |(number, deliveries): (&str, &str)| Ok((number.parse()?, deliveries.parse()?));
    text.lines().filter_map(|line| line.split_once(' ')).map(call).collect()
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs Redis: run `cargo xtask integration redis`"]
async fn every_confirmed_message_outlives_a_killed_consumer_and_server() -> Result<()> {
    if let (Ok(url), Ok(journal)) = (env::var(URL), env::var(JOURNAL)) {
        return consume(&url, &journal).await;
    }
    let mut site = Site::start(&["--appendonly", "yes", "--appendfsync", "always"])?;
    let bus = site.bus("").await?;
    bus.queue(JOBS).bind(JOB).declare().await?;
    let journals = ["victim", "survivor"].map(|name| site.server.directory().join(name));
    let mut victim = start_consumer(&site.url("liveness=3s&client=victim"), &journals[0])?;
    let _survivor = start_consumer(&site.url(""), &journals[1])?;
    let consumers = async || anyhow::Ok(bus.stats().await?.queues.remove(0).consumers);
    eventually("both consumers", async || Ok(consumers().await?.len() == 2)).await?;

    let publishing = tokio::spawn({
        let bus = bus.clone();
        async move {
            for numbers in Vec::from_iter(0..COUNT).chunks(10) {
                for receipt in bus.publish_all(numbers.iter().map(|number| (JOB, number))).await {
                    assert_eq!(receipt?.queues(), 1);
                }
                tokio::time::sleep(Duration::from_millis(3)).await;
            }
            anyhow::Ok(())
        }
    });
    eventually("the victim to work", async || Ok(calls(&journals[0])?.len() > 20)).await?;
    // Frozen until it is known to hold messages, so that the kill is sure to strand some.
    victim.freeze()?;
    let holds = async || Ok(consumers().await?.iter().any(|it| it.name == "victim" && it.held > 0));
    eventually("the victim to hold messages", holds).await?;
    assert!(!publishing.is_finished());
    site.server.process().kill()?;
    victim.kill()?;
    site.server.restart()?;

    publishing.await??;
    eventually("an empty queue", async || Ok(bus.stats().await?.queues[0].depth() == 0)).await?;
    let calls = [calls(&journals[0])?, calls(&journals[1])?].concat();
    let handled: BTreeSet<_> = calls.iter().map(|(number, _)| *number).collect();
    assert_eq!(handled, (0..COUNT).collect());
    assert!(calls.iter().any(|(_, deliveries)| *deliveries == 2));
    assert_eq!(BTreeSet::from_iter(&calls).len(), calls.len(), "a repeat was not marked as one");
    let counters = bus.stats().await?.queues[0].counters;
    assert_eq!([counters.enqueued, counters.acked], [COUNT as u64; 2]);
    Ok(())
}
