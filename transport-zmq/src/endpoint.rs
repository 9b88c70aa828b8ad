//! Where a hub listens, as people write it.

use std::{
    fmt, io,
    net::{IpAddr, SocketAddr},
};

use dotroute_core::{Error, ErrorKind, Result};
use tokio::net::TcpStream;

pub(crate) const DEFAULT_ADDRESS: &str = "127.0.0.1:7470";
const DEFAULT_PORT: u16 = 7470;

/// It is shown as ZeroMQ writes it.
#[derive(Clone, Debug)]
pub(crate) enum Endpoint {
    Tcp(String, u16),
    /// A path, or behind `@` a name in Linux's abstract namespace.
    Ipc(String),
}

impl From<SocketAddr> for Endpoint {
    fn from(address: SocketAddr) -> Self {
        Self::Tcp(address.ip().to_string(), address.port())
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tcp(host, port) if host.contains(':') => write!(f, "tcp://[{host}]:{port}"),
            Self::Tcp(host, port) => write!(f, "tcp://{host}:{port}"),
            Self::Ipc(location) => write!(f, "ipc://{location}"),
        }
    }
}

/// The path that tokio takes for an abstract name, if `location` is one.
#[cfg(unix)]
pub(crate) fn abstract_path(location: &str) -> Option<String> {
    location.strip_prefix('@').map(|name| format!("\0{name}"))
}

/// Sets up either end of a connection.
pub(crate) fn tune(stream: &TcpStream) -> io::Result<()> {
    // With little waiting in the kernel, a write that goes on shows that the link does.
    #[cfg(target_os = "linux")]
    socket2::SockRef::from(stream).set_tcp_notsent_lowat(256 * 1024)?;
    stream.set_nodelay(true)
}

/// Reads `HOST:PORT`, or an address with one of dotroute's schemes or ZeroMQ's. The host `*` is
/// every interface.
pub(crate) fn parse(address: &str) -> Result<Endpoint> {
    let (scheme, location) = address.trim().split_once("://").unwrap_or(("tcp", address.trim()));
    let endpoint = match scheme.to_ascii_lowercase().as_str() {
        "tcp" | "zmq" => tcp(location.trim_end_matches('/')),
        "ipc" | "zmq+ipc" if location.starts_with('@') && !cfg!(target_os = "linux") => {
            let message = "only Linux has abstract sockets, which `@` asks for; write a path";
            return Err(Error::new(ErrorKind::InvalidInput, message));
        }
        "ipc" | "zmq+ipc" if !["", "*", "@"].contains(&location) && !location.contains('?') => {
            Some(Endpoint::Ipc(location.into()))
        }
        _ => None,
    };
    // The address is not quoted, because a mistaken one may hold a token.
    endpoint.ok_or_else(|| {
        Error::new(
            ErrorKind::InvalidInput,
            "the hub's address is neither HOST:PORT nor a socket's path; write it like \
             zmq://127.0.0.1:7470 or zmq+ipc:///run/hub.sock (a client's token goes in ?token=)",
        )
    })
}

fn tcp(location: &str) -> Option<Endpoint> {
    let (host, port) = match location.rsplit_once(':') {
        Some((host, port)) if !location.ends_with(']') => (host, port.parse().ok()?),
        _ => (location, DEFAULT_PORT),
    };
    let host = if host == "*" { "0.0.0.0" } else { host };
    let is_name =
        !host.is_empty() && host.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c));
    let bare = host.strip_prefix('[').and_then(|host| host.strip_suffix(']')).unwrap_or(host);
    (is_name || bare.parse::<IpAddr>().is_ok()).then(|| Endpoint::Tcp(bare.to_owned(), port))
}

/// The URL by which a bus reaches `endpoint`.
pub(crate) fn url(endpoint: &Endpoint) -> String {
    let address = endpoint.to_string();
    match address.strip_prefix("tcp://") {
        Some(location) => format!("zmq://{location}"),
        None => format!("zmq+{address}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_are_read_as_people_write_them() {
        for (written, meant) in [
            ("127.0.0.1:1", "zmq://127.0.0.1:1"),
            (" TCP://*:1\n", "zmq://0.0.0.0:1"),
            ("zmq://hub.internal/", "zmq://hub.internal:7470"),
            ("[::1]:1", "zmq://[::1]:1"),
            ("zmq://[::1]", "zmq://[::1]:7470"),
            ("ipc:///run/hub.sock", "zmq+ipc:///run/hub.sock"),
            ("zmq+ipc://hub.sock", "zmq+ipc://hub.sock"),
        ] {
            assert_eq!(url(&parse(written).unwrap()), meant);
        }
    }

    #[test]
    fn a_bad_address_is_refused_without_being_quoted() {
        for bad in ["", ":1", "h:70000", "ipc://*", "ipc://", "udp://h:1", "zmq://u:hunter2@h:1"] {
            let error = parse(bad).unwrap_err().to_string();
            assert!(error.contains("HOST:PORT") && !error.contains("hunter2"), "{bad}: {error}");
        }
    }
}
