//! `Transport` for an exchange in Redis.

use std::{fmt, sync::Arc, time::Instant};

use dotroute_core::{
    Error, ErrorKind, QueueSpec, Result,
    transport::{
        Answer, Batch, Capabilities, Command, Consumer, ConsumerSpec, Declaration, DeleteIf, Query,
        Reconnection, Routing, Settings, Transport, async_trait, consumer_not_found,
    },
};
use tokio::sync::Mutex;

use crate::{
    connection::{
        Connection,
        session::{self, Session},
        url,
    },
    lua,
    operations::{
        admin, catalog::Catalog, consumer::RedisConsumer, declaring, publishing::Publisher,
        topic_report::TopicReporter,
    },
};

/// One client of an exchange in Redis or Valkey. Its subscriptions share its connections.
pub struct RedisTransport {
    settings: Settings,
    connection: parking_lot::Mutex<Arc<Connection>>,
    /// `None` once closed.
    session: Mutex<Option<Session>>,
    publisher: Publisher,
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
        let (session, connection) = Session::begin(endpoint, &settings).await?;
        let topics = Arc::default();
        let connection = start_tasks(connection, &session, &topics)?.into();
        let session = Mutex::new(Some(session));
        Ok(Self { settings, connection, session, publisher: Publisher::default(), topics })
    }

    fn connection(&self) -> Arc<Connection> {
        Arc::clone(&self.connection.lock())
    }
}

/// Starts the tasks that send heartbeats, pings and reports until the connection is lost.
fn start_tasks(
    connection: Connection,
    session: &Session,
    topics: &Arc<TopicReporter>,
) -> Result<Arc<Connection>> {
    let connection = Arc::new(connection);
    session.start_heartbeats(Arc::clone(&connection))?;
    let (watched, topics) = (LostOnDrop(Arc::clone(&connection)), Arc::clone(topics));
    let pings = session.watch(Arc::clone(&connection));
    tokio::spawn(async move {
        let LostOnDrop(connection) = &watched;
        let cause = tokio::select! {
            cause = connection.signals.lost() => cause,
            cause = pings => cause,
            cause = topics.keep_reporting(connection) => cause,
        };
        connection.signals.mark_lost(Error::new(ErrorKind::Disconnected, cause.to_string()));
    });
    Ok(connection)
}

/// Heartbeats must not outlive the runtime that the rest of their connection is on.
struct LostOnDrop(Arc<Connection>);

impl Drop for LostOnDrop {
    fn drop(&mut self) {
        let cause = "the runtime in which the connection to Redis was made has ended";
        self.0.signals.mark_lost(Error::new(ErrorKind::Disconnected, cause));
    }
}

fn closed() -> Error {
    Error::new(ErrorKind::Closed, "this transport was closed; connect again")
}

#[async_trait]
impl Transport for RedisTransport {
    fn settings(&self) -> &Settings {
        &self.settings
    }

    fn capabilities(&self) -> Capabilities {
        Capabilities::all()
    }

    async fn declare(&self, declaration: &Declaration) -> Result<QueueSpec> {
        declaring::declare(&self.connection(), declaration).await
    }

    async fn publish(&self, batch: &Batch) -> Result<Vec<Routing>> {
        self.publisher.publish(&self.connection(), batch, &self.topics).await
    }

    fn is_remote(&self) -> bool {
        true
    }

    fn last_upload(&self) -> Option<Instant> {
        self.connection().last_upload()
    }

    async fn consume(&self, spec: &ConsumerSpec) -> Result<Box<dyn Consumer>> {
        Ok(Box::new(RedisConsumer::attach(self.connection(), spec).await?))
    }

    async fn inspect(&self, query: &Query) -> Result<Answer> {
        let connection = &self.connection();
        if !matches!(
            query,
            Query::Route(_) | Query::Depth(_) | Query::Specs(_) | Query::Clock | Query::Records(_)
        ) {
            admin::advance(connection).await?;
        }
        Ok(match query {
            Query::Clock => Answer::Clock(connection.call(&lua::CLOCK).run::<u64>().await?.into()),
            Query::Scheduled { queue, after, limit } => {
                Answer::Scheduled(admin::scheduled(connection, queue, *after, *limit).await?)
            }
            Query::Stats => {
                self.topics.report(connection).await?;
                Answer::Stats(admin::stats(connection).await?)
            }
            Query::Queue(queue) => {
                Answer::Queue(Box::new(admin::queue_stats(connection, queue).await?))
            }
            Query::Records(key) => {
                Answer::Records(connection.call(&lua::RECORDS).arg(key).run().await?)
            }
            Query::Route(topic) => {
                let catalog = &mut self.publisher.catalog.lock().await;
                catalog.refresh(connection).await?;
                Answer::Route(catalog.router.explain(topic))
            }
            Query::Depth(queues) => Answer::Depth(admin::depth(connection, queues).await?),
            Query::Specs(queues) => Answer::Specs(declaring::specs(connection, queues).await?),
            Query::Peek { queue, after, limit } => {
                Answer::Peek(admin::peek(connection, queue, *after, *limit).await?)
            }
            Query::DeadLetters { queue, after, limit } => {
                Answer::DeadLetters(admin::dead_letters(connection, queue, *after, *limit).await?)
            }
            _ => return Err(unknown(query)),
        })
    }

    async fn manage(&self, command: &Command) -> Result<u64> {
        let connection = &self.connection();
        match command {
            Command::Unbind { queue, pattern } => {
                declaring::unbind(connection, queue, pattern).await.map(u64::from)
            }
            Command::Pause { queue, paused } => {
                declaring::pause(connection, queue, *paused).await.map(u64::from)
            }
            Command::Evict { queue, consumer } => {
                let held: Option<u64> =
                    connection.call(&lua::EVICT).queue(queue).arg(consumer).run().await?;
                held.ok_or_else(|| consumer_not_found(queue, consumer))
            }
            Command::Purge(queue) => connection.call(&lua::PURGE).queue(queue).run().await,
            Command::Delete(queue) => connection.call(&lua::DELETE).queue(queue).run().await,
            Command::DeleteIf { queue, condition } => {
                let call = connection.call(&lua::DELETE).queue(queue);
                call.arg(*condition != DeleteIf::Empty)
                    .arg(*condition != DeleteIf::Unused)
                    .run()
                    .await
            }
            Command::SwapRecord { key, expected, next } => {
                let values = serde_json::json!({ "expected": expected, "next": next });
                connection.call(&lua::SWAP_RECORD).arg(key).json(&values).run().await
            }
            Command::Redrive { queue, ids } => {
                admin::clear_dead(connection, queue, "redrive", ids.as_deref()).await
            }
            Command::PurgeDead { queue, ids } => {
                admin::clear_dead(connection, queue, "purge", ids.as_deref()).await
            }
            Command::Restoring(on) => connection.call(&lua::RESTORING).arg(on).run().await,
            Command::Cancel(name) => admin::cancel(connection, name, None).await,
            Command::CancelOthers { series, keep } => {
                admin::cancel(connection, series, Some(keep)).await
            }
            _ => Err(unknown(command)),
        }
    }

    async fn queues_changed(&self) {
        self.connection().signals.revised.notified().await;
    }

    async fn disconnected(&self) -> Error {
        self.connection().signals.lost().await
    }

    async fn reconnect(&self) -> Result<Reconnection> {
        let mut session = self.session.lock().await;
        let session = session.as_mut().ok_or_else(closed)?;
        let old = self.connection();
        old.signals
            .mark_lost(Error::new(ErrorKind::Disconnected, "the connection is being replaced"));
        let mut catalog = self.publisher.catalog.lock().await;
        let (connection, found) = session.reconnect(&old).await?;
        // Redis may have gone back in time, even if no write of ours shows it. Revisions then repeat.
        *catalog = Catalog::default();
        *self.connection.lock() = start_tasks(connection, session, &self.topics)?;
        Ok(found)
    }

    async fn close(&self) -> Result<()> {
        let connection = self.connection();
        let Some(session) = self.session.lock().await.take() else {
            return Ok(());
        };
        let reported = self.topics.report(&connection).await;
        connection.signals.mark_lost(closed());
        session.close(&connection).await.and(reported)
    }

    fn abandon(&self) {
        let connection = self.connection();
        connection.signals.mark_lost(closed());
        if let Err(cause) = session::abandon(connection) {
            tracing::warn!(%cause, "cannot end the session; it will lapse");
        }
    }
}

fn unknown(request: &impl fmt::Debug) -> Error {
    let message = format!("the Redis transport does not know {request:?}; upgrade dotroute-redis");
    Error::new(ErrorKind::Unsupported, message)
}

impl Drop for RedisTransport {
    fn drop(&mut self) {
        self.connection().signals.mark_lost(closed());
    }
}

impl fmt::Debug for RedisTransport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RedisTransport").field("settings", &self.settings).finish_non_exhaustive()
    }
}
