//! From a URL to an endpoint.

use std::sync::Arc;

use dotroute_core::{
    Error, ErrorKind, Result, limits,
    transport::{Address, Settings},
};
use percent_encoding::percent_decode_str;
use redis::{ConnectionInfo, IntoConnectionInfo};

use super::{
    cluster::Cluster,
    endpoint::{Endpoint, Topology},
    node::{Mode, Node},
    sentinel::Sentinels,
    tls::Tls,
};

/// A socket's path leaves no place for these in the rest of its URL.
const SOCKET_OPTIONS: [&str; 3] = ["db", "user", "pass"];
const SENTINEL_OPTIONS: [&str; 2] = ["sentinel_user", "sentinel_pass"];
const REDIS_PORT: u16 = 6379;
const SENTINEL_PORT: u16 = 26379;
const MOST_HOSTS: usize = 32;

type Reader = fn(&Url) -> Result<(Topology, Arc<str>)>;

pub(crate) fn parse(url: &str) -> Result<(Endpoint, Settings)> {
    let scheme = Address::scheme_of(url)?;
    let (read, own_options, form): (Reader, &[&str], _) = match scheme.as_str() {
        "redis" | "rediss" => (Url::server, &[], "[USER:PASSWORD@]HOST[:PORT][/DB]"),
        "redis+unix" => (Url::socket, &SOCKET_OPTIONS, "/PATH"),
        "redis+sentinel" | "rediss+sentinel" => (
            Url::sentinels,
            &SENTINEL_OPTIONS,
            "[USER:PASSWORD@]HOST:PORT,HOST:PORT/MASTER_NAME[/DB]",
        ),
        "redis+cluster" | "rediss+cluster" => {
            (Url::cluster, &["shards"], "[USER:PASSWORD@]HOST:PORT,HOST:PORT")
        }
        _ => {
            let message = format!(
                "the Redis transport does not speak {scheme}://; use redis://, rediss://, \
                 redis+unix://, redis+sentinel:// or redis+cluster://"
            );
            return Err(Error::new(ErrorKind::InvalidInput, message));
        }
    };
    let address = Address::parse(url, &[own_options, &["replicas"], &Tls::OPTIONS].concat())?;
    let url = Url { tls: Tls::of(&address)?.map(Arc::new), address, form };
    // What stands before an unescaped `#` in a password would be taken for the host, and shown.
    if url.address.location().contains('#') {
        return Err(url.unreadable("it has a `#`"));
    }
    let (topology, name) = read(&url)?;
    let replicas = url.address.option("replicas").map_or(Ok(0), str::parse).map_err(|_| {
        Error::new(ErrorKind::InvalidInput, "`replicas` takes a count, as in replicas=1")
    })?;
    let shards = url.address.option("shards").map(|count| {
        count.parse().ok().filter(|count| (1..=limits::SHARDS).contains(count)).ok_or_else(|| {
            let message =
                format!("`shards` takes a count from 1 to {}, as in shards=6", limits::SHARDS);
            Error::new(ErrorKind::InvalidInput, message)
        })
    });
    let shards = shards.transpose()?;
    Ok((Endpoint { topology, name, replicas, shards }, url.address.settings().clone()))
}

struct Url {
    address: Address,
    tls: Option<Arc<Tls>>,
    /// What should follow the scheme.
    form: &'static str,
}

/// The parts of `[USER:PASSWORD@]HOST:PORT,HOST:PORT[/PATH]`, as written.
struct HostList<'a> {
    /// With its `@`.
    login: &'a str,
    hosts: Vec<&'a str>,
    path: &'a str,
}

impl Url {
    fn server(&self) -> Result<(Topology, Arc<str>)> {
        let location = self.address.location();
        if location.rsplit('@').next().is_some_and(|hosts| hosts.contains(',')) {
            let cause = "several hosts need redis+cluster:// or redis+sentinel://";
            return Err(self.unreadable(cause));
        }
        Ok(single(self.node(self.info(&format!("redis://{location}"))?, Mode::Standalone)))
    }

    fn socket(&self) -> Result<(Topology, Arc<str>)> {
        let option = |name| Some((name, self.address.option(name)?));
        let mut query = form_urlencoded::Serializer::new(String::new());
        let query = query.extend_pairs(SOCKET_OPTIONS.into_iter().filter_map(option)).finish();
        let info = self.info(&format!("redis+unix://{}?{query}", self.address.location()))?;
        Ok(single(self.node(info, Mode::Standalone)))
    }

    fn sentinels(&self) -> Result<(Topology, Arc<str>)> {
        let HostList { login, hosts, path } = self.host_list()?;
        let (master_name, db) = path.split_once('/').unwrap_or((path, ""));
        if master_name.is_empty() {
            return Err(self.unreadable("it names no master"));
        }
        let master_name = percent_decode_str(master_name).decode_utf8_lossy().into_owned();
        let template =
            self.node(self.info(&format!("redis://{login}master/{db}"))?, Mode::Standalone);

        let [user, password] = SENTINEL_OPTIONS.map(|name| self.address.option(name));
        let sentinel = |host| {
            let info = self.info(&format!("redis://{}", with_port(host, SENTINEL_PORT)))?;
            let login = info.redis_settings().clone();
            let login = user.into_iter().fold(login, |login, it| login.set_username(it));
            let login = password.into_iter().fold(login, |login, it| login.set_password(it));
            Ok(self.node(info.set_redis_settings(login), Mode::Sentinel))
        };
        let sentinels = hosts.into_iter().map(sentinel).collect::<Result<Vec<_>>>()?;
        let name = names(&sentinels);
        Ok((Topology::Sentinel(Sentinels::new(sentinels, master_name, template)), name))
    }

    fn cluster(&self) -> Result<(Topology, Arc<str>)> {
        let HostList { login, hosts, path } = self.host_list()?;
        if !matches!(path, "" | "0") {
            return Err(self.unreadable("a cluster has only database 0"));
        }
        let seed = |host| {
            let info = self.info(&format!("redis://{login}{}", with_port(host, REDIS_PORT)))?;
            Ok(self.node(info, Mode::Cluster))
        };
        let seeds = hosts.into_iter().map(seed).collect::<Result<Vec<_>>>()?;
        let name = names(&seeds);
        Ok((Topology::Cluster(Cluster::new(seeds)), name))
    }

    fn host_list(&self) -> Result<HostList<'_>> {
        let location = self.address.location();
        let (login, rest) = location.split_at(location.rfind('@').map_or(0, |at| at + 1));
        let (hosts, path) = rest.split_once('/').unwrap_or((rest, ""));
        let hosts: Vec<_> = hosts.split(',').map(str::trim).filter(|it| !it.is_empty()).collect();
        match hosts.len() {
            _ if login.contains('/') => Err(self.unreadable("it has a `/` before its `@`")),
            0 => Err(self.unreadable("it names no host")),
            1..=MOST_HOSTS => Ok(HostList { login, hosts, path }),
            _ => Err(self.unreadable(&format!("it names more than {MOST_HOSTS} hosts"))),
        }
    }

    fn info(&self, url: &str) -> Result<ConnectionInfo> {
        url.into_connection_info().map_err(|error| self.unreadable(&error.to_string()))
    }

    fn node(&self, info: ConnectionInfo, mode: Mode) -> Node {
        Node::new(info, self.tls.clone(), mode)
    }

    fn unreadable(&self, cause: &str) -> Error {
        let message = format!(
            "the Redis URL cannot be read ({cause}); write {}://{}, and percent-encode `/`, `#` \
             and `?` in a password",
            self.address.scheme(),
            self.form
        );
        Error::new(ErrorKind::InvalidInput, message)
    }
}

fn single(node: Node) -> (Topology, Arc<str>) {
    let name = Arc::clone(&node.name);
    (Topology::Single(node), name)
}

fn names(nodes: &[Node]) -> Arc<str> {
    nodes.iter().map(|node| &*node.name).collect::<Vec<_>>().join(",").into()
}

fn with_port(host: &str, default: u16) -> String {
    let has_port = host.contains(':') && !host.ends_with(']');
    if has_port { host.to_owned() } else { format!("{host}:{default}") }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn login(url: &str) -> (String, Option<String>, Option<String>, i64) {
        let (endpoint, _) = parse(url).unwrap();
        let Topology::Single(node) = &endpoint.topology else {
            panic!("{url} is no single server")
        };
        let login = node.login();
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
            "rediss://:hunter2@localhost?cert=a.pem",
            "redis+cluster://ann:hunter2",
            "redis+cluster://ann:12/hunter2@a,b",
            "redis+cluster://:hunter2@a,b/1",
            "redis+sentinel://ann:12/hunter2@a/main",
            "redis+sentinel://:hunter2@a,b",
            "redis+sentinel://a:port/main?sentinel_pass=hunter2",
        ] {
            let message = parse(url).err().unwrap().to_string();
            assert!(!message.contains("hunter2"), "{url}: {message}");
        }
    }

    #[test]
    fn hosts_are_listed_with_their_default_ports() {
        let name = |url| parse(url).unwrap().0.name.to_string();
        assert_eq!(name("redis+sentinel://:p,w@a, b:1,/main/2"), "a:26379,b:1");
        assert_eq!(name("rediss+cluster://a,b:7001/0?replicas=1"), "a:6379,b:7001");
        assert!(name("redis+sentinel://[::1]/main").ends_with(":26379"));
    }

    #[test]
    fn a_refused_url_is_told_the_way_out() {
        for (url, advice) in [
            ("redis://a:1,b:2", "redis+cluster://"),
            ("redis+cluster://", "no host"),
            ("redis+cluster://a/3", "only database 0"),
            ("redis+sentinel://a,b/", "MASTER_NAME"),
            ("redis://a?replicas=all", "replicas=1"),
            ("redis+cluster://a?shards=0", "1 to 128"),
            ("redis+cluster://a?shards=129", "shards=6"),
            ("redis://a?ca=ca.pem", "rediss://"),
            ("rediss://a?key=a.key", "both"),
            ("rediss+unix:///a", "does not speak"),
        ] {
            let message = parse(url).err().unwrap().to_string();
            assert!(message.contains(advice), "{url}: {message}");
        }
    }
}
