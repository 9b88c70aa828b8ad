//! Consumers that die, commands that come late, data that is lost, and entries changed by hand.

use std::time::Duration;

use anyhow::Result;
use dotroute_redis::{
    ErrorKind, Event, Failure, Message,
    transport::{
        Command, ConsumerSpec, Outcome, RawDelivery, Reconnection, Transport, Verdict, Window,
    },
};
use dotroute_testkit::{eventually, in_time};
use futures::{FutureExt, StreamExt};

use crate::site::{JOB, JOBS, JOBS_STREAM, Site, acks, batch, bound, consume_jobs, ids, jobs};

#[tokio::test]
#[ignore = "needs Redis: run `cargo xtask integration redis`"]
async fn all_that_a_dead_consumer_held_is_recovered_and_nothing_of_a_live_one() -> Result<()> {
    let site = Site::start(&[])?;
    let (live, dead) = (site.transport("").await?, site.transport("liveness=2s").await?);
    let other = site.transport("").await?;
    let mut keeper = consume_jobs(&live).await?;
    live.publish(&batch(1, 0..1000)?).await?;
    let entries = site.entries()?.len();
    let kept = keeper.trade(&[], Window::of(200)).await?;
    assert_eq!(consume_jobs(&dead).await?.trade(&[], Window::of(800)).await?.len(), 800);
    let mut successor = consume_jobs(&other).await?;
    assert!(successor.trade(&[], Window::of(1000)).await?.is_empty());

    drop(dead);
    in_time("the successor to be woken", successor.ready()).await?;
    let recovered = successor.trade(&[], Window::of(1000)).await?;
    assert_eq!(ids(&recovered), Vec::from_iter(200..1000));
    assert!(recovered.iter().all(|delivery| delivery.deliveries == 2));

    successor.trade(&acks(&recovered), Window::of(0)).await?;
    assert!((1..=entries / 3).contains(&site.entries()?.len()));
    keeper.trade(&acks(&kept), Window::of(0)).await?;
    assert_eq!(jobs(&live).await?.counters.acked, 1000);
    assert!(site.entries()?.is_empty());
    assert_eq!(site.ask::<Vec<String>>(&["KEYS", "*:spent:*"])?, [""; 0]);
    Ok(())
}

#[tokio::test]
#[ignore = "needs Redis: run `cargo xtask integration redis`"]
async fn an_entry_deleted_by_hand_is_counted_once_and_blocks_nothing() -> Result<()> {
    let site = Site::start(&[])?;
    let client = site.transport("").await?;
    let mut consumer = consume_jobs(&client).await?;
    for (sequence, ids) in (1..).zip([0..2, 2..4, 4..6, 6..7]) {
        client.publish(&batch(sequence, ids)?).await?;
    }
    let held = consumer.trade(&[], Window::of(3)).await?;
    let entries = site.entries()?;
    site.tell(&["XDEL", JOBS_STREAM, &entries[0], &entries[2]])?;

    consumer.trade(&acks(&held[..1]), Window::of(0)).await?;
    consumer.close().await?;
    let mut consumer = consume_jobs(&client).await?;
    let rest = consumer.trade(&[], Window::of(10)).await?;
    assert_eq!(ids(&rest), [2, 3, 6]);
    consumer.trade(&acks(&rest), Window::of(0)).await?;
    let queue = jobs(&client).await?;
    assert_eq!((queue.counters.acked, queue.counters.dropped), (4, 3));
    assert_eq!((queue.depth(), queue.bytes), (0, 0));
    assert_eq!(site.ask::<Vec<String>>(&["KEYS", "*:spent:*"])?, [""; 0]);

    client.publish(&batch(5, 7..10)?).await?;
    site.tell(&["DEL", JOBS_STREAM])?;
    client.publish(&batch(6, 10..11)?).await?;
    assert_eq!(ids(&consumer.trade(&[], Window::of(10)).await?), [10]);
    assert_eq!(jobs(&client).await?.counters.dropped, 6);
    Ok(())
}

#[tokio::test]
#[ignore = "needs Redis: run `cargo xtask integration redis`"]
async fn an_entry_that_is_no_message_becomes_a_dead_letter() -> Result<()> {
    let site = Site::start(&[])?;
    let bus = site.bus("").await?;
    bus.queue(JOBS).bind(JOB).declare().await?;
    bus.publish(JOB, &1).await?;
    site.tell(&["XADD", JOBS_STREAM, "*", "hello", "world"])?;
    // The index of one record of four bytes.
    let index = &[0, 4 << 32 | 4_u64].map(u64::to_be_bytes).concat();
    for text in ["kept", "too long"] {
        let fields = ("index", index, "messages", text);
        site.run::<()>(redis::cmd("XADD").arg((JOBS_STREAM, "*", fields)))?;
    }
    bus.publish(JOB, &2).await?;

    let mut numbers = bus.queue(JOBS).prefetch(1).stream::<u32>().await?;
    for expected in [1, 2] {
        let delivery = in_time("a delivery", numbers.next()).await?.unwrap()?;
        assert_eq!(*delivery.body(), expected);
        delivery.ack();
    }
    bus.idle().await?;
    let letters = bus.dead_letters(JOBS).list(10).await?;
    let payloads: Vec<_> = letters.iter().map(|letter| &letter.message.payload()[..]).collect();
    assert_eq!(payloads[..2], [&br#"["hello","world"]"#[..], b"kept"]);
    assert!(payloads[2].ends_with(br#""messages","too long"]"#));
    assert!(letters.iter().all(|letter| letter.failure.reason.contains("is no message")));
    let stats = bus.stats().await?;
    assert!(stats.queues[0].adds_up() && stats.queues[0].bytes == 0, "{stats:?}");
    Ok(())
}

#[tokio::test]
#[ignore = "needs Redis: run `cargo xtask integration redis`"]
async fn a_dropped_trade_strands_nothing() -> Result<()> {
    let site = Site::start(&[])?;
    let (client, proxy) = site.proxied("").await?;
    let mut consumer = consume_jobs(&client).await?;
    consumer.trade(&[], Window::of(0)).await?;
    client.publish(&batch(1, 0..3)?).await?;

    proxy.silence();
    let trade = consumer.trade(&[], Window::of(3));
    assert!(tokio::time::timeout(Duration::from_millis(100), trade).await.is_err());
    proxy.heal();
    eventually("the trade to arrive", async || Ok(jobs(&client).await?.in_flight == 3)).await?;
    in_time("the consumer to be ready", consumer.ready()).await?;
    assert_eq!(ids(&consumer.trade(&[], Window::of(3)).await?), [0, 1, 2]);
    Ok(())
}

#[tokio::test]
#[ignore = "needs Redis: run `cargo xtask integration redis`"]
async fn a_command_from_a_replaced_connection_does_nothing() -> Result<()> {
    let site = Site::start(&[])?;
    let (client, proxy) = site.proxied("").await?;
    let mut old = consume_jobs(&client).await?;
    client.publish(&batch(1, 0..5)?).await?;
    let held = old.trade(&[], Window::of(1)).await?;

    proxy.strand();
    let release = [Outcome::new(held[0].tag, Verdict::Release)];
    let late = old.trade(&release, Window::of(5));
    assert!(tokio::time::timeout(Duration::from_millis(100), late).await.is_err());
    assert_eq!(client.reconnect().await?, Reconnection::Resumed);
    let mut spec = ConsumerSpec::new(JOBS.parse()?, 1, "worker");
    spec.resume = Some(vec![held[0].tag]);
    let mut new = client.consume(&spec).await?;

    proxy.heal();
    let was_refused =
        async || Ok(site.ask::<String>(&["INFO", "errorstats"])?.contains("NOSESSION"));
    eventually("the late trade to be refused", was_refused).await?;
    assert_eq!(jobs(&client).await?.in_flight, 1);
    assert_eq!(ids(&new.trade(&acks(&held), Window::of(5)).await?), [1, 2, 3, 4]);
    Ok(())
}

#[tokio::test]
#[ignore = "needs Redis: run `cargo xtask integration redis`"]
async fn a_restart_is_lost_state_only_if_writes_were_lost() -> Result<()> {
    let mut site = Site::start(&[])?;
    let client = site.transport("").await?;
    client.declare(&bound(JOBS, JOB)?).await?;
    site.tell(&["SAVE"])?;
    client.declare(&bound("forgotten", JOB)?).await?;
    assert_eq!(client.publish(&batch(1, 0..1)?).await?[0].matched, 2);
    site.server.restart()?;

    // Another client brings the revision back to the one that the first has seen.
    site.transport("").await?.declare(&bound("other", "other")?).await?;
    assert_eq!(client.reconnect().await?, Reconnection::StateLost);
    assert_eq!(client.publish(&batch(2, 1..2)?).await?[0].matched, 1);

    let mut site = Site::start(&["--appendonly", "yes", "--appendfsync", "always"])?;
    let client = site.transport("").await?;
    client.declare(&bound(JOBS, JOB)?).await?;
    client.publish(&batch(1, 0..3)?).await?;
    site.server.restart()?;
    assert_eq!(client.reconnect().await?, Reconnection::Resumed);
    client.publish(&batch(1, 0..3)?).await?;
    assert_eq!(jobs(&client).await?.ready, 3);
    Ok(())
}

#[tokio::test]
#[ignore = "needs Redis: run `cargo xtask integration redis`"]
async fn a_flush_is_reported_and_queues_return() -> Result<()> {
    let site = Site::start(&[])?;
    let bus = site.bus("").await?;
    let mut events = bus.events();
    bus.queue(JOBS).bind(JOB).handle(|_: Message| async { Ok(()) }).await?;
    bus.publish(JOB, &1).await?;
    bus.idle().await?;

    site.tell(&["SCRIPT", "FLUSH"])?;
    site.tell(&["FLUSHALL"])?;
    assert_eq!(bus.publish(JOB, &2).await?.queues(), 1);
    bus.idle().await?;
    assert_eq!(bus.stats().await?.queues[0].counters.acked, 1);
    let heard: Vec<_> = std::iter::from_fn(|| events.next().now_or_never()?).collect();
    let expected = matches!(
        heard[..],
        [Event::Disconnected { .. }, Event::StateLost { .. }, Event::Reconnected { .. }]
    );
    assert!(expected, "{heard:?}");
    Ok(())
}

#[tokio::test]
#[ignore = "needs Redis: run `cargo xtask integration redis`"]
async fn a_lapsed_session_with_many_queues_leaves_only_its_expiring_record() -> Result<()> {
    let site = Site::start(&[])?;
    let (owner, _witness) = (site.transport("liveness=2s").await?, site.transport("").await?);
    for id in 0..300 {
        let declaration = bound(&format!("~{id}"), JOB)?;
        owner.declare(&declaration).await?;
        let spec = ConsumerSpec::new(declaration.queue, id, "worker");
        owner.consume(&spec).await?.trade(&[], Window::of(1)).await?;
    }
    owner.publish(&batch(1, 0..2)?).await?;
    drop(owner);

    let kinds = || -> Result<Vec<String>> {
        let keys: Vec<String> = site.ask(&["KEYS", "*"])?;
        let mut kinds: Vec<_> = keys.iter().filter_map(|key| key.split(':').nth(3)).collect();
        kinds.retain(|kind| !["published", "unrouted"].contains(kind));
        kinds.sort_unstable();
        Ok(kinds.into_iter().map(Into::into).collect())
    };
    let left = ["client", "client", "deleted", "meta", "records", "revisions", "sessions"];
    eventually("the session's keys to go", async || Ok(kinds()? == left)).await?;
    let records = "dotroute:{default:0}:records";
    let oldest: Vec<String> = site.ask(&["ZRANGE", records, "0", "0"])?;
    site.tell(&["ZADD", records, "1", &oldest[0]])?;
    eventually("its record to go when due", async || Ok(kinds()? == left[1..])).await?;
    Ok(())
}

#[tokio::test]
#[ignore = "needs Redis: run `cargo xtask integration redis`"]
async fn a_silent_server_is_noticed() -> Result<()> {
    let mut site = Site::start(&[])?;
    let client = site.transport("liveness=1s").await?;
    site.server.process().freeze()?;
    let cause = in_time("the silence to be noticed", client.disconnected()).await?;
    assert!(cause.to_string().contains("did not answer"), "{cause}");
    let again = in_time("the attempt to end", client.reconnect()).await?;
    assert_eq!(again.unwrap_err().kind(), ErrorKind::Disconnected);

    site.server.process().thaw()?;
    eventually("a reconnect", async || Ok(client.reconnect().await.is_ok())).await?;
    client.declare(&bound(JOBS, JOB)?).await?;
    Ok(())
}

#[tokio::test]
#[ignore = "needs Redis: run `cargo xtask integration redis`"]
async fn a_queue_that_lost_its_hash_fails_publishes_until_declared_or_deleted() -> Result<()> {
    let site = Site::start(&[])?;
    let evict = |queue| site.tell(&["DEL", &format!("dotroute:{{default:0}}:queue:{queue}")]);
    let reject = |held: &[RawDelivery]| {
        [Outcome::new(held[0].tag, Verdict::DeadLetter(Box::new(Failure::new("no", 1))))]
    };
    let client = site.transport("").await?;
    client.declare(&bound("sound", JOB)?).await?;
    let mut consumer = consume_jobs(&client).await?;
    client.publish(&batch(0, 0..1)?).await?;
    client.publish(&batch(1, 1..4)?).await?;
    let held = consumer.trade(&[], Window::of(3)).await?;
    consumer.trade(&reject(&held), Window::of(0)).await?;

    evict(JOBS)?;
    let error = client.publish(&batch(2, 4..5)?).await.unwrap_err();
    assert!(error.to_string().contains(r#"lost the record of the queue "jobs";"#), "{error}");
    let mut consumer = consume_jobs(&client).await?;
    assert_eq!(client.publish(&batch(3, 5..6)?).await?[0].matched, 2);
    let held = consumer.trade(&[], Window::of(9)).await?;
    assert_eq!(ids(&held), [1, 2, 3, 5]);
    consumer.trade(&reject(&held), Window::of(0)).await?;
    assert_eq!(jobs(&client).await?.dead, 2);

    evict(JOBS)?;
    assert_eq!(client.manage(&Command::Delete(JOBS.parse()?)).await?, 4, "one shares an entry");
    assert_eq!(site.ask::<Vec<String>>(&["KEYS", "*:jobs"])?, [""; 0]);

    let owner = site.transport("").await?;
    owner.declare(&bound("~mine", JOB)?).await?;
    evict("~mine")?;
    let theft = client.declare(&bound("~mine", JOB)?).await;
    assert_eq!(theft.unwrap_err().kind(), ErrorKind::Unauthorized);
    owner.close().await?;
    assert_eq!(client.publish(&batch(4, 6..7)?).await?[0].matched, 1);
    Ok(())
}

#[tokio::test]
#[ignore = "needs Redis: run `cargo xtask integration redis`"]
async fn a_restart_between_two_attempts_to_reconnect_is_lost_state() -> Result<()> {
    for expected in [Reconnection::Lapsed, Reconnection::StateLost] {
        let mut site = Site::start(&[])?;
        let client = site.transport("").await?;
        site.tell(&["SAVE"])?;
        client.declare(&bound(JOBS, JOB)?).await?;

        // The attempt finds the session lapsed, and lacks a right to begin the next.
        site.tell(&["DEL", "dotroute:{default:0}:sessions"])?;
        site.tell(&["ACL", "SETUSER", "default", "-xdel"])?;
        assert_eq!(client.reconnect().await.unwrap_err().kind(), ErrorKind::Unauthorized);
        site.tell(&["ACL", "SETUSER", "default", "+xdel"])?;
        if expected == Reconnection::StateLost {
            site.server.restart()?;
        }
        assert_eq!(client.reconnect().await?, expected);
    }
    Ok(())
}

#[tokio::test]
#[ignore = "needs Redis: run `cargo xtask integration redis`"]
async fn a_damaged_queue_too_long_to_count_is_never_taken_for_empty() -> Result<()> {
    const ENTRIES: u32 = 4_200;
    let site = Site::start(&[])?;
    let client = site.transport("").await?;
    client.declare(&bound(JOBS, JOB)?).await?;
    client.publish(&batch(1, 0..3)?).await?;
    let copy = "local fields = redis.call('XRANGE', KEYS[1], '-', '+')[1][2] \
        for _ = 2, tonumber(ARGV[1]) do redis.call('XADD', KEYS[1], '*', unpack(fields)) end";
    site.tell(&["EVAL", copy, "1", JOBS_STREAM, &ENTRIES.to_string()])?;
    site.tell(&["DEL", "dotroute:{default:0}:queue:jobs"])?;

    let (mut consumer, mut held) = (consume_jobs(&client).await?, Vec::new());
    assert!(jobs(&client).await?.ready < u64::from(3 * ENTRIES));
    while jobs(&client).await?.ready > 0 {
        held = consumer.trade(&acks(&held), Window::of(100)).await?;
    }
    consumer.trade(&acks(&held), Window::of(0)).await?;
    assert_eq!(jobs(&client).await?.counters.acked, u64::from(3 * ENTRIES));
    assert!(site.entries()?.is_empty());
    Ok(())
}
