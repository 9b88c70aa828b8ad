//! Following the master that sentinels name.

use anyhow::Result;
use dotroute_redis::{ErrorKind, Event};
use dotroute_testkit::RedisSentinel;

use crate::{
    conformance::run_scenarios,
    connecting::{PRODUCTION_MANUAL, SECRET, acl_rule, assert_refused},
    site::{JOB, JOBS, JOBS_STREAM, connect},
    traffic::{Traffic, await_disconnection, await_event},
};

#[test]
#[ignore = "needs Redis: run `cargo xtask integration redis`"]
fn the_conformance_suite_passes_with_a_replica_to_wait_for() -> Result<()> {
    let setup = RedisSentinel::start(&[])?;
    for sentinel in &setup.sentinels {
        // A master that is only busy is not to be replaced.
        let name = RedisSentinel::MASTER_NAME;
        sentinel.call::<()>(&["SENTINEL", "SET", name, "down-after-milliseconds", "60000"])?;
    }
    run_scenarios(&setup.url("replicas=1"), Some(1))
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs Redis: run `cargo xtask integration redis`"]
async fn a_deposed_master_that_still_answers_is_left_and_its_loss_reported() -> Result<()> {
    let mut setup = RedisSentinel::start(&[])?;
    for sentinel in &setup.sentinels {
        sentinel.call::<()>(&acl_rule(PRODUCTION_MANUAL, "watcher")?)?;
    }
    assert_refused(&setup.url("sentinel_user=watcher"), ErrorKind::Unauthorized, "sentinel_pass")
        .await?;
    let url = setup.url(&format!("sentinel_user=watcher&sentinel_pass={SECRET}"));
    assert_refused(&url.replace("/dotroute", "/other"), ErrorKind::NotFound, "\"other\"").await?;
    let direct = format!("redis://{}", setup.sentinels[0].address());
    assert_refused(&direct, ErrorKind::Unsupported, "write redis+sentinel://").await?;

    let bus = connect(&url).await?;
    let mut events = bus.events();
    bus.queue(JOBS).bind(JOB).declare().await?;
    // From here on it feeds no replica, and nobody can tell it to step down.
    let old = setup.master()?;
    let forbid_replication =
        ["ACL", "SETUSER", "default", "-psync", "-sync", "-slaveof", "-replicaof"];
    setup.nodes[old].call::<()>(&forbid_replication)?;
    setup.nodes[old].call::<()>(&["CLIENT", "KILL", "TYPE", "replica"])?;
    bus.publish(JOB, "lost").await?;

    let new = setup.fail_over()?;
    await_disconnection(&mut events, "names a new master").await?;
    await_event(&mut events, "lost state", |event| matches!(event, Event::StateLost { .. }))
        .await?;
    bus.publish(JOB, "kept").await?;
    for node in [old, new] {
        assert_eq!(setup.nodes[node].call::<u32>(&["XLEN", JOBS_STREAM])?, 1);
    }
    assert!(setup.nodes[old].call::<String>(&["INFO", "replication"])?.contains("role:master"));

    // One sentinel is enough to find the master, and a client that has found it needs none.
    setup.sentinels[1].process().freeze()?;
    setup.sentinels[2].process().kill()?;
    let latecomer = connect(&url).await?;
    setup.sentinels[0].process().kill()?;
    latecomer.publish(JOB, "later").await?;
    assert_eq!(setup.nodes[new].call::<u32>(&["XLEN", JOBS_STREAM])?, 2);
    Ok(())
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs Redis: run `cargo xtask integration redis`"]
async fn failovers_under_load_lose_nothing_that_all_replicas_confirmed() -> Result<()> {
    let mut setup = RedisSentinel::start(&[])?;
    let traffic = Traffic::start(&setup.url("replicas=2&timeout=120s")).await?;

    let second = setup.fail_over()?;
    setup.settle()?;
    traffic.flows().await?;

    setup.nodes[second].process().kill()?;
    assert_ne!(setup.master()?, second);
    setup.nodes[second].restart()?;
    traffic.flows().await?;
    traffic.finish().await
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs Redis: run `cargo xtask integration redis`"]
async fn sentinels_that_were_reset_are_still_followed() -> Result<()> {
    let setup = RedisSentinel::start(&[])?;
    let old = setup.fail_over()?;
    setup.settle()?;
    let bus = connect(&setup.url("")).await?;
    let mut events = bus.events();
    bus.queue(JOBS).bind(JOB).declare().await?;

    // They are pointed at another master, at an epoch below the one that the client knows.
    let (name, new) = (RedisSentinel::MASTER_NAME, &setup.nodes[(old + 1) % setup.nodes.len()]);
    for sentinel in &setup.sentinels {
        sentinel.call::<()>(&["SENTINEL", "REMOVE", name])?;
    }
    new.call::<()>(&["REPLICAOF", "NO", "ONE"])?;
    let port = new.address().port().to_string();
    for sentinel in &setup.sentinels {
        sentinel.call::<()>(&["SENTINEL", "MONITOR", name, "127.0.0.1", &port, "2"])?;
    }
    await_disconnection(&mut events, "names a new master").await?;
    bus.publish(JOB, "kept").await?;
    assert_eq!(new.call::<u32>(&["XLEN", JOBS_STREAM])?, 1);
    Ok(())
}
