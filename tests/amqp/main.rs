//! The AMQP gateway with real clients, with a client that breaks the rules, and beside RabbitMQ.

#![cfg(unix)]
#![allow(clippy::unwrap_used, reason = "clippy allows it only directly inside a #[test]")]

/// Runs each `async fn(Site)` with a gateway on each backend. They are ignored if a reason is given.
macro_rules! on_every_backend {
    ($(#[$ignore:meta])? $($test:ident),*) => {
        on_every_backend!(@ memory Memory [$(#[$ignore])?] $($test)*);
        on_every_backend!(@ file File [$(#[$ignore])?] $($test)*);
        on_every_backend!(@ hub Hub [$(#[$ignore])?] $($test)*);
        on_every_backend!(@ redis Redis [#[ignore = "needs a Redis server"]] $($test)*);
    };
    (@ $module:ident $backend:ident $ignore:tt $($test:ident)*) => {
        mod $module {
            $(on_every_backend!(@ $backend $ignore $test);)*
        }
    };
    (@ $backend:ident [$(#[$ignore:meta])?] $test:ident) => {
        #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
        $(#[$ignore])?
        async fn $test() -> anyhow::Result<()> {
            super::$test(crate::site::Site::on(crate::site::Backend::$backend).await?).await
        }
    };
}

mod client;
mod differential;
mod failures;
mod other_languages;
mod site;
mod topology;
mod with_lapin;
