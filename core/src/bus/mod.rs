//! The async floor: what a program calls, and the tasks behind it.

mod consuming;
mod events;
mod link;
mod operating;
mod publishing;
mod reconnect;
mod stopping;
mod throttle;

use std::{
    collections::BTreeMap,
    fmt,
    sync::{Arc, OnceLock},
};

use consuming::Desk;
pub use consuming::{Deliveries, Delivery, QueueBuilder, Subscription};
pub use events::{Event, Events};
use link::Link;
pub use operating::DeadLetters;
use parking_lot::Mutex;
use publishing::Outbox;
pub use publishing::{Outgoing, Publish};
pub use stopping::ShutdownReport;
use tokio::{
    sync::{Notify, watch},
    task::JoinHandle,
};

use crate::{Error, IntoPayload, QueueName, Receipt, Result, transport::Transport};

/// A client of one exchange: publish, subscribe, look and repair. Clones are cheap and share it.
///
/// It lives while it has a clone or a subscription. End it with [`shutdown`](Self::shutdown), so that
/// the last acknowledgements reach the backend.
#[derive(Clone)]
pub struct Bus {
    inner: Arc<Inner>,
}

struct Inner {
    link: Arc<Link>,
    outbox: Arc<Outbox>,
    courier: Mutex<Option<JoinHandle<u64>>>,
    subscriptions: Mutex<Subscriptions>,
    shutdown: OnceLock<stopping::Shutdown>,
    /// Set when some caller's deadline for the shutdown has passed.
    hurry: watch::Sender<bool>,
}

#[derive(Default)]
struct Subscriptions {
    desks: BTreeMap<u64, Arc<Desk>>,
    added: u64,
    closed: bool,
}

impl Subscriptions {
    /// Returns the new consumer's id.
    fn add(&mut self, desk: &Arc<Desk>) -> Result<u64> {
        if self.closed {
            return Err(Error::closed());
        }
        self.added += 1;
        self.desks.insert(self.added, Arc::clone(desk));
        Ok(self.added)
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
        let link = Arc::new(Link::new(transport));
        let outbox = Arc::new(Outbox::new(Arc::clone(&link)));
        tokio::spawn(reconnect::stay_connected(Arc::clone(&link)));
        let courier = Mutex::new(Some(tokio::spawn(publishing::carry(Arc::clone(&outbox)))));
        let (subscriptions, shutdown, hurry) = Default::default();
        Self { inner: Arc::new(Inner { link, outbox, courier, subscriptions, shutdown, hurry }) }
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
        Publish::new(&self.inner.outbox, Outgoing::new(topic, body))
    }

    /// Publishes many messages in order, and answers for each. One that fails stops no other.
    ///
    /// Each is an [`Outgoing`] or a `(topic, body)` pair.
    pub fn publish_all<M: Into<Outgoing>, I: IntoIterator<Item = M>>(
        &self,
        messages: I,
    ) -> impl Future<Output = Vec<Result<Receipt>>> + Send + use<'_, M, I> {
        // Collected first, so that the future is `Send` whatever the iterator is.
        let messages: Vec<_> = messages.into_iter().map(Into::into).collect();
        self.inner.outbox.publish_all(messages.into_iter())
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
        self.inner.link.events.listen()
    }

    fn desks(&self) -> Vec<Arc<Desk>> {
        self.inner.subscriptions.lock().desks.values().cloned().collect()
    }
}

impl Drop for Inner {
    fn drop(&mut self) {
        self.link.close();
    }
}

impl fmt::Debug for Bus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Bus").field(self.inner.link.transport.settings()).finish()
    }
}

/// Waits until `holds`, looking again each time that `changed` notifies its waiters.
async fn wait_until(changed: &Notify, holds: impl Fn() -> bool) {
    loop {
        let change = changed.notified();
        if holds() {
            return;
        }
        change.await;
    }
}
