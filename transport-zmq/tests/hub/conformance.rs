//! The conformance suite, over TCP, with a hub for each scenario.

use dotroute_zmq::{
    Hub, Result, ZmqTransport,
    conformance::Backend,
    conformance_suite,
    transport::{Transport, async_trait},
};

use crate::local_hub;

struct HubBackend(Result<Hub>);

#[async_trait]
impl Backend for HubBackend {
    async fn connect(&self, options: &str) -> Result<Box<dyn Transport>> {
        let url = self.0.as_ref().map_err(Clone::clone)?.url();
        Ok(Box::new(ZmqTransport::connect(&format!("{url}?{options}")).await?))
    }
}

async fn start() -> HubBackend {
    HubBackend(local_hub().start().await)
}

conformance_suite!(
    #[ignore = "waits out real timeouts"]
    start()
);
