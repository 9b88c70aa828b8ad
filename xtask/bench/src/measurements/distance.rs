//! A client that is far from its server.

use std::{
    convert::Infallible,
    net::SocketAddr,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use dotroute::{Bus, Event, Hub};
use dotroute_testkit::{Proxy, RedisServer, Server};
use futures::{StreamExt, future::try_join_all};
use tokio::time::{interval, sleep};

use crate::{
    contenders::{Transport, dotroute::count_into},
    counter::Counter,
    reading::{Metric, Reading},
    workload::{PATTERN, TOPIC, Workload},
};

pub(crate) const ROUND_TRIP: Duration = Duration::from_millis(100);
const USERS: usize = 100;
const SUBSCRIPTION_PERIOD: Duration = Duration::from_millis(50);
const PUBLISHES: u32 = 200;
const PUBLISH_PERIOD: Duration = Duration::from_millis(10);
const FAR_MESSAGES: usize = 500_000;
const RESTORED_QUEUES: usize = 1_000;

/// A bus that reaches the server of `url` through the proxy.
async fn connect(url: &str) -> Result<(Bus, Proxy)> {
    let (scheme, address) = url.split_once("://").context("the URL has no scheme")?;
    let proxy = Proxy::start(address.parse::<SocketAddr>()?).await?;
    proxy.round_trip(ROUND_TRIP);
    Ok((dotroute::connect(format!("{scheme}://{}", proxy.address())).await?, proxy))
}

/// How long a publish takes while users subscribe to its topic and leave.
pub(crate) async fn churn(url: &str) -> Result<Reading> {
    let (near, (far, _proxy)) = (dotroute::connect(url).await?, connect(url).await?);
    let subscribe = async || count_into(near.subscribe(PATTERN), &Arc::default()).await;
    let mut users = try_join_all((0..USERS).map(|_| subscribe())).await?;
    let come_and_go = async {
        let mut turns = interval(SUBSCRIPTION_PERIOD);
        loop {
            turns.tick().await;
            users.push(subscribe().await?);
            users.remove(0).unsubscribe().await?;
        }
    };
    let time_one = async |number: u32| {
        sleep(number * PUBLISH_PERIOD).await;
        let began = Instant::now();
        ensure!(far.publish(TOPIC, &number).await?.queues() >= USERS, "some users were missed");
        Ok(began.elapsed())
    };
    let time_all = async {
        time_one(0).await?;
        try_join_all((0..PUBLISHES).map(time_one)).await
    };
    let mut times = tokio::select! {
        failed = come_and_go => return Result::<Infallible>::map(failed, |never| match never {}),
        times = time_all => times?,
    };
    times.sort_unstable();
    Ok([(Metric::P99Nanoseconds, times[times.len() * 99 / 100].as_nanos() as f64)].into())
}

/// The rate of one `publish_all`, or else of the consumer that drains it with its default prefetch.
pub(crate) async fn far(url: &str, consumes: bool) -> Result<Reading> {
    let (near, (far, _proxy)) = (dotroute::connect(url).await?, connect(url).await?);
    let (counter, payloads) = (Arc::<Counter>::default(), Workload::PIPE.payloads(FAR_MESSAGES));
    near.queue("far").bind(PATTERN).declare().await?;
    counter.expect(&payloads);
    let (publisher, mut began) = (if consumes { &near } else { &far }, Instant::now());
    let receipts = publisher.publish_all(payloads.into_iter().map(|it| (TOPIC, it))).await;
    receipts.into_iter().try_for_each(|receipt| receipt.map(drop))?;
    let mut took = began.elapsed();
    began = Instant::now();
    let consumer = if consumes { &far } else { &near };
    count_into(consumer.queue("far"), &counter).await?;
    counter.complete().await?;
    consumer.idle().await?;
    if consumes {
        took = began.elapsed();
    }
    counter.check()?;
    Ok([(Metric::DeliveriesPerSecond, FAR_MESSAGES as f64 / took.as_secs_f64())].into())
}

/// The time from a server's return with nothing, until its client has all its queues again.
pub(crate) async fn restore(transport: Transport) -> Result<Reading> {
    if transport == Transport::Redis {
        let mut redis = RedisServer::start(&[])?;
        let url = format!("redis://{}", redis.address());
        return time_restoring(&url, async { Ok(redis.restart_empty().await?) }).await;
    }
    let hub = Hub::builder().listen("127.0.0.1:0").start().await?;
    let url = hub.url();
    let restart = async {
        hub.shutdown().await;
        Ok(Hub::builder().listen(&url).start().await?)
    };
    time_restoring(&url, restart).await
}

async fn time_restoring<S>(url: &str, restart: impl Future<Output = Result<S>>) -> Result<Reading> {
    let (bus, _proxy) = connect(url).await?;
    let declare = |n| bus.queue(format!("shop-{n}")).bind(format!("order.*.shop{n}.#")).declare();
    try_join_all((0..RESTORED_QUEUES).map(declare)).await?;
    let mut events = bus.events();
    let _server = restart.await?;

    let began = Instant::now();
    while !matches!(events.next().await.context("the bus has closed")?, Event::Reconnected { .. }) {
    }
    let took = began.elapsed();
    ensure!(bus.stats().await?.queues.len() == RESTORED_QUEUES, "some queues are missing");
    Ok([(Metric::Nanoseconds, took.as_nanos() as f64)].into())
}
