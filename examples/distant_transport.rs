//! A fourth transport: it wraps another and delays every call, to show in memory how a program
//! behaves with a backend far away. Its last lines run the conformance suite on it.
//!
//!     cargo run --example distant_transport

use std::time::{Duration, Instant};

use dotroute::{Bus, Error, MemTransport, QueueSpec, Result, transport::*};
use tokio::time::sleep;

struct Distant<T> {
    inner: T,
    delay: Duration,
}

impl<T> Distant<T> {
    async fn reach(&self) -> &T {
        sleep(self.delay).await;
        &self.inner
    }
}

#[async_trait]
impl<T: Transport> Transport for Distant<T> {
    fn settings(&self) -> &Settings {
        self.inner.settings()
    }

    async fn declare(&self, declaration: &Declaration) -> Result<QueueSpec> {
        self.reach().await.declare(declaration).await
    }

    // `try_publish` is left out, so the bus gathers publishes into batches as for a network.
    async fn publish(&self, batch: &Batch) -> Result<Vec<Routing>> {
        self.reach().await.publish(batch).await
    }

    async fn consume(&self, spec: &ConsumerSpec) -> Result<Box<dyn Consumer>> {
        let inner = self.reach().await.consume(spec).await?;
        Ok(Box::new(Distant { inner, delay: self.delay }))
    }

    async fn inspect(&self, query: &Query) -> Result<Answer> {
        self.reach().await.inspect(query).await
    }

    async fn manage(&self, command: &Command) -> Result<u64> {
        self.reach().await.manage(command).await
    }

    // The defaults of these two suit only a backend that cannot be lost, so a wrapper passes them on.
    async fn disconnected(&self) -> Error {
        self.inner.disconnected().await
    }

    async fn reconnect(&self) -> Result<Reconnection> {
        self.reach().await.reconnect().await
    }

    async fn close(&self) -> Result<()> {
        self.reach().await.close().await
    }

    fn stranded(&self) -> u64 {
        self.inner.stranded()
    }
}

#[async_trait]
impl Consumer for Distant<Box<dyn Consumer>> {
    async fn trade(&mut self, outcomes: &[Outcome], window: Window) -> Result<Vec<RawDelivery>> {
        // Waiting first means that a dropped call has fetched nothing.
        sleep(self.delay).await;
        self.inner.trade(outcomes, window).await
    }

    async fn ready(&mut self) {
        self.inner.ready().await;
    }

    async fn close(&mut self) -> Result<()> {
        self.inner.close().await
    }
}

#[tokio::main]
async fn main() -> Result<()> {
    let bus = Bus::new(Distant { inner: MemTransport::new(), delay: Duration::from_millis(20) });
    bus.queue("far").bind("#").declare().await?;

    let began = Instant::now();
    for number in 0..20 {
        bus.publish("one.by.one", &number).await?;
    }
    println!("20 publishes, one by one: {:.0?}", began.elapsed());

    let began = Instant::now();
    futures::future::try_join_all((0..20).map(|number| bus.publish("at.once", &number))).await?;
    println!("20 publishes, all at once: {:.0?}", began.elapsed());
    println!("{} stored", bus.stats().await?.published());
    Ok(())
}

/// This needs the `conformance` feature of `dotroute-core` among the dev-dependencies.
#[cfg(test)]
mod conformance {
    use super::*;

    struct InMemory;

    #[async_trait]
    impl dotroute_core::conformance::Backend for InMemory {
        async fn connect(&self, options: &str) -> Result<Box<dyn Transport>> {
            let inner = MemTransport::connect(&format!("mem://distant?{options}"))?;
            Ok(Box::new(Distant { inner, delay: Duration::from_millis(1) }))
        }
    }

    dotroute_core::conformance_suite!(async { InMemory });
}
