//! The conformance suite, on the server that `DOTROUTE_REDIS_URL` names or else on one per scenario.

use std::thread;

use dotroute_redis::{
    Error, ErrorKind, RedisTransport, Result,
    conformance::{self, Backend},
    conformance_suite,
    transport::{Transport, async_trait},
};
use parking_lot::Mutex;
use redis::Commands;

use crate::site::Site;

enum Redis {
    Given(String),
    /// Servers that go when all scenarios have run.
    Shared(String),
    Throwaway(anyhow::Result<Site>),
}

fn failure(cause: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Backend, cause.to_string())
}

#[async_trait]
impl Backend for Redis {
    async fn connect(&self, options: &str) -> Result<Box<dyn Transport>> {
        let url = match self {
            Self::Given(url) | Self::Shared(url) => {
                format!("{url}{}{options}", if url.contains('?') { '&' } else { '?' })
            }
            Self::Throwaway(site) => site.as_ref().map_err(failure)?.url(options),
        };
        Ok(Box::new(RedisTransport::connect(&url).await?))
    }

    async fn remove(&self, exchange: &str) -> Result<()> {
        match self {
            Self::Given(url) => delete_keys(url, exchange).map_err(failure),
            Self::Shared(_) | Self::Throwaway(_) => Ok(()),
        }
    }
}

fn delete_keys(url: &str, exchange: &str) -> redis::RedisResult<()> {
    let mut connection = redis::Client::open(url)?.get_connection()?;
    let exchange: String = form_urlencoded::byte_serialize(exchange.as_bytes()).collect();
    let pattern = format!("dotroute:{{{}:0}}:*", exchange.replace('*', r"\*"));
    let keys: Vec<Vec<u8>> = connection.scan_match(pattern)?.collect::<Result<_, _>>()?;
    keys.chunks(1000).try_for_each(|keys| connection.unlink(keys))
}

/// Runs the suite as one test, so that a set-up of many servers starts once and is always stopped.
///
/// With `DOTROUTE_SHARE_SCENARIOS`, a set-up that has a `third` takes only that.
pub(crate) fn run_scenarios(url: &str, third: Option<usize>) -> anyhow::Result<()> {
    let is_shared = std::env::var_os("DOTROUTE_SHARE_SCENARIOS").is_some();
    let (first, step) = third.filter(|_| is_shared).map_or((0, 1), |third| (third, 3));
    let scenarios = Mutex::new(conformance::SCENARIOS[first..].iter().step_by(step));
    let failures = || {
        let fails = |scenario: &&'static str| {
            let (scenario, backend) = (*scenario, std::future::ready(Redis::Shared(url.into())));
            let thread = thread::Builder::new().name(scenario.into());
            let running = thread.spawn(move || conformance::run(scenario, backend));
            !running.is_ok_and(|running| running.join().is_ok())
        };
        std::iter::from_fn(|| scenarios.lock().next().copied()).filter(fails).collect::<Vec<_>>()
    };
    let failed = thread::scope(|scope| {
        let lanes = [(); 2].map(|()| scope.spawn(failures));
        lanes.map(|lane| lane.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
    });
    let failed = failed.concat();
    anyhow::ensure!(failed.is_empty(), "these scenarios failed: {failed:?}");
    Ok(())
}

async fn start() -> Redis {
    let given = std::env::var("DOTROUTE_REDIS_URL");
    given.map_or_else(|_| Redis::Throwaway(Site::start(&[])), Redis::Given)
}

conformance_suite!(
    #[ignore = "needs Redis: run `cargo xtask integration redis`"]
    start()
);
