//! `Transport` for an exchange in Redis.

use std::{fmt, sync::Arc};

use dotroute_core::{
    Error, ErrorKind, QueueSpec, Result,
    transport::{
        Answer, Batch, Command, Consumer, ConsumerSpec, Declaration, Query, Reconnection, Routing,
        Settings, Transport, async_trait,
    },
};
use tokio::sync::Mutex;

use crate::{
    catalog::Catalog, consumer::RedisConsumer, link::Link, operating, publishing::Publisher,
    script, session::Session, spec, topic_report::TopicReporter, url,
};

/// One client of an exchange in Redis or Valkey. Its subscriptions share its connections.
pub struct RedisTransport {
    settings: Settings,
    link: parking_lot::Mutex<Arc<Link>>,
    /// `None` once closed.
    session: Mutex<Option<Session>>,
    publisher: Mutex<Publisher>,
    topics: Arc<TopicReporter>,
}

impl RedisTransport {
    /// Connects to the exchange that `url` names.
    ///
    /// | URL | its own options |
    /// | --- | --- |
    /// | `redis://[USER:PASSWORD@]HOST[:PORT][/DB]` | |
    /// | `redis+unix:///PATH` | `user`, `pass`, `db` |
    /// | `redis+sentinel://[USER:PASSWORD@]HOST:PORT,HOST:PORT/MASTER_NAME[/DB]` | `sentinel_user`, `sentinel_pass` |
    /// | `redis+cluster://[USER:PASSWORD@]HOST:PORT,HOST:PORT` | |
    /// | `rediss://`, `rediss+sentinel://`, `rediss+cluster://`: the same over TLS | `ca`, `cert`, `key`: PEM files |
    ///
    /// All take the options of [`Settings`], and `replicas`: how many replicas must hold a publish
    /// before it is confirmed.
    ///
    /// This makes one attempt, of at most five seconds, so that a mistake shows at once. A
    /// connection that is lost later is made again by the bus.
    pub async fn connect(url: &str) -> Result<Self> {
        let (endpoint, settings) = url::parse(url)?;
        let (session, link) = Session::begin(endpoint, &settings).await?;
        let topics = Arc::default();
        let link = tend(link, &session, &topics).into();
        let session = Mutex::new(Some(session));
        Ok(Self { settings, link, session, publisher: Mutex::default(), topics })
    }

    fn link(&self) -> Arc<Link> {
        Arc::clone(&self.link.lock())
    }
}

/// Starts the task that sends heartbeats and reports until the link is lost.
fn tend(link: Link, session: &Session, topics: &Arc<TopicReporter>) -> Arc<Link> {
    let link = Arc::new(link);
    let (tended, topics) = (Arc::clone(&link), Arc::clone(topics));
    let heartbeats = session.keep_alive(Arc::clone(&link));
    tokio::spawn(async move {
        let cause = tokio::select! {
            cause = tended.signals.lost() => cause,
            cause = heartbeats => cause,
            cause = topics.keep_reporting(&tended) => cause,
        };
        tended.signals.lose(Error::new(ErrorKind::Disconnected, cause.to_string()));
    });
    link
}

fn closed() -> Error {
    Error::new(ErrorKind::Closed, "this transport was closed; connect again")
}

#[async_trait]
impl Transport for RedisTransport {
    fn settings(&self) -> &Settings {
        &self.settings
    }

    async fn declare(&self, declaration: &Declaration) -> Result<QueueSpec> {
        spec::declare(&self.link(), declaration).await
    }

    async fn publish(&self, batch: &Batch) -> Result<Vec<Routing>> {
        let link = self.link();
        let routings = self.publisher.lock().await.publish(&link, batch).await?;
        self.topics.count(batch, &routings);
        link.await_replicas().await.map(|()| routings)
    }

    async fn consume(&self, spec: &ConsumerSpec) -> Result<Box<dyn Consumer>> {
        Ok(Box::new(RedisConsumer::attach(self.link(), spec).await?))
    }

    async fn inspect(&self, query: &Query) -> Result<Answer> {
        let link = &self.link();
        Ok(match query {
            Query::Stats => {
                self.topics.report(link).await?;
                Answer::Stats(operating::stats(link).await?)
            }
            Query::Route(topic) => {
                let catalog = &mut self.publisher.lock().await.catalog;
                catalog.refresh(link).await?;
                Answer::Route(catalog.router.explain(topic))
            }
            Query::Depth(queues) => Answer::Depth(operating::depth(link, queues).await?),
            Query::Peek { queue, after, limit } => {
                Answer::Peek(operating::peek(link, queue, *after, *limit).await?)
            }
            Query::DeadLetters { queue, after, limit } => {
                Answer::DeadLetters(operating::dead_letters(link, queue, *after, *limit).await?)
            }
            _ => return Err(unknown(query)),
        })
    }

    async fn manage(&self, command: &Command) -> Result<u64> {
        let link = &self.link();
        match command {
            Command::Unbind { queue, pattern } => {
                spec::unbind(link, queue, pattern).await.map(u64::from)
            }
            Command::Purge(queue) => link.call(&script::PURGE).queue(queue).run().await,
            Command::Delete(queue) => link.call(&script::DELETE).queue(queue).run().await,
            Command::Redrive { queue, ids } => {
                operating::clear_dead(link, queue, "redrive", ids.as_deref()).await
            }
            Command::PurgeDead { queue, ids } => {
                operating::clear_dead(link, queue, "purge", ids.as_deref()).await
            }
            _ => Err(unknown(command)),
        }
    }

    async fn disconnected(&self) -> Error {
        self.link().signals.lost().await
    }

    async fn reconnect(&self) -> Result<Reconnection> {
        let mut session = self.session.lock().await;
        let session = session.as_mut().ok_or_else(closed)?;
        let old = self.link();
        old.signals.lose(Error::new(ErrorKind::Disconnected, "the connection is being replaced"));
        let mut publisher = self.publisher.lock().await;
        let (link, found) = session.reconnect(&old).await?;
        if found != Reconnection::Resumed {
            // Redis may have gone back in time, and its revisions would then repeat.
            publisher.catalog = Catalog::default();
        }
        *self.link.lock() = tend(link, session, &self.topics);
        Ok(found)
    }

    async fn close(&self) -> Result<()> {
        let link = self.link();
        let Some(session) = self.session.lock().await.take() else {
            return Ok(());
        };
        let reported = self.topics.report(&link).await;
        link.signals.lose(closed());
        session.close(&link).await.and(reported)
    }
}

fn unknown(request: &impl fmt::Debug) -> Error {
    let message = format!("the Redis transport does not know {request:?}; upgrade dotroute-redis");
    Error::new(ErrorKind::Unsupported, message)
}

impl Drop for RedisTransport {
    fn drop(&mut self) {
        self.link().signals.lose(closed());
    }
}

impl fmt::Debug for RedisTransport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RedisTransport").field("settings", &self.settings).finish_non_exhaustive()
    }
}
