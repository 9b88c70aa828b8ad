//! What the connections of a gateway share.

use std::{fmt, net::SocketAddr, sync::Arc, time::Instant};

use dotroute_core::internal::Throttle;
use parking_lot::Mutex;
use tokio_rustls::TlsAcceptor;

use crate::{backend::VirtualHosts, protocol::Users};

pub(super) struct Shared {
    pub(super) hosts: VirtualHosts,
    pub(super) users: Arc<Users>,
    pub(super) tls: Option<TlsAcceptor>,
    pub(super) max_connections: usize,
    pub(super) warnings: Mutex<Throttle>,
}

impl Shared {
    /// A client that is turned away comes back at once, so these are limited.
    pub(super) fn warn(&self, peer: SocketAddr, cause: impl fmt::Display) {
        if let Some(skipped) = self.warnings.lock().admit(Instant::now()) {
            tracing::warn!(%peer, cause = ?cause.to_string(), skipped, "an AMQP connection failed");
        }
    }
}
