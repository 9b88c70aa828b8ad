//! When a client brings the shards' copies of the bindings up to date: before a change of its own returns,
//! after it has connected, and once a second for what another has left half done.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use dotroute_core::{
    Error, ErrorKind, QueueName, Result, internal::Throttle, limits::TIME_TO_RETURN,
};
use futures::future::join_all;
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::{
    Shards,
    copying::{Origin, State},
};
use crate::{connection::timeout::within, lua};

const PERIOD: Duration = Duration::from_secs(1);
/// While a shard is down, or is not yet known to have all bindings.
const SHORT_PERIOD: Duration = Duration::from_millis(50);
/// How long a shard has to tell its state, before the others go on without it.
const PATIENCE: Duration = Duration::from_secs(2);
/// The same for a change of its copies, which can queue behind messages.
const LONGEST_COPYING: Duration = Duration::from_secs(20);

/// Which shards a change of a queue needs.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Need {
    /// It changes the bindings.
    All,
    /// It changes none, but may repeat a change that was left half done.
    AllUnlessSpread,
    /// It restores them, which must not wait long for a shard that is down.
    AllThatReturn,
    /// It takes away a private queue's. A binding too many in a copy does no harm.
    Home,
}

/// Lets the declarations on one shard share the work of spreading them.
#[derive(Default)]
pub(super) struct Rounds {
    begun: AtomicU64,
    /// The number of the last, and how it went for the first shard that it failed on.
    last: tokio::sync::Mutex<(u64, Option<Error>)>,
}

impl Shards {
    /// Waits until every shard is up, before a change that needs them all.
    pub(crate) async fn await_all(&self) -> Result<()> {
        let all_up = async || first_failure(self.connections.iter().map(|it| it.live()));
        let what = "the bindings were not changed, since that takes every shard";
        keep_trying(self.timeout / 2, what, all_up).await
    }

    /// Takes the bindings of `home` to the other shards, after a change of `queue`.
    pub(crate) async fn spread(&self, home: usize, queue: &QueueName, need: Need) -> Result<()> {
        let attempt = async || match self.share_round(home).await {
            Err(_) if need == Need::AllUnlessSpread && self.is_spread(home, queue).await? => Ok(()),
            result => result,
        };
        // Half of the timeout, so that this gives its cause before the bus gives up.
        let (limit, may_fail) = match need {
            Need::All | Need::AllUnlessSpread => (self.timeout / 2, false),
            Need::AllThatReturn => (TIME_TO_RETURN.min(self.timeout / 2), true),
            Need::Home => (Duration::ZERO, true),
        };
        let what =
            "the bindings were changed, but not yet on every shard; do it again once all are up";
        match keep_trying(limit, what, attempt).await {
            // Whoever next finds those shards up ends it.
            Err(cause) if may_fail && cause.is_transient() => Ok(()),
            result => result,
        }
    }

    async fn is_spread(&self, home: usize, queue: &QueueName) -> Result<bool> {
        self.connections[home].live()?.call(&lua::IS_SPREAD).queue(queue).run().await
    }

    /// Returns after a round that began after this call did.
    async fn share_round(&self, home: usize) -> Result<()> {
        let rounds = &self.rounds[home];
        let wanted = rounds.begun.load(Ordering::SeqCst) + 1;
        let mut last = rounds.last.lock().await;
        if last.0 < wanted {
            let number = rounds.begun.fetch_add(1, Ordering::SeqCst) + 1;
            *last =
                (number, first_failure(update_copies(&self.read_states().await, home).await).err());
        }
        last.1.clone().map_or(Ok(()), Err)
    }

    /// Runs until the client is closed.
    pub(crate) async fn keep_agreeing(self: Arc<Self>) {
        let mut warnings = Throttle::default();
        let work = async {
            loop {
                let mut live = self.connections.iter().filter_map(|it| it.live().ok());
                let are_trusted = live.all(|it| it.has_all_bindings.load(Ordering::Relaxed));
                let pause = if are_trusted { PERIOD } else { 2 * SHORT_PERIOD };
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
        let homes = join_all((0..states.len()).map(|home| update_copies(&states, home))).await;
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
            .filter_map(Result::err)
            .find(|it| !it.is_transient())
            .map_or(Ok(()), Err)
    }

    async fn read_states(&self) -> Vec<Result<State>> {
        let shards = self.connections.len();
        let read = async |shard: usize| {
            let connection = self.connections[shard].live()?;
            within(PATIENCE, &Arc::clone(&connection.endpoint), State::read(connection, shards))
                .await
        };
        join_all((0..shards).map(read)).await
    }
}

/// Says for each shard whether its copy of the bindings of `home` is now as new as any that can be had.
async fn update_copies(states: &[Result<State>], home: usize) -> Vec<Result<u64>> {
    let origin = Origin::find(states, home);
    let update = async |target: &Result<State>| {
        let (target, origin) =
            (target.as_ref().map_err(Error::clone)?, origin.as_ref().map_err(Error::clone)?);
        within(LONGEST_COPYING, &target.connection.endpoint, origin.update(target)).await
    };
    let mut stamps = join_all(states.iter().map(update)).await;
    let everywhere = stamps.iter().map(|stamp| *stamp.as_ref().unwrap_or(&0)).min().unwrap_or(0);
    if let Some(state) = states[home].as_ref().ok().filter(|state| state.spread < everywhere) {
        let noting =
            state.connection.call(&lua::NOTE_SPREAD).arg(everywhere).on_control().run::<u64>();
        stamps[home] =
            within(PATIENCE, &state.connection.endpoint, noting).await.map(|_| everywhere);
    }
    stamps
}

async fn keep_trying<F>(limit: Duration, what: &str, attempt: impl Fn() -> F) -> Result<()>
where
    F: Future<Output = Result<()>>,
{
    let deadline = Instant::now() + limit;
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

/// Among the results of all shards. It must not pass for the loss of the caller's own connection.
fn first_failure<T>(results: impl IntoIterator<Item = Result<T>>) -> Result<()> {
    let Some((shard, cause)) =
        results.into_iter().enumerate().find_map(|(n, it)| Some((n, it.err()?)))
    else {
        return Ok(());
    };
    let kind = if cause.is_transient() { ErrorKind::Unavailable } else { cause.kind() };
    Err(Error::new(kind, format!("shard {shard} is down ({cause})")))
}
