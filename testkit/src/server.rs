//! The server under test.

use std::{io, net::SocketAddr};

use crate::async_trait;

/// A running server on loopback, which stops when it is dropped.
#[async_trait]
pub trait Server: Send {
    /// Where it listens. A restart does not change that.
    fn address(&self) -> SocketAddr;

    /// The URL that reaches it at `address`, which may be a proxy's, with `options` such as
    /// `liveness=2s&timeout=5s`.
    fn url(&self, address: SocketAddr, options: &str) -> String;

    /// Stops it, and returns once it listens again with all its state gone.
    async fn restart_empty(&mut self) -> io::Result<()>;
}
