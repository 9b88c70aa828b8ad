//! The contract between the [`Bus`](crate::Bus) and a backend. Programs that only publish and
//! subscribe need nothing here.
//!
//! A transport moves and stores. Codecs, retries, batching, timeouts, waiting for room, when to
//! reconnect and what to redeclare all stay in the bus. A backend that runs Rust serves an
//! [`Exchange`](crate::exchange::Exchange), whose methods mirror these; any other must give the same
//! answers, which the suite behind the `conformance` feature checks.
//!
//! # Sessions and connections
//!
//! One `Transport` value is one client, and has one *session* with the backend. The session owns
//! the client's private queues, its consumers and the messages that they hold. It outlives a
//! connection until the backend has heard nothing for [`Settings::liveness`], so a network transport
//! sends heartbeats, from a thread that no handler can block. Then the session *lapses*: its consumers are
//! [closed](Consumer::close) and its private queues deleted.
//!
//! A connection is lost when [`Transport::disconnected`] resolves or any call fails with
//! [`ErrorKind::Disconnected`](crate::ErrorKind::Disconnected). A transport reports a lapse or lost
//! state in the same way, even if its socket is fine. The bus then
//!
//! 1. drops every pending call and every [`Consumer`],
//! 2. calls [`Transport::reconnect`], with backoff, until it succeeds,
//! 3. declares again what the answer says is gone,
//! 4. calls [`Transport::consume`] again for each subscription, and repeats unanswered outcomes and
//!    unanswered batches of publishes.
//!
//! So a transport retries nothing itself. Any call can be dropped at any point, and must leave the
//! transport fit for the next.

mod address;
#[cfg(feature = "background")]
#[doc(hidden)]
pub mod background;
mod consuming;
mod operating;
mod publishing;
pub(crate) mod run;
mod settings;
#[doc(hidden)]
pub(crate) mod shards;
mod timing;

use std::time::Instant;

pub use crate::capabilities::{Capabilities, Capability};
pub use address::Address;
pub use async_trait::async_trait;
#[doc(hidden)]
pub use consuming::Outcomes;
pub(crate) use consuming::TagRange;
pub use consuming::{ConsumerSpec, Outcome, RawDelivery, Tag, Terms, Verdict, Window};
pub use operating::{Answer, Command, DeleteIf, Query};
pub use publishing::{Batch, FullQueue, Publication, Routing};
#[doc(hidden)]
pub use run::Run;
pub use settings::Settings;
pub use timing::{Deferral, History, Timing};

pub use crate::declaration::Declaration;
pub use crate::refusals::{
    consumer_not_found, queue_in_use, queue_is_private, queue_not_empty, queue_not_found,
};
#[doc(hidden)]
pub use crate::refusals::{held_for_restoring, too_many_records};
pub use crate::timestamp::Timestamp;
use crate::{Error, QueueSpec, Result};

/// One client of one exchange. See the [module](self) for sessions and lost connections.
#[async_trait]
pub trait Transport: Send + Sync + 'static {
    /// The settings that this client was made with.
    fn settings(&self) -> &Settings;

    /// What the backend can do beyond this trait's other promises: by default nothing. The bus asks
    /// again after each [`reconnect`](Self::reconnect), since a server can be rolled back, and sends
    /// nothing that needs more.
    fn capabilities(&self) -> Capabilities {
        Capabilities::default()
    }

    /// Creates or changes a queue as [`Declaration::apply`] says, atomically, and returns what it
    /// became. Once this returns, every publish from any client is routed by it.
    ///
    /// A queue with a [private](crate::QueueName::is_private) name belongs to this session, and so does
    /// one that is [`exclusive`](QueueSpec::exclusive).
    async fn declare(&self, declaration: &Declaration) -> Result<QueueSpec>;

    /// Routes and stores the messages, in order, and returns once the backend holds them. It never
    /// waits for room: see [`Batch`] for full queues.
    ///
    /// The answer has one [`Routing`] for each message, or for only the first few (at least one) if
    /// the batch is too much work for one step; the rest come again in a later batch. An error
    /// means that nothing was stored, unless it is a lost connection or marked
    /// [`perhaps_stored`](Error::perhaps_stored). `TooLarge` and `BackendFull` are taken to be about
    /// the first message, so smaller ones come again. After `Unavailable` they all do.
    ///
    /// The bus has one batch in flight at a time. After a lost connection it sends that batch again
    /// for up to [`Settings::timeout`], even across a lapse: a repeat of the last
    /// [`sequence`](Batch::sequence) must store nothing and get the first answer, and an earlier
    /// sequence that arrives late must store nothing.
    ///
    /// With [`Capability::Pipelining`] up to [`BATCHES_IN_FLIGHT`](crate::limits::BATCHES_IN_FLIGHT)
    /// calls overlap. They must reach the backend in the order in which they were first polled, and
    /// it must remember the answers of that many. See [`Batch::follows`].
    async fn publish(&self, batch: &Batch) -> Result<Vec<Routing>>;

    /// Stores one message at once, if the backend can do that without waiting for anything. `None`
    /// sends it through [`publish`](Self::publish) instead.
    fn try_publish(&self, _publication: &Publication) -> Option<Routing> {
        None
    }

    /// Whether each call crosses a network, so that it pays to make fewer.
    #[doc(hidden)]
    fn is_remote(&self) -> bool {
        false
    }

    /// The rest of the exchange, if this is only its shard 0. A bus calls this first, and once.
    #[doc(hidden)]
    fn take_shards(&mut self) -> Option<shards::Shards> {
        None
    }

    /// When a request that had to wait for the link last moved on. A publish does not time out
    /// while it is being sent.
    fn last_upload(&self) -> Option<Instant> {
        None
    }

    /// Attaches a consumer to a queue, with a closed window, or [resumes](ConsumerSpec::resume) one.
    async fn consume(&self, spec: &ConsumerSpec) -> Result<Box<dyn Consumer>>;

    /// Answers a question about the exchange, and changes nothing.
    async fn inspect(&self, query: &Query) -> Result<Answer>;

    /// Carries out an operator's command, and returns how many bindings or messages it affected.
    /// The bus does not repeat a command whose answer was lost.
    async fn manage(&self, command: &Command) -> Result<u64>;

    /// With [`Capability::Restoring`]: resolves if a named queue may have been changed or deleted
    /// since the last [`Query::Specs`] began. It is dropped often.
    async fn queues_changed(&self) {
        std::future::pending().await
    }

    /// Resolves, with the cause, when the current connection is lost or has gone silent. The bus
    /// awaits this all the time that it is connected.
    async fn disconnected(&self) -> Error {
        std::future::pending().await
    }

    /// Makes one attempt to replace the connection, and says what survived. The bus drops an attempt
    /// that takes too long.
    /// Nothing sent on the old connection may take effect after this returns, publishes excepted.
    async fn reconnect(&self) -> Result<Reconnection> {
        Ok(Reconnection::Resumed)
    }

    /// Ends the session as a lapse would, and leaves the exchange running. Dropping the transport
    /// has the same effect, at the latest when the session lapses.
    async fn close(&self) -> Result<()>;

    /// Starts to [`close`](Self::close), as far as that can be done with no runtime: the bus's own
    /// has ended.
    fn abandon(&self) {}

    /// After [`close`](Self::close): how many queued messages no client can ever reach again,
    /// because the exchange ends with this one.
    fn stranded(&self) -> u64 {
        0
    }
}

/// What a client finds when it reconnects.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Reconnection {
    /// The session lived on, with all that it held.
    Resumed,
    /// The session had lapsed. A new one has begun.
    Lapsed,
    /// The backend lost some or all of its state. The old session is over and a new one has begun.
    StateLost,
}

/// One consumer's end of a queue, for the life of one connection. Dropping it changes nothing in
/// the backend.
///
/// A queue hands out its messages in stored order, each to one consumer, while that consumer's
/// [`Window`] has room. These rules narrow that:
///
/// - In a single-active queue only the longest-attached consumer is served, once no other holds
///   anything.
/// - From delivery [`ALONE_FROM_DELIVERY`](crate::limits::ALONE_FROM_DELIVERY) on, a message goes
///   only to a consumer that holds nothing, and nothing follows it there until it is settled. Such
///   *suspects* are let off sooner by a consumer that [clears](ConsumerSpec::clears_suspects) them.
///   A queue with a [`delivery_limit`](QueueSpec::delivery_limit) has none.
/// - With priorities, the highest that has a message goes first.
/// - With partitions and `n` consumers, partition `p` is served to the one at `p % n` in order of
///   attaching, once no other holds anything of it. The consumer's partitions take turns, and each gets
///   an even share of its window, rounded up.
/// - A paused queue hands out nothing, and one with a rate no more than that.
#[async_trait]
pub trait Consumer: Send {
    /// Applies the outcomes, sets the window, and returns the deliveries that fit in it now, without
    /// waiting for messages. An outcome for a message that this consumer does not hold is ignored.
    /// If the queue was deleted, this fails with [`queue_not_found`].
    ///
    /// A backend may push deliveries ahead, within the window, for the next call to return. A call
    /// that narrows the window must then return all that was pushed under the old one.
    async fn trade(&mut self, outcomes: &[Outcome], window: Window) -> Result<Vec<RawDelivery>>;

    /// A `trade` by the run, which is what the bus calls. Only the transports of this
    /// workspace replace it.
    #[doc(hidden)]
    async fn lease(&mut self, outcomes: &Outcomes, window: Window) -> Result<Vec<Run>> {
        let deliveries = self.trade(&outcomes.to_vec(), window).await?;
        Ok(Run::group(deliveries))
    }

    /// The terms that came with the last `trade`, if any did. They come at the latest with the first
    /// delivery that they apply to, and may come again unchanged. A new consumer has the default ones.
    fn take_terms(&mut self) -> Option<Terms> {
        None
    }

    /// Resolves when a `trade` with no outcomes and the last window may return something new: a
    /// delivery, new terms or an error. It may resolve for nothing, but must miss nothing that happened since
    /// the last `trade` began. It is dropped often.
    async fn ready(&mut self);

    /// Detaches the consumer. What it still holds is *abandoned*: each message goes back in its
    /// place with the delivery counted, or at [`MAX_DELIVERIES`](crate::limits::MAX_DELIVERIES)
    /// becomes a dead letter with [`Failure::abandoned`](crate::Failure::abandoned). A queue's own
    /// [`delivery_limit`](QueueSpec::delivery_limit) goes before that.
    async fn close(&mut self) -> Result<()>;
}
