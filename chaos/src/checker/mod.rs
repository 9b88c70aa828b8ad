//! Decides from the histories alone whether the promises were kept.

mod facts;
mod health;
mod losses;
mod order;
mod ranges;
mod repeats;
mod shards;
#[cfg(test)]
mod tests;
mod timed;

use self::facts::Facts;
use crate::{
    history::{Entry, Record},
    summary::Summary,
};

/// Judges the entries of all processes, which may come in any order.
pub fn check(entries: Vec<Entry>) -> Summary {
    let plan = entries.iter().find_map(|Entry(.., record)| match record {
        Record::Planned(plan) => Some(*plan),
        _ => None,
    });
    let (mut summary, (entries, weights)) =
        (Summary { plan, ..Summary::default() }, ranges::split(entries));
    let shards = plan.map_or(1, |plan| plan.setup.shards());
    for shard in 0..shards {
        let facts =
            Facts::gather(shards::history_of(&entries, shard, shards), &weights, &mut summary);
        losses::check(&facts, &mut summary);
        repeats::check(&facts, &mut summary);
        order::check(&facts, &mut summary);
        timed::check(&facts, &mut summary);
        health::check_backend(&facts, &mut summary);
        if shard == 0 {
            health::check_processes(&facts, &mut summary);
        }
    }
    summary
}
