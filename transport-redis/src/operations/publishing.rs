//! Routes a batch here, and has Redis store it.

use std::sync::atomic::{AtomicU64, Ordering};

use dotroute_core::{
    Error, ErrorKind, Overflow, QueueName, Result,
    transport::{Batch, FullQueue, Routing},
};
use serde::Deserialize;
use tokio::sync::{Mutex, MutexGuard};

use super::{
    catalog::{Catalog, Changes},
    plan::{Plan, Progress, Routed},
    topic_report::TopicReporter,
};
use crate::{connection::Connection, format::unreadable, lua};

/// What `publish.lua` answers.
#[derive(Deserialize)]
#[serde(tag = "state", rename_all = "snake_case")]
enum Reply {
    /// Now or by an earlier attempt. The account is there if it may differ from the plan's.
    Stored {
        account: Option<Vec<Routed>>,
        exceptions: Vec<Exception>,
        #[serde(default)]
        incomplete: bool,
    },
    /// The queues up to `through`, if any, have the first `count` messages.
    More { through: Option<QueueName>, count: usize },
    /// The batch that it follows was not stored whole.
    Skipped,
    /// Too many bindings have changed since the plan was made.
    Stale,
    /// It would take the server far past its memory limit.
    Full,
}

/// A queue that was full for some messages, or else skipped them as duplicates. They are given as ranges
/// of their numbers.
#[derive(Deserialize)]
struct Exception {
    queue: QueueName,
    overflow: Option<Overflow>,
    messages: Vec<(usize, usize)>,
}

#[derive(Default)]
pub(crate) struct Publisher {
    pub(crate) catalog: Mutex<Catalog>,
    /// Keeps batches in order, since it is fair. One that takes several calls holds it to the end.
    turn: Mutex<()>,
    /// The highest sequence sent. Redis may have stored any up to it, though no answer came.
    sent: AtomicU64,
}

impl Publisher {
    pub(crate) fn new(is_shard: bool) -> Self {
        Self { catalog: Mutex::new(Catalog { is_shard, ..Catalog::default() }), ..Self::default() }
    }

    pub(crate) async fn publish(
        &self,
        connection: &Connection,
        batch: &Batch,
        topics: Option<&TopicReporter>,
    ) -> Result<Vec<Routing>> {
        let is_repeat = self.sent.fetch_max(batch.sequence, Ordering::Relaxed) >= batch.sequence;
        let (mut turn, mut progress) = (Some(self.turn.lock().await), Progress::default());
        let stored = self.store(connection, batch, &mut turn, &mut progress).await;
        // A script that fails half-way keeps what it wrote.
        let is_in_doubt = |error: &Error| {
            is_repeat || progress.after.is_some() || error.kind() == ErrorKind::Backend
        };
        let routings = stored
            .map_err(|error| if is_in_doubt(&error) { error.perhaps_stored() } else { error })?;
        if !routings.is_empty() {
            topics.inspect(|topics| topics.count(batch, &routings));
            connection.await_replicas().await?;
        }
        Ok(routings)
    }

    async fn store(
        &self,
        connection: &Connection,
        batch: &Batch,
        turn: &mut Option<MutexGuard<'_, ()>>,
        progress: &mut Progress,
    ) -> Result<Vec<Routing>> {
        let mut continued: Option<Plan> = None;
        loop {
            let taken = connection.taken_bytes();
            let mut plan = {
                let catalog = &mut *self.catalog.lock().await;
                let next = continued.take().and_then(|plan| plan.go_on(catalog, progress));
                next.unwrap_or_else(|| Plan::new(catalog, batch, progress, taken / 4 * 3))
            };
            let call = connection.call(&lua::PUBLISH).for_replicas().arg(batch.sequence);
            let call = call.args(|command| plan.write(batch, command));
            let (is_long, can_shrink) =
                (call.bytes() > taken, plan.count > 1 && progress.after.is_none());
            if is_long && can_shrink {
                progress.most = Some(plan.count / 2);
                continue;
            }
            if !is_long && plan.through.is_none() && !connection.waits_for_replicas() {
                *turn = None;
            }
            let (reply, news): (String, Option<(u64, Changes)>) = call.run().await?;
            if let Some((latest, changes)) = news {
                self.catalog.lock().await.catch_up(plan.revision, latest, changes)?;
            }
            let unreadable = || unreadable("a publish's answer");
            match serde_json::from_str(&reply).map_err(|_| unreadable())? {
                Reply::Stored { account, exceptions, incomplete } => {
                    let account = account.unwrap_or(plan.account);
                    return routings(batch, &account, exceptions, incomplete)
                        .ok_or_else(unreadable);
                }
                Reply::More { through, count } => {
                    (progress.after, progress.most, continued) = (through, Some(count), Some(plan));
                }
                Reply::Skipped => return Ok(Vec::new()),
                Reply::Stale => {
                    self.catalog.lock().await.refresh(connection).await?;
                    progress.just_read = true;
                }
                Reply::Full if can_shrink => progress.most = Some(plan.count / 2),
                Reply::Full => {
                    let message = format!(
                        "the copies of this message would take Redis at {} far past its maxmemory; \
                         let consumers catch up, or raise it",
                        connection.endpoint
                    );
                    return Err(Error::new(ErrorKind::BackendFull, message));
                }
            }
        }
    }
}

fn routings(
    batch: &Batch,
    account: &[Routed],
    exceptions: Vec<Exception>,
    incomplete: bool,
) -> Option<Vec<Routing>> {
    let unhindered = |&(count, matched, catchers): &Routed| {
        let mut routing = Routing::default();
        (routing.matched, routing.catchers, routing.incomplete) = (matched, catchers, incomplete);
        std::iter::repeat_n(routing, count)
    };
    let mut routings = Vec::with_capacity(batch.messages.len());
    routings.extend(account.iter().flat_map(unhindered).take(batch.messages.len()));
    for Exception { queue, overflow, messages } in exceptions {
        for (first, last) in messages {
            for routing in routings.get_mut(first.checked_sub(1)?..last)? {
                routing.full.extend(overflow.map(|it| FullQueue::new(queue.clone(), it)));
                routing.duplicates += u32::from(overflow.is_none());
            }
        }
    }
    Some(routings)
}
