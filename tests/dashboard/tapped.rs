//! The memory transport, with a tap on its queries.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use dotroute::{
    Bus, MemTransport, QueueSpec, Result,
    transport::{
        Answer, Batch, Command, Consumer, ConsumerSpec, Declaration, Query, Routing, Settings,
        Transport, async_trait,
    },
};

#[derive(Default)]
pub(crate) struct Tap {
    /// How many have been made.
    pub(crate) queries: AtomicU64,
    /// The seconds that each takes.
    pub(crate) delay: AtomicU64,
    /// The seconds to add to the age of each queue's oldest message and to each stall, to save waiting them.
    pub(crate) aged: AtomicU64,
}

/// Its settings have no URL, so commands are suggested as for a transport of another crate.
struct Tapped(MemTransport, Arc<Tap>, Settings);

pub(crate) fn bus() -> (Bus, Arc<Tap>) {
    let tap = Arc::default();
    (Bus::new(Tapped(MemTransport::new(), Arc::clone(&tap), Settings::default())), tap)
}

#[async_trait]
impl Transport for Tapped {
    async fn inspect(&self, query: &Query) -> Result<Answer> {
        let Self(inner, tap, _) = self;
        tap.queries.fetch_add(1, Relaxed);
        tokio::time::sleep(Duration::from_secs(tap.delay.load(Relaxed))).await;
        let mut answer = inner.inspect(query).await?;
        if let Answer::Stats(stats) = &mut answer {
            for queue in &mut stats.queues {
                let held = queue
                    .consumers
                    .iter_mut()
                    .flat_map(|it| [&mut it.held_for, &mut it.stalled_for]);
                for age in held.chain([&mut queue.oldest]).flatten() {
                    *age += Duration::from_secs(tap.aged.load(Relaxed));
                }
            }
        }
        Ok(answer)
    }

    fn settings(&self) -> &Settings {
        &self.2
    }

    async fn declare(&self, declaration: &Declaration) -> Result<QueueSpec> {
        self.0.declare(declaration).await
    }

    async fn publish(&self, batch: &Batch) -> Result<Vec<Routing>> {
        self.0.publish(batch).await
    }

    async fn consume(&self, spec: &ConsumerSpec) -> Result<Box<dyn Consumer>> {
        self.0.consume(spec).await
    }

    async fn manage(&self, command: &Command) -> Result<u64> {
        self.0.manage(command).await
    }

    async fn close(&self) -> Result<()> {
        self.0.close().await
    }
}
