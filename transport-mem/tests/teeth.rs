//! The conformance suite must fail for a transport that drops, duplicates or reorders.
#![cfg(test)]

use std::panic::catch_unwind;

use dotroute_mem::{
    MemTransport, QueueSpec, Result,
    conformance::{self, Backend},
    transport::*,
};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fault {
    None,
    DropOnPublish,
    DuplicateOnPublish,
    ReorderOnPublish,
    DropOnDelivery,
    DuplicateOnDelivery,
    ReorderOnDelivery,
}

/// It strikes one message in each batch of at least this many, and no other.
const BATCH: usize = 10;

struct Faulty<T>(Fault, T);

#[async_trait]
impl Backend for Fault {
    async fn connect(&self, options: &str) -> Result<Box<dyn Transport>> {
        Ok(Box::new(Faulty(*self, MemTransport::connect(&format!("mem://teeth?{options}"))?)))
    }
}

#[async_trait]
impl Transport for Faulty<MemTransport> {
    fn settings(&self) -> &Settings {
        self.1.settings()
    }

    async fn declare(&self, declaration: &Declaration) -> Result<QueueSpec> {
        self.1.declare(declaration).await
    }

    async fn publish(&self, batch: &Batch) -> Result<Vec<Routing>> {
        let mut spoiled = batch.clone();
        match self.0 {
            _ if batch.messages.len() < BATCH => {}
            Fault::DropOnPublish => drop(spoiled.messages.remove(5)),
            Fault::DuplicateOnPublish => spoiled.messages.insert(5, batch.messages[5].clone()),
            Fault::ReorderOnPublish => spoiled.messages.swap(5, 6),
            _ => {}
        }
        let mut routings = self.1.publish(&spoiled).await?;
        routings.resize(batch.messages.len(), routings[0].clone());
        Ok(routings)
    }

    async fn consume(&self, spec: &ConsumerSpec) -> Result<Box<dyn Consumer>> {
        Ok(Box::new(Faulty(self.0, self.1.consume(spec).await?)))
    }

    async fn inspect(&self, query: &Query) -> Result<Answer> {
        self.1.inspect(query).await
    }

    async fn manage(&self, command: &Command) -> Result<u64> {
        self.1.manage(command).await
    }

    async fn close(&self) -> Result<()> {
        self.1.close().await
    }
}

#[async_trait]
impl Consumer for Faulty<Box<dyn Consumer>> {
    async fn trade(&mut self, outcomes: &[Outcome], window: Window) -> Result<Vec<RawDelivery>> {
        let mut deliveries = self.1.trade(outcomes, window).await?;
        match self.0 {
            _ if deliveries.len() < BATCH => {}
            Fault::DropOnDelivery => {
                let ack = Outcome::new(deliveries.remove(5).tag, Verdict::Ack);
                deliveries.extend(self.1.trade(&[ack], window).await?);
            }
            Fault::DuplicateOnDelivery => deliveries.insert(5, deliveries[5].clone()),
            Fault::ReorderOnDelivery => deliveries.swap(5, 6),
            _ => {}
        }
        Ok(deliveries)
    }

    async fn ready(&mut self) {
        self.1.ready().await;
    }

    async fn close(&mut self) -> Result<()> {
        self.1.close().await
    }
}

const SCENARIOS: [&str; 2] =
    ["unsubscribing_unbinds_a_private_queue_and_drains_it", "peek_takes_nothing"];

#[test]
fn the_wrapper_alone_passes() {
    for scenario in SCENARIOS {
        conformance::run(scenario, async { Fault::None });
    }
}

#[test]
fn every_fault_is_caught() {
    for fault in [
        Fault::DropOnPublish,
        Fault::DuplicateOnPublish,
        Fault::ReorderOnPublish,
        Fault::DropOnDelivery,
        Fault::DuplicateOnDelivery,
        Fault::ReorderOnDelivery,
    ] {
        let failures = SCENARIOS
            .map(|scenario| catch_unwind(|| conformance::run(scenario, async { fault })).err());
        let mut complaints =
            failures.iter().flatten().filter_map(|panic| panic.downcast_ref::<String>());
        assert!(
            complaints.any(|text| text.contains("left == right")),
            "no comparison caught {fault:?}"
        );
    }
}
