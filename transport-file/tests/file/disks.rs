//! Disks that are full, read-only or failing. Each test runs again in namespaces of its own, where it
//! can mount a small file system.

use std::{
    env,
    fs::{self, File},
    io,
    path::Path,
    process::Command,
    time::Duration,
};

use anyhow::{Result, ensure};
use dotroute_file::{Bus, ErrorKind, Event, Message, permanent};
use dotroute_testkit::{eventually, in_time};
use futures::StreamExt;

use crate::site::{JOBS, Site, backlog, close, drain, publish};

const DISK: &str = "DOTROUTE_TEST_DISK";

fn run(command: &mut Command) -> Result<()> {
    let output = command.output()?;
    let [said, log] = [&output.stdout, &output.stderr].map(|it| String::from_utf8_lossy(it));
    ensure!(output.status.success() && !said.contains("running 0 tests"), "{said}{log}");
    Ok(())
}

async fn on_a_small_disk(
    name: &str,
    test: impl AsyncFnOnce(&Path, Site) -> Result<()>,
) -> Result<()> {
    if let Some(disk) = env::var_os(DISK) {
        return test(Path::new(&disk), Site::at(&Path::new(&disk).join("data"))).await;
    }
    let disk = tempfile::tempdir()?;
    // With that signal ignored, a write past the limit on files fails and does not kill.
    let script =
        format!(r#"trap '' XFSZ && mount -t tmpfs -o size=24m none "${DISK}" && exec "$@""#);
    let mut command = Command::new("unshare");
    command
        .args(["--map-root-user", "--mount", "sh", "-c", &script, "sh"])
        .arg(env::current_exe()?);
    run(command
        .args(["--exact", &format!("disks::{name}"), "--include-ignored"])
        .env(DISK, disk.path()))
}

/// Takes all that is free with the file `filler`, and waits until the store has given up its reserve.
async fn fill(disk: &Path, bus: &Bus) -> Result<()> {
    // Of a fixed size, or it could take the reserve too.
    let mut zeros = io::Read::take(io::repeat(0), fs4::available_space(disk)? - 256 * 1024);
    io::copy(&mut zeros, &mut File::create(disk.join("filler"))?)?;
    let has_noticed = async || {
        Ok(!disk.join("data/store.reserve").exists() && bus.stats().await?.store.unwrap().room == 0)
    };
    eventually("the store to notice", has_noticed).await
}

async fn publish_again(bus: &Bus) -> Result<()> {
    eventually("room for a publish", async || Ok(bus.publish(JOBS, &0).await.is_ok())).await
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs user namespaces; run `cargo xtask test`"]
async fn a_backlog_fills_the_disk_and_is_drained() -> Result<()> {
    on_a_small_disk("a_backlog_fills_the_disk_and_is_drained", async |_, site| {
        let (bus, mut confirmed) = (site.open_jobs("").await?, 0);
        let is_full = async || loop {
            match bus.publish(JOBS, vec![7; 20_000]).await {
                Ok(_) => confirmed += 1,
                Err(error) => {
                    assert!(
                        error.kind() == ErrorKind::BackendFull && !error.may_be_stored(),
                        "{error}"
                    );
                    break Ok(bus.stats().await?.store.unwrap().room < 20_000 && confirmed > 600);
                }
            }
        };
        eventually("a full disk", is_full).await?;
        assert_eq!(drain(&bus).await?, confirmed);
        assert_eq!(bus.stats().await?.store.unwrap().failures, 0);
        publish_again(&bus).await
    })
    .await
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs user namespaces; run `cargo xtask test`"]
async fn another_program_fills_the_disk() -> Result<()> {
    on_a_small_disk("another_program_fills_the_disk", async |disk, site| {
        let bus = site.open_jobs("").await?;
        publish(&bus, 0..10_000).await?;
        fill(disk, &bus).await?;
        let error = bus.publish(JOBS, vec![7; 3_000_000]).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::BackendFull, "{error}");
        close(bus).await?;

        let bus = site.open("").await?;
        assert_eq!(drain(&bus).await?, 10_000);
        fs::remove_file(disk.join("filler"))?;
        publish_again(&bus).await
    })
    .await
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs user namespaces; run `cargo xtask test`"]
async fn a_failed_write_confirms_nothing_and_the_store_recovers() -> Result<()> {
    on_a_small_disk("a_failed_write_confirms_nothing_and_the_store_recovers", async |_, site| {
        let limit_files = |bytes: &str| {
            let (pid, limit) =
                (format!("--pid={}", std::process::id()), format!("--fsize={bytes}:"));
            run(Command::new("prlimit").args([pid, limit]))
        };
        let bus = site.open_jobs("timeout=3s").await?;
        let (mut events, mut private) = (bus.events(), bus.subscribe(JOBS).stream::<u64>().await?);
        publish(&bus, 0..1).await?;
        private.next().await.unwrap()?.ack();

        limit_files("1")?;
        let error = bus.publish(JOBS, &1).await.unwrap_err();
        assert!(
            error.to_string().contains("a write to the store failed") && error.may_be_stored(),
            "{error}"
        );
        limit_files("unlimited")?;
        while !matches!(in_time("a new session", events.next()).await?, Some(Event::Lapsed { .. }))
        {
        }
        eventually("room", async || Ok(bus.stats().await?.store.unwrap().room > 0)).await?;
        publish(&bus, 2..3).await?;
        assert_eq!(backlog(&bus).await?, [0, 2]);
        assert_eq!(*private.next().await.unwrap()?.body(), 2);
        assert!(bus.stats().await?.store.unwrap().last_failure.unwrap().contains("I/O"));
        Ok(())
    })
    .await
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs user namespaces; run `cargo xtask test`"]
async fn a_read_only_directory_is_named() -> Result<()> {
    on_a_small_disk("a_read_only_directory_is_named", async |disk, site| {
        let remount = |mode| run(Command::new("mount").args(["-o", mode]).arg(disk));
        let bus = site.open_jobs("").await?;
        publish(&bus, 0..3).await?;
        close(bus).await?;
        remount("remount,bind,ro")?;
        for site in [&site, &Site::at(&disk.join("new"))] {
            let error = site.open("").await.unwrap_err();
            assert!(
                error.kind() == ErrorKind::Unauthorized && error.to_string().contains("Read-only"),
                "{error}"
            );
        }
        remount("remount,bind,rw")?;
        assert_eq!(backlog(&site.open("").await?).await?, [0, 1, 2]);
        Ok(())
    })
    .await
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs user namespaces; run `cargo xtask test`"]
async fn dead_letters_leave_room_for_draining() -> Result<()> {
    on_a_small_disk("dead_letters_leave_room_for_draining", async |disk, site| {
        let (bus, copies) = (site.open_jobs("").await?, ["failing", "expiring", "expiring-too"]);
        for queue in copies {
            bus.queue(queue).bind(JOBS).declare().await?;
        }
        publish(&bus, 0..20_000).await?;
        fill(disk, &bus).await?;
        let fail = |_: Message| async { Err(permanent("long".repeat(2_000)).into()) };
        let other = site.open("").await?;
        other.queue("failing").handle(fail).await?;
        for queue in &copies[1..] {
            bus.queue(queue).ttl(Duration::from_millis(1)).declare().await?;
        }
        let dead =
            async || anyhow::Ok(bus.stats().await?.queues.iter().map(|it| it.dead).sum::<u64>());
        eventually("dead letters", async || Ok(dead().await? > 5_000)).await?;
        assert_eq!(drain(&bus).await?, 20_000);
        assert!(dead().await? < 60_000);
        fs::remove_file(disk.join("filler"))?;
        eventually("the rest of them", async || Ok(dead().await? == 60_000)).await?;
        assert_eq!(bus.stats().await?.store.unwrap().failures, 0);
        Ok(())
    })
    .await
}
