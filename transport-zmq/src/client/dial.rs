//! One attempt to reach a hub and be welcomed.

use std::{sync::Arc, time::Duration};

use dotroute_core::{Error, ErrorKind, Result, transport::background};
use tokio::time::timeout;

use super::{connection::HubConnection, socket};
use crate::{
    endpoint::{self, Endpoint},
    protocol::{self, Hello, Reply},
    zmtp,
};

const SHORTEST_ATTEMPT: Duration = Duration::from_secs(1);
pub(super) const LONGEST_ATTEMPT: Duration = Duration::from_secs(5);

/// The connection lives on the background runtime, where no handler can stop its heartbeats.
pub(super) async fn dial(
    endpoint: &Endpoint,
    hello: &Hello,
    patience: Duration,
) -> Result<Arc<HubConnection>> {
    let (endpoint, hello) = (endpoint.clone(), hello.clone());
    let (hub, patience) =
        (endpoint::url(&endpoint), patience.clamp(SHORTEST_ATTEMPT, LONGEST_ATTEMPT));
    let (liveness, name) = (Duration::from_millis(hello.liveness_ms), hub.clone());
    let greeting = background::run(async move {
        let silence = |_| unreachable(&hub, format!("no answer in {patience:?}"));
        timeout(patience, greet(&hub, &endpoint, &hello)).await.map_err(silence)?
    });
    let (socket, welcome) = greeting.await?;
    HubConnection::start(name, socket, welcome, liveness)
}

async fn greet(
    hub: &str,
    endpoint: &Endpoint,
    hello: &Hello,
) -> Result<((socket::Writer, socket::Reader), protocol::Welcome)> {
    let mut frame = Vec::new();
    zmtp::write_message_with(&mut frame, |frame| protocol::encode(hello, frame))?;
    let failed = |cause| unreachable(hub, cause);
    let (writer, mut reader) = socket::connect(endpoint).await.map_err(failed)?;
    writer.send(frame).map_err(failed)?;
    let answer = tokio::select! {
        answer = reader.next() => answer.map_err(failed)?,
        cause = writer.flush() => return Err(failed(cause)),
    };
    match protocol::decode_reply(&answer).map_err(|cause| unreachable(hub, cause))? {
        (_, Reply::Welcome(welcome)) => Ok(((writer, reader), welcome)),
        (_, Reply::Failed { kind, message }) => {
            Err(Error::new(kind, format!("the hub at {hub} refused this client: {message}")))
        }
        _ => Err(unreachable(hub, "what answered sent no welcome")),
    }
}

fn unreachable(hub: &str, cause: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Error {
    let cause = cause.into();
    Error::new(
        ErrorKind::Disconnected,
        format!(
            "cannot reach a hub at {hub}: {cause}; check the address, and that a hub runs there \
             (`dotroute hub`) with room for another connection"
        ),
    )
    .with_source(cause)
}
