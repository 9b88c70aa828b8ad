//! Finding an exchange's node in a Redis Cluster, and following it.

use std::collections::BTreeSet;

use anyhow::Result;
use dotroute_redis::ErrorKind;
use dotroute_testkit::{RedisCluster, RedisNode};

use crate::{
    conformance::run_scenarios,
    connecting::{MANUAL, PRODUCTION_MANUAL, SECRET, acl_rule, assert_refused},
    site::{JOBS, JOBS_STREAM, connect},
    traffic::{Traffic, await_disconnection},
};

#[test]
#[ignore = "needs Redis: run `cargo xtask integration redis`"]
fn the_conformance_suite_passes() -> Result<()> {
    let cluster = RedisCluster::start(&[])?;
    for node in &cluster.nodes {
        // A master that is only busy is not to be replaced.
        node.call::<()>(&["CONFIG", "SET", "cluster-node-timeout", "60000"])?;
    }
    run_scenarios(&cluster.url(""), Some(0))
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs Redis: run `cargo xtask integration redis`"]
async fn exchanges_spread_over_the_nodes_and_a_half_moved_one_is_left_alone() -> Result<()> {
    let cluster = RedisCluster::start(&[])?;
    let seed = cluster.nodes[5].address();
    assert_refused(&format!("redis://{seed}"), ErrorKind::Unsupported, "write redis+cluster://")
        .await?;
    let mut homes = BTreeSet::new();
    for exchange in 0..8 {
        let bus = connect(&format!("redis+cluster://{seed}?exchange={exchange}")).await?;
        bus.queue(JOBS).bind("#").declare().await?;
        let key = format!("dotroute:{{{exchange}:0}}:queue:{JOBS}");
        let home = cluster.master_of(cluster.slot_of(&key)?)?;
        assert!(cluster.nodes[home].call::<bool>(&["EXISTS", &key])?);
        homes.insert(home % 3);
    }
    assert_eq!(homes.len(), 3);

    let url = cluster.url("timeout=120s&liveness=120s");
    let traffic = Traffic::start(&url).await?;
    let mut events = traffic.consumer.events();
    let slot = cluster.slot_of(JOBS_STREAM)?;
    let moving = cluster.begin_move(slot, cluster.master_of((slot + 8_192) % 16_384)?)?;
    await_disconnection(&mut events, "slot is moving").await?;
    // Whichever keys have left, no script runs.
    while moving.move_keys(1)? > 0 {
        assert_refused(&url, ErrorKind::Disconnected, "slot is moving").await?;
    }
    moving.finish()?;
    traffic.flows().await?;
    traffic.assert_exact();
    traffic.finish().await
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs Redis: run `cargo xtask integration redis`"]
async fn failovers_under_load_lose_nothing_that_the_replica_confirmed() -> Result<()> {
    let mut cluster = RedisCluster::start(&[])?;
    let slot = cluster.slot_of(JOBS_STREAM)?;
    let successor = cluster.partner_of(cluster.master_of(slot)?);
    let grant = |node: &RedisNode| {
        node.call::<()>(&acl_rule(MANUAL, "dotroute")?)?;
        node.call::<()>(&acl_rule(PRODUCTION_MANUAL, "dotroute")?)
    };
    cluster.nodes.iter().try_for_each(grant)?;
    let seed = cluster.nodes[successor].address();
    let url = format!("redis+cluster://dotroute:{SECRET}@{seed}?timeout=120s");
    let traffic = Traffic::start(&format!("{url}&replicas=1")).await?;
    let bystander = connect(&format!("{url}&liveness=120s")).await?;

    assert_eq!(cluster.fail_over(slot)?, successor);
    cluster.settle()?;
    traffic.flows().await?;
    traffic.assert_exact();

    cluster.nodes[successor].process().kill()?;
    assert_ne!(cluster.master_of(slot)?, successor);
    // The only node in its URL is gone.
    assert!(bystander.stats().await?.queue(JOBS).is_some());
    cluster.nodes[successor].restart()?;
    grant(&cluster.nodes[successor])?;
    traffic.flows().await?;
    traffic.finish().await
}
