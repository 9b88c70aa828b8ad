//! Accepting connections, and giving each a task.

use std::{
    io,
    net::SocketAddr,
    sync::Arc,
    time::{Duration, Instant},
};

use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::{TcpListener, TcpStream},
    sync::watch,
    task::{JoinError, JoinSet},
    time::{sleep, timeout},
};

use super::{driver::drive, shared::Shared};
use crate::limits;

/// Without a pause, a process that is out of descriptors would spin.
const PAUSE_AFTER_FAILED_ACCEPT: Duration = Duration::from_millis(100);

trait Socket: AsyncRead + AsyncWrite + Send + Unpin {}

impl<S: AsyncRead + AsyncWrite + Send + Unpin> Socket for S {}

/// Once it is no longer `running`, it ends with its last connection.
pub(super) async fn serve(
    shared: Arc<Shared>,
    listener: TcpListener,
    address: SocketAddr,
    mut running: watch::Receiver<()>,
) {
    let mut connections = JoinSet::new();
    loop {
        tokio::select! {
            biased;
            _ = running.changed() => break,
            Some(ended) = connections.join_next() => log_failure(ended),
            accepted = listener.accept() => match accepted {
                Ok((stream, peer)) if connections.len() < shared.max_connections => {
                    connections.spawn(serve_connection(Arc::clone(&shared), stream, peer, running.clone()));
                }
                Ok((_, peer)) => {
                    shared.warn(peer, format!("there are {} connections already", shared.max_connections));
                }
                Err(cause) => {
                    shared.warn(address, format!("cannot accept it: {cause}"));
                    sleep(PAUSE_AFTER_FAILED_ACCEPT).await;
                }
            },
        }
    }
    drop(listener);
    while let Some(ended) = connections.join_next().await {
        log_failure(ended);
    }
}

fn log_failure(ended: Result<(), JoinError>) {
    if let Err(cause) = ended {
        tracing::error!(%cause, "the task of an AMQP connection failed");
    }
}

async fn serve_connection(
    shared: Arc<Shared>,
    stream: TcpStream,
    peer: SocketAddr,
    running: watch::Receiver<()>,
) {
    let accepted = Instant::now();
    let failure = match prepare(&shared, stream).await {
        Ok(socket) => drive(&shared, socket, peer, accepted, running).await,
        Err(cause) => Some(cause.to_string()),
    };
    failure.into_iter().for_each(|cause| shared.warn(peer, cause));
}

async fn prepare(shared: &Shared, stream: TcpStream) -> io::Result<Box<dyn Socket>> {
    stream.set_nodelay(true)?;
    // A client can turn heartbeats off, and then only this finds that it is dead.
    socket2::SockRef::from(&stream).set_keepalive(true)?;
    Ok(match &shared.tls {
        Some(tls) => Box::new(Box::pin(timeout(limits::HANDSHAKE, tls.accept(stream))).await??),
        None => Box::new(stream),
    })
}
