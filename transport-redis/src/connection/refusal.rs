//! What Redis's errors, and the scripts' own, mean to a user.

use dotroute_core::{
    Error, ErrorKind, QueueName,
    transport::{
        held_for_restoring, queue_in_use, queue_is_private, queue_not_empty, queue_not_found,
        too_many_records,
    },
};
use redis::RedisError;

use crate::format::LATEST_FORMAT;

/// Explains an error from the server at `endpoint`, to a call about `queue`.
pub(crate) fn explain(error: &RedisError, endpoint: &str, queue: Option<&QueueName>) -> Error {
    describe(error, endpoint, queue).with_source(error.clone())
}

fn describe(error: &RedisError, endpoint: &str, queue: Option<&QueueName>) -> Error {
    use ErrorKind::{
        Backend, BackendFull, Disconnected, InvalidInput, Unauthorized, Unavailable, Unsupported,
    };

    let detail = error.detail().unwrap_or_default();
    let cause = detail.split(" script: ").next().unwrap_or(detail).trim_end_matches('.');
    let (kind, message) = match (error.code(), queue) {
        (Some("NOQUEUE"), Some(queue)) => return queue_not_found(queue),
        (Some("PRIVATE"), Some(queue)) => return queue_is_private(queue),
        (Some("NOTEMPTY"), Some(queue)) => return queue_not_empty(queue),
        (Some("HASCONSUMERS"), Some(queue)) => return queue_in_use(queue, true),
        (Some("HASMESSAGES"), Some(queue)) => return queue_in_use(queue, false),
        (Some("RECORDSFULL"), _) => return too_many_records(),
        (Some("ATTACHED"), Some(queue)) => {
            (InvalidInput, format!("this consumer is attached to another queue than {queue:?}"))
        }
        (Some("DAMAGED"), _) => (
            ErrorKind::NotFound,
            format!(
                "Redis at {endpoint} has lost the record of the queue {cause}; declare or delete \
                 that queue, and check that maxmemory-policy is noeviction"
            ),
        ),
        (Some("NOSESSION"), _) => (
            Disconnected,
            format!("Redis at {endpoint} no longer has this session: it lapsed, or data was lost"),
        ),
        (Some("FORMAT"), _) => (
            Unsupported,
            format!(
                "the exchange in Redis at {endpoint} is stored in format {cause}, and this build \
                 knows none past {LATEST_FORMAT}; upgrade dotroute, or use another exchange"
            ),
        ),
        (Some("SHARDS"), _) => {
            let message = format!(
                "the exchange in Redis at {endpoint} has another list of shards than this client; if it \
                 was made anew after lost state, stop the clients of one of the two and delete its keys"
            );
            (InvalidInput, message)
        }
        (Some("OLDCLIENT"), _) => (
            Unsupported,
            format!(
                "delays, stored retries, expiry, deduplication, partitions, priorities, rates, \
                 pausing, labels, delivery limits and temporary queues need format {LATEST_FORMAT}, which the exchange in Redis at {endpoint} cannot take while a client of version 0.1.0 has a \
                 session; upgrade or stop the one with {cause}"
            ),
        ),
        (Some("WRONGPASS"), _) => (
            Unauthorized,
            format!("Redis at {endpoint} refused the user name or password; check the URL"),
        ),
        (Some("NOAUTH"), _) => (
            Unauthorized,
            format!("Redis at {endpoint} needs a password; write redis://[USER]:PASSWORD@HOST"),
        ),
        (Some("NOPERM"), _) => (
            Unauthorized,
            format!(
                "Redis at {endpoint} refused: {cause}; grant the rights in dotroute's Redis manual"
            ),
        ),
        (Some("OOM"), _) => (
            BackendFull,
            format!(
                "Redis at {endpoint} has reached its maxmemory; let consumers catch up, or raise it"
            ),
        ),
        // `WAIT` has no code of its own for this.
        (Some(code), _) if code == "READONLY" || cause.contains("with replica instances") => {
            return replica(endpoint);
        }
        (Some("RESTORING"), _) => return held_for_restoring(),
        (Some("NOREPLICAS"), _) => (
            Unavailable,
            format!(
                "Redis at {endpoint} takes no writes, since it has fewer good replicas than \
                 min-replicas-to-write; bring a replica back, or lower that setting"
            ),
        ),
        (Some("UNINDEXED"), _) => (
            Unavailable,
            format!(
                "Redis at {endpoint} has lost the exchange's list of queues, which is being rebuilt"
            ),
        ),
        (Some(_), _) if detail.contains("undeclared key") => (
            Unsupported,
            format!(
                "the server at {endpoint} lets scripts use only the keys that they declare; if it \
                 is Dragonfly, start it with --default_lua_flags=allow-undeclared-keys"
            ),
        ),
        // Reconnecting finds the slot's node again.
        (Some("MOVED"), _) => {
            (Disconnected, format!("the exchange's slot is no longer on Redis at {endpoint}"))
        }
        (Some("ASK" | "TRYAGAIN"), _) => (
            Disconnected,
            format!(
                "the exchange's slot is moving from Redis at {endpoint}; if that does not end, run \
                 `redis-cli --cluster fix`"
            ),
        ),
        // These pass, and the bus waits for that as it does for a connection.
        (Some("LOADING" | "BUSY" | "MASTERDOWN" | "MISCONF" | "CLUSTERDOWN" | "UNBLOCKED"), _) => {
            (Disconnected, format!("Redis at {endpoint} cannot serve now: {cause}"))
        }
        (Some(_), _) => (Backend, format!("Redis at {endpoint} failed: {error}")),
        (None, _) => (
            Disconnected,
            format!("cannot reach Redis at {endpoint}: {error}; check that it runs there"),
        ),
    };
    Error::new(kind, message)
}

pub(crate) fn replica(endpoint: &str) -> Error {
    let message = format!(
        "Redis at {endpoint} is a replica; a read-only replica refuses writes and any other loses \
         them, so point the URL at its master or sentinels"
    );
    Error::new(ErrorKind::Disconnected, message)
}

#[test]
fn a_server_that_wants_keys_declared_is_told_the_flag() {
    let reply =
        b"-ERR Error running script (call to 1f): script tried accessing undeclared key\r\n";
    let error = redis::parse_redis_value(reply).unwrap().extract_error().unwrap_err();
    assert!(explain(&error, "there", None).to_string().contains("allow-undeclared-keys"));
}
