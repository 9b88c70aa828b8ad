//! Runs every check on an exchange, and puts what they find in order.

use std::{cmp::Reverse, time::Duration};

use super::{
    command_line::Commands,
    queue_checks,
    sentence::{Name, age, count},
    trouble::{Trouble, TroubleKind},
    unrouted,
};
use crate::{ShardStats, Stats, StoreStats, TopicStats};

/// After this long, lost state is only a [`Note`](super::Note).
pub(super) const LOSS_IS_NEWS_FOR: Duration = Duration::from_hours(1);
const LEAST_ROOM: u64 = 1024 * 1024;

/// All that needs a person: faults of the backend, and then the rest in order of [kind](TroubleKind).
/// The 20 unrouted topics with the most
/// publishes have an entry each, and the rest share one.
pub fn troubles(stats: &Stats) -> Vec<Trouble> {
    troubles_by(stats, |row| row.publishes.unrouted)
}

/// [`troubles`], listing the unrouted topics that have the greatest `weight`.
pub(crate) fn troubles_by<W: Ord>(
    stats: &Stats,
    weight: impl Fn(&TopicStats) -> W,
) -> Vec<Trouble> {
    let down = Vec::from_iter(stats.shards.iter().enumerate().filter_map(shard_down));
    // The queues of those may be bound for any topic.
    let mut troubles = if down.is_empty() { unrouted::troubles(stats, weight) } else { Vec::new() };
    let is_any_unbound = !troubles.is_empty();
    let mut queues: Vec<_> = stats.queues.iter().collect();
    queues.sort_by_key(|queue| Reverse(queue.depth() + queue.dead));
    for queue in queues {
        let found = queue_checks::ALL.iter().filter_map(|check| check(queue, Commands::of(stats)));
        troubles.extend(found.map(|found| found.about(queue)));
    }
    // Republishing what a catcher holds would leave those of an unbound topic where they are.
    for trouble in
        troubles.iter_mut().filter(|it| it.kind() == TroubleKind::NoConsumer && is_any_unbound)
    {
        *trouble = trouble.clone().with_command(None);
    }
    troubles.sort_by_key(Trouble::kind);
    // These may be the cause of all the others.
    let store = stats.store.as_ref();
    let general = [state_lost(stats), store.and_then(disk_full), store.and_then(write_failed)];
    down.into_iter().chain(general.into_iter().flatten()).chain(troubles).collect()
}

fn shard_down((number, shard): (usize, &ShardStats)) -> Option<Trouble> {
    let (cause, slot) = (Name(shard.down.as_ref()?), shard.slot);
    let hidden = if number == 0 { "queues and the counts by topic are" } else { "queues are" };
    let problem = format!(
        "Shard {number} is down: {cause}. Its {hidden} not shown. Publishes to those queues fail, and so \
         does any change of bindings."
    );
    let remedy = format!("Bring back the master of slot {slot}, or promote its replica.");
    Some(Trouble::new(TroubleKind::ShardDown, problem, &remedy))
}

fn disk_full(store: &StoreStats) -> Option<Trouble> {
    (store.room < LEAST_ROOM).then(|| {
        let problem =
            "The disk of the store is full, or nearly. Publishes that do not fit are refused.";
        let remedy = "Free some space there, or consume or purge a backlog. Consumers go on.";
        Trouble::new(TroubleKind::DiskFull, problem.to_owned(), remedy)
    })
}

fn write_failed(store: &StoreStats) -> Option<Trouble> {
    let (cause, writes) = (Name(store.last_failure.as_ref()?), count(store.failures, "write"));
    let problem = format!(
        "{writes} to the store failed, the last with {cause}. Nothing that was confirmed is lost, but \
         each ended all sessions."
    );
    let remedy = "Check its disk. This is shown until the store is opened again.";
    Some(Trouble::new(TroubleKind::WriteFailed, problem, remedy))
}

fn state_lost(stats: &Stats) -> Option<Trouble> {
    let ago = age(stats.state_lost.filter(|&ago| ago < LOSS_IS_NEWS_FOR)?);
    let problem = format!(
        "The backend lost state {ago} ago, as in a restart without persistence or a failover. Messages \
         that were queued then may be gone."
    );
    let remedy = "Publish again what must not be lost. Running clients have restored their queues; \
                  declare any other again.";
    Some(Trouble::new(TroubleKind::StateLost, problem, remedy))
}
