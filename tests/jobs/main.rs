//! Whole jobs, on a hub and on Redis, in processes that are killed.
//!
//! They are small unless `DOTROUTE_FULL_SIZE` is set.

#![cfg(unix)]
#![allow(clippy::unwrap_used, reason = "clippy allows it only directly inside a #[test]")]

mod child;
mod ledger;
mod outbox;
mod recurring;
mod reminders;
mod rollout;
mod trace;
mod webhooks;

use anyhow::Result;
use dotroute::Hub;
use dotroute_testkit::{RedisServer, Server};

fn sized<T>(small: T, full: T) -> T {
    if std::env::var_os("DOTROUTE_FULL_SIZE").is_some() { full } else { small }
}

async fn on_a_hub(job: impl AsyncFnOnce(&str) -> Result<()>) -> Result<()> {
    let hub = Hub::builder().listen("127.0.0.1:0").start().await?;
    job(&format!("{}?liveness=2s", hub.url())).await
}

async fn on_redis(job: impl AsyncFnOnce(&str) -> Result<()>) -> Result<()> {
    let server = RedisServer::start(&[])?;
    job(&server.url(server.address(), "liveness=2s")).await
}

/// Makes two tests of each module's `run`. In a child process, each plays a role of that module.
macro_rules! on_both {
    ($($job:ident),*) => {
        on_both!(@module hub, on_a_hub, $($job),*);
        on_both!(@module redis, on_redis, $($job),*);
    };
    (@module $module:ident, $backend:ident, $($job:ident),*) => {
        mod $module {
            $(#[tokio::test(flavor = "multi_thread")]
            #[ignore = "waits out real time, and needs Redis; run `cargo xtask test`"]
            async fn $job() -> anyhow::Result<()> {
                let test = concat!(stringify!($module), "::", stringify!($job));
                match crate::child::role().await? {
                    Some((bus, role)) => crate::$job::play(&bus, &role).await,
                    None => crate::$backend(async |url| crate::$job::run(crate::child::Family::new(test, url)).await).await,
                }
            })*
        }
    };
}

on_both!(ledger, outbox, recurring, reminders, rollout, trace, webhooks);
