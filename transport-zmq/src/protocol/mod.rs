//! What a client and a hub say to each other. `docs/zeromq.md` describes the same for other
//! languages.
//!
//! The client's first frame is a [`Hello`]. Every other frame is a pair of a call number and a
//! [`Request`] or [`Reply`].

mod codec;
#[cfg(test)]
mod release_frames;
#[cfg(test)]
pub(crate) mod tests;

use std::{borrow::Cow, time::Duration};

pub(crate) use codec::{check_request_size, decode_hello, decode_reply, decode_request, encode};
use dotroute_core::{
    Error, ErrorKind, QueueName, QueueSpec,
    transport::{
        Answer, Command, ConsumerSpec, Declaration, Outcome, Publication, Query, RawDelivery,
        Routing, Window,
    },
};
use serde::{Deserialize, Serialize, Serializer};

pub(crate) const VERSION: u32 = 1;

/// The call number of a frame that expects no answer, or answers nothing.
pub(crate) const NO_CALL: u64 = 0;

/// The longest hello, and so the most that a stranger can make a hub read.
pub(crate) const HELLO_BYTES: usize = 4 * 1024;
/// The longest token. With it a hello is still well within its limit.
const TOKEN_BYTES: usize = 1024;
/// The longest request: a full batch that ends in the largest message, with room to spare.
pub(crate) const REQUEST_BYTES: usize = 24 * 1024 * 1024;
/// The most MessagePack values in a request. One byte on the wire can take dozens once decoded.
pub(crate) const REQUEST_VALUES: usize = 512 * 1024;

/// How often each side shows that it is alive.
pub(crate) fn heartbeat_period(liveness: Duration) -> Duration {
    (liveness / 8).min(Duration::from_secs(1))
}

/// A token without the line break that it has when read from a file.
pub(crate) fn checked_token(token: &str) -> Result<String, Error> {
    match token.trim() {
        token if (1..=TOKEN_BYTES).contains(&token.len()) => Ok(token.to_owned()),
        _ => Err(Error::new(
            ErrorKind::InvalidInput,
            format!("the token is empty or too long; give it 1 to {TOKEN_BYTES} bytes"),
        )),
    }
}

/// It has no `Debug`, because it holds the token.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Hello {
    pub(crate) protocol: u32,
    /// Random, and the same on every connection of one client.
    pub(crate) client: String,
    pub(crate) exchange: String,
    #[serde(default)]
    pub(crate) token: Option<String>,
    pub(crate) liveness_ms: u64,
    pub(crate) timeout_ms: u64,
}

/// Names a session. A client learns what survived by comparing this with the last that it saw,
/// which stays right even if a welcome in between was lost.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Welcome {
    /// Random, and new each time that a hub starts.
    pub(crate) epoch: String,
    pub(crate) session: u64,
    pub(crate) max_request_bytes: usize,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Request<'a> {
    Heartbeat,
    Declare(Cow<'a, Declaration>),
    Publish {
        sequence: u64,
        #[serde(serialize_with = "publications_as_arrays")]
        messages: Cow<'a, [Publication]>,
        #[serde(default)]
        blocked: Cow<'a, [QueueName]>,
    },
    Consume(Cow<'a, ConsumerSpec>),
    Trade {
        consumer: u64,
        #[serde(serialize_with = "outcomes_as_arrays")]
        outcomes: Cow<'a, [Outcome]>,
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
    pub(crate) fn size_hint(&self) -> usize {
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
pub(crate) enum Reply {
    Welcome(Welcome),
    Heartbeat,
    Deliveries {
        consumer: u64,
        #[serde(serialize_with = "deliveries_as_arrays")]
        deliveries: Vec<RawDelivery>,
    },
    /// The consumer was closed, or its queue deleted.
    Gone {
        consumer: u64,
    },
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

/// What became of each message of a batch, as runs of equal routings. Most batches make one run.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Routings(Vec<(usize, Routing)>);

impl Routings {
    pub(crate) fn push(&mut self, routing: Routing) {
        match self.0.last_mut() {
            Some((count, last)) if *last == routing => *count += 1,
            _ => self.0.push((1, routing)),
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &Routing> {
        self.0.iter().flat_map(|(count, routing)| std::iter::repeat_n(routing, *count))
    }

    /// Roughly the bytes that it occupies.
    pub(crate) fn weight(&self) -> u64 {
        let full = self.0.iter().flat_map(|(_, routing)| &routing.full);
        let names: usize = full.map(|full| size_of_val(full) + full.queue.as_str().len()).sum();
        (size_of_val(self.0.as_slice()) + names) as u64
    }
}

// What is sent once for each message goes without field names. The derived decoders read either.

fn publications_as_arrays<S: Serializer>(all: &[Publication], to: S) -> Result<S::Ok, S::Error> {
    to.collect_seq(all.iter().map(|one| (&one.message, &one.queue)))
}

fn outcomes_as_arrays<S: Serializer>(all: &[Outcome], to: S) -> Result<S::Ok, S::Error> {
    to.collect_seq(all.iter().map(|one| (one.tag, &one.verdict)))
}

fn deliveries_as_arrays<S: Serializer>(all: &[RawDelivery], to: S) -> Result<S::Ok, S::Error> {
    to.collect_seq(all.iter().map(|one| (one.tag, &one.message, one.deliveries)))
}
