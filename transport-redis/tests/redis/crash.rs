//! A consumer and the server are killed together.

use std::{
    collections::BTreeSet,
    env, fs,
    io::Write,
    path::Path,
    process::{Command, Stdio},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use anyhow::{Context, Result, bail};
use dotroute_redis::{Bus, ConsumerStats};
use dotroute_testkit::{Process, eventually};
use futures::StreamExt;

use crate::site::{JOB, JOBS, Site, connect};

const TEST: &str = "crash::every_confirmed_message_outlives_a_killed_consumer_and_server";
const URL: &str = "DOTROUTE_TEST_CONSUMER_URL";
const CALL_LOG: &str = "DOTROUTE_TEST_CONSUMER_CALL_LOG";
const VICTIM: &str = "victim";
/// The victim hangs after so many messages, so that the kill is sure to strand some.
const VICTIMS_CALLS: usize = 50;
const PREFETCH: u64 = 20;

/// Runs this test again in another process, where it is a consumer.
fn start_consumer(url: &str, call_log: &Path) -> Result<Process> {
    fs::write(call_log, "")?;
    let mut command = Command::new(env::current_exe()?);
    command.args([TEST, "--exact", "--include-ignored"]).env(URL, url).env(CALL_LOG, call_log);
    Ok(Process::spawn(command.stdin(Stdio::piped()).stdout(Stdio::null()))?)
}

/// Writes down each number that it handles, until its parent is gone.
async fn consume(url: &str, call_log: &str) -> Result<()> {
    let most = if call_log.ends_with(VICTIM) { VICTIMS_CALLS } else { usize::MAX };
    let mut call_log = fs::File::options().append(true).open(call_log)?;
    let bus = connect(url).await?;
    let mut jobs = bus.queue(JOBS).prefetch(PREFETCH as usize).stream::<usize>().await?;
    let work = async {
        for _ in 0..most {
            let job = jobs.next().await.context("the subscription ended")??;
            call_log.write_all(format!("{} {}\n", job.body(), job.deliveries()).as_bytes())?;
            job.ack();
        }
        // Asking on, and answering nothing, keeps its window open.
        anyhow::Ok(jobs.collect::<Vec<_>>().await)
    };
    tokio::select! {
        ended = work => bail!("the work ended: {ended:?}"),
        _ = tokio::task::spawn_blocking(|| std::io::read_to_string(std::io::stdin())) => {
            bail!("the test that started this consumer is gone")
        }
    }
}

/// Publishes the numbers from 0 until it is enough, and returns how many. All must be confirmed.
async fn keep_publishing(bus: Bus, is_enough: Arc<AtomicBool>) -> Result<usize> {
    let mut count = 0;
    while !is_enough.load(Ordering::Relaxed) {
        let numbers = Vec::from_iter(count..count + 10);
        for receipt in bus.publish_all(numbers.iter().map(|number| (JOB, number))).await {
            assert_eq!(receipt?.queues(), 1);
        }
        count += numbers.len();
    }
    Ok(count)
}

/// Each call's number and deliveries.
fn calls(call_log: &Path) -> Result<Vec<(usize, u32)>> {
    let text = fs::read_to_string(call_log)?;
    let call = |(number, deliveries): (&str, &str)| Ok((number.parse()?, deliveries.parse()?));
    text.lines().filter_map(|line| line.split_once(' ')).map(call).collect()
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs Redis: run `cargo xtask integration redis`"]
async fn every_confirmed_message_outlives_a_killed_consumer_and_server() -> Result<()> {
    if let (Ok(url), Ok(call_log)) = (env::var(URL), env::var(CALL_LOG)) {
        return consume(&url, &call_log).await;
    }
    let mut site = Site::start(&["--appendonly", "yes", "--appendfsync", "always"])?;
    let bus = site.bus("").await?;
    bus.queue(JOBS).bind(JOB).declare().await?;
    let call_logs = [VICTIM, "survivor"].map(|name| site.server.directory().join(name));
    let mut victim = start_consumer(&site.url("liveness=3s&client=victim"), &call_logs[0])?;
    let _survivor = start_consumer(&site.url(""), &call_logs[1])?;
    let consumers = async || anyhow::Ok(bus.stats().await?.queues.remove(0).consumers);
    eventually("both consumers", async || Ok(consumers().await?.len() == 2)).await?;

    let is_enough = Arc::new(AtomicBool::new(false));
    let publishing = tokio::spawn(keep_publishing(bus.clone(), Arc::clone(&is_enough)));
    let is_stuck = |consumer: &ConsumerStats| consumer.name == VICTIM && consumer.held == PREFETCH;
    eventually("the victim to be stuck", async || {
        Ok(calls(&call_logs[0])?.len() == VICTIMS_CALLS && consumers().await?.iter().any(is_stuck))
    })
    .await?;
    site.server.process().kill()?;
    victim.kill()?;
    site.server.restart()?;

    let survivors_calls = calls(&call_logs[1])?.len();
    let goes_on = async || Ok(calls(&call_logs[1])?.len() > survivors_calls + 200);
    eventually("the survivor to go on", goes_on).await?;
    is_enough.store(true, Ordering::Relaxed);
    let count = publishing.await??;
    eventually("an empty queue", async || Ok(bus.stats().await?.queues[0].depth() == 0)).await?;
    let calls = [calls(&call_logs[0])?, calls(&call_logs[1])?].concat();
    let handled: BTreeSet<_> = calls.iter().map(|(number, _)| *number).collect();
    assert_eq!(handled, (0..count).collect());
    assert!(calls.iter().any(|(_, deliveries)| *deliveries == 2));
    assert_eq!(BTreeSet::from_iter(&calls).len(), calls.len(), "a repeat was not marked as one");
    let counters = bus.stats().await?.queues[0].counters;
    assert_eq!([counters.enqueued, counters.acked], [count as u64; 2]);
    Ok(())
}
