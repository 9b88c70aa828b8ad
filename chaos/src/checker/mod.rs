//! Decides from the histories alone whether the promises were kept.

mod accounts;
mod facts;
mod losses;
mod order;
mod repeats;
#[cfg(test)]
mod tests;

use self::facts::Facts;
use crate::{history::Entry, summary::Summary};

/// The kinds of broken promise.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Breach {
    /// A confirmed message is missing, and nothing that was allowed to lose it happened.
    Loss,
    /// A loss, or lost state, that a client should have reported and did not.
    Silence,
    /// A message was stored twice.
    Duplicate,
    /// A message came again, and was not marked as redelivered.
    UnmarkedRepeat,
    /// A message came again, though its first consumer kept its session.
    NeedlessRepeat,
    /// A queue gave out a message that it should never have had.
    Invention,
    /// The single-active queue broke its order.
    Inversion,
    /// The counters disagree with the histories.
    Miscount,
    /// Work did not go on after a fault, or did not finish.
    Stall,
    Leak,
    /// A process saw something wrong by itself.
    Complaint,
}

pub(crate) fn check(entries: Vec<Entry>) -> Summary {
    let mut summary = Summary::default();
    let facts = Facts::gather(entries, &mut summary);
    losses::check(&facts, &mut summary);
    repeats::check(&facts, &mut summary);
    order::check(&facts, &mut summary);
    accounts::check(&facts, &mut summary);
    summary
}
