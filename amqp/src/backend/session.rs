//! The backend of one connection.

use std::{
    future::{pending, poll_fn},
    net::SocketAddr,
    sync::{Arc, OnceLock},
};

use tokio::sync::watch;

use super::{
    consumers::{Arrival, Consumers, Unsettled},
    host::VirtualHost,
    hosts::VirtualHosts,
    publishing,
    queues::Queues,
};
use crate::{
    exception::{Code, Exception, Result},
    protocol::calls::{Answer, Call, Publish, Published, Settlement},
};

pub(crate) struct Session<'gateway> {
    hosts: &'gateway VirtualHosts,
    /// With its interruptions since it was opened.
    open: OnceLock<(Arc<VirtualHost>, watch::Receiver<Option<Exception>>)>,
    opened: tokio::sync::Notify,
    queues: Queues,
    consumers: Consumers,
}

impl<'gateway> Session<'gateway> {
    pub(crate) fn new(hosts: &'gateway VirtualHosts, id: &str, peer: SocketAddr) -> Self {
        let consumers = Consumers::new(format!("AMQP {peer} {}", &id[..id.floor_char_boundary(8)]));
        let (open, opened) = Default::default();
        Self { hosts, open, opened, queues: Queues::new(id.to_owned()), consumers }
    }

    fn host(&self) -> Result<&VirtualHost> {
        let unopened = || Code::CommandInvalid.because("the connection is not open yet");
        self.open.get().map(|(host, _)| &**host).ok_or_else(unopened)
    }

    pub(crate) async fn call(&self, call: Call<Unsettled>) -> Result<Answer<Unsettled>> {
        let (queues, consumers, done) = (&self.queues, &self.consumers, |()| Answer::Done);
        // Any other call must see what the client has settled before it.
        if !matches!(call, Call::Cancel { .. } | Call::Close) {
            consumers.flush().await?;
        }
        match call {
            Call::Open { virtual_host } => self.open(&virtual_host).await.map(done),
            Call::DeclareExchange(declare) => {
                self.host()?.exchanges.declare(&declare).await.map(done)
            }
            Call::DeleteExchange(delete) => self.host()?.exchanges.delete(&delete).await.map(done),
            Call::DeclareQueue(declare) => queues.declare(self.host()?, &declare).await,
            Call::Bind(binding) => queues.bind(self.host()?, &binding).await.map(done),
            Call::Unbind(binding) => queues.unbind(self.host()?, &binding).await.map(done),
            Call::Purge { queue } => queues.purge(self.host()?, &queue).await,
            Call::DeleteQueue(delete) => queues.delete(self.host()?, &delete).await,
            Call::Consume(consume) => {
                consumers.consume(self.host()?, queues, consume).await.map(done)
            }
            Call::SetPrefetch { consumers: ids, prefetch } => {
                consumers.set_prefetch(&ids, prefetch).map(done)
            }
            Call::Get { queue } => consumers.take(self.host()?, queues, &queue).await,
            Call::Cancel { consumers: ids, unacknowledged } => {
                consumers.cancel(self.host()?, &ids, unacknowledged).await.map(done)
            }
            Call::Close => queues.delete_exclusive(self.host()?).await.map(done),
        }
    }

    async fn open(&self, name: &str) -> Result<()> {
        let host = self.hosts.open(name).await?;
        self.open.get_or_init(|| (Arc::clone(&host), host.interruptions.subscribe()));
        self.opened.notify_one();
        Ok(())
    }

    pub(crate) async fn publish(&self, batch: Vec<Arc<Publish>>) -> Vec<Published> {
        match self.host() {
            Ok(host) => publishing::publish(host, &batch).await,
            Err(exception) => vec![Published::Invalid(exception); batch.len()],
        }
    }

    pub(crate) fn settle(&self, settlements: Vec<(Unsettled, Settlement)>) {
        self.consumers.settle(settlements);
    }

    /// Waits for deliveries, and takes them up to the one that reaches so many bytes.
    pub(crate) async fn arrivals(&self, bytes: usize) -> Vec<Arrival> {
        poll_fn(|cx| self.consumers.poll_arrivals(cx, bytes)).await
    }

    /// Waits for a reason to close the connection.
    pub(crate) async fn interruption(&self) -> Exception {
        self.opened.notified().await;
        if let Some(mut interruptions) = self.open.get().map(|(_, it)| it.clone())
            && interruptions.changed().await.is_ok()
            && let Some(cause) = interruptions.borrow().clone()
        {
            return cause;
        }
        pending().await
    }
}
