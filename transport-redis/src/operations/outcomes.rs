//! Outcomes as the scripts take them.

use dotroute_core::{
    Failure,
    transport::{Outcome, Verdict},
};
use serde::Serialize;

use crate::format::entry::{EntryId, Slot};

/// Neighbours in an entry that have the same outcome: the entry, the first position, the last, and
/// the verdict. `trade.lua` takes a verdict of a later core for a release, which loses nothing.
#[derive(Serialize)]
pub(super) struct Run(EntryId, u8, u8, Verdict);

impl Run {
    pub(super) fn defers(&self) -> bool {
        matches!(self.3, Verdict::Defer(_))
    }
}

pub(super) fn runs_of<'a>(outcomes: impl Iterator<Item = &'a Outcome>) -> Vec<Run> {
    let mut runs = Vec::new();
    for Outcome { tag, verdict, .. } in outcomes {
        let Slot { entry, position } = Slot::from(*tag);
        match (runs.last_mut(), verdict) {
            (Some(Run(of, _, last, same)), _)
                if *of == entry && last.checked_add(1) == Some(position) && same == verdict =>
            {
                *last = position;
            }
            // Made anew, for the limit on its length.
            (_, Verdict::DeadLetter(why)) => {
                let why = Box::new(Failure::new(&why.reason, why.attempts));
                runs.push(Run(entry, position, position, Verdict::DeadLetter(why)));
            }
            _ => runs.push(Run(entry, position, position, verdict.clone())),
        }
    }
    runs
}

/// How many of the first `runs` make a command that any server takes, however their text is escaped.
pub(super) fn count_for_one_call(runs: &[Run]) -> usize {
    const MOST_BYTES: usize = 128 * 1024;
    const RUN_BYTES: usize = 40;
    /// Each of those that go elsewhere takes the script some tens of microseconds.
    const MOST_MOVED: usize = 512;
    let (mut bytes, mut moved) = (0, 0);
    let fits = |Run(_, first, last, verdict): &&Run| {
        if matches!(verdict, Verdict::Defer(_) | Verdict::Expire(_)) {
            moved += usize::from(last - first) + 1;
        }
        bytes += RUN_BYTES + verdict.failure().map_or(0, |why| why.reason.len());
        bytes <= MOST_BYTES && moved <= MOST_MOVED
    };
    runs.iter().take_while(fits).count()
}
