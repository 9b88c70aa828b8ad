//! Asks the sentinels who the master is, and keeps asking.

use std::{collections::HashMap, sync::Arc, time::Duration};

use dotroute_core::{Error, ErrorKind, Result};
use futures::{StreamExt, stream::FuturesUnordered};
use redis::aio::{MultiplexedConnection, SendError};
use tokio::{
    sync::Notify,
    time::{sleep, timeout},
};

use super::{
    node::{ANSWER_TIME, Node, best_error, no_listener},
    timeout::within,
};

/// How long the first answer waits for others, which may be newer.
const GRACE: Duration = Duration::from_millis(250);
/// Between two questions to a sentinel that announces nothing.
const POLL: Duration = Duration::from_secs(1);
/// The sentinel that leads a failover announces the first, and the others only the second.
const ANNOUNCEMENTS: [&str; 2] = ["+promoted-slave", "+switch-master"];

#[derive(Clone)]
pub(crate) struct Sentinels {
    sentinels: Vec<Node>,
    master_name: String,
    /// Has the login of the servers that hold data.
    template: Node,
    located: Master,
}

/// One sentinel's opinion.
#[derive(Clone, Default)]
struct Master {
    address: (String, u16),
    /// Rises with each failover, so it tells a sentinel that knows more from one that is behind.
    epoch: u64,
}

impl Sentinels {
    pub(crate) fn new(sentinels: Vec<Node>, master_name: String, template: Node) -> Self {
        Self { sentinels, master_name, template, located: Master::default() }
    }

    pub(crate) async fn locate(&mut self) -> Result<Node> {
        (self.located, _) = self.newest_answer().await?;
        let (host, port) = &self.located.address;
        Ok(self.template.at(host, *port))
    }

    /// Also returns how many sentinels name that master.
    async fn newest_answer(&self) -> Result<(Master, usize)> {
        let ask = |sentinel| self.connect_and_ask(sentinel);
        let mut answers: FuturesUnordered<_> = self.sentinels.iter().map(ask).collect();
        let mut failures = Vec::new();
        let mut masters = loop {
            match answers.next().await {
                Some(Ok(master)) => break vec![master],
                Some(Err(failure)) => failures.push(failure),
                None => return Err(best_error(failures)),
            }
        };
        // One answer is enough, so the others may fail or be late.
        _ = timeout(GRACE, async {
            while let Some(answer) = answers.next().await {
                masters.extend(answer);
            }
        })
        .await;
        let votes = |of: &Master| masters.iter().filter(|it| it.address == of.address).count();
        let newest = masters.iter().max_by_key(|master| (master.epoch, votes(master)));
        Ok(newest.map(|master| (master.clone(), votes(master))).unwrap_or_default())
    }

    async fn connect_and_ask(&self, sentinel: &Node) -> Result<Master> {
        let asking = within(ANSWER_TIME, &sentinel.name, async {
            let mut connection = sentinel.connect(no_listener).await?;
            sentinel.check(&mut connection).await?;
            self.ask(sentinel, &mut connection).await
        });
        asking.await
    }

    async fn ask(&self, sentinel: &Node, connection: &mut MultiplexedConnection) -> Result<Master> {
        let name = &self.master_name;
        // During a failover, the first has the new epoch beside the old address.
        let mut questions = redis::pipe();
        questions.cmd("SENTINEL").arg("MASTER").arg(name);
        questions.cmd("SENTINEL").arg("GET-MASTER-ADDR-BY-NAME").arg(name);
        match questions.query_async::<(HashMap<String, String>, _)>(connection).await {
            Ok((facts, address)) => {
                let epoch = facts.get("config-epoch").and_then(|epoch| epoch.parse().ok());
                Ok(Master { address, epoch: epoch.unwrap_or_default() })
            }
            Err(error) if error.to_string().contains("No such master") => {
                let message = format!(
                    "the sentinel at {} knows no master {name:?}; `SENTINEL MASTERS` lists its names",
                    sentinel.name
                );
                Err(Error::new(ErrorKind::NotFound, message))
            }
            Err(error) => Err(sentinel.explain(&error)),
        }
    }

    /// Resolves as soon as any sentinel names a later master than the one that was located, or
    /// most name another.
    pub(crate) async fn replaced(&self) -> Error {
        let watch = |sentinel| Box::pin(self.watch(sentinel));
        futures::future::select_all(self.sentinels.iter().map(watch)).await.0
    }

    /// A sentinel that is away is no reason to leave a master that works.
    async fn watch(&self, sentinel: &Node) -> Error {
        let mut should_warn = true;
        loop {
            match self.await_successor(sentinel, &mut should_warn).await {
                Ok(Master { address: (host, port), .. }) => {
                    let message = format!(
                        "the sentinel at {} names a new master, {host}:{port}",
                        sentinel.name
                    );
                    return Error::new(ErrorKind::Disconnected, message);
                }
                Err(cause) if std::mem::take(&mut should_warn) => {
                    tracing::warn!(%cause, "a sentinel cannot be watched for failovers");
                }
                Err(_) => {}
            }
            sleep(POLL).await;
        }
    }

    /// Sets `has_answered` each time that it does.
    async fn await_successor(&self, sentinel: &Node, has_answered: &mut bool) -> Result<Master> {
        let announced = Arc::new(Notify::new());
        let notifier = Arc::clone(&announced);
        let wake = move |_| {
            notifier.notify_one();
            Ok::<_, SendError>(())
        };
        let subscribing = within(ANSWER_TIME, &sentinel.name, async {
            let mut connection = sentinel.connect(wake).await?;
            for channel in ANNOUNCEMENTS {
                match redis::cmd("SUBSCRIBE").arg(channel).exec_async(&mut *connection).await {
                    // Polling is enough for a user who may not subscribe.
                    Err(error) if error.code().is_none() => return Err(sentinel.explain(&error)),
                    _ => {}
                }
            }
            Ok(connection)
        });
        let mut connection = subscribing.await?;
        // A sentinel that is told to monitor the master anew counts from 0 again.
        let mut known_epoch = self.located.epoch;
        loop {
            let asking = self.ask(sentinel, &mut connection);
            let master = within(ANSWER_TIME, &sentinel.name, asking).await?;
            *has_answered = true;
            if master.address == self.located.address {
                known_epoch = master.epoch;
            } else if master.epoch > known_epoch {
                return Ok(master);
            } else if let (agreed, votes) = self.newest_answer().await?
                && agreed.address != self.located.address
                && 2 * votes > self.sentinels.len()
            {
                return Ok(agreed);
            }
            _ = timeout(POLL, announced.notified()).await;
        }
    }
}
