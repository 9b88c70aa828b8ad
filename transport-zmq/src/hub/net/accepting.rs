//! Accepting a port's connections, and giving each a task.

use std::{sync::Arc, time::Duration};

use tokio::{sync::watch, task::JoinSet, time::sleep};

use super::{Listener, Port, Role, client, listener::Stream, plain};

/// Without a pause, a process that is out of descriptors would spin.
const PAUSE_AFTER_FAILED_ACCEPT: Duration = Duration::from_millis(100);

impl Port {
    pub(in crate::hub) async fn serve(
        self: Arc<Self>,
        listener: Listener,
        mut running: watch::Receiver<()>,
    ) {
        let mut connections = JoinSet::new();
        loop {
            tokio::select! {
                biased;
                _ = running.changed() => break,
                Some(ended) = connections.join_next() => {
                    if let Err(cause) = ended {
                        tracing::error!(%cause, "the task of a connection failed");
                    }
                }
                accepted = listener.accept() => match accepted {
                    Ok(stream) if connections.len() < self.max_connections => {
                        connections.spawn(Arc::clone(&self).converse(stream));
                    }
                    Ok(Stream { origin, .. }) => {
                        let limit = self.max_connections;
                        let why = format!("turned a peer away: too many connections (over {limit})");
                        self.warn(Some(&origin), why);
                    }
                    Err(cause) => {
                        self.warn(None, format!("cannot accept a connection: {cause}"));
                        sleep(PAUSE_AFTER_FAILED_ACCEPT).await;
                    }
                },
            }
        }
        drop(listener);
        connections.shutdown().await;
    }

    async fn converse(self: Arc<Self>, stream: Stream) {
        let origin = stream.origin.clone();
        let Err(reason) = match self.role {
            Role::Clients => client::serve(&self, stream).await,
            Role::PlainIn => plain::serve_publisher(&self, stream).await,
            Role::PlainOut => plain::serve_subscriber(&self, stream).await,
        };
        if reason.is_peers_fault() {
            self.warn(Some(&origin), format_args!("disconnected a peer: {reason}"));
        } else {
            tracing::debug!(origin, %reason, "a connection ended");
        }
    }
}
