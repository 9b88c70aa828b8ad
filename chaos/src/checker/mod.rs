//! Decides from the histories alone whether the promises were kept.

mod facts;
mod health;
mod losses;
mod order;
mod repeats;
#[cfg(test)]
mod tests;

use self::facts::Facts;
use crate::{history::Entry, summary::Summary};

/// Judges the entries of all processes, which may come in any order.
pub fn check(entries: Vec<Entry>) -> Summary {
    let mut summary = Summary::default();
    let facts = Facts::gather(entries, &mut summary);
    losses::check(&facts, &mut summary);
    repeats::check(&facts, &mut summary);
    order::check(&facts, &mut summary);
    health::check(&facts, &mut summary);
    summary
}
