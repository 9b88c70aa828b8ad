//! The rows of the table of records, in MessagePack with field names. This is a stored format.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{
    Counters, Failure, QueueName, QueueSpec,
    broker::SavedClient,
    duration,
    exchange::{lifetimes::Lifetime, schedule::Origin},
    timestamp::Timestamp,
};

/// A `queue` is the id of a `Queue` record, and a `message` that of a row of the other table.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Record {
    Head {
        commit: u64,
        last_session: u64,
        epoch: String,
    },
    /// Each with the last of its commits that the store has.
    EarlierEpochs(Vec<(String, u64)>),
    Client {
        id: String,
        client: SavedClient,
    },
    Private {
        exchange: String,
        name: QueueName,
        of_hub: bool,
    },
    Queue {
        exchange: String,
        name: QueueName,
        spec: Box<QueueSpec>,
    },
    Shared {
        exchange: String,
        key: String,
        value: String,
    },
    Totals {
        queue: u64,
        counters: Box<Counters>,
        last_dead_letter: u64,
    },
    Run {
        queue: u64,
        lane: u32,
        place: u64,
        deliveries: u32,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        lifetime: Option<Box<Lifetime>>,
        /// Each message and when it was stored, as differences from the one before, or else from 0.
        messages: Vec<(i64, i64)>,
    },
    Scheduled {
        queue: u64,
        due: Timestamp,
        serial: u64,
        message: u64,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        origin: Option<Box<Origin>>,
    },
    Dead {
        queue: u64,
        id: u64,
        message: u64,
        failure: Failure,
        time: Timestamp,
        #[serde(with = "duration")]
        ttl: Option<Duration>,
    },
    Remembered {
        queue: u64,
        id: String,
        until: Timestamp,
    },
}

/// The `messages` of a [`Record::Run`].
pub(super) fn to_differences(all: impl Iterator<Item = (u64, Timestamp)>) -> Vec<(i64, i64)> {
    let differences = all.scan((0, 0), |last, (id, time)| {
        let (next, before) = ((id, u64::from(time)), *last);
        *last = next;
        Some((
            next.0.wrapping_sub(before.0).cast_signed(),
            next.1.wrapping_sub(before.1).cast_signed(),
        ))
    });
    differences.collect()
}

pub(super) fn from_differences(all: &[(i64, i64)]) -> impl Iterator<Item = (u64, Timestamp)> {
    all.iter().scan((0_u64, 0_u64), |last, &(id, time)| {
        *last = (last.0.wrapping_add_signed(id), last.1.wrapping_add_signed(time));
        Some((last.0, last.1.into()))
    })
}
