//! Each shard has its own sessions and its own losses, so it is judged as an exchange of its own.

use std::collections::HashMap;

use dotroute_core::internal::shard_of;

use crate::{
    history::{Entry, Record},
    timed,
    workload::{FLOOD, NAMED, Queue},
};

/// The history of one shard of so many: what is about it, and what is about all.
pub(super) fn history_of(entries: &[Entry], shard: usize, shards: usize) -> Vec<Entry> {
    let placed = entries.iter().filter_map(|Entry(.., record)| match record {
        Record::Placed(queue, shard) => Some((*queue, *shard)),
        _ => None,
    });
    let placed = HashMap::<Queue, usize>::from_iter(placed);
    let has_name = |name: &str| name.parse().is_ok_and(|name| shard_of(&name, shards) == shard);
    let named = NAMED.into_iter().chain(FLOOD);
    let (own, others): (Vec<_>, Vec<_>) = named.partition(|queue| has_name(&queue.to_string()));
    let has = |queue: &Queue| {
        own.contains(queue)
            || (queue.is_private() && placed.get(queue).unwrap_or(&0) % shards == shard)
    };
    let has_timed = has_name(timed::QUEUE);
    let keep = |Entry(time, process, record): &Entry| {
        let is_kept = match record {
            Record::OnShard(of, record) => {
                return (*of == shard).then(|| Entry(*time, *process, *record.clone()));
            }
            Record::Handled { queue, .. }
            | Record::Subscription { queue, .. }
            | Record::DeadLetter { queue, .. }
            | Record::Cleared { queue, .. }
            | Record::Drained { queue, .. } => has(queue),
            Record::Timed(..) => has_timed,
            Record::Unexpected(_) | Record::LeftBehind(_) => shard == 0,
            _ => true,
        };
        is_kept.then(|| Entry(*time, *process, record.clone()))
    };
    let omitted = others.into_iter().map(|queue| Entry(0, 0, Record::Omitted(queue)));
    entries.iter().filter_map(keep).chain(omitted).collect()
}
