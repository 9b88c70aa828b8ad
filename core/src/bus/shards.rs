//! A bus's connections, one for each shard, and the calls that need more than one of them.

use std::{sync::Arc, time::Duration};

use futures::future::{join_all, select_all, try_join_all};
use tokio::{
    sync::SetOnce,
    time::{Instant, sleep_until, timeout},
};

use super::{connection::SharedConnection, events::EventSender};
use crate::{
    Error, ErrorKind, QueueName, Result, Stats,
    connection::Status,
    transport::{
        Answer, Command, Query, Transport,
        shards::{ShardedExchange, shard_of},
    },
};

/// How long stats wait for a shard that is down. A slot's move takes less.
const WAIT_FOR_SHARD: Duration = Duration::from_millis(500);
/// How long they wait for one that hangs, beyond twice the time that the quickest took.
const WAIT_FOR_ANSWER: Duration = Duration::from_secs(2);

pub(super) struct Connections {
    all: Vec<Arc<SharedConnection>>,
    pub(super) events: Arc<EventSender>,
    /// `None` for one shard.
    pub(super) exchange: Option<Arc<dyn ShardedExchange>>,
}

impl Connections {
    pub(super) fn new(mut first: Box<dyn Transport>) -> Self {
        let (others, exchange) = first.take_shards().map(|it| (it.others, it.exchange)).unzip();
        let events = Arc::new(EventSender::new());
        let transports = [first].into_iter().chain(others.into_iter().flatten());
        let connect = |(shard, it)| Arc::new(SharedConnection::new(it, shard, Arc::clone(&events)));
        Self { all: transports.enumerate().map(connect).collect(), events, exchange }
    }

    pub(super) fn all(&self) -> &[Arc<SharedConnection>] {
        &self.all
    }

    /// That of shard 0, which also keeps what belongs to no queue.
    pub(super) fn first(&self) -> &Arc<SharedConnection> {
        &self.all[0]
    }

    pub(super) fn of(&self, queue: &QueueName) -> &Arc<SharedConnection> {
        &self.all[shard_of(queue, self.all.len())]
    }

    /// One that is up, if any is.
    pub(super) fn any(&self) -> &Arc<SharedConnection> {
        self.all.iter().find(|it| it.status().connected().is_some()).unwrap_or(self.first())
    }

    /// A new name for a private queue, on a shard that is up if any is.
    pub(super) fn reachable_private_name(&self) -> QueueName {
        let is_up = Vec::from_iter(self.all.iter().map(|it| it.status().connected().is_some()));
        loop {
            let name = QueueName::new_private();
            if is_up[shard_of(&name, is_up.len())] || !is_up.contains(&true) {
                return name;
            }
        }
    }

    /// Those that these queues need, or else any one.
    pub(super) fn needed_by<'a>(
        &self,
        queues: impl IntoIterator<Item = &'a QueueName>,
    ) -> Vec<(&Arc<SharedConnection>, Vec<QueueName>)> {
        let mut needed = Vec::from_iter(self.all.iter().map(|it| (it, Vec::new())));
        for queue in queues {
            needed[shard_of(queue, self.all.len())].1.push(queue.clone());
        }
        needed.retain(|(_, queues)| !queues.is_empty());
        if needed.is_empty() { vec![(self.any(), Vec::new())] } else { needed }
    }

    /// Resolves once one that these queues need has been down for the bus's timeout.
    pub(super) async fn away(&self, queues: &[QueueName], what: &str) -> Error {
        let needed = self.needed_by(queues);
        select_all(needed.iter().map(|(connection, _)| Box::pin(connection.away(what)))).await.0
    }

    pub(super) fn close(&self, cause: &Error) {
        for connection in &self.all {
            connection.update(|machine| machine.close(cause.clone()));
        }
    }

    /// Has every shard carry out a command, even if another fails, and adds up the counts.
    pub(super) async fn manage_all(&self, command: &Command) -> Result<u64> {
        join_all(self.all.iter().map(|it| it.manage(command))).await.into_iter().sum()
    }

    /// The same for those that are up, or else for shard 0.
    #[cfg(any(feature = "cron", feature = "conformance"))]
    pub(super) async fn manage_where_up(&self, command: &Command) -> Result<u64> {
        let (mut up, down): (Vec<_>, Vec<_>) =
            self.all.iter().partition(|it| it.status().connected().is_some());
        if up.is_empty() {
            up.push(self.first());
        }
        if up.len() < self.all.len() {
            tracing::warn!(?command, shards = down.len(), "shards that are down miss a command");
        }
        join_all(up.iter().map(|it| it.manage(command))).await.into_iter().sum()
    }

    /// Whether there was an instant during this call at which all these queues were empty.
    pub(super) async fn were_empty(&self, queues: &[QueueName]) -> Result<bool> {
        let needed = self.needed_by(queues);
        let is_empty = async || {
            let depths = needed.iter().map(async |(connection, queues)| {
                match connection.inspect(&Query::Depth(queues.clone())).await? {
                    Answer::Depth(depth) => Ok(depth),
                    _ => Err(Error::wrong_answer()),
                }
            });
            Ok(try_join_all(depths).await?.into_iter().all(|depth| depth == 0))
        };
        if needed.len() == 1 {
            return is_empty().await;
        }
        // Shards are read one by one, so a message could always be where nobody looks, but not uncounted.
        if !is_empty().await? {
            return Ok(false);
        }
        let before = self.arrivals(queues).await?;
        Ok(is_empty().await? && self.arrivals(queues).await? == before)
    }

    async fn arrivals(&self, queues: &[QueueName]) -> Result<Vec<u64>> {
        let read = async |queue: &QueueName| match self
            .of(queue)
            .inspect(&Query::Queue(queue.clone()))
            .await
        {
            Ok(Answer::Queue(it)) => Ok(it.counters.enqueued + it.counters.redriven),
            Ok(_) => Err(Error::wrong_answer()),
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(0),
            Err(error) => Err(error),
        };
        try_join_all(queues.iter().map(read)).await
    }

    /// Of the shards that are up. It fails only if none is.
    pub(super) async fn stats(&self) -> Result<Stats> {
        let Some(exchange) = &self.exchange else { return self.first().stats().await };
        let (began, deadline) = (Instant::now(), SetOnce::new());
        let read = async |connection: &Arc<SharedConnection>| {
            let stats = tokio::select! {
                biased;
                stats = connection.stats() => stats?,
                cause = down(connection) => Err(cause)?,
                () = async { sleep_until(*deadline.wait().await).await } => {
                    Err(Error::new(ErrorKind::Timeout, "it gives no answer, though other shards do"))?
                }
            };
            deadline.set(Instant::now() + began.elapsed() + WAIT_FOR_ANSWER).unwrap_or_default();
            Ok::<_, Error>(stats)
        };
        let read_all = async {
            loop {
                let readings = join_all(self.all.iter().map(read)).await;
                match &readings[0] {
                    _ if readings.iter().any(Result::is_ok) => break Ok(readings),
                    Err(cause) if cause.kind() != ErrorKind::Disconnected => {
                        break Err(cause.clone());
                    }
                    _ => {}
                }
            }
        };
        let readings = self.first().in_time("the query", read_all).await?;
        let located = readings.into_iter().enumerate().map(|(n, it)| (exchange.locate(n), it));
        Ok(Stats::of_shards(located))
    }
}

/// Resolves, with the cause, once the connection has been down for a while.
async fn down(connection: &SharedConnection) -> Error {
    loop {
        connection.wait_for(|status| matches!(status, Status::Down(_))).await;
        if timeout(WAIT_FOR_SHARD, connection.up()).await.is_err()
            && let Status::Down(cause) = connection.status()
        {
            return Error::new(ErrorKind::Disconnected, cause.to_string());
        }
    }
}
