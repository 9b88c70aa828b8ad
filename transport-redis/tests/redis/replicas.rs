//! Publishes that wait for replicas.

use anyhow::{Context, Result};
use dotroute_redis::{
    ErrorKind,
    transport::{Reconnection, Transport},
};
use dotroute_testkit::{Proxy, Server, eventually, in_time};

use crate::{
    connecting::assert_refused,
    site::{JOB, JOBS, JOBS_STREAM, Site, batch, bound, jobs},
};

/// A master, and a replica that reaches it through the proxy.
async fn pair() -> Result<(Site, Site, Proxy)> {
    let master = Site::start(&["--repl-diskless-sync-delay", "0"])?;
    let between = Proxy::start(master.server.address()).await?;
    let replica =
        Site::start(&["--replicaof", "127.0.0.1", &between.address().port().to_string()])?;
    let follows = async || Ok(master.ask::<String>(&["INFO"])?.contains("state=online"));
    eventually("the replica to follow", follows).await?;
    Ok((master, replica, between))
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs Redis: run `cargo xtask integration redis`"]
async fn an_unreplicated_publish_fails_as_perhaps_stored_and_so_does_its_repeat() -> Result<()> {
    let (master, _replica, between) = pair().await?;
    let transport = master.transport("replicas=1&timeout=2s").await?;
    transport.declare(&bound(JOBS, JOB)?).await?;
    between.refuse();
    between.cut();
    let batch = batch(1, 0..3)?;
    for _ in 0..2 {
        let error = transport.publish(&batch).await.err().context("it was confirmed")?;
        assert!(error.kind() == ErrorKind::Timeout && error.may_be_stored(), "{error:?}");
        assert!(error.to_string().contains("only 0 of 1 replicas"), "{error}");
        // The repeat comes over a connection that has written nothing yet.
        assert_eq!(transport.reconnect().await?, Reconnection::Resumed);
    }
    assert_eq!(jobs(&transport).await?.ready, 3);

    master.tell(&["ACL", "SETUSER", "default", "-wait"])?;
    assert_refused(&master.url("replicas=1"), ErrorKind::Unauthorized, "wait").await
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs Redis: run `cargo xtask integration redis`"]
async fn a_publish_waits_for_its_replica_and_holds_up_no_other_call() -> Result<()> {
    let (master, replica, between) = pair().await?;
    let transport = master.transport("replicas=1&timeout=120s").await?;
    transport.declare(&bound(JOBS, JOB)?).await?;
    between.refuse();
    between.cut();
    let batch = batch(1, 0..3)?;
    let mut publish = transport.publish(&batch);
    let is_waiting =
        async || Ok(master.figure("blocked_clients")? == 1 && jobs(&transport).await?.ready == 3);
    tokio::select! {
        answer = &mut publish => panic!("it did not wait: {answer:?}"),
        answered = eventually("stats while the publish waits", is_waiting) => answered?,
    }
    between.heal();
    assert_eq!(in_time("the confirmation", publish).await??.len(), 3);
    assert_eq!(replica.ask::<u32>(&["XLEN", JOBS_STREAM])?, 1);
    Ok(())
}
