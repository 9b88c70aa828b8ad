//! One attempt to reach a hub and be welcomed.

use std::{io, sync::Arc, time::Duration};

use dotroute_core::{Error, ErrorKind, Result};
use tokio::time::{sleep, timeout};
use zeromq::SocketSend;

use super::{connection::HubConnection, dealer};
use crate::{
    endpoint::{self, Endpoint},
    protocol::{self, Hello, Reply},
};

const SHORTEST_ATTEMPT: Duration = Duration::from_secs(1);
pub(super) const LONGEST_ATTEMPT: Duration = Duration::from_secs(5);

/// A hub nearby has answered by then, and is spared the probe.
const PROBE_AFTER: Duration = Duration::from_millis(40);

pub(super) async fn dial(
    endpoint: &Endpoint,
    hello: &Hello,
    patience: Duration,
) -> Result<Arc<HubConnection>> {
    let (hub, patience) =
        (endpoint::url(endpoint), patience.clamp(SHORTEST_ATTEMPT, LONGEST_ATTEMPT));
    let attempt = async {
        tokio::select! {
            greeted = greet(&hub, endpoint, hello) => greeted,
            Err(cause) = probe(endpoint) => Err(unreachable(&hub, cause)),
        }
    };
    let silence = |_| unreachable(&hub, format!("no answer in {patience:?}"));
    timeout(patience, attempt).await.map_err(silence)?
}

async fn greet(hub: &str, endpoint: &Endpoint, hello: &Hello) -> Result<Arc<HubConnection>> {
    let mut frame = Vec::new();
    protocol::encode(hello, &mut frame)?;
    let (mut sender, mut replies) =
        dealer::connect(endpoint).await.map_err(|cause| unreachable(hub, cause))?;
    sender.send(frame.into()).await.map_err(|cause| unreachable(hub, cause))?;
    match replies.next().await.map_err(|cause| unreachable(hub, cause))? {
        (_, Reply::Welcome(welcome)) => {
            let liveness = Duration::from_millis(hello.liveness_ms);
            Ok(HubConnection::start(hub.to_owned(), (sender, replies), welcome, liveness))
        }
        (_, Reply::Failed { kind, message }) => {
            Err(Error::new(kind, format!("the hub at {hub} refused this client: {message}")))
        }
        _ => Err(unreachable(hub, "what answered sent no welcome")),
    }
}

/// The `zeromq` crate answers a refused connection by trying again, in silence. A connection of
/// our own shows the refusal.
async fn probe(endpoint: &Endpoint) -> io::Result<()> {
    sleep(PROBE_AFTER).await;
    match endpoint {
        Endpoint::Tcp(host, port) => {
            tokio::net::TcpStream::connect((host.to_string(), *port)).await.map(drop)
        }
        #[cfg(unix)]
        Endpoint::Ipc(Some(path)) => tokio::net::UnixStream::connect(path).await.map(drop),
        _ => Err(io::ErrorKind::Unsupported.into()),
    }
}

fn unreachable(hub: &str, cause: impl std::fmt::Display) -> Error {
    Error::new(
        ErrorKind::Disconnected,
        format!(
            "cannot reach a hub at {hub}: {cause}; check the address, and that a hub runs there \
             (`dotroute hub`) with room for another connection"
        ),
    )
}
