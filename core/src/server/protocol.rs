//! What a client and a server say to each other, whatever carries it.
//!
//! The client's first frame is a [`Hello`]. Every other frame is a pair of a call number and a
//! [`Request`] or [`Reply`].

use std::{borrow::Cow, time::Duration};

use serde::{Deserialize, Serialize};

pub use super::lists::{OutcomeRun, Publications, split_outcomes};
use super::lists::{read_runs, write_deliveries, write_runs};
use crate::{
    Error, ErrorKind, QueueName, QueueSpec,
    broker::Routings,
    stats::is_zero,
    transport::{
        Answer, Capabilities, Command, ConsumerSpec, Declaration, Publication, Query, RawDelivery,
        Reconnection, Run, Settings, Terms, Window,
    },
};

pub const VERSION: u32 = 1;
/// The call number of a frame that expects no answer, or answers nothing.
pub const NO_CALL: u64 = 0;
/// The longest request: a full batch that ends in the largest message, with room to spare.
pub const REQUEST_BYTES: usize = 24 * 1024 * 1024;

/// How often each side shows that it is alive.
pub fn heartbeat_period(liveness: Duration) -> Duration {
    (liveness / 8).min(Duration::from_secs(1))
}

#[expect(missing_debug_implementations, reason = "it holds the token")]
#[derive(Clone, Serialize, Deserialize)]
pub struct Hello {
    pub protocol: u32,
    /// Random, and the same on every connection of one client.
    pub client: String,
    pub exchange: String,
    #[serde(default)]
    pub token: Option<String>,
    pub liveness_ms: u64,
    pub timeout_ms: u64,
    /// What the client can use.
    #[serde(default, skip_serializing_if = "Capabilities::is_empty")]
    pub capabilities: Capabilities,
    /// If it can read [`Reply::Commit`]: how far it has seen the broker come.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub seen: Option<Seen>,
    /// Whether it reads [`Reply::Runs`], and would like to send packs and runs of outcomes.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub runs: bool,
}

/// The epoch of a client's last welcome, and the last commit that it was told of. They are empty at first.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Seen {
    pub epoch: String,
    pub commit: u64,
}

impl Hello {
    /// The hello of a client of this version, without a token.
    pub fn new(client: String, settings: &Settings) -> Self {
        Self {
            protocol: VERSION,
            client,
            exchange: settings.exchange().to_owned(),
            token: None,
            liveness_ms: settings.liveness().as_millis() as u64,
            timeout_ms: settings.timeout().as_millis() as u64,
            capabilities: Capabilities::all(),
            seen: Some(Seen::default()),
            runs: true,
        }
    }
}

/// Names a session. A client learns what survived by comparing this with the last that it saw,
/// which stays right even if a welcome in between was lost.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Welcome {
    /// Random, and new each time that a hub starts.
    pub epoch: String,
    pub session: u64,
    pub max_request_bytes: usize,
    /// Those of the client's that the server has too.
    #[serde(default, skip_serializing_if = "Capabilities::is_empty")]
    pub capabilities: Capabilities,
    /// As [`Reply::Commit`].
    #[serde(default, skip_serializing_if = "is_zero")]
    pub commit: u64,
    /// Whether this epoch began with all that the client has [seen](Hello::seen) of another.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub continues: bool,
    /// Whether it agrees to the client's [`runs`](Hello::runs).
    #[serde(default, skip_serializing_if = "is_zero")]
    pub runs: bool,
}

impl Welcome {
    /// What has survived since the `last` welcome.
    pub fn since(&self, last: &Self) -> Reconnection {
        if self.epoch != last.epoch && !self.continues {
            Reconnection::StateLost
        } else if (&self.epoch, self.session) != (&last.epoch, last.session) {
            Reconnection::Lapsed
        } else {
            Reconnection::Resumed
        }
    }
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Request<'a> {
    Heartbeat,
    Declare(Cow<'a, Declaration>),
    Publish {
        sequence: u64,
        messages: Publications<'a>,
        #[serde(default)]
        blocked: Cow<'a, [QueueName]>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        follows: Option<u64>,
        /// Whether the client left out the end of the batch, so that none can follow it.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        partial: bool,
    },
    Consume(Cow<'a, ConsumerSpec>),
    Trade {
        consumer: u64,
        outcomes: Vec<OutcomeRun>,
        window: Window,
    },
    Close {
        consumer: u64,
    },
    Inspect(Cow<'a, Query>),
    Manage(Cow<'a, Command>),
    Goodbye,
}

impl Request<'_> {
    /// Room for the usual frame of this request, so that encoding does not copy it as it grows.
    pub fn size_hint(&self) -> usize {
        const FRAME_BYTES: usize = 128;
        const BYTES_AROUND_MESSAGE: usize = 64;
        const OUTCOME_BYTES: usize = 16;
        let message = |one: &Publication| BYTES_AROUND_MESSAGE + one.message.size() as usize;
        let items = match self {
            Self::Publish { messages, .. } => messages.iter().map(message).sum(),
            Self::Trade { outcomes, .. } => OUTCOME_BYTES * outcomes.len(),
            _ => 0,
        };
        FRAME_BYTES + items
    }
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reply {
    Welcome(Welcome),
    Heartbeat,
    Deliveries {
        consumer: u64,
        #[serde(serialize_with = "write_deliveries")]
        deliveries: Vec<RawDelivery>,
    },
    /// The same by the run.
    Runs {
        consumer: u64,
        #[serde(serialize_with = "write_runs", deserialize_with = "read_runs")]
        runs: Vec<Run>,
    },
    /// The consumer was closed, or its queue deleted.
    Gone {
        consumer: u64,
    },
    Terms {
        consumer: u64,
        terms: Terms,
    },
    /// A named queue was changed or deleted. It is not said again until the client asks or declares.
    QueuesChanged,
    /// The replies that follow may depend on this commit of the hub's store.
    Commit(u64),
    Done,
    Declared(QueueSpec),
    Published(Routings),
    Answer(Answer),
    Count(u64),
    /// With [`NO_CALL`], the hub's reason for hanging up.
    Failed {
        kind: ErrorKind,
        message: String,
    },
}

impl From<Error> for Reply {
    fn from(error: Error) -> Self {
        Self::Failed { kind: error.kind(), message: error.to_string() }
    }
}
