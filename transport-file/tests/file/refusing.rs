//! Stores that must not be opened, and must be left as they are.

use std::fs::{self, File};

use anyhow::Result;
use dotroute_file::ErrorKind::{self, Backend, InvalidInput, Unavailable, Unsupported};
use rusqlite::Connection;

use crate::site::{Site, backlog, close, publish};

async fn closed_with_jobs() -> Result<Site> {
    let site = Site::new()?;
    let bus = site.open_jobs("").await?;
    publish(&bus, 0..2_000).await?;
    close(bus).await.map(|()| site)
}

async fn is_refused(site: &Site, kind: ErrorKind, cause: &str) -> Result<()> {
    // That file is only an index of the log, which SQLite makes anew.
    let files =
        || site.files().map(|mut all| (all.remove(std::path::Path::new("store.db-shm")), all).1);
    let (before, error) = (files()?, site.open("").await.unwrap_err());
    assert!(error.kind() == kind && error.to_string().contains(cause), "{error:?}");
    assert!(files()? == before, "it was changed, and refused with {error}");
    Ok(())
}

fn cut(site: &Site, name: &str, length: impl Fn(u64) -> u64) -> Result<()> {
    let file = File::options().write(true).open(site.path.join(name))?;
    Ok(file.set_len(length(file.metadata()?.len()))?)
}

#[tokio::test]
async fn a_second_opener_is_told_who_has_it() -> Result<()> {
    let site = closed_with_jobs().await?;
    let lock = File::open(site.path.join("store.lock"))?;
    lock.try_lock()?;
    is_refused(&site, Unavailable, &format!("process {}", std::process::id())).await?;
    is_refused(&site, Unavailable, "dotroute hub --data").await?;
    lock.unlock()?;
    assert_eq!(backlog(&site.open("").await?).await?.len(), 2_000);
    Ok(())
}

#[tokio::test]
async fn a_file_that_is_cut_short_or_missing() -> Result<()> {
    let site = closed_with_jobs().await?;
    let lengths: [fn(u64) -> u64; 5] =
        [|all| all - 1, |all| all - 4_096, |all| all / 2, |_| 100, |_| 0];
    for length in lengths {
        let copy = site.copy()?;
        cut(&copy, "store.db", length)?;
        is_refused(&copy, Backend, "damaged").await?;
    }
    fs::remove_file(site.path.join("store.db"))?;
    is_refused(&site, Backend, "missing").await
}

#[tokio::test]
async fn a_changed_byte() -> Result<()> {
    let site = Site::new()?;
    let bus = site.open_jobs("").await?;
    bus.publish("jobs", "pay 100").await?;
    close(bus).await?;
    let mut bytes = fs::read(site.path.join("store.db"))?;
    let place = bytes.windows(7).position(|it| it == b"pay 100").unwrap();
    bytes[place + 4] = b'9';
    fs::write(site.path.join("store.db"), bytes)?;
    is_refused(&site, Backend, "checksum").await
}

/// What a process left with 40 commits in its log, less the second half of that.
async fn with_half_a_log(options: &str) -> Result<Site> {
    let site = Site::new()?;
    let bus = site.open_jobs(options).await?;
    loop {
        bus.purge("jobs").await?;
        for job in 0..40 {
            publish(&bus, job..job + 1).await?;
        }
        // After a stall of a second, the store may have emptied its log.
        let copy = site.copy()?;
        if copy.path.join("store.db-wal").metadata()?.len() > 40 * 2 * 4_096 {
            return cut(&copy, "store.db-wal", |all| all / 2).map(|()| copy);
        }
    }
}

#[tokio::test]
async fn a_log_that_is_cut_short_opens_only_on_request() -> Result<()> {
    let site = with_half_a_log("").await?;
    is_refused(&site, Backend, "commits are missing").await?;
    fs::remove_file(site.path.join("store.status"))?;
    assert!(backlog(&site.open("").await?).await?.len() < 40);
    Ok(())
}

#[tokio::test]
async fn with_sync_normal_that_may_be_a_power_cut_and_is_reported() -> Result<()> {
    let site = with_half_a_log("sync=normal").await?;
    let bus = site.open("").await?;
    let left = backlog(&bus).await?;
    assert!(left.len() < 40 && left.iter().copied().eq(0..left.len() as u64), "{left:?}");
    assert!(bus.stats().await?.state_lost.is_some());
    Ok(())
}

#[tokio::test]
async fn another_programs_file() -> Result<()> {
    let site = closed_with_jobs().await?;
    let path = site.path.join("store.db");
    fs::remove_file(&path)?;
    Connection::open(&path)?.execute_batch("CREATE TABLE messages (id, crc, body)")?;
    is_refused(&site, InvalidInput, "not a store").await?;
    fs::write(&path, "a shopping list\n".repeat(100))?;
    is_refused(&site, InvalidInput, "not a store").await
}

#[tokio::test]
async fn a_newer_format_in_the_file_or_only_in_its_log() -> Result<()> {
    let site = closed_with_jobs().await?;
    let newer = Connection::open(site.path.join("store.db"))?;
    newer.execute_batch("PRAGMA user_version = 2")?;
    is_refused(&site.copy()?, Unsupported, "format 2").await?;
    drop(newer);
    is_refused(&site, Unsupported, "upgrade dotroute").await
}
