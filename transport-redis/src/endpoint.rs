//! Where the server is, how to connect to it, and whether it will do.

use std::{collections::HashMap, sync::Arc};

use dotroute_core::{
    Error, ErrorKind, Result,
    transport::{Address, Settings},
};
use redis::{
    AsyncConnectionConfig, InfoDict, IntoConnectionInfo, ProtocolVersion, RedisError, Value,
    aio::MultiplexedConnection, io::tcp::TcpSettings,
};

use crate::{refusal, signals::Signals};

/// A socket's path leaves no place for these in the rest of its URL.
const SOCKET_OPTIONS: [&str; 3] = ["db", "user", "pass"];
const OLDEST_MAJOR_VERSION: u32 = 7;

pub(crate) struct Endpoint {
    client: redis::Client,
    /// The host and port, or the socket's path: no secret.
    pub(crate) name: Arc<str>,
}

/// What a server says of itself, if this user may ask.
#[derive(Default)]
pub(crate) struct Server {
    /// Changes when it restarts.
    pub(crate) run_id: Option<String>,
    pub(crate) memory_policy: Option<String>,
}

impl Endpoint {
    pub(crate) fn parse(url: &str) -> Result<(Self, Settings)> {
        let scheme = Address::scheme_of(url)?;
        let own_options: &[&str] = match scheme.as_str() {
            "redis" => &[],
            "redis+unix" => &SOCKET_OPTIONS,
            _ => {
                let message = format!(
                    "the Redis transport does not speak {scheme}://; use redis:// or redis+unix://"
                );
                return Err(Error::new(ErrorKind::Unsupported, message));
            }
        };
        let address = Address::parse(url, own_options)?;
        // What stands before an unescaped `#` in a password would be taken for the host, and shown.
        if address.location().contains('#') {
            return Err(unreadable_url("it has a `#`"));
        }
        let options = own_options.iter().filter_map(|&name| Some((name, address.option(name)?)));
        let query = form_urlencoded::Serializer::new(String::new()).extend_pairs(options).finish();
        let url = format!("{scheme}://{}?{query}", address.location());
        let client = client_for(&url).map_err(|error| unreadable_url(&error.to_string()))?;
        let name = client.get_connection_info().addr().to_string().into();
        Ok((Self { client, name }, address.settings().clone()))
    }

    /// Makes a connection that never times out or reconnects by itself, and tells `signals` what
    /// the server pushes and when it breaks.
    pub(crate) async fn connect(&self, signals: &Arc<Signals>) -> Result<MultiplexedConnection> {
        let config = AsyncConnectionConfig::new()
            .set_connection_timeout(None)
            .set_response_timeout(None)
            .set_push_sender(Arc::clone(signals));
        let connecting = self.client.get_multiplexed_async_connection_with_config(&config);
        connecting.await.map_err(|error| {
            // A server that knows no HELLO quotes it back, password and all.
            let text = error.to_string();
            if text.contains("unknown command") || text.contains("HELLO command") {
                self.too_old("older than 6.0")
            } else {
                self.explain(&error)
            }
        })
    }

    /// Refuses a server that cannot hold an exchange.
    pub(crate) async fn examine(&self, connection: &mut MultiplexedConnection) -> Result<Server> {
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
        if let mode @ ("cluster" | "sentinel") = fact("mode").as_str() {
            let message = format!(
                "Redis at {} runs in {mode} mode; point the URL at a standalone server",
                self.name
            );
            return Err(Error::new(ErrorKind::Unsupported, message));
        }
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

    fn explain(&self, error: &RedisError) -> Error {
        refusal::explain(error, &self.name, None)
    }

    fn too_old(&self, age: &str) -> Error {
        let message = format!("Redis at {} is {age}; use Redis 7.0 or later, or Valkey", self.name);
        Error::new(ErrorKind::Unsupported, message)
    }
}

fn client_for(url: &str) -> redis::RedisResult<redis::Client> {
    let info = url.into_connection_info()?;
    let mut login = info.redis_settings().clone().set_protocol(ProtocolVersion::RESP3);
    // With no password at all, the user would be passed over for the default one.
    if login.username().is_some() && login.password().is_none() {
        login = login.set_password("");
    }
    let tcp = TcpSettings::default().set_nodelay(true);
    redis::Client::open(info.set_redis_settings(login).set_tcp_settings(tcp))
}

fn unreadable_url(cause: &str) -> Error {
    let message = format!(
        "the Redis URL cannot be read ({cause}); write redis://[USER:PASSWORD@]HOST[:PORT][/DB] or \
         redis+unix:///PATH, and percent-encode `/`, `#` and `?` in a password"
    );
    Error::new(ErrorKind::InvalidInput, message)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn login(url: &str) -> (String, Option<String>, Option<String>, i64) {
        let (endpoint, _) = Endpoint::parse(url).unwrap();
        let login = endpoint.client.get_connection_info().redis_settings();
        let (user, password) = (login.username(), login.password());
        (endpoint.name.to_string(), user.map(Into::into), password.map(Into::into), login.db())
    }

    #[test]
    fn a_url_gives_the_server_and_the_login() {
        assert_eq!(login(" REDIS://localhost\n"), ("localhost:6379".into(), None, None, 0));
        assert_eq!(
            login("redis://ann:a%2Fb@c@localhost:7000/3?exchange=x"),
            ("localhost:7000".into(), Some("ann".into()), Some("a/b@c".into()), 3)
        );
        assert_eq!(
            login("redis+unix:///run/r.sock?db=2&user=ann&pass=a%26b&timeout=1s"),
            ("/run/r.sock".into(), Some("ann".into()), Some("a&b".into()), 2)
        );
    }

    #[test]
    fn a_refused_url_keeps_its_password_secret() {
        for url in [
            "redis://hunter2:12#34@localhost",
            "redis://:hunter2/x@localhost",
            "redis://ann:12/hunter2@localhost",
            "redis://:hunter2@localhost:port",
            "redis://:hunter2@localhost/first",
            "redis://localhost?pass=hunter2",
            "rediss://:hunter2@localhost",
        ] {
            let message = Endpoint::parse(url).err().unwrap().to_string();
            assert!(!message.contains("hunter2"), "{url}: {message}");
        }
    }
}
