//! The fault scenarios that every network transport runs.

use std::{io, net::SocketAddr};

use dotroute_testkit::{Server, async_trait, fault_scenarios};
use dotroute_zmq::Hub;

use crate::{connect, local_hub, location, start_again};

struct HubServer {
    hub: Option<Hub>,
    address: SocketAddr,
}

impl HubServer {
    async fn start() -> anyhow::Result<Self> {
        let hub = local_hub().start().await?;
        Ok(Self { address: location(&hub.url()).parse()?, hub: Some(hub) })
    }
}

#[async_trait]
impl Server for HubServer {
    fn address(&self) -> SocketAddr {
        self.address
    }

    fn url(&self, address: SocketAddr, options: &str) -> String {
        format!("zmq://{address}?{options}")
    }

    async fn restart_empty(&mut self) -> io::Result<()> {
        if let Some(hub) = self.hub.take() {
            hub.shutdown().await;
        }
        let builder = Hub::builder().listen(self.address.to_string());
        self.hub = Some(start_again(builder).await.map_err(io::Error::other)?);
        Ok(())
    }
}

fault_scenarios! {
    #[ignore = "waits out real timeouts"]
    server: HubServer::start().await?,
    connect: connect,
}
