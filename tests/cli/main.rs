//! The real binary, against a hub that it runs itself and against Redis.

#![cfg(unix)]
#![allow(clippy::unwrap_used, reason = "clippy allows it only directly inside a #[test]")]

/// Runs each `async fn(&Site)` against a hub and against Redis.
macro_rules! on_every_backend {
    ($($test:ident),* $(,)?) => {
        mod hub {
            $(#[tokio::test]
            async fn $test() {
                super::$test(&crate::site::Site::hub().await).await;
            })*
        }
        mod redis {
            $(#[tokio::test]
            #[ignore = "needs a Redis server; `cargo xtask integration redis` runs it"]
            async fn $test() {
                super::$test(&crate::site::Site::redis()).await;
            })*
        }
    };
}

mod bulk;
mod consuming;
mod disk;
mod fleet;
mod invocation;
mod managing;
mod publishing;
mod repairs;
mod requests;
mod servers;
mod shards;
mod signals;
mod site;
mod terminal;
mod timing;
mod usage;
