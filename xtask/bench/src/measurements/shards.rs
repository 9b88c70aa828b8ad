//! What a message costs each master of a cluster, when it goes to one of many queues.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use dotroute::Bus;
use dotroute_testkit::call_redis;
use futures::future::try_join_all;
use rustix::time::{ClockId, clock_gettime};

use crate::{
    contenders::dotroute::{count_into, publish_each},
    counter::Counter,
    reading::{Metric, Reading},
    workload::{IN_FLIGHT, Workload},
};

const QUEUES: usize = 300;
const BURST: usize = 60_000;
/// For what idle clients cost.
const IDLE_CLIENTS: usize = 20;
const IDLE_TIME: Duration = Duration::from_secs(2);

pub(crate) async fn measure(url: &str, length: Duration) -> Result<Reading> {
    let (bus, masters) = (dotroute::connect(url).await?, masters(url)?);
    let names = Vec::from_iter((0..QUEUES).map(|number| format!("queue-{number}")));
    let read = || masters.iter().map(|&master| Usage::of(master)).collect::<Result<Vec<_>>>();
    let (counter, empty) = (Arc::<Counter>::default(), read()?);
    try_join_all(names.iter().map(|name| bus.queue(name).bind(name).declare())).await?;
    burst(&bus, &names, &counter).await?;
    let memory = gains(&empty, &read()?, |it| it.memory);
    try_join_all(names.iter().map(|name| count_into(bus.queue(name), &counter))).await?;
    counter.complete().await?;

    let (before, client, began, mut messages) = (read()?, own_time(), Instant::now(), 0.0);
    while began.elapsed() < 2 * length {
        burst(&bus, &names, &counter).await?;
        counter.complete().await?;
        counter.check()?;
        messages += BURST as f64;
    }
    bus.idle().await?;
    let (client, after) = (own_time() - client, read()?);
    let times = gains(&before, &after, |it| it.nanoseconds);
    let scripts = gains(&before, &after, |it| it.script_micros);

    tokio::time::sleep(IDLE_TIME).await;
    let alone = read()?;
    let _idle = try_join_all((0..IDLE_CLIENTS).map(|_| dotroute::connect(url))).await?;
    let joined = read()?;
    tokio::time::sleep(IDLE_TIME).await;
    let total =
        |from: &[Usage], to: &[Usage]| gains(from, to, |it| it.nanoseconds).iter().sum::<f64>();
    let idle = (total(&joined, &read()?) - total(&after, &alone)) / IDLE_TIME.as_secs_f64();

    let share = |all: &[f64], pick: fn(f64, f64) -> f64| {
        all.iter().copied().fold(all[0], pick) / all.iter().sum::<f64>()
    };
    Ok(Reading::from([
        (Metric::BusiestServer, times.iter().copied().fold(0.0, f64::max) / messages),
        (Metric::AllServers, times.iter().sum::<f64>() / messages),
        (Metric::Client, client / messages),
        (Metric::IdleClient, idle / (IDLE_CLIENTS * masters.len()) as f64),
        (Metric::LeastMemoryShare, share(&memory, f64::min)),
        (Metric::GreatestMemoryShare, share(&memory, f64::max)),
        (Metric::LeastScriptShare, share(&scripts, f64::min)),
        (Metric::GreatestScriptShare, share(&scripts, f64::max)),
    ]))
}

/// The queues take turns.
async fn burst(bus: &Bus, names: &[String], counter: &Counter) -> Result<()> {
    let payloads = Workload::PIPE.payloads(BURST);
    counter.expect(&payloads);
    let messages = Vec::from_iter(names.iter().map(String::as_str).cycle().zip(payloads));
    publish_each(bus, messages, IN_FLIGHT).await
}

fn masters(url: &str) -> Result<Vec<std::net::SocketAddr>> {
    let hosts = url.split(['/', '?']).nth(2).context("the URL has no hosts")?;
    Ok(hosts.split(',').map(str::parse).collect::<Result<_, _>>()?)
}

struct Usage {
    memory: f64,
    nanoseconds: f64,
    script_micros: f64,
}

impl Usage {
    fn of(master: std::net::SocketAddr) -> Result<Self> {
        let info: redis::InfoDict = call_redis(master, &["INFO", "memory", "cpu", "commandstats"])?;
        let figure = |name| info.get::<f64>(name).with_context(|| format!("INFO has no {name}"));
        let scripts: String = info.get("cmdstat_evalsha").unwrap_or_default();
        let micros = scripts.split(',').find_map(|field| field.strip_prefix("usec="));
        Ok(Self {
            memory: figure("used_memory")?,
            nanoseconds: 1e9 * (figure("used_cpu_sys")? + figure("used_cpu_user")?),
            script_micros: micros.unwrap_or("0").parse()?,
        })
    }
}

fn gains(before: &[Usage], after: &[Usage], of: fn(&Usage) -> f64) -> Vec<f64> {
    before.iter().zip(after).map(|(before, after)| of(after) - of(before)).collect()
}

/// This process's processor time, in nanoseconds.
fn own_time() -> f64 {
    let time = clock_gettime(ClockId::ProcessCPUTime);
    1e9 * time.tv_sec as f64 + time.tv_nsec as f64
}
