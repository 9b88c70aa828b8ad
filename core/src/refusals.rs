//! The errors that every backend gives in the same words.

use crate::{Error, ErrorKind, QueueName};

/// The error for a queue that does not exist.
pub fn queue_not_found(queue: &QueueName) -> Error {
    Error::new(
        ErrorKind::NotFound,
        format!("there is no queue {queue:?}; check the name, or declare it with a binding"),
    )
}

/// The error for a change of lanes in a queue that has messages.
pub fn queue_not_empty(queue: &QueueName) -> Error {
    Error::invalid(format!(
        "the queue {queue:?} holds messages, so its partitions or priorities cannot change; drain or purge it first"
    ))
}

/// The error for a queue that is to be deleted only if it has no consumers, or no messages.
pub fn queue_in_use(queue: &QueueName, has_consumers: bool) -> Error {
    let (what, way_out) =
        if has_consumers { ("consumers", "stop them") } else { ("messages", "drain it") };
    Error::invalid(format!("the queue {queue:?} has {what}; {way_out}, or delete it regardless"))
}

/// The error for a consumer that a queue does not have.
pub fn consumer_not_found(queue: &QueueName, consumer: &str) -> Error {
    Error::new(
        ErrorKind::NotFound,
        format!(
            "the queue {queue:?} has no consumer {consumer:?}; its stats have their ids and names"
        ),
    )
}

/// The error for a private queue that is another session's.
pub fn queue_is_private(queue: &QueueName) -> Error {
    Error::new(
        ErrorKind::Unauthorized,
        format!("the queue {queue:?} is private to another client; subscribe to get your own"),
    )
}

/// The refusal of a record past [`RECORDS`](crate::limits::RECORDS).
#[doc(hidden)]
pub fn too_many_records() -> Error {
    let most = crate::limits::RECORDS;
    let cause = format!("the exchange has its limit of {most} shared records; remove some");
    Error::new(ErrorKind::BackendFull, cause)
}

/// The refusal of a batch under `Command::Restoring`.
#[doc(hidden)]
pub fn held_for_restoring() -> Error {
    let cause = "the backend has restarted or lost its state, and holds publishes while clients restore their queues";
    Error::new(ErrorKind::Unavailable, cause)
}
