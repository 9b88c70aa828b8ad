//! `Transport` for an exchange in this process.

use std::task::Poll;

use dotroute_core::{
    Error, ErrorKind, QueueSpec, Result,
    internal::Progress,
    transport::{
        Address, Answer, Batch, Capabilities, Command, Consumer, ConsumerSpec, Declaration,
        Publication, Query, Routing, Settings, Transport, async_trait,
    },
};

use crate::{consumer::MemConsumer, registry, shared::Session};

/// One client of an exchange in this process.
#[derive(Debug)]
pub struct MemTransport {
    name: Option<registry::Name>,
    session: Session,
    settings: Settings,
}

impl MemTransport {
    /// The only client of a new exchange.
    pub fn new() -> Self {
        let address = Address::parse("mem://", &[]);
        Self::open(None, address.map(|it| it.settings().clone()).unwrap_or_default())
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
        let shared = name.as_ref().map(registry::open).unwrap_or_default();
        Self { name, session: Session::begin(shared, settings.exchange()), settings }
    }
}

impl Default for MemTransport {
    fn default() -> Self {
        Self::new()
    }
}

impl Drop for MemTransport {
    fn drop(&mut self) {
        self.session.with(|broker, now, me| broker.end_session(now, me));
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

    fn capabilities(&self) -> Capabilities {
        Capabilities::all()
    }

    async fn declare(&self, declaration: &Declaration) -> Result<QueueSpec> {
        self.session.with(|broker, _, me| broker.declare(me, declaration))
    }

    async fn publish(&self, batch: &Batch) -> Result<Vec<Routing>> {
        let routings =
            self.session.with(|broker, now, me| broker.publish(now, me, batch.into()))?;
        Ok(routings.to_vec(batch.messages.len()))
    }

    fn try_publish(&self, publication: &Publication) -> Option<Routing> {
        // The bus stamped the message a moment ago, which saves a second look at the clock.
        self.session.with_state_at(publication.message.timestamp(), |state, now| {
            state.broker.try_publish(now, self.session.id, publication)
        })
    }

    async fn consume(&self, spec: &ConsumerSpec) -> Result<Box<dyn Consumer>> {
        Ok(Box::new(MemConsumer::attach(self.session.clone(), spec)?))
    }

    async fn inspect(&self, query: &Query) -> Result<Answer> {
        self.session.with_state(|state, now| {
            if matches!(query, Query::Clock) {
                state.clock.follow_tokio(now);
            }
            state.broker.inspect(now, self.session.id, query)
        })
    }

    async fn manage(&self, command: &Command) -> Result<u64> {
        let mut progress = Progress::default();
        loop {
            match self
                .session
                .with(|broker, now, me| broker.manage(now, me, command, &mut progress))?
            {
                Poll::Ready(count) => return Ok(count),
                Poll::Pending => tokio::task::yield_now().await,
            }
        }
    }

    async fn close(&self) -> Result<()> {
        self.abandon();
        Ok(())
    }

    fn abandon(&self) {
        self.session.with(|broker, now, me| broker.clear_session(now, me));
    }

    fn stranded(&self) -> u64 {
        if self.name.is_some() {
            0
        } else {
            self.session.with(|broker, _, _| broker.depth() + broker.scheduled())
        }
    }
}
