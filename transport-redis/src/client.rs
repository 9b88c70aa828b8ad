//! `Transport` for an exchange in Redis.

use std::{fmt, sync::Arc, time::Instant};

use dotroute_core::{
    Error, ErrorKind, QueueSpec, Result, internal,
    transport::{
        Answer, Batch, Capabilities, Command, Consumer, ConsumerSpec, Declaration, Query,
        Reconnection, Routing, Settings, Transport, async_trait, consumer_not_found,
    },
};
use futures::future::join_all;
use tokio::sync::Mutex;

use crate::{
    connection::{
        Connection, LatestConnection,
        endpoint::{Endpoint, Topology},
        node::best_error,
        session::{self, LONGEST_ATTEMPT, Session},
        timeout::within,
        url,
    },
    declaring::{self, Home},
    format::layout::Layout,
    lua,
    operations::{
        admin, consumer::RedisConsumer, publishing::Publisher, topic_report::TopicReporter,
    },
    shards::{
        Shards,
        layout::{self, Found},
    },
};

/// One client of an exchange in Redis or Valkey. Its subscriptions share its connections.
///
/// For an exchange with several shards, give it to a bus as it is: a wrapper would hide all but the first.
pub struct RedisTransport {
    settings: Settings,
    latest: Arc<LatestConnection>,
    /// `None` once closed.
    session: Mutex<Option<Session>>,
    publisher: Publisher,
    topics: Arc<TopicReporter>,
    /// If there are several: all shards, and the number of this one.
    shards: Option<(Arc<Shards>, usize)>,
    /// Those from 1 on, until a bus takes them.
    others: Vec<Self>,
}

impl RedisTransport {
    /// Connects to the exchange that `url` names.
    ///
    /// | URL | its own options |
    /// | --- | --- |
    /// | `redis://[USER:PASSWORD@]HOST[:PORT][/DB]` | |
    /// | `redis+unix:///PATH` | `user`, `pass`, `db` |
    /// | `redis+sentinel://[USER:PASSWORD@]HOST:PORT,HOST:PORT/MASTER_NAME[/DB]` | `sentinel_user`, `sentinel_pass` |
    /// | `redis+cluster://[USER:PASSWORD@]HOST:PORT,HOST:PORT` | `shards` |
    /// | `rediss://`, `rediss+sentinel://`, `rediss+cluster://`: the same over TLS | `ca`, `cert`, `key`: PEM files |
    ///
    /// All take the options of [`Settings`], and `replicas`: how many replicas must hold a publish
    /// before it is confirmed.
    ///
    /// This makes one attempt, of at most five seconds (on a cluster, for each of up to three steps), so that a mistake shows at once. A
    /// connection that is lost later is made again by the bus.
    pub async fn connect(url: &str) -> Result<Self> {
        let (mut endpoint, settings) = url::parse(url)?;
        match Self::connect_to(&mut endpoint, &settings).await {
            // Another client may just have made the exchange, with other shards.
            Err(refusal) if refusal.kind() == ErrorKind::InvalidInput => {
                Self::connect_to(&mut endpoint, &settings).await
            }
            connected => connected,
        }
    }

    /// Of several shards, one that is up is enough.
    async fn connect_to(endpoint: &mut Endpoint, settings: &Settings) -> Result<Self> {
        let Found { layout, slots, is_new } = match &mut endpoint.topology {
            Topology::Cluster(cluster) => {
                let finding = layout::find(cluster, settings.exchange(), endpoint.shards);
                within(LONGEST_ATTEMPT, &endpoint.name, finding).await?
            }
            _ => Found { layout: Layout::single(), slots: Vec::new(), is_new: false },
        };
        let to_shard = |shard| Self::to_shard(endpoint, settings, &layout, shard);
        // Shard 0 decides between clients that make it at the same time.
        let mut all = join_all((0..usize::from(is_new)).map(to_shard)).await;
        all.iter().try_for_each(|first| first.latest.get().map(drop))?;
        all.extend(join_all((all.len()..layout.0.len()).map(to_shard)).await);
        let failures = Vec::from_iter(all.iter().filter_map(|it| it.latest.get().err()));
        if failures.len() == all.len()
            || failures.iter().any(|it| it.kind() != ErrorKind::Disconnected)
        {
            all.iter().for_each(Self::abandon);
            return Err(if all.len() == 1 { failures[0].clone() } else { best_error(failures) });
        }
        if all.len() > 1 {
            let (connections, topics) =
                (all.iter().map(|it| Arc::clone(&it.latest)), Arc::clone(&all[0].topics));
            let shards =
                Arc::new(Shards::new(connections.collect(), slots, settings.timeout(), topics));
            for (number, shard) in all.iter_mut().enumerate() {
                shard.shards = Some((Arc::clone(&shards), number));
            }
            shards.agree().await?;
            tokio::spawn(shards.keep_agreeing());
        }
        let mut first = all.remove(0);
        first.others = all;
        Ok(first)
    }

    async fn to_shard(
        endpoint: &Endpoint,
        settings: &Settings,
        layout: &Layout,
        shard: usize,
    ) -> Self {
        let (mut session, topics) =
            (Session::new(endpoint.clone(), settings, layout.clone(), shard), Arc::default());
        let connected = session.reconnect(None).await;
        let connection =
            connected.and_then(|(connection, _)| start_tasks(connection, &session, &topics));
        Self {
            settings: settings.clone(),
            latest: Arc::new(LatestConnection::new(connection)),
            session: Mutex::new(Some(session)),
            publisher: Publisher::new(layout.0.len() > 1),
            topics,
            shards: None,
            others: Vec::new(),
        }
    }

    fn connection(&self) -> Result<Arc<Connection>> {
        if !self.others.is_empty() {
            let message = "an exchange with several shards needs a bus; pass this transport to `Bus::new` itself, \
                           and not inside another";
            return Err(Error::new(ErrorKind::Unsupported, message));
        }
        self.latest.get()
    }

    fn home(&self) -> Result<Home<'_>> {
        let shards = self.shards.as_ref().map(|(shards, number)| (&**shards, *number));
        Ok(Home { connection: self.connection()?, shards })
    }

    /// Gives up the connection for good, and returns it.
    fn end(&self) -> Option<Arc<Connection>> {
        self.shards.as_ref().inspect(|(shards, _)| shards.close());
        self.latest.end(closed())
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
        declaring::declare(&self.home()?, declaration).await
    }

    async fn publish(&self, batch: &Batch) -> Result<Vec<Routing>> {
        let topics = Some(&*self.topics).filter(|_| self.shards.is_none());
        self.publisher.publish(&*self.connection()?, batch, topics).await
    }

    fn is_remote(&self) -> bool {
        true
    }

    fn take_shards(&mut self) -> Option<internal::Shards> {
        let (shards, _) = self.shards.as_ref().filter(|_| !self.others.is_empty())?;
        let others = self.others.drain(..).map(|other| Box::new(other) as _).collect();
        Some(internal::Shards { others, exchange: Arc::clone(shards) as _ })
    }

    fn last_upload(&self) -> Option<Instant> {
        self.latest.get().ok()?.last_upload()
    }

    async fn consume(&self, spec: &ConsumerSpec) -> Result<Box<dyn Consumer>> {
        Ok(Box::new(RedisConsumer::attach(self.connection()?, spec).await?))
    }

    async fn inspect(&self, query: &Query) -> Result<Answer> {
        let connection = &self.connection()?;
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
        let home = &self.home()?;
        let connection = &home.connection;
        match command {
            Command::Unbind { queue, pattern } => {
                declaring::unbind(home, queue, pattern).await.map(u64::from)
            }
            Command::Pause { queue, paused } => {
                declaring::pause(home, queue, *paused).await.map(u64::from)
            }
            Command::Evict { queue, consumer } => {
                let held: Option<u64> =
                    connection.call(&lua::EVICT).queue(queue).arg(consumer).run().await?;
                held.ok_or_else(|| consumer_not_found(queue, consumer))
            }
            Command::Purge(queue) => connection.call(&lua::PURGE).queue(queue).run().await,
            Command::Delete(queue) => declaring::delete(home, queue, None).await,
            Command::DeleteIf { queue, condition } => {
                declaring::delete(home, queue, Some(*condition)).await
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
        match self.latest.get() {
            Ok(connection) => connection.signals.revised.notified().await,
            Err(_) => std::future::pending().await,
        }
    }

    async fn disconnected(&self) -> Error {
        match self.latest.get() {
            Ok(connection) => connection.signals.lost().await,
            Err(cause) => cause,
        }
    }

    async fn reconnect(&self) -> Result<Reconnection> {
        let mut session = self.session.lock().await;
        let session = session.as_mut().ok_or_else(closed)?;
        let old = self
            .latest
            .end(Error::new(ErrorKind::Disconnected, "the connection is being replaced"));
        let mut catalog = self.publisher.catalog.lock().await;
        let (connection, found) = session.reconnect(old.as_deref()).await?;
        // Redis may have gone back in time, even if no write of ours shows it. Revisions then repeat.
        catalog.clear();
        let connection = start_tasks(connection, session, &self.topics)?;
        if let Some((shards, _)) = &self.shards {
            shards.note_reconnection(found == Reconnection::StateLost);
        }
        self.latest.replace(connection);
        Ok(found)
    }

    async fn close(&self) -> Result<()> {
        let others = join_all(self.others.iter().map(|other| other.close())).await;
        let (Some(session), Ok(connection)) = (self.session.lock().await.take(), self.latest.get())
        else {
            self.end();
            return others.into_iter().collect();
        };
        let reported = self.topics.report(&connection).await;
        self.end();
        session.close(&connection).await.and(reported).and(others.into_iter().collect())
    }

    fn abandon(&self) {
        self.others.iter().for_each(Self::abandon);
        if let Some(Err(cause)) = self.end().map(session::abandon) {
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
        self.end();
    }
}

impl fmt::Debug for RedisTransport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RedisTransport").field("settings", &self.settings).finish_non_exhaustive()
    }
}
