//! One server: how to connect to it, and whether it will do.

use std::{collections::HashMap, sync::Arc, time::Duration};

use dotroute_core::{Error, ErrorKind, Result};
use redis::{
    ConnectionAddr, ConnectionInfo, InfoDict, ProtocolVersion, PushInfo, RedisError, Value,
    aio::{AsyncPushSender, MultiplexedConnection, SendError},
};

use super::{
    refusal,
    socket::{LastUpload, Socket},
    tls::Tls,
};

const OLDEST_MAJOR_VERSION: u32 = 7;
/// How long a sentinel or a node of a cluster may take to say where the master is.
pub(crate) const ANSWER_TIME: Duration = Duration::from_secs(4);

#[derive(Clone)]
pub(crate) struct Node {
    info: Arc<ConnectionInfo>,
    tls: Option<Arc<Tls>>,
    /// What the URL says that it is.
    mode: Mode,
    /// The host and port, or the socket's path: no secret.
    pub(crate) name: Arc<str>,
}

/// What a server runs as.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Mode {
    Standalone,
    Sentinel,
    Cluster,
}

/// What a server says of itself, if this user may ask.
#[derive(Default)]
pub(crate) struct Server {
    /// Changes when it restarts.
    pub(crate) run_id: Option<String>,
    pub(crate) memory_policy: Option<String>,
}

impl Node {
    pub(crate) fn new(info: ConnectionInfo, tls: Option<Arc<Tls>>, mode: Mode) -> Self {
        // Naming the library takes a right that no other call needs, and each denial is logged.
        let mut login = info
            .redis_settings()
            .clone()
            .set_protocol(ProtocolVersion::RESP3)
            .set_skip_set_lib_name();
        // With no password at all, the user would be passed over for the default one.
        if login.username().is_some() && login.password().is_none() {
            login = login.set_password("");
        }
        let name = info.addr().to_string().into();
        Self { info: Arc::new(info.set_redis_settings(login)), tls, mode, name }
    }

    /// Another server, with the same login and certificates.
    pub(crate) fn at(&self, host: &str, port: u16) -> Self {
        let address = ConnectionAddr::Tcp(host.to_owned(), port);
        Self::new(ConnectionInfo::clone(&self.info).set_addr(address), self.tls.clone(), self.mode)
    }

    pub(crate) fn host(&self) -> Option<&str> {
        match self.info.addr() {
            ConnectionAddr::Tcp(host, _) => Some(host),
            _ => None,
        }
    }

    #[cfg(test)]
    pub(crate) fn login(&self) -> &redis::RedisConnectionInfo {
        self.info.redis_settings()
    }

    /// Connects, and tells `listener` what the server pushes and when the connection breaks.
    pub(crate) async fn connect(&self, listener: impl AsyncPushSender) -> Result<Socket> {
        self.connect_for_uploads(listener, LastUpload::default()).await
    }

    pub(crate) async fn connect_for_uploads(
        &self,
        listener: impl AsyncPushSender,
        last_upload: LastUpload,
    ) -> Result<Socket> {
        let tls = self.tls.as_deref().map(Tls::connector).transpose()?;
        Socket::open(&self.info, tls, listener, last_upload).await.map_err(|error| {
            // A server that knows no HELLO quotes it back, password and all.
            let text = error.to_string();
            if text.contains("unknown command") || text.contains("HELLO command") {
                return self.too_old("older than 6.0");
            }
            let of_tls = Tls::explain(self.tls.as_deref(), &error, &self.name);
            of_tls.unwrap_or_else(|| self.explain(&error))
        })
    }

    /// Makes sure that the server will do, and is a master. A replica that takes writes loses them at its next sync.
    pub(crate) async fn check_master(&self, connection: &mut MultiplexedConnection) -> Result<()> {
        match self.check(connection).await?.as_str() {
            "replica" | "slave" => Err(refusal::replica(&self.name)),
            _ => Ok(()),
        }
    }

    /// Refuses a server that is too old, or not what the URL says. Returns its role.
    pub(crate) async fn check(&self, connection: &mut MultiplexedConnection) -> Result<String> {
        let hello = redis::cmd("HELLO").arg(3).query_async(connection).await;
        let hello: HashMap<String, Value> = hello.map_err(|error| self.explain(&error))?;
        let fact = |name: &str| {
            let text = hello.get(name).map(redis::from_redis_value_ref::<String>);
            text.and_then(Result::ok).unwrap_or_default()
        };
        let version = fact("version");
        let major = version.split('.').next().and_then(|major| major.parse().ok());
        if major < Some(OLDEST_MAJOR_VERSION) {
            return Err(self.too_old(&format!("version {version}")));
        }
        let (mode, what, url) = match fact("mode").as_str() {
            "cluster" => (Mode::Cluster, "a node of a cluster", "+cluster://HOST:PORT"),
            "sentinel" => (Mode::Sentinel, "a sentinel", "+sentinel://HOST:PORT/MASTER_NAME"),
            _ => (Mode::Standalone, "a standalone server", "://HOST:PORT"),
        };
        if mode != self.mode {
            let scheme = if self.tls.is_some() { "rediss" } else { "redis" };
            let message = format!("Redis at {} is {what}; write {scheme}{url}", self.name);
            return Err(Error::new(ErrorKind::Unsupported, message));
        }
        Ok(fact("role"))
    }

    pub(crate) async fn describe(&self, connection: &mut MultiplexedConnection) -> Result<Server> {
        let info = redis::cmd("INFO").arg(&["server", "memory"]).query_async(connection).await;
        match info {
            Ok::<InfoDict, _>(info) => Ok(Server {
                run_id: info.get("run_id"),
                memory_policy: info.get("maxmemory_policy"),
            }),
            Err(error) if error.code().is_some() => {
                tracing::info!(%error, "Redis withholds INFO, so its memory policy goes unchecked");
                Ok(Server::default())
            }
            Err(error) => Err(self.explain(&error)),
        }
    }

    pub(crate) fn explain(&self, error: &RedisError) -> Error {
        if self.mode == Mode::Sentinel && matches!(error.code(), Some("NOAUTH" | "WRONGPASS")) {
            let message = format!(
                "the sentinel at {} refused the login; set `sentinel_pass`, and `sentinel_user` if \
                 it has users",
                self.name
            );
            return Error::new(ErrorKind::Unauthorized, message);
        }
        refusal::explain(error, &self.name, None)
    }

    fn too_old(&self, age: &str) -> Error {
        let message = format!("Redis at {} is {age}; use Redis 7.0 or later, or Valkey", self.name);
        Error::new(ErrorKind::Unsupported, message)
    }
}

/// For a connection that subscribes to nothing.
pub(crate) fn no_listener(_: PushInfo) -> Result<(), SendError> {
    Ok(())
}

/// Sums up why none of several servers would do. A refusal says more than any silence.
pub(crate) fn best_error(failures: Vec<Error>) -> Error {
    let refusal = failures.iter().find(|failure| failure.kind() != ErrorKind::Disconnected);
    refusal.cloned().unwrap_or_else(|| {
        let causes: Vec<_> = failures.iter().take(3).map(Error::to_string).collect();
        Error::new(ErrorKind::Disconnected, causes.join(". And "))
    })
}
