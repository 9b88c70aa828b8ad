//! How a hub is described and started.

use std::{fmt, sync::Arc, time::Duration};

use dotroute_core::{
    Error, ErrorKind, Result,
    internal::{Broker, BrokerLimits, Server},
    transport::{Declaration, Settings},
};
use tokio::{sync::watch, task::JoinSet};

use super::{
    Hub,
    net::{Listener, Port, Role},
    shared::Shared,
};
use crate::{
    endpoint::{self, Endpoint},
    protocol,
};

/// A session outlives its connection, so a hub has room for more of them.
const SESSIONS_PER_CONNECTION: usize = 16;
const LONGEST_PATIENCE: Duration = Duration::from_secs(24 * 3600);

/// The options of a [`Hub`]. Nothing is checked until [`start`](Self::start).
///
/// An address is `HOST:PORT` or `ipc://PATH`, and may carry the scheme `tcp://`, `zmq://` or
/// `zmq+ipc://`. The host `*` is every IPv4 interface, and the port 0 any free one.
#[derive(Clone)]
#[must_use = "nothing listens until `start` is awaited"]
pub struct HubBuilder {
    listen: Vec<String>,
    plain_in: Option<String>,
    plain_out: Option<String>,
    plain_exchange: String,
    token: Option<String>,
    allow_unauthenticated: bool,
    declarations: Vec<(String, Declaration)>,
    max_memory: u64,
    max_connections: usize,
    max_exchanges: usize,
    patience: Duration,
    #[cfg(feature = "file")]
    storage: super::storage::Storage,
}

impl Default for HubBuilder {
    fn default() -> Self {
        Self {
            listen: Vec::new(),
            plain_in: None,
            plain_out: None,
            plain_exchange: Settings::default().exchange().to_owned(),
            token: None,
            allow_unauthenticated: false,
            declarations: Vec::new(),
            max_memory: 1 << 30,
            max_connections: 1_024,
            max_exchanges: 256,
            patience: Duration::from_secs(10),
            #[cfg(feature = "file")]
            storage: Default::default(),
        }
    }
}

impl HubBuilder {
    /// Adds an address for clients. Without any, the hub listens on `127.0.0.1:7470`.
    pub fn listen(mut self, address: impl Into<String>) -> Self {
        self.listen.push(address.into());
        self
    }

    /// Keeps the named queues in this directory, which is made if it is missing. A publish is then
    /// confirmed only once it is there.
    #[cfg(feature = "file")]
    pub fn data(mut self, directory: impl Into<std::path::PathBuf>) -> Self {
        self.storage.directory = Some(directory.into());
        self
    }

    /// What a publish to a hub with [`data`](Self::data) survives. The default is a power cut.
    #[cfg(feature = "file")]
    pub fn sync(mut self, mode: dotroute_file::SyncMode) -> Self {
        self.storage.sync = Some(mode);
        self
    }

    /// Admits only the clients whose URL has `?token=` with this text. It travels unencrypted.
    pub fn token(mut self, token: impl Into<String>) -> Self {
        self.token = Some(token.into());
        self
    }

    /// Lets the hub listen beyond loopback where no token guards it: for clients if it has no
    /// [`token`](Self::token), and on the plain ports, which cannot ask for one.
    pub fn allow_unauthenticated(mut self, allow: bool) -> Self {
        self.allow_unauthenticated = allow;
        self
    }

    /// Creates a queue in the exchange `default` before anyone can publish.
    pub fn declare(self, declaration: Declaration) -> Self {
        self.declare_in(Settings::default().exchange(), declaration)
    }

    /// Creates a queue in the exchange of this name before anyone can publish.
    pub fn declare_in(mut self, exchange: impl Into<String>, declaration: Declaration) -> Self {
        self.declarations.push((exchange.into(), declaration));
        self
    }

    /// Takes `[topic, payload]` messages from plain ZeroMQ PUB sockets at this address.
    pub fn plain_in(mut self, address: impl Into<String>) -> Self {
        self.plain_in = Some(address.into());
        self
    }

    /// Sends `[topic, payload]` messages to plain ZeroMQ SUB sockets at this address.
    pub fn plain_out(mut self, address: impl Into<String>) -> Self {
        self.plain_out = Some(address.into());
        self
    }

    /// The exchange that the plain ports serve. The default is `default`.
    pub fn plain_exchange(mut self, exchange: impl Into<String>) -> Self {
        self.plain_exchange = exchange.into();
        self
    }

    /// Refuses publishes while messages and dead letters take this many bytes. The default is 1 GiB.
    /// Queues, bindings and consumers may take a quarter as much again, and at least 16 MiB.
    pub fn max_memory(mut self, bytes: u64) -> Self {
        self.max_memory = bytes;
        self
    }

    /// The most connections at each address. The default is 1,024.
    pub fn max_connections(mut self, connections: usize) -> Self {
        self.max_connections = connections;
        self
    }

    /// The most exchanges that have a queue or a client. The default is 256.
    pub fn max_exchanges(mut self, exchanges: usize) -> Self {
        self.max_exchanges = exchanges;
        self
    }

    /// How long a peer may take over its handshake, or stall in the middle of sending or reading,
    /// before it is disconnected. The default is 10 seconds.
    pub fn patience(mut self, patience: Duration) -> Self {
        self.patience = patience.min(LONGEST_PATIENCE);
        self
    }

    /// Binds the addresses, loads any store and declares the queues. Once this returns, clients can connect.
    pub async fn start(mut self) -> Result<Hub> {
        let limits = self.limits()?;
        let token = self.token.as_deref().map(protocol::checked_token).transpose()?;
        if self.listen.is_empty() {
            self.listen.push(endpoint::DEFAULT_ADDRESS.to_owned());
        }
        let mut listeners = Vec::new();
        for (role, addresses) in [
            (Role::Clients, self.listen.as_slice()),
            (Role::PlainIn, self.plain_in.as_slice()),
            (Role::PlainOut, self.plain_out.as_slice()),
        ] {
            for address in addresses {
                listeners.push((role, self.bind(role, address).await?));
            }
        }
        let bound = |wanted| {
            let of_role = listeners.iter().filter(move |(role, _)| *role == wanted);
            of_role.map(|(_, listener)| listener.endpoint().clone())
        };
        let clients: Vec<_> = bound(Role::Clients).collect();
        let (shared, committer) = self.open(limits, token, &clients[0]).await?;
        let mut hub = Hub {
            clients,
            committer,
            plain_in: bound(Role::PlainIn).next(),
            plain_out: bound(Role::PlainOut).next(),
            shared: Arc::clone(&shared),
            running: watch::Sender::new(()),
            tasks: JoinSet::new(),
        };
        for (role, listener) in listeners {
            let port = Port::new(role, Arc::clone(&shared), self.max_connections, self.patience);
            hub.tasks.spawn(port.serve(listener, hub.running.subscribe()));
        }
        hub.tasks.spawn(shared.keep_time(hub.running.subscribe()));
        Ok(hub)
    }

    /// Returns what the tasks share, and what keeps any store open.
    #[cfg_attr(not(feature = "file"), expect(unused_variables))]
    async fn open(
        &self,
        limits: BrokerLimits,
        token: Option<String>,
        address: &Endpoint,
    ) -> Result<(Arc<Shared>, Option<Box<dyn Send + Sync>>)> {
        let share = |broker, epoch| Arc::new(Shared::new(Server::new(broker, epoch), token));
        #[cfg(feature = "file")]
        {
            let this = self.clone();
            let opening =
                self.storage.open(limits, endpoint::url(address), move |it| this.prepare(it));
            if let Some((store, broker, epoch)) = opening.await? {
                let shared = share(broker, epoch);
                let committer = super::storage::start_committing(store, &shared)?;
                return Ok((shared, Some(Box::new(committer))));
            }
        }
        let mut broker = Broker::new(Some(limits));
        self.prepare(&mut broker)?;
        Ok((share(broker, uuid::Uuid::new_v4().to_string()), None))
    }

    fn limits(&self) -> Result<BrokerLimits> {
        for (option, is_zero) in [
            ("memory limit", self.max_memory == 0),
            ("connection limit", self.max_connections == 0),
            ("exchange limit", self.max_exchanges == 0),
            ("patience", self.patience.is_zero()),
        ] {
            if is_zero {
                return Err(invalid(format!("the hub's {option} is 0; raise it")));
            }
        }
        Ok(BrokerLimits {
            clients: self.max_connections.saturating_mul(SESSIONS_PER_CONNECTION),
            exchanges: self.max_exchanges,
            memory: self.max_memory,
        })
    }

    fn prepare(&self, broker: &mut Broker) -> Result<()> {
        for (exchange, declaration) in &self.declarations {
            broker.declare_at_start(exchange, declaration)?;
        }
        if self.plain_in.is_some() || self.plain_out.is_some() {
            broker.serve_plain(&self.plain_exchange)?;
        }
        Ok(())
    }

    async fn bind(&self, role: Role, address: &str) -> Result<Listener> {
        let listener = Listener::bind(&endpoint::parse(address)?).await?;
        let is_guarded = role == Role::Clients && self.token.is_some();
        if listener.is_local() || is_guarded || self.allow_unauthenticated {
            return Ok(listener);
        }
        let way_out = match role {
            Role::Clients => "set a token",
            Role::PlainIn | Role::PlainOut => "a plain port has no token, so keep it on loopback",
        };
        Err(invalid(format!(
            "anyone who can reach {} could use the hub; {way_out}, or allow unauthenticated access",
            address.trim()
        )))
    }
}

fn invalid(message: String) -> Error {
    Error::new(ErrorKind::InvalidInput, message)
}

impl fmt::Debug for HubBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("HubBuilder").field("max_memory", &self.max_memory).finish_non_exhaustive()
    }
}
