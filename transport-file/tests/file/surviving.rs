//! What a store has when it is opened again, by this version or a later one.

use std::{fs, path::Path, time::Duration};

use anyhow::Result;
use dotroute_file::{
    Bus, ErrorKind, FileTransport, Json, Message, Outgoing, Overflow, PartitionBy, Raw, Retry,
    permanent,
};
use dotroute_testkit::eventually;
use futures::StreamExt;

use crate::site::{Site, close};

/// So that nothing in the fixture falls due.
const YEARS: Duration = Duration::from_secs(3_600 * 24 * 3_600);
const FIXTURE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/file/format-1.db");

/// Leaves something of every kind, and a message in a consumer's hands. Returns a copy of that.
async fn fill() -> Result<Site> {
    let site = Site::new()?;
    let (bus, other) = (site.open("").await?, site.open("exchange=other").await?);
    other.queue("mail").bind("mail").priorities(3).rate(5, YEARS).declare().await?;
    other.pause("mail").await?;
    other.publish("mail", &1).await?;
    other.publish("mail", &2).priority(2).ttl(YEARS).await?;

    let ledger = bus.queue("ledger").bind("entry.#").bind("gone").partitions(4, PartitionBy::Key);
    ledger.capacity(50).overflow(Overflow::Wait).declare().await?;
    bus.unbind("ledger", "gone").await?;
    for number in 0..8 {
        bus.publish("entry.made", Json(number)).key(number % 3).header("by", "test").await?;
    }

    let fail = |job: Message<u32>| async move {
        match job.body() {
            0 => Ok(()),
            1 => Err(permanent("hopeless").into()),
            _ => Err("not yet".into()),
        }
    };
    let failing = bus.queue("jobs").bind("job").retry(Retry::ladder([YEARS])).handle(fail).await?;
    bus.publish_all((0..3).map(|job| Outgoing::new("job", &job))).await;
    bus.idle().await?;
    failing.unsubscribe().await?;
    failing.finished().await?;
    bus.publish("job", &3).id("later").delay(YEARS / 2).await?;
    bus.publish("job", &4).id("single").once(YEARS).await?;
    bus.publish("job", &5).await?;
    let mut stream = bus.queue("jobs").prefetch(1).stream::<Raw>().await?;
    let _held = stream.next().await.unwrap()?;
    site.copy()
}

async fn numbers(bus: &Bus, queue: &str) -> Result<Vec<(u32, u32)>> {
    bus.peek(queue, 100).await?.iter().map(|it| Ok((it.decode()?, it.deliveries()))).collect()
}

async fn check(site: &Site) -> Result<()> {
    let (bus, other) = (site.open("").await?, site.open("exchange=other").await?);
    let mail = other.stats().await?.queues.remove(0).spec;
    assert_eq!((mail.paused(), mail.priorities, mail.rate.unwrap().messages()), (true, Some(3), 5));
    assert_eq!(numbers(&other, "mail").await?, [(2, 0), (1, 0)]);

    let stats = bus.stats().await?;
    let (ledger, jobs) = (&stats.queue("ledger").unwrap().spec, stats.queue("jobs").unwrap());
    assert_eq!(Vec::from_iter(ledger.bindings.iter().map(|it| it.as_str())), ["entry.#"]);
    assert_eq!(
        (ledger.partitions, ledger.capacity(), ledger.overflow()),
        (Some(4), 50, Overflow::Wait)
    );
    assert_eq!(numbers(&bus, "ledger").await?, Vec::from_iter((0..8).map(|it| (it, 0))));
    let entry = bus.peek("ledger", 2).await?.remove(1);
    assert_eq!(
        (entry.key(), entry.header("by"), entry.topic().as_str()),
        (Some("1"), Some("test"), "entry.made")
    );

    let counters = jobs.counters;
    assert_eq!((counters.enqueued, counters.acked, counters.dead_lettered), (6, 1, 1));
    assert_eq!(numbers(&bus, "jobs").await?, [(4, 1), (5, 0)]);
    let letter = bus.dead_letters("jobs").list(10).await?.remove(0);
    assert_eq!((letter.id, letter.message.decode()?, &*letter.failure.reason), (1, 1, "hopeless"));
    let retry = bus.scheduled("jobs", 10).await?.remove(1).failure.unwrap();
    assert_eq!((retry.attempts, &*retry.reason), (1, "not yet"));
    assert_eq!(bus.cancel("later").await?, 1);
    assert_eq!(bus.publish("job", &4).id("single").once(YEARS).await?.duplicates(), 1);
    Ok(())
}

#[tokio::test]
async fn all_that_a_named_queue_has_survives() -> Result<()> {
    let site = fill().await?;
    if std::env::var_os("DOTROUTE_WRITE_FIXTURE").is_some() && !Path::new(FIXTURE).exists() {
        let copy = site.copy()?;
        close(copy.open("").await?).await?;
        fs::copy(copy.path.join("store.db"), FIXTURE)?;
    }
    check(&site).await
}

#[tokio::test]
async fn format_1_opens() -> Result<()> {
    let site = Site::new()?;
    fs::create_dir(&site.path)?;
    fs::copy(FIXTURE, site.path.join("store.db"))?;
    check(&site).await
}

#[tokio::test]
async fn a_backup_can_be_taken_while_it_runs() -> Result<()> {
    let (site, backup) = (fill().await?, Site::new()?);
    let _running = site.open("").await?;
    fs::create_dir(&backup.path)?;
    let target = backup.path.join("store.db").display().to_string();
    rusqlite::Connection::open(site.path.join("store.db"))?.execute("VACUUM INTO ?", [target])?;
    check(&backup).await
}

#[tokio::test]
async fn what_fell_due_while_it_was_closed_comes_at_once() -> Result<()> {
    let site = Site::new()?;
    let bus = site.open_jobs("").await?;
    bus.publish("jobs", &1).delay(Duration::from_millis(300)).await?;
    close(bus).await?;
    let mut jobs = site.open("").await?.queue("jobs").stream::<u32>().await?;
    assert_eq!(*jobs.next().await.unwrap()?.body(), 1);
    Ok(())
}

#[tokio::test]
async fn a_bus_that_is_only_dropped_lets_go_of_the_directory() -> Result<()> {
    let site = Site::new()?;
    drop(site.open_jobs("").await?);
    let lock = fs::File::open(site.path.join("store.lock"))?;
    eventually("the lock", async || Ok(lock.try_lock().is_ok())).await
}

#[tokio::test]
async fn a_url_names_a_directory_or_says_why_not() -> Result<()> {
    let site = Site::new()?;
    let spaced = format!("FILE://{}/my data/a%40b/?sync=Normal", site.path.display());
    let _open = FileTransport::connect(&spaced).await?;
    assert!(site.path.join("my data/a@b/store.db").exists());
    let stronger = spaced.replace("Normal", "full");
    let file = spaced.replace("/?", "/store.db?");
    for (url, cause) in [
        ("file://", "no directory"),
        ("file://~/data", "shell"),
        ("file://data?sync=off", "choose full"),
        (&stronger, "sync=normal"),
        (&file, "is a file"),
    ] {
        let error = FileTransport::connect(url).await.unwrap_err();
        assert!(
            error.kind() == ErrorKind::InvalidInput && error.to_string().contains(cause),
            "{error}"
        );
    }
    Ok(())
}
