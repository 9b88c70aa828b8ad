//! What a client's state machines have to say. Their driver logs it once it holds no lock, since a
//! log's subscriber is foreign code.

use crate::{Error, Event, Overflow, QueueName, Topic};

/// The log target of what a publisher also learns from its answer, so that it can be filtered out.
const PUBLISHING: &str = "dotroute_core::bus::publishing";

/// A line for the log. An [`Event`] also goes to the program.
#[derive(Debug)]
pub enum Notice {
    Event(Event),
    CannotReconnect { cause: Error, skipped: u64 },
    CannotRestore { queue: QueueName, cause: Error },
    Unrouted { topic: Topic, caught: bool, skipped: u64 },
    QueueFull { queue: QueueName, overflow: Overflow, topic: Topic, skipped: u64 },
    CannotConsume { queue: QueueName, cause: Error },
    Discarded { queue: QueueName, discarded: u64 },
    CannotDelete { queue: QueueName, cause: Error },
}

impl Notice {
    pub(crate) fn event(&self) -> Option<&Event> {
        match self {
            Self::Event(event) => Some(event),
            _ => None,
        }
    }

    pub(crate) fn log(&self) {
        match self {
            Self::Event(event) => log_event(event),
            Self::CannotReconnect { cause, skipped } => {
                tracing::warn!(%cause, skipped, "cannot reconnect yet");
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
            Self::CannotConsume { queue, cause } => {
                tracing::warn!(?queue, %cause, "cannot consume; trying again");
            }
            Self::Discarded { queue, discarded } => {
                tracing::warn!(?queue, discarded, "a private queue ended with messages unhandled");
            }
            Self::CannotDelete { queue, cause } => {
                tracing::error!(?queue, %cause, "cannot delete a private queue; it goes when the bus does");
            }
        }
    }
}

fn log_event(event: &Event) {
    match event {
        Event::Disconnected { cause } => tracing::warn!(%cause, "disconnected; reconnecting"),
        Event::Reconnected => tracing::info!("reconnected"),
        Event::Lapsed => tracing::error!(
            "the session lapsed: held messages come again, and private queues start empty"
        ),
        Event::StateLost => {
            tracing::error!("the backend lost its state: queued messages may be gone");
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
