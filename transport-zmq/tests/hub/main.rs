//! A hub and its clients over real sockets. `cargo xtask integration zmq` runs the ignored tests too.
#![cfg(unix)]

mod child;
mod conformance;
mod connecting;
#[cfg(feature = "file")]
mod durable;
mod faults;
#[cfg(target_os = "linux")]
mod hostile;
mod libzmq;
mod processes;

use dotroute_zmq::{Bus, Hub, HubBuilder, Result, ZmqTransport};

const ANY_PORT: &str = "127.0.0.1:0";

fn local_hub() -> HubBuilder {
    Hub::builder().listen(ANY_PORT)
}

async fn connect(url: &str) -> Result<Bus> {
    ZmqTransport::connect(url).await.map(Bus::new)
}

/// Starts a hub at an address that one has just left.
async fn start_again(hub: HubBuilder) -> anyhow::Result<Hub> {
    // A child that another test is starting holds a copy of the old socket for a moment.
    for _ in 0..100 {
        if let Ok(hub) = hub.clone().start().await {
            return Ok(hub);
        }
        tokio::time::sleep(std::time::Duration::from_millis(20)).await;
    }
    Ok(hub.start().await?)
}

/// The `HOST:PORT` of a URL.
fn location(url: &str) -> &str {
    url.split_once("://").map_or(url, |(_, location)| location)
}
