//! `Transport` for an exchange in a hub.

mod consumer;
mod dealer;
mod dial;
mod link;

use std::{
    borrow::Cow,
    fmt,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use consumer::ZmqConsumer;
use dotroute_core::{
    Error, ErrorKind, QueueSpec, Result, limits,
    transport::{
        Address, Answer, Batch, Command, Consumer, ConsumerSpec, Declaration, Publication, Query,
        Reconnection, Routing, Settings, Transport, async_trait,
    },
};
use link::Link;
use parking_lot::Mutex;

use crate::{
    endpoint::{self, Endpoint},
    protocol::{self, Hello, NO_CALL, Reply, Request},
};

/// One client of an exchange in a [`Hub`](crate::Hub).
pub struct ZmqTransport {
    endpoint: Endpoint,
    hello: Hello,
    settings: Settings,
    link: Mutex<Arc<Link>>,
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
        let hello = Hello {
            protocol: protocol::VERSION,
            client: uuid::Uuid::new_v4().to_string(),
            exchange: settings.exchange().to_owned(),
            token: address.option("token").map(protocol::checked_token).transpose()?,
            liveness_ms: settings.liveness().as_millis() as u64,
            timeout_ms: settings.timeout().as_millis() as u64,
        };
        let link = Mutex::new(dial::dial(&endpoint, &hello, settings.timeout()).await?);
        Ok(Self { endpoint, hello, settings, link, closed: AtomicBool::new(false) })
    }

    fn link(&self) -> Arc<Link> {
        Arc::clone(&self.link.lock())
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

    async fn declare(&self, declaration: &Declaration) -> Result<QueueSpec> {
        let link = self.link();
        match link.call(Request::Declare(Cow::Borrowed(declaration))).await? {
            Reply::Declared(spec) => Ok(spec),
            _ => Err(link.misanswered()),
        }
    }

    async fn publish(&self, batch: &Batch) -> Result<Vec<Routing>> {
        let (link, messages) = (self.link(), fitting(&batch.messages));
        let request = Request::Publish {
            sequence: batch.sequence,
            messages: messages.into(),
            blocked: batch.blocked.as_slice().into(),
        };
        match link.call(request).await? {
            Reply::Published(routings) => {
                let mut each = Vec::with_capacity(messages.len());
                each.extend(routings.iter().take(messages.len()).cloned());
                Ok(each)
            }
            _ => Err(link.misanswered()),
        }
    }

    async fn consume(&self, spec: &ConsumerSpec) -> Result<Box<dyn Consumer>> {
        Ok(Box::new(ZmqConsumer::attach(self.link(), spec).await?))
    }

    async fn inspect(&self, query: &Query) -> Result<Answer> {
        let link = self.link();
        match link.call(Request::Inspect(Cow::Borrowed(query))).await? {
            Reply::Answer(answer) => Ok(answer),
            _ => Err(link.misanswered()),
        }
    }

    async fn manage(&self, command: &Command) -> Result<u64> {
        let link = self.link();
        match link.call(Request::Manage(Cow::Borrowed(command))).await? {
            Reply::Count(count) => Ok(count),
            _ => Err(link.misanswered()),
        }
    }

    async fn disconnected(&self) -> Error {
        let cause = self.link().lost().await;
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
        let old = self.link();
        old.lose("it is being replaced");
        let new = dial::dial(&self.endpoint, &self.hello, dial::LONGEST_ATTEMPT).await?;
        let reconnection = if new.welcome.epoch != old.welcome.epoch {
            Reconnection::StateLost
        } else if new.welcome.session != old.welcome.session {
            Reconnection::Lapsed
        } else {
            Reconnection::Resumed
        };
        *self.link.lock() = new;
        Ok(reconnection)
    }

    async fn close(&self) -> Result<()> {
        if self.closed.swap(true, Ordering::Relaxed) {
            return Ok(());
        }
        let link = self.link();
        link.call(Request::Goodbye).await?;
        link.lose("the transport was closed");
        Ok(())
    }
}

impl Drop for ZmqTransport {
    fn drop(&mut self) {
        let link = self.link.get_mut();
        if let Err(cause) = link.send(NO_CALL, &Request::Goodbye) {
            tracing::trace!(%cause, "left without a goodbye, so any session will lapse");
        }
        link.lose("the transport was dropped");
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
