//! Servers that are full, or that limit what a client may do.

use anyhow::{Context, Result};
use dotroute_redis::{
    Bytes, Error, ErrorKind, Event, Message, Overflow,
    transport::{Reconnection, Transport, Window},
};
use dotroute_testkit::{Server, eventually};
use futures::{FutureExt, StreamExt, future::try_join_all};

use crate::{
    connecting::{MANUAL, SECRET, acl_rule, assert_refused, exercise},
    site::{JOB, JOBS, Site, acks, batch, bound, consume_jobs, jobs},
};

const MIB: usize = 1024 * 1024;

fn kinds(answers: &[dotroute_redis::Result<dotroute_redis::Receipt>]) -> Vec<Option<ErrorKind>> {
    answers.iter().map(|answer| answer.as_ref().err().map(Error::kind)).collect()
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs Redis: run `cargo xtask integration redis`"]
async fn a_volatile_policy_finds_nothing_to_evict() -> Result<()> {
    let site = Site::start(&["--maxmemory", "8mb", "--maxmemory-policy", "volatile-lru"])?;
    let (publisher, consumer) = (site.bus("").await?, site.bus("").await?);
    let mut events = futures::stream::select(publisher.events(), consumer.events());
    publisher.queue(JOBS).bind(JOB).declare().await?;
    let mut stored = 0;
    while publisher.publish(JOB, vec![0; 100_000]).await.is_ok() {
        stored += 1;
    }
    consumer.queue(JOBS).handle(|_: Message| async { Ok(()) }).await?;
    consumer.idle().await?;
    assert_eq!(consumer.stats().await?.queues[0].counters.acked, stored);
    assert!(site.figure("evicted_keys")? == 0 && events.next().now_or_never().is_none());
    Ok(())
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs Redis: run `cargo xtask integration redis`"]
async fn a_fan_out_does_not_take_the_server_far_past_its_memory() -> Result<()> {
    let site = Site::start(&["--maxmemory", "64mb"])?;
    let bus = site.bus("").await?;
    try_join_all((0..30).map(|n| bus.queue(n.to_string()).bind(JOB).declare())).await?;
    let answers = bus.publish_all([16 * MIB, 1].map(|size| (JOB, vec![0; size]))).await;
    assert_eq!(kinds(&answers), [Some(ErrorKind::BackendFull), None]);
    assert!(!answers[0].as_ref().is_err_and(Error::may_be_stored));

    let payload = Bytes::from(vec![0; 10_000]);
    let answers = bus.publish_all(vec![(JOB, payload); 1_000]).await;
    let refused = kinds(&answers).into_iter().filter(|&it| it == Some(ErrorKind::BackendFull));
    assert!(refused.count() > 600);
    assert!(site.figure("used_memory_peak")? < 96 * MIB as u64);
    Ok(())
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs Redis: run `cargo xtask integration redis`"]
async fn a_wide_fan_out_is_stored_once_in_parts_whatever_is_cut() -> Result<()> {
    const QUEUES: u64 = 2_000;
    let site = Site::start(&[])?;
    let (operator, (client, proxy)) = (site.bus("").await?, site.proxied("").await?);
    let declare = |n| {
        operator
            .queue(format!("q{n}"))
            .bind(JOB)
            .capacity(if n % 100 == 0 { 60 } else { 100 })
            .declare()
    };
    try_join_all((0..QUEUES).map(declare)).await?;
    client.publish(&batch(1, 0..1)?).await?;

    let wide = batch(2, 1..100)?;
    proxy.lose_replies();
    let has_begun = async || Ok(site.ask::<u64>(&["XLEN", "dotroute:{default:0}:stream:q1"])? == 2);
    tokio::select! {
        answer = client.publish(&wide) => panic!("{answer:?}"),
        begun = eventually("the first part", has_begun) => begun?,
    }
    proxy.heal();
    assert_eq!(client.reconnect().await?, Reconnection::Resumed);
    assert_eq!(site.ask::<u64>(&["XLEN", "dotroute:{default:0}:stream:q999"])?, 1);
    for _ in 0..2 {
        let answer = client.publish(&wide).await?;
        let found: Vec<_> =
            answer.iter().map(|it| (u64::from(it.matched), it.full.len())).collect();
        assert_eq!(found, [vec![(QUEUES, 0); 59], vec![(QUEUES, 20); 40]].concat());
        assert_eq!(answer[98].full[0].overflow, Overflow::Reject);
    }
    assert!(operator.stats().await?.queues.iter().all(|it| it.ready == it.spec.capacity()));
    Ok(())
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs Redis: run `cargo xtask integration redis`"]
async fn a_server_that_takes_no_writes_can_be_read_and_ends_no_session() -> Result<()> {
    let site = Site::start(&[])?;
    let (bus, holder) = (site.bus("liveness=1s").await?, site.transport("liveness=1s").await?);
    let mut consumer = consume_jobs(&holder).await?;
    bus.publish(JOB, &1).await?;
    let held = consumer.trade(&[], Window::of(1)).await?;
    let mut events = bus.events();

    site.tell(&["CONFIG", "SET", "min-replicas-to-write", "1"])?;
    let newcomer = site.bus("timeout=3s").await?;
    for reader in [&bus, &newcomer] {
        assert_eq!(reader.stats().await?.queues[0].in_flight, 1);
    }
    // On a machine that stalls, a timeout can fall on an attempt whose refusal has yet to come.
    let is_surely_refused = async || {
        let error = newcomer.publish(JOB, &2).await.err().context("it was stored")?;
        assert!(error.to_string().contains("min-replicas-to-write"), "{error}");
        Ok(!error.may_be_stored())
    };
    eventually("a publish that is known not to be stored", is_surely_refused).await?;

    site.tell(&["CONFIG", "SET", "min-replicas-to-write", "0"])?;
    newcomer.publish(JOB, &3).await?;
    consumer.trade(&acks(&held), Window::of(0)).await?;
    bus.publish(JOB, &4).await?;
    let queue = jobs(&holder).await?;
    assert_eq!((queue.counters.acked, queue.ready), (1, 2));
    assert!(events.next().now_or_never().is_none());
    Ok(())
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs Redis: run `cargo xtask integration redis`"]
async fn a_client_that_returns_to_a_server_that_takes_no_writes_stays() -> Result<()> {
    let site = Site::start(&[])?;
    let bus = site.bus("").await?;
    bus.queue(JOBS).bind(JOB).declare().await?;
    let mut events = bus.events();
    site.tell(&["CONFIG", "SET", "min-replicas-to-write", "1"])?;
    site.tell(&["CLIENT", "KILL", "TYPE", "normal"])?;
    while !matches!(events.next().await.context("no event")?, Event::Reconnected { .. }) {}
    for _ in 0..20 {
        assert_eq!(bus.stats().await?.queues.len(), 1);
    }
    assert!(events.next().now_or_never().is_none());
    Ok(())
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs Redis: run `cargo xtask integration redis`"]
async fn a_limit_on_commands_fails_only_a_message_that_cannot_fit() -> Result<()> {
    for setting in ["--client-query-buffer-limit", "--proto-max-bulk-len"] {
        let site = Site::start(&[setting, "2mb"])?;
        let bus = site.bus("").await?;
        let mut events = bus.events();
        bus.queue(JOBS).bind(JOB).declare().await?;
        let sizes = [vec![100_000; 50], vec![3 * MIB, 3 * MIB / 2, 1]].concat();
        let answers = bus.publish_all(sizes.into_iter().map(|size| (JOB, vec![0; size]))).await;
        assert_eq!(
            kinds(&answers),
            [vec![None; 50], vec![Some(ErrorKind::TooLarge), None, None]].concat()
        );
        assert!(answers[50].as_ref().is_err_and(|error| error.to_string().contains(&setting[2..])));
        assert!(events.next().now_or_never().is_none());
    }
    Ok(())
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs Redis: run `cargo xtask integration redis`"]
async fn no_command_has_thousands_of_arguments_or_is_denied() -> Result<()> {
    let site = Site::start(&["--slowlog-log-slower-than", "0", "--slowlog-max-len", "1000000"])?;
    site.tell(&acl_rule(MANUAL, "dotroute")?)?;
    let url = format!("redis://dotroute:{SECRET}@{}", site.server.address());
    exercise(&url).await?;
    let bus = crate::site::connect(&format!("{url}?exchange=busy")).await?;
    bus.queue(JOBS).bind("job.*").declare().await?;
    bus.publish_all((0..5_000).map(|n| (format!("{}.{n}", ["job", "jbo"][n % 2]), &1))).await;
    assert_eq!(bus.stats().await?.published(), 5_000);

    // The slow log ends a long command with "... (N more arguments)".
    let log = format!("{:?}", site.ask::<redis::Value>(&["SLOWLOG", "GET", "-1"])?);
    let counts = log.split(" more arguments").filter_map(|it| it.rsplit('(').next()?.parse().ok());
    assert!((1..3_900).contains(&counts.max().unwrap_or(0_u32)));
    assert_eq!(site.ask::<Vec<redis::Value>>(&["ACL", "LOG"])?, []);
    Ok(())
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs Redis: run `cargo xtask integration redis`"]
async fn messages_that_stay_pin_a_bounded_number_of_entries() -> Result<()> {
    let site = Site::start(&[])?;
    let client = site.transport("").await?;
    let mut consumer = consume_jobs(&client).await?;
    for round in 0..300_u32 {
        client.publish(&batch(u64::from(round) + 1, 0..10)?).await?;
        let held = consumer.trade(&[], Window::of(1_000)).await?;
        consumer.trade(&acks(&held[1..]), Window::of(0)).await?;
    }
    let spent: u64 = site.ask(&["HLEN", "dotroute:{default:0}:spent:jobs"])?;
    assert_eq!((spent, site.entries()?.len()), (256, 300));
    Ok(())
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs Redis: run `cargo xtask integration redis`"]
async fn a_replica_that_takes_writes_is_refused_or_left() -> Result<()> {
    let (master, site) = (Site::start(&[])?, Site::start(&["--replica-read-only", "no"])?);
    let client = site.transport("").await?;
    client.declare(&bound(JOBS, JOB)?).await?;
    master.tell(&["ACL", "SETUSER", "default", "-psync", "-sync"])?;
    site.tell(&["REPLICAOF", "127.0.0.1", &master.server.address().port().to_string()])?;
    assert_refused(&site.url(""), ErrorKind::Disconnected, "is a replica").await?;
    let cause = dotroute_testkit::in_time("the client to leave", client.disconnected()).await?;
    assert!(cause.to_string().contains("is a replica"), "{cause}");
    Ok(())
}
