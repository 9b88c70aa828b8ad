//! Where a hub listens, as people write it.

use dotroute_core::{Error, ErrorKind, Result};
pub(crate) use zeromq::Endpoint;

pub(crate) const DEFAULT_ADDRESS: &str = "127.0.0.1:7470";
const DEFAULT_PORT: u16 = 7470;

/// Reads `HOST:PORT`, or an address with one of dotroute's schemes or ZeroMQ's. The host `*` is
/// every interface.
pub(crate) fn parse(address: &str) -> Result<Endpoint> {
    let (scheme, location) = address.trim().split_once("://").unwrap_or(("tcp", address.trim()));
    let endpoint = match scheme.to_ascii_lowercase().as_str() {
        "tcp" | "zmq" => tcp(location.trim_end_matches('/')),
        "ipc" | "zmq+ipc" if !["", "*"].contains(&location) && !location.contains('?') => {
            Some(Endpoint::Ipc(Some(location.into())))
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
    let is_name = host.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c));
    match host.parse().ok()? {
        zeromq::Host::Domain(_) if !is_name => None,
        host => Some(Endpoint::Tcp(host, port)),
    }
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
