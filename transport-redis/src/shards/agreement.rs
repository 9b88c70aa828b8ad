//! Keeps each shard's copies of the bindings in agreement with the shards that they come from.
//!
//! A shard gives each state of its own catalog a *stamp*, and a copy has the stamp that it was made from.
//! Any client can bring a copy up to date, by compare-and-set on that. One that changes a binding does so
//! before it returns, and every client looks once a second for what another has left half done.

use std::{
    collections::BTreeMap,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use dotroute_core::{
    Error, ErrorKind, QueueSpec, Result,
    internal::{Throttle, shard_of},
    limits::{RESTORE_HOLD, TIME_TO_RETURN},
};
use futures::future::join_all;
use serde_json::json;
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::Shards;
use crate::{
    connection::{Connection, timeout::within},
    lua,
    operations::catalog::{Source, Update},
};

const PERIOD: Duration = Duration::from_secs(1);
/// While a shard is down, or is not yet known to have all bindings.
const SHORT_PERIOD: Duration = Duration::from_millis(50);
/// How long a shard has to tell its state, before the others go on without it.
const PATIENCE: Duration = Duration::from_secs(2);
/// The same for a change of its copies, which can queue behind messages.
const LONGEST_COPYING: Duration = Duration::from_secs(20);
/// Copies keep the queues that their shard has lost for this long, so that publishes to those meet that
/// shard and wait while they are restored.
const ORPHANS_KEPT: Duration = TIME_TO_RETURN.saturating_add(RESTORE_HOLD);

/// What a shard has said of itself.
struct State {
    connection: Arc<Connection>,
    /// Of its own catalog.
    stamp: u64,
    /// For each shard: the stamp of its copy, and for how long that has kept queues which are lost, or 0.
    copies: Vec<u64>,
    orphaned_millis: Vec<u64>,
    is_restoring: bool,
    is_restoring_overdue: bool,
}

/// Lets the declarations on one shard share the work of spreading them.
#[derive(Default)]
pub(super) struct Rounds {
    begun: AtomicU64,
    /// The number of the last, and how it went for the first shard that it failed on.
    last: tokio::sync::Mutex<(u64, Option<Error>)>,
}

impl Shards {
    /// Waits until every shard is up, since a change of bindings needs them all.
    pub(crate) async fn await_all(&self) -> Result<()> {
        let all_up = async || {
            let up = |(shard, link): (usize, &Arc<super::Link>)| {
                link.live().map_err(|it| on_shard(shard, &it))
            };
            self.links.iter().enumerate().try_for_each(|it| up(it).map(drop))
        };
        self.keep_trying("the bindings were not changed, since that takes every shard", all_up)
            .await
    }

    /// Takes the bindings of `home` to the other shards. If they `changed`, none may be left out.
    pub(crate) async fn spread(&self, home: usize, changed: bool) -> Result<()> {
        if !changed {
            // It may repeat a declaration that was left half done. Whoever finds the rest up ends that.
            return self.share_round(home).await.or(Ok(()));
        }
        let what =
            "the bindings were changed, but not yet on every shard; do it again once all are up";
        self.keep_trying(what, async || self.share_round(home).await).await
    }

    /// For half of the timeout, so that this gives its cause before the bus gives up.
    async fn keep_trying<F>(&self, what: &str, attempt: impl Fn() -> F) -> Result<()>
    where
        F: Future<Output = Result<()>>,
    {
        let deadline = Instant::now() + self.timeout / 2;
        loop {
            match attempt().await {
                Err(cause) if cause.is_transient() => {
                    if timeout_at(deadline, sleep(SHORT_PERIOD)).await.is_err() {
                        return Err(Error::new(ErrorKind::Unavailable, format!("{what}: {cause}")));
                    }
                }
                result => return result,
            }
        }
    }

    /// Returns after a round that began after this call did.
    async fn share_round(&self, home: usize) -> Result<()> {
        let rounds = &self.rounds[home];
        let wanted = rounds.begun.load(Ordering::SeqCst) + 1;
        let mut last = rounds.last.lock().await;
        if last.0 < wanted {
            let number = rounds.begun.fetch_add(1, Ordering::SeqCst) + 1;
            let results = self.update_copies(&self.read_states().await, home).await;
            let failure = results
                .iter()
                .enumerate()
                .find_map(|(n, it)| Some(on_shard(n, it.as_ref().err()?)));
            *last = (number, failure);
        }
        last.1.clone().map_or(Ok(()), Err)
    }

    /// Runs until the client is closed.
    pub(crate) async fn keep_agreeing(self: Arc<Self>) {
        let mut warnings = Throttle::default();
        let work = async {
            loop {
                let is_in_doubt = |link: &Arc<super::Link>| {
                    link.live().is_ok_and(|it| !it.has_all_bindings.load(Ordering::Relaxed))
                };
                let pause =
                    if self.links.iter().any(is_in_doubt) { 2 * SHORT_PERIOD } else { PERIOD };
                timeout(pause, self.has_reconnected.notified()).await.unwrap_or_default();
                if let Err(cause) = self.agree().await
                    && let Some(skipped) = warnings.admit(std::time::Instant::now())
                {
                    tracing::warn!(%cause, skipped, "cannot bring the shards' bindings into agreement");
                }
            }
        };
        tokio::select! {
            _ = self.closed.wait() => {}
            () = work => {}
        }
    }

    /// Brings all copies up to date, on the shards that are up. Those can then route this client's publishes.
    pub(crate) async fn agree(&self) -> Result<()> {
        // Other clients need time to begin restoring.
        let are_all_back = self.state_lost.lock().is_none_or(|at| at.elapsed() >= TIME_TO_RETURN);
        let states = self.read_states().await;
        let homes = join_all((0..states.len()).map(|home| self.update_copies(&states, home))).await;
        let known = || states.iter().enumerate().filter_map(|(n, it)| Some((n, it.as_ref().ok()?)));
        self.is_incomplete.store(known().any(|(_, it)| it.is_restoring_overdue), Ordering::Relaxed);
        let is_settled = are_all_back && !known().any(|(_, it)| it.is_restoring);
        for (shard, state) in known() {
            if is_settled && homes.iter().all(|results| results[shard].is_ok()) {
                state.connection.has_all_bindings.store(true, Ordering::Relaxed);
            }
        }
        // The bus reports a shard that is down.
        homes
            .into_iter()
            .flatten()
            .find(|it| it.as_ref().is_err_and(|it| !it.is_transient()))
            .unwrap_or(Ok(()))
    }

    async fn read_states(&self) -> Vec<Result<State>> {
        let count = self.links.len();
        let read = async |link: &Arc<super::Link>| {
            let connection = link.live()?;
            let call = connection.call(&lua::SHARD_STATE).on_control().run();
            let (stamp, copies, orphaned_millis, is_restoring, is_restoring_overdue): (
                _,
                Vec<_>,
                Vec<_>,
                _,
                _,
            ) = within(PATIENCE, &connection.endpoint, call).await?;
            if copies.len() != count || orphaned_millis.len() != count {
                return Err(crate::format::unreadable("a shard's state"));
            }
            Ok(State {
                connection,
                stamp,
                copies,
                orphaned_millis,
                is_restoring,
                is_restoring_overdue,
            })
        };
        join_all(self.links.iter().map(read)).await
    }

    /// Says for each shard whether its copy of the bindings of `home` is now as new as any that can be had.
    async fn update_copies(&self, states: &[Result<State>], home: usize) -> Vec<Result<()>> {
        let origin = Origin::find(states, home);
        let update = async |target: &Result<State>| {
            let (target, origin) =
                (target.as_ref().map_err(Error::clone)?, origin.as_ref().map_err(Error::clone)?);
            within(LONGEST_COPYING, &target.connection.endpoint, origin.update(target)).await
        };
        join_all(states.iter().map(update)).await
    }
}

/// Where the bindings of a shard are read: there, or while it is down from the latest copy.
struct Origin<'a> {
    state: &'a State,
    home: usize,
    is_home: bool,
}

impl<'a> Origin<'a> {
    fn find(states: &'a [Result<State>], home: usize) -> Result<Self> {
        match &states[home] {
            Ok(state) => Ok(Self { state, home, is_home: true }),
            Err(cause) => {
                let copies = states.iter().flatten().filter(|it| it.copies[home] > 0);
                let latest =
                    copies.max_by_key(|it| it.copies[home]).ok_or_else(|| cause.clone())?;
                Ok(Self { state: latest, home, is_home: false })
            }
        }
    }

    async fn update(&self, target: &State) -> Result<()> {
        let Self { state, home, is_home } = *self;
        let (mut had, wanted) =
            (target.copies[home], if is_home { state.stamp } else { state.copies[home] });
        let prunes = is_home
            && target.orphaned_millis[home] > ORPHANS_KEPT.as_millis() as u64
            && !(state.is_restoring || state.is_restoring_overdue);
        if had == wanted && had > 0 && !prunes {
            return Ok(());
        }
        loop {
            // Always after `had` was read, so that a copy never goes back in time.
            let source = if is_home {
                Source::Stamped(if prunes { 0 } else { had })
            } else {
                Source::Copies
            };
            let update = Update::read(&state.connection, source, 0).await?;
            let stamp =
                update.stamps.get(if is_home { 0 } else { home }).copied().unwrap_or_default();
            let is_whole = update.is_whole;
            let mut changes = self.routing_of(update)?;
            let orphans = match is_whole {
                true => self.compare(&mut changes, target, prunes).await?,
                false => "",
            };
            let call = target.connection.call(&lua::COPY_BINDINGS).arg((home, had, stamp, orphans));
            let found: u64 = call.arg(&changes).run().await?;
            // Another client may have been quicker.
            if found == had || found >= wanted.min(stamp) {
                return Ok(());
            }
            had = found;
        }
    }

    /// Reduces all that the origin has to what `target` lacks. Says what that does to its orphans.
    async fn compare(
        &self,
        changes: &mut BTreeMap<String, String>,
        target: &State,
        prunes: bool,
    ) -> Result<&'static str> {
        let copy = self.routing_of(Update::read(&target.connection, Source::Copies, 0).await?)?;
        // A copy may have orphans of its own.
        let mut has_orphans = !self.is_home;
        for (queue, routing) in copy {
            match changes.get(&queue) {
                Some(latest) if *latest == routing => _ = changes.remove(&queue),
                Some(_) => {}
                None if prunes => _ = changes.insert(queue, String::new()),
                None => has_orphans |= !routing.is_empty(),
            }
        }
        Ok(if has_orphans { "mark" } else { "clear" })
    }

    /// The queues of the home shard, each as a copy has it: empty if it was deleted.
    fn routing_of(&self, update: Update) -> Result<BTreeMap<String, String>> {
        let shards = self.state.copies.len();
        let own = update
            .into_specs()?
            .into_iter()
            .filter(|(queue, _)| shard_of(queue, shards) == self.home);
        Ok(own
            .map(|(queue, spec)| {
                (queue.to_string(), spec.as_ref().map(routing).unwrap_or_default())
            })
            .collect())
    }
}

/// All of a spec that routing depends on.
fn routing(spec: &QueueSpec) -> String {
    let (bindings, observer, catches) = (&spec.bindings, spec.observer(), spec.catch_unrouted());
    json!({ "bindings": bindings, "observer": observer, "catch_unrouted": catches }).to_string()
}

/// Whether other shards must know of a change from one to the other.
pub(crate) fn changes_routing(before: Option<&QueueSpec>, after: Option<&QueueSpec>) -> bool {
    let of = |spec: Option<&QueueSpec>| {
        spec.filter(|it| !it.bindings.is_empty() || it.catch_unrouted()).map(routing)
    };
    of(before) != of(after)
}

/// It must not pass for the loss of the caller's own connection.
fn on_shard(shard: usize, cause: &Error) -> Error {
    let kind = if cause.is_transient() { ErrorKind::Unavailable } else { cause.kind() };
    Error::new(kind, format!("shard {shard} is down ({cause})"))
}
