//! What a test asks of a peer, a line of JSON each. It names no type of dotroute, because the two
//! ends can be built against different versions.
#![expect(missing_docs, reason = "the fields are named as in dotroute's API")]

use std::{collections::BTreeMap, time::SystemTime};

use serde::{Deserialize, Serialize};

/// A call on the peer's bus. Those that name no answer get `()`.
#[derive(Debug, Serialize, Deserialize)]
pub enum Request {
    /// Declares a queue. A `capacity` comes with the default policy, which is to reject.
    Declare { queue: String, bindings: Vec<String>, capacity: Option<u64> },
    /// Publishes one batch. Answers `Result<usize, String>` for each: the queues, or the error kind.
    Publish(Vec<Sample>),
    /// Opens the peer's one stream on a named queue.
    Consume { queue: String, prefetch: usize },
    /// Opens the peer's one stream on a private queue.
    Subscribe { pattern: String },
    /// Takes so many deliveries from the stream, and holds them. Answers `Vec<Received>`.
    Take(usize),
    /// Acknowledges the held messages with these ids.
    Ack(Vec<String>),
    /// Makes a held message a dead letter.
    Reject { id: String, reason: String },
    /// Starts a handler that fails every attempt.
    Fail { queue: String, attempts: u32, reason: String },
    /// Answers `Vec<Received>`.
    Peek { queue: String },
    /// Answers `Vec<DeadLetter>`.
    DeadLetters { queue: String },
    /// Redrives every dead letter, and answers how many.
    Redrive { queue: String },
    /// Answers the exchange's `Stats`.
    Stats,
    /// Shuts the bus down, which releases what it holds.
    Shutdown,
}

/// All that a publisher chooses of a message.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sample {
    pub id: String,
    pub topic: String,
    pub content_type: String,
    pub headers: BTreeMap<String, String>,
    pub payload: Vec<u8>,
}

impl Sample {
    /// The message `order-NUMBER`. Content types and headers vary, since each is stored differently.
    pub fn order(number: u8) -> Self {
        let (content_type, payload) = match number % 4 {
            0 => ("application/msgpack", vec![0xcc, number]),
            1 => ("application/json", number.to_string().into_bytes()),
            2 => ("application/octet-stream", vec![0, b'\n', 0xff, number]),
            _ => ("text/plain", Vec::new()),
        };
        let headers = [("shop", "Zürich"), ("note", "\"a\"\nb")];
        let headers = headers.iter().take(usize::from(number % 3));
        Self {
            id: format!("order-{number}"),
            topic: format!("order.{}", ["eu", "us"][usize::from(number % 2)]),
            content_type: content_type.to_owned(),
            headers: headers.map(|&(name, value)| (name.to_owned(), value.to_owned())).collect(),
            payload,
        }
    }
}

/// A message as a consumer sees it.
#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Received {
    pub message: Sample,
    pub time: SystemTime,
    pub deliveries: u32,
    pub redelivered: bool,
}

/// A dead letter as an operator sees it.
#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct DeadLetter {
    pub id: u64,
    pub message: Sample,
    pub reason: String,
    pub attempts: u32,
    pub time: SystemTime,
}
