//! The tests that define a transport. [`conformance_suite!`](crate::conformance_suite) makes a named
//! test of each scenario, and offers no way to skip one.
//!
//! A scenario compares all that arrived with all that should have, so a duplicate or a change of
//! order fails it as a loss does. After each, every queue's counters must add up, and no private
//! queue, consumer or held message may be left.
#![expect(clippy::expect_used, reason = "these are tests, which fail by panicking")]

mod batches;
mod catalogue;
mod contract;
mod dead_letters;
mod fleet;
mod handlers;
mod lifecycle;
mod messages;
mod overflow;
mod queues;
mod requests;
mod restoring;
mod routing;
mod seeing;
mod sharing;
mod stopping;
mod time;
mod workers;
mod world;

use std::{panic::AssertUnwindSafe, time::Duration};

use async_trait::async_trait;
use futures::FutureExt;
use world::World;

use crate::{Result, transport::Transport};

const SCENARIO_LIMIT: Duration = Duration::from_secs(180);

/// A running backend that the suite can connect to.
#[async_trait]
pub trait Backend: Send + Sync + 'static {
    /// A new client. `options` is the query of a URL, such as `exchange=a&liveness=2s`. Clients that
    /// name the same exchange must share it.
    async fn connect(&self, options: &str) -> Result<Box<dyn Transport>>;

    /// Removes all trace of an exchange whose clients have gone, if the backend outlives the test.
    async fn remove(&self, _exchange: &str) -> Result<()> {
        Ok(())
    }
}

/// Defines a `#[test]` for every scenario of the [conformance suite](crate::conformance).
///
/// The argument is a future that gives a [`Backend`](crate::conformance::Backend). It is evaluated
/// anew in each test, inside a tokio runtime. Attributes before it go on every test, as in
/// `conformance_suite!(#[ignore = "needs a server"] start_server())`.
#[macro_export]
macro_rules! conformance_suite {
    ($(#[$attribute:meta])+ $backend:ident $($rest:tt)*) => {
        $crate::__conformance_scenarios!($crate::__conformance_tests, [$(#[$attribute])+] ($backend $($rest)*));
    };
    ($backend:expr) => {
        $crate::__conformance_scenarios!($crate::__conformance_tests, [] ($backend));
    };
}

#[doc(hidden)]
#[macro_export]
macro_rules! __conformance_tests {
    (@one [$(#[$attribute:meta])*] ($backend:expr) $name:ident) => {
        #[test]
        $(#[$attribute])*
        fn $name() {
            $crate::conformance::run(stringify!($name), $backend);
        }
    };
    ($attributes:tt $backend:tt $($module:ident: [$($name:ident)*])*) => {
        $($($crate::__conformance_tests!(@one $attributes $backend $name);)*)*
    };
}

macro_rules! define_play {
    ($($module:ident: [$($name:ident)*])*) => {
        /// The name of every scenario, to [`run`] them all on a backend that is slow to start.
        pub const SCENARIOS: &[&str] = &[$($(stringify!($name),)*)*];

        async fn play(scenario: &str, world: &World) -> Result<()> {
            match scenario {
                $($(stringify!($name) => $module::$name(world).boxed_local().await,)*)*
                _ => panic!("there is no scenario {scenario:?}"),
            }
        }
    };
}

crate::__conformance_scenarios!(define_play,);

/// Runs the scenario of this name in a runtime of its own.
///
/// # Panics
///
/// If the scenario fails.
pub fn run<B: Backend>(scenario: &str, backend: impl Future<Output = B>) {
    let runtime =
        tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build();
    runtime.expect("cannot start a runtime").block_on(async {
        let world = World::new(Box::new(backend.await));
        let checked = tokio::time::timeout(SCENARIO_LIMIT, async {
            play(scenario, &world).await?;
            world.audit().await
        });
        let outcome = AssertUnwindSafe(checked).catch_unwind().await;
        let cleaned = world.clean_up().await;
        let outcome = outcome.unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        outcome.expect("the scenario hangs").expect("a call failed");
        cleaned.expect("cannot clean up");
    });
}
