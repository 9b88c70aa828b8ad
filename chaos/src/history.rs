//! What each process writes down: a file of JSON lines, on one clock.

use std::{fs, path::Path};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

pub use crate::workload::ProcessId;
use crate::{
    schedule::{Fault, Plan},
    workload::{Key, Queue},
};

/// The process that injects the faults and audits the queues.
pub const SUPERVISOR: ProcessId = 0;

/// Microseconds since the run began.
pub type Time = u64;
/// One second of [`Time`].
pub const SECOND: Time = 1_000_000;

/// One line of a history: when, in which process, and what.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Entry(pub Time, pub ProcessId, pub Record);

/// What happened. The serialized names are those that kept histories have.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Record {
    /// A `publish_all` of these numbers is about to begin.
    Sending {
        /// The number of its first message.
        first: u32,
        /// How many messages it has.
        count: u32,
        /// Whether it waits for all replicas.
        replicated: bool,
    },
    /// It has returned.
    Answered {
        /// The number of its first message.
        first: u32,
        /// One for each message, in order.
        answers: Vec<Answer>,
    },
    /// At full speed: so many of its messages in a row had the same answer.
    AnsweredAlike {
        /// The number of the first.
        first: u32,
        /// How many they are.
        count: u32,
        /// That answer.
        answer: Answer,
    },
    /// At full speed: a handler has so many messages in a row, and acknowledges them.
    HandledRange {
        /// The queue.
        queue: Queue,
        /// The first.
        first: Key,
        /// How many they are.
        count: u32,
        /// How often each has been delivered, this time included.
        deliveries: u32,
    },
    /// Something has happened to a timed message.
    Timed(Key, TimedEvent),
    /// An event or a loss of state that is this shard's alone.
    OnShard(usize, Box<Record>),
    /// A private queue lives on this shard, if there are several.
    Placed(Queue, usize),
    /// A handler is about to return for the last time in this delivery.
    Handled {
        /// The queue.
        queue: Queue,
        /// The message.
        key: Key,
        /// How often the message has been delivered, this time included.
        deliveries: u32,
        /// When the handler was called.
        began: Time,
    },
    /// A private queue's subscription has come this far.
    Subscription {
        /// The queue.
        queue: Queue,
        /// The state that it has reached.
        #[serde(rename = "stage")]
        state: SubscriptionState,
    },
    /// The bus announced this.
    #[serde(rename = "heard")]
    Event(BusEvent),
    /// What the process holds while it has no work: once before the faults, and once after.
    #[serde(rename = "resting")]
    IdleUsage(Usage),
    /// Something that must never happen, such as a mangled payload or an unexpected error.
    #[serde(rename = "wrong")]
    Unexpected(String),

    // The rest is the supervisor's.
    /// The run's settings.
    Planned(Plan),
    /// The run goes without this named queue.
    Omitted(Queue),
    /// A fault begins.
    Began(Fault),
    /// A fault ends.
    Ended(Fault),
    /// The process is dead, or has shut down.
    Gone(ProcessId),
    /// Since this time the backend has lost state, in the way that it is allowed to.
    #[serde(rename = "upheaval")]
    StateLoss {
        /// How it was lost.
        kind: StateLoss,
        /// When the fault began.
        since: Time,
    },
    /// A dead letter, before it is purged.
    #[serde(rename = "buried")]
    DeadLetter {
        /// The queue.
        queue: Queue,
        /// The message.
        key: Key,
        /// The dead letter's id.
        letter: u64,
    },
    /// What was stored in the queue before this time has left it, and is `DeadLetter` if it is dead.
    Cleared {
        /// The queue.
        queue: Queue,
        /// No later than the publish of the oldest message that is still there.
        before: Time,
    },
    /// The faults have stopped, and the servers are whole.
    #[serde(rename = "calm")]
    FaultsEnded,
    /// A named queue's stats, once publishing has stopped and it has had time to drain.
    Drained {
        /// The queue.
        queue: Queue,
        /// How many messages it still has.
        depth: u64,
        /// How many it has taken since it was created.
        enqueued: u64,
        /// How many it has dropped or purged, dead letters over the limit included.
        unaccounted: u64,
    },
    /// Something that is still in the backend after its owner has gone.
    LeftBehind(String),
}

/// What happened to a timed message.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TimedEvent {
    /// A publish of it is about to begin.
    Sending,
    /// One has succeeded.
    Confirmed {
        /// Whether the queue skipped it.
        is_duplicate: bool,
    },
    /// A cancel is about to begin.
    Cancelling,
    /// It has returned, with its count.
    Cancelled(u64),
    /// A handler is about to return.
    Handled {
        /// From 1.
        attempt: u32,
        /// How often the message has been delivered, this time included.
        deliveries: u32,
        /// When the handler was called.
        began: Time,
    },
    /// It is a dead letter, after so many attempts.
    Dead(u32),
}

/// What a publisher was told about one message.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Answer {
    /// It was stored.
    Confirmed,
    /// It failed, but may have been stored.
    Unsure,
    /// It failed, and was not stored.
    Refused,
}

/// How far a private queue's subscription has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SubscriptionState {
    /// The call to subscribe is about to begin.
    Subscribing,
    /// That call has returned.
    Subscribed,
    /// The call to unsubscribe is about to begin.
    Unsubscribing,
    /// That call has returned.
    Unsubscribed,
    /// Its backlog has been handled.
    Finished,
}

/// What a client's bus reported.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum BusEvent {
    /// Its first connection was made.
    Connected,
    /// A connection was lost.
    Disconnected,
    /// A connection was made again.
    Reconnected,
    /// Its session had ended.
    Lapsed,
    /// The backend had lost state.
    StateLost,
}

/// The ways in which a backend is allowed to lose state.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum StateLoss {
    /// The server started again with nothing.
    Wipe,
    /// A replica took over without the master's help, and the old master now follows it.
    Failover,
}

/// What a process holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Usage {
    /// Tokio tasks that are alive.
    pub tasks: usize,
    /// Open file descriptors.
    pub descriptors: usize,
    /// Resident heap and stack.
    pub memory_kib: u64,
}

/// Every history in `directory`.
pub fn read(directory: &Path) -> Result<Vec<Entry>> {
    let mut entries = Vec::new();
    let files = fs::read_dir(directory);
    for file in files.with_context(|| format!("cannot list {}", directory.display()))? {
        let path = file?.path();
        if path.extension().is_some_and(|ending| ending == "jsonl") {
            // A line that SIGKILL cut short has no end, and its process never acted on it.
            let text = fs::read_to_string(&path)?;
            for line in text.split_inclusive('\n').filter(|line| line.ends_with('\n')) {
                let entry = serde_json::from_str(line);
                entries.push(entry.with_context(|| format!("in {}: {line}", path.display()))?);
            }
        }
    }
    Ok(entries)
}
