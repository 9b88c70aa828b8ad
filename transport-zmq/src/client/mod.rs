//! `Transport` for an exchange in a hub.

mod connection;
mod consumer;
mod dial;
mod inbox;
mod socket;

use std::{
    borrow::Cow,
    fmt,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Instant,
};

use connection::HubConnection;
use consumer::ZmqConsumer;
use dotroute_core::{
    Error, ErrorKind, QueueSpec, Result, limits,
    transport::{
        Address, Answer, Batch, Capabilities, Command, Consumer, ConsumerSpec, Declaration,
        Publication, Query, Reconnection, Routing, Settings, Transport, async_trait,
    },
};
use parking_lot::Mutex;

use crate::{
    endpoint::{self, Endpoint},
    protocol::{self, Hello, NO_CALL, Publications, Reply, Request},
};

/// One client of an exchange in a [`Hub`](crate::Hub).
pub struct ZmqTransport {
    endpoint: Endpoint,
    hello: Hello,
    settings: Settings,
    connection: Mutex<Arc<HubConnection>>,
    closed: AtomicBool,
}

impl ZmqTransport {
    /// Connects to the hub at `zmq://HOST:PORT` or `zmq+ipc://PATH`.
    ///
    /// Besides the options of every URL it takes `token`. It fails at once if no hub listens there,
    /// or if the hub refuses the token.
    pub async fn connect(url: &str) -> Result<Self> {
        let address = Address::parse(url, &["token"])?;
        let scheme = address.scheme();
        if !["zmq", "zmq+ipc"].contains(&scheme) {
            let message = format!("{scheme}:// is not a hub's URL; use zmq:// or zmq+ipc://");
            return Err(Error::new(ErrorKind::InvalidInput, message));
        }
        let endpoint = endpoint::parse(&format!("{scheme}://{}", address.location()))?;
        let settings = address.settings().clone();
        let token = address.option("token").map(protocol::checked_token).transpose()?;
        let hello = Hello { token, ..Hello::new(uuid::Uuid::new_v4().to_string(), &settings) };
        let connection = Mutex::new(dial::dial(&endpoint, &hello, settings.timeout()).await?);
        Ok(Self { endpoint, hello, settings, connection, closed: AtomicBool::new(false) })
    }

    fn connection(&self) -> Arc<HubConnection> {
        Arc::clone(&self.connection.lock())
    }
}

/// The start of a batch that is sure to fit in one request. The bus offers the rest again.
fn fitting(messages: &[Publication]) -> &[Publication] {
    let mut values = 0;
    let starts_in_request = |publication: &&Publication| {
        let before = values;
        values += 2 * publication.message.headers().len();
        before < protocol::REQUEST_VALUES / 2
    };
    &messages[..messages.iter().take(limits::BATCH_MESSAGES).take_while(starts_in_request).count()]
}

#[async_trait]
impl Transport for ZmqTransport {
    fn settings(&self) -> &Settings {
        &self.settings
    }

    fn capabilities(&self) -> Capabilities {
        self.connection().welcome.capabilities
    }

    async fn declare(&self, declaration: &Declaration) -> Result<QueueSpec> {
        let connection = self.connection();
        match connection.call(Request::Declare(Cow::Borrowed(declaration))).await? {
            Reply::Declared(spec) => Ok(spec),
            _ => Err(connection.misanswered()),
        }
    }

    async fn publish(&self, batch: &Batch) -> Result<Vec<Routing>> {
        let (connection, messages) = (self.connection(), fitting(&batch.messages));
        let request = Request::Publish {
            sequence: batch.sequence,
            messages: Publications::new(messages, connection.welcome.runs),
            blocked: batch.blocked.as_slice().into(),
            follows: batch.follows,
            partial: messages.len() < batch.messages.len(),
        };
        match connection.call(request).await? {
            Reply::Published(routings) => Ok(routings.to_vec(messages.len())),
            _ => Err(connection.misanswered()),
        }
    }

    fn is_remote(&self) -> bool {
        true
    }

    fn last_upload(&self) -> Option<Instant> {
        self.connection().last_upload()
    }

    async fn queues_changed(&self) {
        self.connection().queues_changed.notified().await;
    }

    async fn consume(&self, spec: &ConsumerSpec) -> Result<Box<dyn Consumer>> {
        Ok(Box::new(ZmqConsumer::attach(self.connection(), spec).await?))
    }

    async fn inspect(&self, query: &Query) -> Result<Answer> {
        let connection = self.connection();
        match connection.call(Request::Inspect(Cow::Borrowed(query))).await? {
            Reply::Answer(answer) => Ok(answer),
            _ => Err(connection.misanswered()),
        }
    }

    async fn manage(&self, command: &Command) -> Result<u64> {
        let connection = self.connection();
        match connection.call(Request::Manage(Cow::Borrowed(command))).await? {
            Reply::Count(count) => Ok(count),
            _ => Err(connection.misanswered()),
        }
    }

    async fn disconnected(&self) -> Error {
        let cause = self.connection().lost().await;
        if self.closed.load(Ordering::Relaxed) {
            // A connection that ends with a goodbye is no loss.
            std::future::pending::<()>().await;
        }
        cause
    }

    async fn reconnect(&self) -> Result<Reconnection> {
        if self.closed.load(Ordering::Relaxed) {
            return Err(Error::new(ErrorKind::Closed, "this transport was closed; connect again"));
        }
        let old = self.connection();
        old.lose("it is being replaced");
        let hello = Hello { seen: Some(old.seen()), ..self.hello.clone() };
        let new = dial::dial(&self.endpoint, &hello, dial::LONGEST_ATTEMPT).await?;
        let reconnection = new.welcome.since(&old.welcome);
        *self.connection.lock() = new;
        Ok(reconnection)
    }

    async fn close(&self) -> Result<()> {
        if self.closed.swap(true, Ordering::Relaxed) {
            return Ok(());
        }
        let connection = self.connection();
        connection.call(Request::Goodbye).await?;
        connection.lose("the transport was closed");
        Ok(())
    }

    fn abandon(&self) {
        self.closed.store(true, Ordering::Relaxed);
        let connection = self.connection();
        if let Err(cause) = connection.send(NO_CALL, &Request::Goodbye) {
            tracing::trace!(%cause, "left without a goodbye, so any session will lapse");
        }
        connection.lose("the transport was dropped");
    }
}

impl Drop for ZmqTransport {
    fn drop(&mut self) {
        self.abandon();
    }
}

impl fmt::Debug for ZmqTransport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ZmqTransport")
            .field("hub", &endpoint::url(&self.endpoint))
            .field("settings", &self.settings)
            .finish_non_exhaustive()
    }
}
