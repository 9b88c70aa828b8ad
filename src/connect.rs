//! From a URL to a bus.

use dotroute_core::{Bus, Error, ErrorKind, Result, transport::Address};

/// Connects to the exchange that `url` names.
///
/// | URL | exchange | feature |
/// | --- | --- | --- |
/// | `mem://` | a new one in this process | `mem`, on by default |
/// | `mem://NAME` | the one of that name in this process | `mem` |
/// | `file:///ABSOLUTE/PATH`, `file://RELATIVE/PATH` | one in this process, kept in that directory, with the option `sync` | `file` |
/// | `redis://[USER:PASSWORD@]HOST[:PORT][/DB]` | in Redis or Valkey | `redis` |
/// | `redis+unix:///PATH` | the same, over a Unix socket | `redis` |
/// | `redis+sentinel://[USER:PASSWORD@]HOST:PORT,HOST:PORT/MASTER_NAME` | on the master that these sentinels name | `redis` |
/// | `redis+cluster://[USER:PASSWORD@]HOST:PORT,HOST:PORT` | on one node of a Redis Cluster, or with the option `shards` on several | `redis` |
/// | `rediss://`, `rediss+sentinel://`, `rediss+cluster://` | the same over TLS, with the options `ca`, `cert` and `key` | `redis` |
/// | `zmq://HOST:PORT`, `zmq+ipc://PATH` | one in a hub, with the option `token` | `zmq` |
///
/// Every URL takes these options, as in `mem://app?timeout=5s`. A Redis URL takes more, such as
/// `replicas`: see `RedisTransport::connect`. An unknown one is an error.
///
/// | option | default | meaning |
/// | --- | --- | --- |
/// | `exchange` | `default` | which of a backend's isolated exchanges to use |
/// | `client` | random | what stats call this client's consumers |
/// | `timeout` | `30s` | how long a publish or another call may take |
/// | `liveness` | `30s` | how long a backend waits for a silent client |
pub async fn connect(url: impl AsRef<str>) -> Result<Bus> {
    let url = url.as_ref();
    let scheme = Address::scheme_of(url)?;
    match scheme.as_str() {
        #[cfg(feature = "mem")]
        "mem" => dotroute_mem::MemTransport::connect(url).map(Bus::new),
        #[cfg(feature = "file")]
        "file" => dotroute_file::FileTransport::connect(url).await.map(Bus::new),
        #[cfg(feature = "redis")]
        redis if is_redis(redis) => {
            dotroute_redis::RedisTransport::connect(url).await.map(Bus::new)
        }
        #[cfg(feature = "zmq")]
        "zmq" | "zmq+ipc" => dotroute_zmq::ZmqTransport::connect(url).await.map(Bus::new),
        _ => Err(unavailable(&scheme)),
    }
}

/// The transport knows which of these it speaks, and names the others in its refusal.
fn is_redis(scheme: &str) -> bool {
    matches!(scheme.split('+').next(), Some("redis" | "rediss"))
}

fn unavailable(scheme: &str) -> Error {
    let feature = match scheme {
        "mem" | "file" => scheme,
        redis if is_redis(redis) => "redis",
        "zmq" | "zmq+ipc" => "zmq",
        _ => {
            let cause = format!(
                "{scheme}:// is not a known scheme; use mem://, file://, redis:// or zmq://"
            );
            return Error::new(ErrorKind::InvalidInput, cause);
        }
    };
    let cause = format!(
        "{scheme}:// needs dotroute's `{feature}` feature; build with `--features {feature}`"
    );
    Error::new(ErrorKind::Unsupported, cause)
}
