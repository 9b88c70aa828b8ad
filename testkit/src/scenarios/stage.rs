//! One run of one scenario: its runtime, its server, and the clients that it makes.

use std::{fmt, net::SocketAddr, ops::Range, time::Duration};

use anyhow::{Context, Result};
use dotroute_core::{Bus, QueueStats};

use super::{
    client::{Client, Connect},
    remote::{self, Remote, Role},
    workload::{JOB, JOBS, publish},
};
use crate::{Proxy, Server, eventually};

/// For a client that is meant to lapse, though not merely because the machine is busy.
pub(super) const SHORT_LIVENESS: &str = "liveness=2s";
/// For a client that must outlast every outage of its scenario.
pub(super) const LONG_LIVENESS: &str = "liveness=60s";

/// The server of a scenario, and the means to make its clients.
pub struct Stage {
    pub(super) server: Box<dyn Server>,
    /// A client that no proxy stands in front of, and that consumes nothing unless told to.
    pub(super) operator: Bus,
    connect: Connect,
    test: &'static str,
}

/// The body of a test that [`fault_scenarios!`](crate::fault_scenarios) defines, whose full path is
/// `test`. In a copy of the test binary that a scenario has started, it is that scenario's consumer.
///
/// # Panics
///
/// If the scenario fails.
pub fn run<S: Server + 'static>(
    test: &'static str,
    server: impl Future<Output = Result<S>>,
    connect: Connect,
    scenario: impl AsyncFnOnce(&mut Stage) -> Result<()>,
) {
    // It fails only when another test of this binary has set one already.
    tracing_subscriber::fmt().with_test_writer().try_init().ok();
    let body = async {
        if let Some(config) = remote::config()? {
            match config.run(connect).await? {}
        }
        let server = Box::new(server.await.context("cannot start the server")?);
        // A backend with no clock of its own relies on live clients to notice a lapse.
        let operator = connect(server.url(server.address(), SHORT_LIVENESS)).await?;
        scenario(&mut Stage { server, operator, connect, test }).await
    };
    let runtime =
        tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build();
    if let Err(error) = runtime.map_err(Into::into).and_then(|runtime| runtime.block_on(body)) {
        panic!("{error:#}");
    }
}

impl Stage {
    /// A client behind a proxy of its own.
    pub(super) async fn client(&self, options: &str) -> Result<Client> {
        let proxy = Proxy::start(self.server.address()).await?;
        Ok(Client::new(self.bus(proxy.address(), options).await?, proxy))
    }

    async fn bus(&self, address: SocketAddr, options: &str) -> Result<Bus> {
        Ok((self.connect)(self.server.url(address, options)).await?)
    }

    /// Makes a client in a runtime of its own with one thread, which ends when `work` returns.
    pub(super) async fn in_own_runtime<T: Send + 'static>(
        &self,
        options: &str,
        work: impl AsyncFnOnce(Bus) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (connect, url) = (self.connect, self.server.url(self.server.address(), options));
        let run = move || {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
            runtime.block_on(async { work(connect(url).await?).await })
        };
        tokio::task::spawn_blocking(run).await?
    }

    /// A consumer in a process of its own.
    pub(super) fn remote(&self, liveness: Duration, role: Role) -> Result<Remote> {
        let options = format!("liveness={}ms", liveness.as_millis());
        Remote::start(self.test, self.server.url(self.server.address(), &options), role)
    }

    pub(super) async fn declare_jobs(&self) -> Result<()> {
        Ok(self.operator.queue(JOBS).bind(JOB).declare().await?)
    }

    pub(super) async fn publish(&self, numbers: Range<u32>) -> Result<()> {
        publish(&self.operator, numbers).await
    }

    pub(super) async fn queue(&self, name: &str) -> Result<QueueStats> {
        let queue = self.operator.stats().await?.queue(name).cloned();
        queue.with_context(|| format!("there is no queue {name:?}"))
    }

    /// Waits until `holds` of the queue, and returns it as it was then.
    pub(super) async fn until(
        &self,
        name: &str,
        what: &str,
        holds: impl Fn(&QueueStats) -> bool,
    ) -> Result<QueueStats> {
        let mut last = None;
        let waited =
            eventually(what, async || Ok(holds(last.insert(self.queue(name).await?)))).await;
        waited.with_context(|| format!("the queue was last {last:?}"))?;
        last.context("the queue was never seen")
    }

    pub(super) async fn until_gone(&self, name: &str) -> Result<()> {
        let is_gone = async || Ok(self.operator.stats().await?.queue(name).is_none());
        eventually("the private queue to go", is_gone).await
    }

    /// Waits until the queue is empty, and checks that so many came in and were each acknowledged.
    pub(super) async fn drained(&self, name: &str, count: u64) -> Result<()> {
        let queue = self.until(name, "the queue to drain", |queue| queue.depth() == 0).await?;
        assert_eq!((queue.counters.enqueued, queue.counters.acked), (count, count), "{queue:?}");
        assert!(queue.adds_up() && queue.bytes == 0, "{queue:?}");
        Ok(())
    }

    /// The numbers that wait in [`JOBS`], in order.
    pub(super) async fn backlog(&self) -> Result<Vec<u32>> {
        let messages = self.operator.peek(JOBS, usize::from(u16::MAX)).await?;
        messages.iter().map(|message| Ok(message.decode()?)).collect()
    }
}

impl fmt::Debug for Stage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Stage").field("test", &self.test).finish_non_exhaustive()
    }
}
