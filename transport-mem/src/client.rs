//! `Transport` for an exchange in this process.

use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering},
};

use dotroute_core::{
    Error, ErrorKind, QueueName, QueueSpec, Result,
    exchange::ConsumerKey,
    transport::{
        Address, Answer, Batch, Command, Consumer, ConsumerSpec, Declaration, Outcome, Publication,
        Query, RawDelivery, Routing, Settings, Timestamp, Transport, Window, async_trait,
        queue_not_found,
    },
};
use tokio::sync::Notify;

use crate::{registry, shared::SharedExchange};

/// One client of an exchange in this process.
#[derive(Debug)]
pub struct MemTransport {
    shared: Arc<SharedExchange>,
    name: Option<registry::Name>,
    session: u64,
    settings: Settings,
}

impl MemTransport {
    /// The only client of a new exchange.
    pub fn new() -> Self {
        Self::open(None, Settings::default())
    }

    /// A client of a new exchange for `mem://`, or for `mem://NAME` of the exchange of that name in
    /// this process, which stays as long as it has a client or a queue.
    pub fn connect(url: &str) -> Result<Self> {
        let address = Address::parse(url, &[])?;
        if address.scheme() != "mem" {
            let message = format!("{}:// is not a memory URL; use mem://", address.scheme());
            return Err(Error::new(ErrorKind::InvalidInput, message));
        }
        let settings = address.settings().clone();
        let name = Some(address.location().trim_end_matches('/')).filter(|name| !name.is_empty());
        let name = name.map(|name| (name.to_owned(), settings.exchange().to_owned()));
        Ok(Self::open(name, settings))
    }

    fn open(name: Option<registry::Name>, settings: Settings) -> Self {
        static SESSIONS: AtomicU64 = AtomicU64::new(0);
        let shared = name.as_ref().map(registry::open).unwrap_or_default();
        Self { shared, name, session: SESSIONS.fetch_add(1, Ordering::Relaxed), settings }
    }

    fn end_session(&self) {
        self.shared.with(|state| state.exchange.end_session(Timestamp::now(), self.session));
    }
}

impl Default for MemTransport {
    fn default() -> Self {
        Self::new()
    }
}

impl Drop for MemTransport {
    fn drop(&mut self) {
        self.end_session();
        if let Some(name) = &self.name {
            registry::leave(name);
        }
    }
}

#[async_trait]
impl Transport for MemTransport {
    fn settings(&self) -> &Settings {
        &self.settings
    }

    async fn declare(&self, declaration: &Declaration) -> Result<QueueSpec> {
        self.shared.with(|state| state.exchange.declare(self.session, declaration))
    }

    async fn publish(&self, batch: &Batch) -> Result<Vec<Routing>> {
        let now = Timestamp::now();
        Ok(self.shared.with(|state| state.exchange.publish(now, batch)))
    }

    fn try_publish(&self, publication: &Publication) -> Option<Routing> {
        // The bus stamped the message a moment ago, which saves a second look at the clock.
        let now = publication.message.timestamp();
        Some(self.shared.with(|state| state.exchange.publish_one(now, publication)))
    }

    async fn consume(&self, spec: &ConsumerSpec) -> Result<Box<dyn Consumer>> {
        let doorbell = Arc::new(Notify::new());
        let key = self.shared.with(|state| {
            let key = state.exchange.consume(self.session, spec)?;
            state.doorbells.insert(key, Arc::clone(&doorbell));
            Ok::<_, Error>(key)
        })?;
        let (shared, queue) = (Arc::clone(&self.shared), spec.queue.clone());
        Ok(Box::new(MemConsumer { shared, queue, key, doorbell }))
    }

    async fn inspect(&self, query: &Query) -> Result<Answer> {
        self.shared.with(|state| state.exchange.inspect(Timestamp::now(), query))
    }

    async fn manage(&self, command: &Command) -> Result<u64> {
        self.shared.with(|state| state.exchange.manage(Timestamp::now(), command))
    }

    async fn close(&self) -> Result<()> {
        self.end_session();
        Ok(())
    }

    fn stranded(&self) -> u64 {
        if self.name.is_some() { 0 } else { self.shared.with(|state| state.exchange.depth()) }
    }
}

struct MemConsumer {
    shared: Arc<SharedExchange>,
    queue: QueueName,
    key: ConsumerKey,
    doorbell: Arc<Notify>,
}

#[async_trait]
impl Consumer for MemConsumer {
    async fn trade(&mut self, outcomes: &[Outcome], window: Window) -> Result<Vec<RawDelivery>> {
        let now = Timestamp::now();
        let deliveries =
            self.shared.with(|state| state.exchange.trade(now, self.key, outcomes, window));
        deliveries.ok_or_else(|| queue_not_found(&self.queue))
    }

    async fn ready(&mut self) {
        self.doorbell.notified().await;
    }

    async fn close(&mut self) -> Result<()> {
        self.shared.with(|state| state.exchange.close(Timestamp::now(), self.key));
        Ok(())
    }
}

impl Drop for MemConsumer {
    fn drop(&mut self) {
        self.shared.with(|state| {
            // A resumed consumer has hung a new doorbell by now.
            if state.doorbells.get(&self.key).is_some_and(|hung| Arc::ptr_eq(hung, &self.doorbell))
            {
                state.doorbells.remove(&self.key);
            }
        });
    }
}
