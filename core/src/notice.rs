//! What the state machines have to say. Their driver logs it once it holds no lock, since a
//! log's subscriber is foreign code.

use std::time::Duration;

use crate::{Error, Event, Failure, MessageId, Overflow, QueueName, Topic};

/// The log target of what a publisher also learns from its answer, so that it can be filtered out.
const PUBLISHING: &str = "dotroute_core::bus::publishing";

/// A line for the log. An [`Event`] also goes to the program.
#[derive(Debug)]
pub enum Notice {
    Event(Event),
    CannotReconnect { shard: usize, cause: Error, skipped: u64 },
    CannotRestore { queue: QueueName, cause: Error },
    Unrouted { topic: Topic, caught: bool, skipped: u64 },
    QueueFull { queue: QueueName, overflow: Overflow, topic: Topic, skipped: u64 },
    ObserverMissed { cause: Error, skipped: u64 },
    CannotConsume { queue: QueueName, cause: Error },
    Discarded { queue: QueueName, discarded: u64 },
    CannotDelete { queue: QueueName, cause: Error },
    Unsettled { queue: QueueName, times: u32 },
    CutOff { queue: QueueName },
    Silent { exchange: String, liveness: Duration },
    LeftBehind { queue: QueueName, left: u64 },
    Abandoned { queue: QueueName, id: MessageId },
    DeadDropped { queue: QueueName, dropped: u64 },
    Expired { queue: QueueName, expired: u64 },
    IdsForgotten { queue: QueueName, forgotten: u64 },
    CannotDefer { queue: QueueName, cause: Error },
    CannotTick { name: MessageId, cause: Error },
}

impl Notice {
    pub(crate) fn event(&self) -> Option<&Event> {
        match self {
            Self::Event(event) => Some(event),
            _ => None,
        }
    }

    /// That a queue's count of dropped dead letters rose, if that is worth a line.
    pub fn dead_dropped(queue: &QueueName, before: u64, dropped: u64) -> Option<Self> {
        has_doubled(before, dropped).then(|| Self::DeadDropped { queue: queue.clone(), dropped })
    }

    /// The same for its expired messages.
    pub fn expired(queue: &QueueName, before: u64, expired: u64) -> Option<Self> {
        has_doubled(before, expired).then(|| Self::Expired { queue: queue.clone(), expired })
    }

    /// The same for the ids that it forgot early.
    pub fn ids_forgotten(queue: &QueueName, before: u64, forgotten: u64) -> Option<Self> {
        has_doubled(before, forgotten)
            .then(|| Self::IdsForgotten { queue: queue.clone(), forgotten })
    }

    pub fn log(&self) {
        match self {
            Self::Event(event) => log_event(event),
            Self::CannotReconnect { shard, cause, skipped } => {
                tracing::warn!(%cause, shard = named(shard), skipped, "cannot reconnect yet");
            }
            Self::CannotRestore { queue, cause } => {
                tracing::error!(?queue, %cause, "cannot restore a queue");
            }
            Self::Unrouted { topic, caught, skipped } => {
                tracing::warn!(target: PUBLISHING, ?topic, caught, skipped, "no queue is bound for this topic");
            }
            Self::QueueFull { queue, overflow, topic, skipped } => {
                tracing::warn!(target: PUBLISHING, ?queue, ?overflow, ?topic, skipped, "the queue is full");
            }
            Self::ObserverMissed { cause, skipped } => {
                tracing::warn!(%cause, skipped, "the observers of a shard miss a message");
            }
            Self::CannotConsume { queue, cause } => {
                tracing::warn!(?queue, %cause, "cannot consume; trying again");
            }
            Self::Discarded { queue, discarded } => {
                tracing::warn!(?queue, discarded, "a private queue ended with messages unhandled");
            }
            Self::CannotDelete { queue, cause } => {
                tracing::error!(?queue, %cause, "cannot delete a private queue; it goes when the bus does");
            }
            Self::Unsettled { queue, times } => {
                tracing::warn!(
                    ?queue,
                    times,
                    "a stream's reader keeps dropping or releasing its deliveries, so they come more slowly; call `ack` or `reject`"
                );
            }
            Self::CutOff { queue } => {
                tracing::warn!(
                    ?queue,
                    "the runtime ended while a subscription had messages; call `shutdown` first"
                );
            }
            Self::Silent { exchange, liveness } => {
                tracing::warn!(?exchange, ?liveness, "a client went silent, so its session lapsed");
            }
            Self::LeftBehind { queue, left } => {
                tracing::warn!(
                    ?queue,
                    left,
                    "a queue went with its session or its last consumer, not yet empty"
                );
            }
            Self::Abandoned { queue, id } => {
                tracing::error!(?queue, ?id, "dead letter: {}", Failure::abandoned().reason);
            }
            Self::Expired { queue, expired } => {
                tracing::warn!(?queue, expired, "messages expire unhandled; check its consumers");
            }
            Self::IdsForgotten { queue, forgotten } => {
                tracing::warn!(
                    ?queue,
                    forgotten,
                    "ids are forgotten early, so a duplicate can get in; shorten `once`, or raise the capacity"
                );
            }
            Self::CannotDefer { queue, cause } => {
                tracing::warn!(?queue, %cause, "messages that are put off wait in this consumer");
            }
            Self::CannotTick { name, cause } => {
                tracing::error!(?name, %cause, "cannot publish a recurring message");
            }
            Self::DeadDropped { queue, dropped } => {
                tracing::warn!(
                    ?queue,
                    dropped,
                    "too many dead letters, so the oldest go; redrive or purge them"
                );
            }
        }
    }
}

/// A count is logged when it first rises, and then each time that it has doubled.
fn has_doubled(before: u64, after: u64) -> bool {
    after.checked_ilog2() > before.checked_ilog2()
}

/// The log leaves out shard 0, since most exchanges have no other.
fn named(shard: &usize) -> Option<usize> {
    Some(*shard).filter(|&shard| shard > 0)
}

fn log_event(event: &Event) {
    match event {
        Event::Disconnected { cause, shard } => {
            tracing::warn!(%cause, shard = named(shard), "disconnected; reconnecting");
        }
        Event::Reconnected { shard } => tracing::info!(shard = named(shard), "reconnected"),
        Event::Lapsed { shard } => tracing::error!(
            shard = named(shard),
            "the session lapsed: held messages come again, and private queues start empty"
        ),
        Event::StateLost { shard } => {
            tracing::error!(
                shard = named(shard),
                "the backend lost its state: queued messages may be gone"
            );
        }
        Event::DeadLetter { queue, id, topic, failure } => {
            tracing::error!(?queue, ?topic, ?id, attempts = failure.attempts, reason = ?failure.reason, "dead letter");
        }
        Event::SubscriptionFailed { queue, cause } => {
            tracing::error!(?queue, %cause, "the subscription has ended");
        }
        // The log of a full queue has a limit of its own, and only a reader misses events.
        Event::Overflow { .. } | Event::Missed { .. } => {}
    }
}
