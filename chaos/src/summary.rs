//! A run's figures and verdict.

use std::{collections::BTreeMap, fmt};

use crate::{
    checker::Breach,
    schedule::{Fault, Plan},
};

const EXAMPLES: usize = 5;

/// Publishes are counted once, and the rest for each queue's copy.
#[derive(Debug, Default)]
pub(crate) struct Summary {
    pub(crate) plan: Option<Plan>,
    pub(crate) faults: BTreeMap<Fault, u64>,
    pub(crate) lapses: u64,
    pub(crate) upheavals: u64,
    pub(crate) private_queues: u64,
    pub(crate) confirmed: u64,
    pub(crate) replicated: u64,
    pub(crate) refused: u64,
    pub(crate) unsure: u64,
    pub(crate) handled: u64,
    pub(crate) dead_letters: u64,
    pub(crate) in_order: u64,
    pub(crate) repeats: u64,
    pub(crate) repeats_after_lost_state: u64,
    pub(crate) lost_with_state: u64,
    pub(crate) lost_with_session: u64,
    pub(crate) measured: u64,
    pub(crate) growth_kib: u64,
    pub(crate) violations: BTreeMap<Breach, Vec<String>>,
}

impl Summary {
    pub(crate) fn breach(&mut self, breach: Breach, what: String) {
        self.violations.entry(breach).or_default().push(what);
    }

    fn family(&self, belongs: fn(&Fault) -> bool) -> String {
        let faults = self.faults.iter().filter(|(fault, _)| belongs(fault));
        faults.map(|(fault, count)| format!("{count} {fault}")).collect::<Vec<_>>().join(", ")
    }
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            lapses, upheavals, private_queues, confirmed, replicated, refused, unsure, ..
        } = self;
        let Self { handled, dead_letters, in_order, repeats, repeats_after_lost_state, .. } = self;
        let Self { lost_with_state, lost_with_session, measured, growth_kib, .. } = self;
        if let Some(plan) = self.plan {
            writeln!(f, "cargo xtask chaos {plan}")?;
        }
        writeln!(f, "faults     {}", self.faults.values().sum::<u64>())?;
        writeln!(f, "  client   {}", self.family(|it| matches!(it, Fault::Client(_))))?;
        writeln!(f, "  network  {}", self.family(|it| matches!(it, Fault::Network(_))))?;
        writeln!(f, "  server   {}", self.family(|it| matches!(it, Fault::Server(_))))?;
        writeln!(
            f,
            "seen       {lapses} lapses, {upheavals} wipes or lossy failovers, {private_queues} private queues"
        )?;
        writeln!(
            f,
            "publishes  {confirmed} confirmed ({replicated} by replicas), {refused} refused, {unsure} in doubt"
        )?;
        writeln!(
            f,
            "copies     {handled} handled, {dead_letters} dead letters, {in_order} checked for order"
        )?;
        writeln!(
            f,
            "repeats    {repeats} marked, {repeats_after_lost_state} unmarked after lost state"
        )?;
        writeln!(
            f,
            "excused    {lost_with_state} lost with the server's state, {lost_with_session} with a private queue's session"
        )?;
        writeln!(f, "at rest    {measured} processes measured, grown by at most {growth_kib} KiB")?;
        for (breach, cases) in &self.violations {
            writeln!(f, "{breach:?}: {}", cases.len())?;
            cases.iter().take(EXAMPLES).try_for_each(|case| writeln!(f, "  {case}"))?;
        }
        writeln!(f, "verdict    {}", if self.violations.is_empty() { "passed" } else { "FAILED" })
    }
}
