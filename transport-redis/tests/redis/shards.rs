//! One exchange on six slots of three masters.

use std::{collections::BTreeSet, time::Duration};

use anyhow::{Context, Result, ensure};
use dotroute_redis::{
    Bus, ErrorKind, Event, HandlerResult, Message, RedisTransport, Stats,
    internal::shard_of,
    transport::{Query, Transport},
};
use dotroute_testkit::{Proxy, RedisCluster, eventually, in_time};
use futures::{StreamExt, future::try_join_all};
use redis::InfoDict;

use crate::{
    conformance::run_scenarios,
    connecting::{MANUAL, PRODUCTION_MANUAL, SECRET, acl_rule, assert_refused},
    site::connect,
    traffic::{Traffic, await_event},
};

const SHARDS: usize = 6;

/// The name of a queue on each shard.
fn queues() -> Result<Vec<String>> {
    let on = |shard| {
        let mut names = (0..).map(|number| format!("q{number}"));
        names.find(|name| name.parse().is_ok_and(|name| shard_of(&name, SHARDS) == shard))
    };
    (0..SHARDS).map(on).collect::<Option<_>>().context("names do not run out")
}

/// Declares those, each bound by its name and by `all`.
async fn declare(bus: &Bus) -> Result<Vec<String>> {
    for queue in queues()? {
        bus.queue(&queue).bind(&queue).bind("all").declare().await?;
    }
    queues()
}

/// The place among the cluster's nodes of each shard's master.
fn masters(cluster: &RedisCluster, stats: &Stats) -> Result<Vec<usize>> {
    stats.shards.iter().map(|shard| cluster.master_of(shard.slot)).collect()
}

fn behind_proxies(masters: usize) -> Result<(RedisCluster, Vec<Proxy>)> {
    let (runtime, mut proxies) = (tokio::runtime::Handle::current(), Vec::new());
    let front = &mut |server| {
        proxies.push(runtime.block_on(Proxy::start(server))?);
        Ok(proxies[proxies.len() - 1].address())
    };
    let cluster =
        tokio::task::block_in_place(|| RedisCluster::without_replicas(masters, &[], front))?;
    Ok((cluster, proxies))
}

#[test]
#[ignore = "needs Redis: run `cargo xtask integration redis`"]
fn the_conformance_suite_passes() -> Result<()> {
    run_scenarios(&RedisCluster::without_replicas(3, &[], &mut Ok)?.url("shards=6"), None)
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs Redis: run `cargo xtask integration redis`"]
async fn the_count_is_fixed_when_the_exchange_is_made() -> Result<()> {
    let cluster = RedisCluster::without_replicas(3, &[], &mut Ok)?;
    for node in &cluster.nodes {
        node.call::<()>(&acl_rule(MANUAL, "dotroute")?)?;
        node.call::<()>(&acl_rule(PRODUCTION_MANUAL, "dotroute")?)?;
    }
    let url = |options| cluster.url(options).replace("://", &format!("://dotroute:{SECRET}@"));
    let stating = url("shards=6");
    let (first, second) = tokio::try_join!(connect(&stating), connect(&stating))?;
    let queues = declare(&first).await?;
    let adopter = connect(&url("")).await?;
    assert_eq!(adopter.publish("all", &1).await?.queues(), SHARDS);

    let stats = second.stats().await?;
    let mut masters = masters(&cluster, &stats)?;
    masters.sort_unstable();
    assert_eq!(masters, [0, 0, 1, 1, 2, 2]);
    assert_eq!(stats.shards[0].slot, cluster.slot_of("dotroute:{default:0}:")?);
    for (shard, queue) in queues.iter().enumerate() {
        assert_eq!(stats.queue(queue).map(|it| (it.shard, it.ready)), Some((Some(shard), 1)));
        assert_eq!(adopter.route(queue).await?[0].shard, Some(shard));
    }

    assert_refused(&url("shards=3"), ErrorKind::InvalidInput, "shards=6").await?;
    assert_refused(&url("shards=1"), ErrorKind::InvalidInput, "shards=6").await?;
    let plain = connect(&url("exchange=plain")).await?;
    assert_eq!(plain.stats().await?.shards, []);
    assert_refused(&url("exchange=plain&shards=2"), ErrorKind::InvalidInput, "shards=1").await?;

    let without_a_bus = RedisTransport::connect(&url("")).await?;
    let refusal = without_a_bus.inspect(&Query::Stats).await.unwrap_err();
    assert_eq!(refusal.kind(), ErrorKind::Unsupported);
    Ok(without_a_bus.close().await?)
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs Redis: run `cargo xtask integration redis`"]
async fn equal_queues_take_equal_shares_of_each_master() -> Result<()> {
    let cluster = RedisCluster::without_replicas(3, &[], &mut Ok)?;
    let figures = || {
        let read = |node: &dotroute_testkit::RedisNode| {
            let info: InfoDict = node.call(&["INFO", "memory", "commandstats"])?;
            let added: String = info.get("cmdstat_xadd").unwrap_or("calls=0,".into());
            let entries = added.split(['=', ',']).nth(1).context("no count")?.parse::<f64>()?;
            Ok([info.get::<f64>("used_memory").context("no memory")?, entries])
        };
        cluster.nodes.iter().map(read).collect::<Result<Vec<_>>>()
    };
    let (bus, before) = (connect(&cluster.url("shards=6")).await?, figures()?);
    let names = Vec::from_iter((0..300).map(|number| format!("queue-{number}")));
    try_join_all(names.iter().map(|it| bus.queue(it).bind(it).declare())).await?;
    let messages = (0..20).flat_map(|_| &names).map(|name| (name, vec![7_u8; 4_000]));
    assert!(bus.publish_all(messages).await.iter().all(Result::is_ok));
    let after = figures()?;
    for figure in 0..2 {
        let gains = Vec::from_iter((0..3).map(|node| after[node][figure] - before[node][figure]));
        let is_fair = |gain: &f64| (0.25..=0.4).contains(&(gain / gains.iter().sum::<f64>()));
        assert!(gains.iter().all(is_fair), "{gains:?}");
    }
    Ok(())
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs Redis: run `cargo xtask integration redis`"]
async fn a_master_joins_and_slots_move_under_load() -> Result<()> {
    let mut cluster = RedisCluster::without_replicas(3, &[], &mut Ok)?;
    let url = cluster.url("shards=6&timeout=120s&liveness=120s");
    let mut all = Vec::new();
    for queue in queues()? {
        all.push(Traffic::on_queue(&url, &queue).await?);
    }
    let (bus, newcomer) = (connect(&url).await?, cluster.add_master()?);
    for (shard, stats) in bus.stats().await?.shards.iter().enumerate().step_by(2) {
        let moving = cluster.begin_move(stats.slot, newcomer)?;
        moving.move_keys(3)?;
        all[shard + 1].flows().await?;
        let (queue, name) = (format!("during-{shard}"), format!("topic-{shard}"));
        let declaring = tokio::spawn(bus.queue(queue).bind(&name).declare());
        moving.finish()?;
        declaring.await??;
        assert_eq!(bus.publish(name, &0).await?.queues(), 1);
        all[shard].flows().await?;
    }
    let stats = bus.stats().await?.complete()?;
    let moved =
        stats.shards.iter().filter(|it| it.server == cluster.nodes[newcomer].address().to_string());
    assert_eq!(moved.count(), 3);
    for traffic in all {
        traffic.assert_exact();
        traffic.finish().await?;
    }
    Ok(())
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs Redis: run `cargo xtask integration redis`"]
async fn a_master_that_is_down_stops_only_what_needs_it() -> Result<()> {
    let durable = ["--appendonly", "yes", "--appendfsync", "always"];
    let mut cluster = RedisCluster::without_replicas(3, &durable, &mut Ok)?;
    let url = cluster.url("shards=6&timeout=3s");
    let bus = connect(&url).await?;
    let (queues, masters) = (declare(&bus).await?, masters(&cluster, &bus.stats().await?)?);
    let (down, up): (Vec<_>, Vec<_>) = (0..SHARDS).partition(|&shard| masters[shard] == masters[0]);
    let observer = &queues[down[1]];
    bus.queue(observer).bind(&queues[up[0]]).observer(true).declare().await?;
    let leaving = loop {
        let private = bus.subscribe("private").stream::<u32>().await?;
        if up.contains(&shard_of(private.subscription().queue(), SHARDS)) {
            break private;
        }
        private.subscription().unsubscribe().await?;
    };
    cluster.nodes[masters[0]].process().kill()?;
    leaving.subscription().unsubscribe().await?;
    in_time("the private queue to go", leaving.subscription().finished()).await??;

    // One that has to find the shards without shard 0.
    let restarted = connect(&cluster.url("timeout=3s")).await?;
    let queue = &queues[up[0]];
    let mut stream = restarted.queue(queue).bind(queue).bind("all").stream::<u32>().await?;
    for publisher in [&bus, &restarted] {
        assert_eq!(publisher.publish(queue, &1).await?.queues(), 1);
        in_time("a delivery", stream.next()).await?.context("it has ended")??.ack();
    }
    assert!(restarted.health().is_ready());
    assert!(restarted.pause(queue).await? && restarted.resume(queue).await?);

    let doubling =
        restarted.queue(&queues[up[2]]).reply(async |it: Message<u32>| Ok(it.body() * 2));
    let replier = doubling.await?;
    // Each of these has a queue for replies of its own, and by chance a third would be on that master.
    for asker in try_join_all((0..12).map(|_| connect(&url))).await? {
        assert_eq!(*asker.request::<u32>(&queues[up[2]], &21).await?.body(), 42);
        asker.shutdown(Duration::from_secs(5)).await?;
    }
    replier.unsubscribe().await?;

    let (wide, later) = tokio::join!(bus.publish("all", &2), async {
        bus.publish(&queues[up[1]], &3).await?;
        bus.queue_stats(&queues[up[1]]).await
    });
    assert_eq!(later?.ready, 2, "a publish waited for an earlier one's shard");
    let failure = wide.unwrap_err();
    let receipt = failure.receipt().context("no receipt")?;
    assert_eq!((failure.kind(), receipt.queues()), (ErrorKind::Timeout, 4));
    assert_eq!(Vec::from_iter(receipt.refused().map(|it| it.as_str())), [&queues[0]]);
    assert!(failure.to_string().contains("on shard 0"), "{failure}");

    let refusal = bus.queue(queue).bind("more").declare().await.unwrap_err();
    assert!(refusal.to_string().contains("were not changed"), "{refusal}");
    assert_eq!(bus.queue_stats(queue).await?.spec.bindings.len(), 2);
    let stats = restarted.stats().await?;
    let is_down = |shard: &usize| stats.shards[*shard].down.is_some();
    assert_eq!((Vec::from_iter((0..SHARDS).filter(is_down)), stats.queues.len()), (down, 4));
    assert_eq!(stats.complete().unwrap_err().kind(), ErrorKind::Unavailable);
    assert_eq!(restarted.route("all").await?.len(), SHARDS);

    cluster.nodes[masters[0]].restart()?;
    for client in [&bus, &restarted] {
        eventually("all shards", async || Ok(client.stats().await?.complete().is_ok())).await?;
        assert_eq!(client.publish("all", &4).await?.queues(), SHARDS - 1);
    }
    Ok(())
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs Redis: run `cargo xtask integration redis`"]
async fn the_next_client_finishes_what_one_left_half_done() -> Result<()> {
    let (cluster, proxies) = behind_proxies(3)?;
    let url = cluster.url("shards=6&timeout=120s");
    let doomed = RedisTransport::connect(&url).await?;
    let (doomed, queues) = (Bus::new(doomed), queues()?);
    let masters = masters(&cluster, &doomed.stats().await?)?;
    let copies = || {
        let mut found = BTreeSet::new();
        for (place, node) in cluster.nodes.iter().enumerate() {
            for key in node.call::<Vec<String>>(&["KEYS", "*:all:specs"])? {
                if node.call(&["HEXISTS", &key, &queues[0]])? {
                    found.insert((place, key));
                }
            }
        }
        anyhow::Ok(found.len())
    };

    let is_its = |proxy: &&Proxy| proxy.address() == cluster.nodes[masters[1]].announced();
    let proxy = proxies.iter().find(is_its).context("it has no proxy")?;
    proxy.silence();
    let declaring = tokio::spawn(doomed.queue(&queues[0]).bind("half").declare());
    eventually("some shards to have it", async || Ok(copies()? == 4)).await?;
    declaring.abort();
    assert!(doomed.shutdown(Duration::ZERO).await?.cut_off);
    proxy.refuse();
    // Repeating it changes nothing on its own shard, and must still not pass for done.
    let impatient = connect(&cluster.url("timeout=1s")).await?;
    let refusal = impatient.queue(&queues[0]).bind("half").declare().await.unwrap_err();
    assert!(refusal.to_string().contains("not yet on every shard"), "{refusal}");
    impatient.shutdown(Duration::ZERO).await?;
    proxy.heal();
    assert_eq!(copies()?, 4);

    let next = connect(&url).await?;
    assert_eq!((copies()?, next.publish("half", &1).await?.queues()), (SHARDS, 1));
    Ok(())
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs Redis: run `cargo xtask integration redis`"]
async fn lost_shards_are_restored_with_their_list_and_their_bindings() -> Result<()> {
    let cluster = RedisCluster::without_replicas(3, &[], &mut Ok)?;
    let (owner, publisher) =
        (connect(&cluster.url("shards=6")).await?, connect(&cluster.url("")).await?);
    let queues = declare(&owner).await?;
    let masters = masters(&cluster, &owner.stats().await?)?;
    let forgotten = connect(&cluster.url("")).await?;
    let name = (0..)
        .map(|n| format!("gone-{n}"))
        .find(|it| it.parse().is_ok_and(|it| shard_of(&it, SHARDS) == 0));
    forgotten.queue(name.context("no name")?).bind("gone").declare().await?;
    forgotten.queue("unrouted").catch_unrouted(true).declare().await?;
    forgotten.shutdown(Duration::ZERO).await?;
    owner.queue("unrouted").declare().await?;

    for lost in [&[masters[0]][..], &[0, 1, 2]] {
        let mut events = owner.events();
        lost.iter().try_for_each(|&node| cluster.nodes[node].call::<()>(&["FLUSHALL"]))?;
        // Neither a newcomer nor a client with no queues may take that for an empty exchange.
        if lost.len() == 1 {
            assert_eq!(connect(&cluster.url("")).await?.stats().await?.shards.len(), SHARDS);
        }
        assert_eq!(publisher.publish(&queues[0], &1).await?.queues(), 1);
        await_event(&mut events, "lost state", |it| {
            matches!(it, Event::StateLost { shard: 0, .. })
        })
        .await?;
        assert_eq!(publisher.publish("all", &2).await?.queues(), SHARDS);
        assert!(publisher.publish("gone", &3).await?.caught());
        eventually("the lost queue's binding to go", async || {
            Ok(publisher.route("gone").await?.iter().all(|it| it.queue == "unrouted"))
        })
        .await?;
    }
    Ok(())
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs Redis: run `cargo xtask integration redis`"]
async fn an_exchange_that_was_made_anew_with_other_shards_is_a_conflict() -> Result<()> {
    let (cluster, proxies) = behind_proxies(1)?;
    let bus = connect(&cluster.url("shards=6&timeout=2s")).await?;
    proxies[0].refuse();
    cluster.nodes[0].call::<()>(&["FLUSHALL"])?;
    cluster.nodes[0].call::<()>(&[
        "HSET",
        "dotroute:{default:0}:meta",
        "format",
        "1",
        "epoch",
        "other",
    ])?;
    proxies[0].heal();
    eventually("the conflict to show", async || {
        let down = bus.stats().await.ok().and_then(|stats| stats.shards[0].down.clone());
        Ok(down.is_some_and(|cause| cause.contains("another list of shards")))
    })
    .await
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs Redis: run `cargo xtask integration redis`"]
async fn idle_and_cancel_reach_across_shards() -> Result<()> {
    let cluster = RedisCluster::without_replicas(3, &[], &mut Ok)?;
    let bus = connect(&cluster.url("shards=6")).await?;
    let queues = declare(&bus).await?;
    bus.publish("all", &0).id("later").delay(Duration::from_secs(3_600)).await?;
    assert_eq!(bus.cancel("later").await?, SHARDS as u64);

    let relay = async |(bus, next): (Bus, String), left: Message<u32>| {
        if let Some(left) = left.body().checked_sub(1) {
            bus.publish(next, &left).await?;
        }
        HandlerResult::Ok(())
    };
    let other = connect(&cluster.url("")).await?;
    for (shard, queue) in queues.iter().enumerate() {
        let next = queues[(shard + SHARDS - 1) % SHARDS].clone();
        other.queue(queue).handle_with((other.clone(), next.clone()), relay).await?;
        bus.queue(queue).handle_with((bus.clone(), next), relay).await?;
    }
    bus.publish(&queues[0], &299).await?;
    bus.idle().await?;
    let acked: u64 = bus.stats().await?.queues.iter().map(|queue| queue.counters.acked).sum();
    ensure!(acked == 300, "it was idle after {acked}");
    Ok(())
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs Redis: run `cargo xtask integration redis`"]
async fn every_recorded_answer_holds_with_one_shard_and_with_six() -> Result<()> {
    #[derive(serde::Deserialize)]
    struct Recording {
        patterns: Vec<String>,
        keys: Vec<Row>,
    }
    #[derive(serde::Deserialize)]
    struct Row {
        key: String,
        matches: Vec<usize>,
    }

    let cluster = RedisCluster::without_replicas(3, &[], &mut Ok)?;
    let recordings = concat!(env!("CARGO_MANIFEST_DIR"), "/../core/tests/matcher/rabbitmq");
    for shards in [1, SHARDS] {
        let mut answers = 0;
        for file in ["everyday", "exhaustive", "odd"] {
            let text = std::fs::read_to_string(format!("{recordings}/{file}.json"))?;
            let Recording { patterns, keys } = serde_json::from_str(&text)?;
            let bus =
                connect(&cluster.url(&format!("shards={shards}&exchange={file}-{shards}"))).await?;
            let numbered = || patterns.iter().enumerate();
            try_join_all(numbered().map(|(n, it)| bus.queue(n.to_string()).bind(it).declare()))
                .await?;
            let receipts = bus.publish_all(keys.iter().map(|row| (&row.key, &0))).await;
            for (row, receipt) in keys.iter().zip(receipts) {
                assert_eq!(receipt?.queues(), row.matches.len(), "{:?}", row.key);
            }
            for (number, pattern) in numbered() {
                let expected = keys.iter().filter(|row| row.matches.contains(&number));
                let found = bus.peek(number.to_string(), usize::MAX).await?;
                let found = found.iter().map(|message| message.topic().as_str());
                assert!(found.eq(expected.map(|row| &*row.key)), "{pattern:?}");
                answers += keys.len();
            }
        }
        assert_eq!(answers, 36_152);
    }
    Ok(())
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs Redis: run `cargo xtask integration redis`"]
async fn a_shard_is_restored_while_another_is_down() -> Result<()> {
    let mut cluster = RedisCluster::without_replicas(3, &[], &mut Ok)?;
    let bus = connect(&cluster.url("shards=6")).await?;
    let (queues, masters) = (declare(&bus).await?, masters(&cluster, &bus.stats().await?)?);
    let mut events = bus.events();
    cluster.nodes[masters[1]].process().kill()?;
    cluster.nodes[masters[0]].call::<()>(&["FLUSHALL"])?;
    await_event(&mut events, "lost state", |it| matches!(it, Event::StateLost { shard: 0, .. }))
        .await?;
    assert_eq!(bus.publish(&queues[0], &1).await?.queues(), 1);
    Ok(())
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs Redis: run `cargo xtask integration redis`"]
async fn of_two_clients_that_make_an_exchange_at_once_one_decides() -> Result<()> {
    let cluster = RedisCluster::without_replicas(3, &[], &mut Ok)?;
    for exchange in 0..10 {
        let [three, six, any] = ["&shards=3", "&shards=6", ""]
            .map(|it| cluster.url(&format!("exchange={exchange}{it}")));
        let (three, six) = tokio::join!(connect(&three), connect(&six));
        let (count, refusal) = if three.is_ok() { (3, six.err()) } else { (6, three.err()) };
        assert!(refusal.context("both connected")?.to_string().contains("cannot change"));
        assert_eq!(connect(&any).await?.stats().await?.complete()?.shards.len(), count);
    }
    Ok(())
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs Redis: run `cargo xtask integration redis`"]
async fn copies_that_lose_a_key_are_made_again_before_they_route() -> Result<()> {
    let cluster = RedisCluster::without_replicas(3, &[], &mut Ok)?;
    let bus = connect(&cluster.url("shards=6")).await?;
    declare(&bus).await?;
    for lost in ["*:all:specs", "*:all:meta", "*:all:revisions", "*:all:*"] {
        for node in &cluster.nodes {
            let keys: Vec<String> = node.call(&["KEYS", lost])?;
            assert!(keys.len() >= 2);
            keys.iter().try_for_each(|key| node.call::<()>(&["DEL", key]))?;
        }
        for client in [&bus, &connect(&cluster.url("")).await?] {
            assert_eq!(client.publish("all", &0).await?.queues(), SHARDS, "without {lost}");
        }
    }
    Ok(())
}
