//! What a [`Subscriber`](super::Subscriber) and its driver say to each other.

use std::time::Instant;

use crate::{
    HandlerError, QueueName, QueueSpec,
    notice::Notice,
    transport::{ConsumerSpec, Declaration, Outcomes, RawDelivery, Run, Window},
};

/// What the driver does next. Any wait also ends with a change of status, or when it is woken.
#[derive(Debug)]
pub enum SubscriberStep {
    /// Makes the call on the current connection, for `answered`. If the connection ends first it
    /// need say nothing.
    Call(Call),
    /// Waits, at most until this time, and tells of it if the consumer is `ready`.
    Listen(Option<Instant>),
    /// Waits, at most until this time.
    Wait(Option<Instant>),
    /// The subscription has ended, and its last handler has returned.
    Stop,
}

/// A call to the transport, or to the consumer that the last `Attach` returned.
#[derive(Debug)]
pub enum Call {
    Declare(Box<Declaration>),
    Attach(Box<ConsumerSpec>),
    Lease(Outcomes, Window),
    Depth(QueueName),
    /// A depth that is only asked for to learn that the session lives.
    Confirm(QueueName),
    Detach,
    Delete(QueueName),
}

/// What a [`Call`] returned.
#[derive(Debug)]
pub enum Returned {
    Done,
    Declared {
        is_partitioned: bool,
        is_single_active: bool,
        /// The most messages and bytes.
        bounds: (u64, u64),
    },
    Count(u64),
    Runs(Vec<Run>),
    /// In place of runs, if the subscription orders by key: each delivery with its key's hash.
    Keyed(Vec<(RawDelivery, Result<u64, HandlerError>)>),
}

impl Returned {
    pub fn declared(spec: &QueueSpec) -> Self {
        Self::Declared {
            is_partitioned: spec.partitions.is_some(),
            is_single_active: spec.single_active(),
            bounds: (spec.capacity(), spec.max_bytes()),
        }
    }

    pub(super) fn bytes(&self) -> u64 {
        match self {
            Self::Runs(runs) => runs.iter().map(Run::bytes).sum(),
            Self::Keyed(each) => each.iter().map(|(delivery, _)| delivery.message.size()).sum(),
            Self::Done | Self::Declared { .. } | Self::Count(_) => 0,
        }
    }
}

/// What a subscriber has to tell the rest of its client.
#[derive(Debug)]
pub enum Effect {
    Notice(Notice),
    /// For the publisher: messages have left the queue.
    MadeRoom,
    /// For the handlers: some may have been [aborted](super::Subscriber::is_aborted).
    Aborted,
    /// For the connection: the queue is not to be restored.
    QueueGone,
}

/// How far a subscription has come. It only moves forward.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Phase {
    Starting,
    Consuming,
    /// It is unbound, or has handed back what it had prefetched.
    Unsubscribed,
    /// Nothing more will be started.
    Ending,
    Finished,
}

/// How a subscription was asked to end.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stop {
    /// Handle what is already queued, if the queue is private. A named queue keeps it.
    Drain,
    /// Start nothing more.
    Now,
}
