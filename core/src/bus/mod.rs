//! What a program calls, and the tasks that drive the client's state machines. Nothing is decided
//! here that a machine could decide.

mod connection;
mod consuming;
mod events;
#[cfg(feature = "cron")]
mod every;
mod health;
mod operating;
mod publishing;
mod reconnecting;
mod records;
#[cfg(any(feature = "cron", feature = "conformance"))]
mod recurring;
mod requesting;
mod shards;
mod signal;
mod stopping;

use std::{
    collections::BTreeMap,
    fmt,
    sync::{Arc, OnceLock, atomic::AtomicU64},
};

use consuming::SharedSubscriber;
pub use consuming::{Deliveries, Delivery, QueueBuilder, Subscription};
#[cfg(feature = "tower")]
pub use consuming::{HandlerService, layered, service};
pub use events::Events;
#[cfg(feature = "cron")]
pub use every::Every;
pub use health::Health;
pub use operating::DeadLetters;
use parking_lot::Mutex;
use publishing::SharedPublisher;
pub use publishing::{Outgoing, Publish};
#[cfg(any(feature = "cron", feature = "conformance"))]
pub use recurring::Recurring;
pub use requesting::Request;
use shards::Connections;
pub use stopping::ShutdownReport;
use tokio::{sync::watch, task::JoinHandle};

use crate::{
    Error, Headers, IntoPayload, QueueName, Receipt, Result, Topic,
    transport::{Settings, Transport},
};

/// A client of one exchange: publish, subscribe, look and repair. Clones are cheap and share it.
///
/// It lives while it has a clone or a subscription. End it with [`shutdown`](Self::shutdown), so that
/// the last acknowledgements reach the backend.
#[derive(Clone)]
pub struct Bus {
    inner: Arc<Inner>,
}

struct Inner {
    connections: Arc<Connections>,
    publisher: Arc<SharedPublisher>,
    publisher_tasks: Mutex<Vec<JoinHandle<u64>>>,
    subscriptions: Mutex<Subscriptions>,
    requests: requesting::Requests,
    /// The subscription that last fetched something.
    last_busy: AtomicU64,
    shutdown: OnceLock<stopping::Shutdown>,
    /// Set when some caller's deadline for the shutdown has passed.
    hurry: watch::Sender<bool>,
}

#[derive(Default)]
struct Subscriptions {
    by_id: BTreeMap<u64, Arc<SharedSubscriber>>,
    added: u64,
    closed: bool,
    /// The one for replies, which is not among those.
    inbox: Option<Arc<SharedSubscriber>>,
    /// For [`Health::ended`].
    failed: Vec<(QueueName, Error)>,
}

impl Subscriptions {
    /// How a subscription has failed, unless a later one has taken its place.
    fn failure_of(&self, id: u64) -> Option<(QueueName, Error)> {
        let failure = self.by_id.get(&id)?.failure()?;
        self.by_id.range(id + 1..).all(|(_, later)| later.queue != failure.0).then_some(failure)
    }

    fn remove(&mut self, id: u64) {
        self.failed.extend(self.failure_of(id));
        self.by_id.remove(&id);
        self.failed.drain(..self.failed.len().saturating_sub(64));
    }

    /// Adds what `make` makes of the new consumer's id. One that is not listed is the bus's own: nothing
    /// waits for it, and it serves handlers until the bus is closed.
    fn add(
        &mut self,
        is_listed: bool,
        make: impl FnOnce(u64) -> SharedSubscriber,
    ) -> Result<(u64, Arc<SharedSubscriber>)> {
        if self.closed && is_listed {
            return Err(Error::closed());
        }
        self.added += 1;
        let subscriber = Arc::new(make(self.added));
        if is_listed {
            self.by_id.insert(self.added, Arc::clone(&subscriber));
        } else {
            self.inbox = Some(Arc::clone(&subscriber));
        }
        Ok((self.added, subscriber))
    }
}

impl Bus {
    /// Starts a bus on `transport`.
    ///
    /// # Panics
    ///
    /// Outside a tokio runtime, as `tokio::spawn` does. The runtime needs its timer enabled.
    pub fn new(transport: impl Transport) -> Self {
        Self::on(Box::new(transport))
    }

    pub(crate) fn on(transport: Box<dyn Transport>) -> Self {
        let connections = Arc::new(Connections::new(transport));
        let publisher = Arc::new(SharedPublisher::new(Arc::clone(&connections)));
        let mut publisher_tasks = Vec::new();
        for (shard, connection) in connections.all().iter().enumerate() {
            tokio::spawn(reconnecting::drive(Arc::clone(connection)));
            publisher_tasks.push(tokio::spawn(publishing::drive(Arc::clone(&publisher), shard)));
        }
        if let Some(exchange) = connections.exchange.clone() {
            tokio::spawn(publishing::check(Arc::clone(&publisher), exchange));
        }
        let (subscriptions, requests, last_busy, shutdown, hurry) = Default::default();
        let inner = Inner {
            connections,
            publisher,
            publisher_tasks: Mutex::new(publisher_tasks),
            subscriptions,
            requests,
            last_busy,
            shutdown,
            hurry,
        };
        Self { inner: Arc::new(inner) }
    }

    /// Sends a message to every queue with a binding that matches `topic`, and returns once the
    /// backend holds it. `body` is `&value` for MessagePack, or anything else that is [`IntoPayload`].
    ///
    /// A message that matches no queue is not an error, unless it is [`mandatory`](Publish::mandatory):
    /// it is counted, logged, and has a receipt with no [`queues`](Receipt::queues).
    ///
    /// Publishes that are in flight together share round trips, so for speed over a network keep many
    /// in flight, or use [`publish_all`](Self::publish_all).
    pub fn publish(&self, topic: impl AsRef<str>, body: impl IntoPayload) -> Publish<'_> {
        self.send(Outgoing::new(topic, body))
    }

    #[inline]
    fn send(&self, message: Outgoing) -> Publish<'_> {
        Publish::new(&self.inner.publisher, message)
    }

    /// Has `hook` change the headers of every later message from this bus and its clones, requests and
    /// replies included. It runs in the task that publishes, after the hooks before it.
    pub fn on_publish(&self, hook: impl Fn(&Topic, &mut Headers) + Send + Sync + 'static) {
        self.inner.publisher.add_hook(Arc::new(hook));
    }

    /// Publishes many messages in order, and answers for each. One that fails stops no other. If they
    /// make more than one batch, other publishes take turns with them.
    ///
    /// Each is an [`Outgoing`] or a `(topic, body)` pair.
    pub fn publish_all<M: Into<Outgoing>, I: IntoIterator<Item = M>>(
        &self,
        messages: I,
    ) -> impl Future<Output = Vec<Result<Receipt>>> + Send + use<'_, M, I> {
        // Collected first, so that the future is `Send` whatever the iterator is.
        let messages: Vec<_> = messages.into_iter().map(Into::into).collect();
        self.inner.publisher.publish_all(messages)
    }

    /// Describes a private queue bound by `pattern`. It has one consumer, and goes when that does.
    pub fn subscribe(&self, pattern: impl AsRef<str>) -> QueueBuilder {
        QueueBuilder::new(self.clone(), Ok(QueueName::new_private())).bind(pattern)
    }

    /// Describes a named queue. It outlives its consumers, and they share its messages.
    ///
    /// The bindings that are stated are added and the options that are stated are set; the rest stay
    /// as they are. If nothing is stated, the queue must exist.
    pub fn queue(&self, name: impl AsRef<str>) -> QueueBuilder {
        let name = QueueName::new(name.as_ref()).and_then(|name| {
            if name.is_private() {
                return Err(Error::invalid(format!(
                    "{name:?} starts with `~`, which marks private queues; choose another name"
                )));
            }
            Ok(name)
        });
        QueueBuilder::new(self.clone(), name)
    }

    /// What this bus sees from now on: lost connections, lapses, lost state, overflow, dead letters.
    pub fn events(&self) -> Events {
        self.inner.connections.events.listen()
    }

    fn settings(&self) -> &Settings {
        self.inner.connections.first().transport.settings()
    }

    fn subscribers(&self) -> Vec<Arc<SharedSubscriber>> {
        self.inner.subscriptions.lock().by_id.values().cloned().collect()
    }
}

/// As [`Bus::new`], for a transport that is chosen at run time.
impl From<Box<dyn Transport>> for Bus {
    fn from(transport: Box<dyn Transport>) -> Self {
        Self::on(transport)
    }
}

impl Drop for Inner {
    fn drop(&mut self) {
        self.connections.close(&Error::closed());
    }
}

impl fmt::Debug for Bus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Bus").field(self.settings()).finish()
    }
}
