//! The options of a gateway.

use std::{fmt, path::PathBuf, sync::Arc};

use dotroute_core::{Bus, ContentType, Error, ErrorKind, Result};
use futures::FutureExt;
use tokio::{net::TcpListener, sync::watch, task::JoinSet};

use super::{Gateway, accepting, shared::Shared, tls};
use crate::{
    backend::{Connect, VirtualHosts},
    limits,
    protocol::Users,
};

/// A gateway that is being described: see [`Gateway::builder`].
#[must_use = "nothing listens until this is started"]
pub struct GatewayBuilder {
    bus: Bus,
    listen: String,
    users: Vec<(String, String)>,
    allows_unauthenticated: bool,
    identity: Option<(PathBuf, PathBuf)>,
    default_type: ContentType,
    max_connections: usize,
    connect: Option<Connect>,
}

impl GatewayBuilder {
    pub(super) fn new(bus: Bus) -> Self {
        Self {
            bus,
            listen: "127.0.0.1:5672".to_owned(),
            users: Vec::new(),
            allows_unauthenticated: false,
            identity: None,
            default_type: ContentType::BYTES,
            max_connections: limits::CONNECTIONS,
            connect: None,
        }
    }

    /// Where clients connect, as `ADDRESS:PORT`: `127.0.0.1:5672` unless set. Port 0 picks a free one.
    pub fn listen(self, address: impl Into<String>) -> Self {
        Self { listen: address.into(), ..self }
    }

    /// Adds a user, who may do anything. With none, `guest` logs in with the password `guest`.
    pub fn user(mut self, name: impl Into<String>, password: impl Into<String>) -> Self {
        self.users.push((name.into(), password.into()));
        self
    }

    /// Lets it listen beyond loopback though it has no [`user`](Self::user).
    pub fn allow_unauthenticated(self, on: bool) -> Self {
        Self { allows_unauthenticated: on, ..self }
    }

    /// Has it speak `amqps`, with the certificate chain and the private key in these PEM files.
    pub fn tls(self, certificate: impl Into<PathBuf>, key: impl Into<PathBuf>) -> Self {
        Self { identity: Some((certificate.into(), key.into())), ..self }
    }

    /// How native programs see a body that was published with no content type: as bytes unless set.
    pub fn default_content_type(self, content_type: ContentType) -> Self {
        Self { default_type: content_type, ..self }
    }

    /// Closes connections beyond this many: 4,096 unless set.
    pub fn max_connections(self, connections: usize) -> Self {
        Self { max_connections: connections, ..self }
    }

    /// Serves up to 255 virtual hosts besides `/`. `connect` is given the name of one when a client first
    /// asks for it.
    pub fn virtual_hosts<F>(self, connect: impl Fn(String) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<Bus>> + Send + 'static,
    {
        Self { connect: Some(Box::new(move |name| connect(name).boxed())), ..self }
    }

    /// Listens. It fails if the backend is too old to keep what AMQP needs.
    pub async fn start(self) -> Result<Gateway> {
        let invalid = |message: &str| Err(Error::new(ErrorKind::InvalidInput, message));
        if self.users.iter().any(|(name, password)| name.is_empty() || password.is_empty()) {
            return invalid("a user has no name or no password; give both");
        }
        if self.max_connections == 0 {
            return invalid("a gateway with no connections could serve nobody; allow 1 or more");
        }
        let tls = self
            .identity
            .map(|(certificate, key)| tls::acceptor(&certificate, &key))
            .transpose()?;
        let unusable = |cause| {
            let message =
                format!("cannot listen on {:?}: {cause}; choose another ADDRESS:PORT", self.listen);
            Error::new(ErrorKind::Backend, message)
        };
        let listener = TcpListener::bind(&self.listen).await.map_err(unusable)?;
        let address = listener.local_addr().map_err(unusable)?;
        if self.users.is_empty() && !self.allows_unauthenticated && !address.ip().is_loopback() {
            return invalid(&format!(
                "anyone who can reach {address} could log in as guest; add a user, listen on loopback, or \
                 allow unauthenticated clients"
            ));
        }
        self.bus.records().await?;
        let shared = Arc::new(Shared {
            hosts: VirtualHosts::new(self.bus, self.connect, self.default_type),
            users: Arc::new(Users::new(self.users)),
            tls,
            max_connections: self.max_connections,
            warnings: Default::default(),
        });
        let (running, mut accepting) = (watch::Sender::new(()), JoinSet::new());
        accepting.spawn(accepting::serve(
            Arc::clone(&shared),
            listener,
            address,
            running.subscribe(),
        ));
        Ok(Gateway { address, shared, running, accepting })
    }
}

impl fmt::Debug for GatewayBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("GatewayBuilder").field("listen", &self.listen).finish_non_exhaustive()
    }
}
