//! Two clients of different versions on one server. Each case runs on Redis and on either version's
//! hub, with each version in each role.

use std::{any::Any, time::SystemTime};

use anyhow::Result;
use dotroute::Stats;
use dotroute_compat::{
    Peer,
    request::{Received, Request, Sample},
};
use dotroute_testkit::{RedisServer, Server, eventually};

use crate::{Version, assert_received, first_deliveries};

const ORDERS: &str = "orders";

enum Backend {
    Redis,
    Hub(Version),
}

/// A server on which `first` has declared `orders`.
struct Setup {
    first: Peer,
    second: Peer,
    first_version: Version,
    url: String,
    _server: Box<dyn Any>,
}

impl Setup {
    async fn start(backend: Backend, first_version: Version, second: Version) -> Result<Self> {
        let (url, server): (_, Box<dyn Any>) = match backend {
            Backend::Redis => {
                let server = RedisServer::start(&[])?;
                (format!("redis://{}", server.address()), Box::new(server))
            }
            Backend::Hub(version) => {
                let (hub, url) = Peer::hub(&version.peer()?).await?;
                (url, Box::new(hub))
            }
        };
        let mut first = Peer::client(&first_version.peer()?, &url).await?;
        first.declare(ORDERS, &["order.*"], None).await?;
        let second = Peer::client(&second.peer()?, &url).await?;
        Ok(Self { first, second, first_version, url, _server: server })
    }
}

async fn messages_arrive_whole_and_in_order(setup: &mut Setup) -> Result<()> {
    let Setup { first, second, .. } = setup;
    let began = SystemTime::now();
    first.publish(0..100).await?;
    second.consume(ORDERS, 200).await?;
    assert_received(&second.take(100).await?, first_deliveries(0..100));

    // The consumer now waits, so this has to wake it.
    first.publish([100]).await?;
    let last = second.take(1).await?;
    assert_received(&last, [(100, 1)]);
    assert!((began..SystemTime::now()).contains(&last[0].time), "{last:?}");
    second.ack(0..=100).await?;
    assert_eq!(first.wait_for(ORDERS, [0, 0, 0]).await?.counters.acked, 101);
    Ok(())
}

async fn a_private_queue_gets_its_copies_and_goes(setup: &mut Setup) -> Result<()> {
    let Setup { first, second, .. } = setup;
    second.ask::<()>(Request::Subscribe { pattern: "#.eu".into() }).await?;
    assert_eq!(first.try_publish((1..=2).map(Sample::order).collect()).await?, [Ok(1), Ok(2)]);
    assert_received(&second.take(1).await?, [(2, 1)]);
    second.ack([2]).await?;
    second.ask::<()>(Request::Shutdown).await?;
    assert_eq!(first.try_publish(vec![Sample::order(4)]).await?, [Ok(1)]);
    Ok(())
}

async fn a_queue_is_shared(setup: &mut Setup) -> Result<()> {
    let Setup { first, second, .. } = setup;
    first.publish(1..=6).await?;
    first.consume(ORDERS, 3).await?;
    assert_received(&first.take(3).await?, first_deliveries(1..=3));
    second.consume(ORDERS, 3).await?;
    assert_received(&second.take(3).await?, first_deliveries(4..=6));
    let consumers = second.wait_for(ORDERS, [0, 6, 0]).await?.consumers;
    assert_eq!(Vec::from_iter(consumers.iter().map(|it| it.held)), [3, 3]);

    first.ack([2]).await?;
    first.ask::<()>(Request::Shutdown).await?;
    second.ack(4..=6).await?;
    assert_received(&second.take(2).await?, first_deliveries([1, 3]));
    second.ack([1, 3]).await?;
    assert_eq!(second.wait_for(ORDERS, [0, 0, 0]).await?.counters.acked, 6);
    Ok(())
}

async fn dead_letters_are_listed_and_redriven(setup: &mut Setup) -> Result<()> {
    let Setup { first, second, .. } = setup;
    second.publish(1..=2).await?;
    first
        .ask::<()>(Request::Fail { queue: ORDERS.into(), attempts: 3, reason: "nö".into() })
        .await?;
    second.wait_for(ORDERS, [0, 0, 2]).await?;
    let letters = second.dead_letters(ORDERS).await?;
    assert_eq!(letters, first.dead_letters(ORDERS).await?);
    let letters = letters.iter().map(|it| (it.id, it.message.clone(), &*it.reason, it.attempts));
    assert_eq!(
        Vec::from_iter(letters),
        [(1, Sample::order(1), "nö", 3), (2, Sample::order(2), "nö", 3)]
    );
    first.ask::<()>(Request::Shutdown).await?;

    assert_eq!(second.ask::<u64>(Request::Redrive { queue: ORDERS.into() }).await?, 2);
    second.consume(ORDERS, 2).await?;
    assert_received(&second.take(2).await?, first_deliveries(1..=2));
    second.ack(1..=2).await?;
    assert_eq!(second.wait_for(ORDERS, [0, 0, 0]).await?.counters.redriven, 2);
    Ok(())
}

async fn both_see_the_same_stats(setup: &mut Setup) -> Result<()> {
    let Setup { first, second, .. } = setup;
    second.declare(ORDERS, &["refund.#"], Some(3)).await?;
    let unrouted = Sample { topic: "ordr.eu".into(), ..Sample::order(0) };
    let batch = [unrouted].into_iter().chain((1..=4).map(Sample::order)).collect();
    let expected = [Ok(0), Ok(1), Ok(1), Ok(1), Err("QueueFull".into())];
    assert_eq!(first.try_publish(batch).await?, expected);
    first.consume(ORDERS, 1).await?;
    first.take(1).await?;
    eventually("the counts by topic", async || Ok(second.stats().await?.published() == 5)).await?;

    let orders = second.wait_for(ORDERS, [2, 1, 0]).await?;
    assert_eq!((orders.spec.bindings.len(), orders.spec.capacity()), (2, 3));
    assert_eq!((orders.counters.enqueued, orders.counters.rejected), (3, 1));
    // The release does not read what was added since, so only its own fields are compared.
    let summary = |stats: Stats| {
        let queues = stats.queues.iter().map(|it| {
            let consumers =
                Vec::from_iter(it.consumers.iter().map(|it| (it.name.clone(), it.held)));
            let spec = (it.spec.bindings.clone(), it.spec.capacity(), it.spec.overflow());
            let counts = [it.ready, it.in_flight, it.bytes, it.counters.rejected];
            (it.name.clone(), spec, consumers, counts, it.oldest.is_some())
        });
        (Vec::from_iter(queues), stats.unrouted(), stats.topic("order.eu").map(|it| it.published))
    };
    let seen = summary(second.stats().await?);
    assert_eq!((seen.1, seen.2), (1, Some(2)));
    assert_eq!(summary(first.stats().await?), seen);

    let peek = || Request::Peek { queue: ORDERS.into() };
    let waiting: Vec<Received> = second.ask(peek()).await?;
    assert_received(&waiting, [(2, 0), (3, 0)]);
    assert_eq!(first.ask::<Vec<Received>>(peek()).await?, waiting);
    Ok(())
}

async fn a_killed_consumer_is_taken_over(setup: &mut Setup) -> Result<()> {
    let Setup { first, second, first_version, url, .. } = setup;
    first.publish(1..=5).await?;
    // On Redis any live client can end a lapsed session, and it must be the other version's.
    first.ask::<()>(Request::Shutdown).await?;
    let mut killed = Peer::client(&first_version.peer()?, &format!("{url}?liveness=3s")).await?;
    killed.consume(ORDERS, 3).await?;
    assert_received(&killed.take(3).await?, first_deliveries(1..=3));
    second.consume(ORDERS, 5).await?;
    assert_received(&second.take(2).await?, first_deliveries(4..=5));

    killed.kill().await?;
    assert_received(&second.take(3).await?, [(1, 2), (2, 2), (3, 2)]);
    second.ack(1..=5).await?;
    let orders = second.wait_for(ORDERS, [0, 0, 0]).await?;
    assert_eq!((orders.counters.acked, orders.consumers.len()), (5, 1));
    Ok(())
}

macro_rules! cases {
    ($($case:ident),* $(,)?) => {
        $(mod $case {
            use super::*;
            use Version::{New, Old};

            cases!(@test $case, old_then_new_on_redis, Backend::Redis, Old, New);
            cases!(@test $case, new_then_old_on_redis, Backend::Redis, New, Old);
            cases!(@test $case, old_then_new_on_the_old_hub, Backend::Hub(Old), Old, New);
            cases!(@test $case, new_then_old_on_the_old_hub, Backend::Hub(Old), New, Old);
            cases!(@test $case, old_then_new_on_the_new_hub, Backend::Hub(New), Old, New);
            cases!(@test $case, new_then_old_on_the_new_hub, Backend::Hub(New), New, Old);
        })*
    };
    (@test $case:ident, $name:ident, $backend:expr, $first:expr, $second:expr) => {
        #[tokio::test]
        #[ignore = "needs the release: run `cargo xtask compat`"]
        async fn $name() -> Result<()> {
            $case(&mut Setup::start($backend, $first, $second).await?).await
        }
    };
}

cases!(
    messages_arrive_whole_and_in_order,
    a_private_queue_gets_its_copies_and_goes,
    a_queue_is_shared,
    dead_letters_are_listed_and_redriven,
    both_see_the_same_stats,
    a_killed_consumer_is_taken_over,
);
