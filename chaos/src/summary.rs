//! A run's figures and verdict.

use std::{collections::BTreeMap, fmt};

use crate::schedule::{Fault, Plan};

const EXAMPLES: usize = 5;

/// The kinds of broken promise.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Violation {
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
    /// A delay or the pause of a stored retry was cut short.
    Early,
    /// A message came although its cancel had counted it.
    Uncancelled,
    /// A stored retry skipped an attempt, or had too many or too few.
    WrongAttempts,
    /// A session lapsed during faults that must end none.
    NeedlessLapse,
    /// The counters disagree with the histories.
    Miscount,
    /// Work did not go on after a fault, or did not finish.
    Stall,
    /// Memory, tasks, descriptors or stored state outlived their use.
    Leak,
    /// A process saw something wrong by itself.
    Complaint,
}

/// Publishes are counted once, and the rest for each queue's copy.
#[derive(Debug, Default)]
pub struct Summary {
    /// The run's settings, if a history has them.
    pub plan: Option<Plan>,
    /// How often each fault began.
    pub faults: BTreeMap<Fault, u64>,
    /// Lapsed sessions that clients reported.
    pub lapses: u64,
    /// Wipes, and failovers that could lose writes.
    pub state_losses: u64,
    /// Private queues that were subscribed.
    pub private_queues: u64,
    /// Publishes that were confirmed.
    pub confirmed: u64,
    /// Those of them that waited for replicas.
    pub replicated: u64,
    /// Publishes that failed and were not stored.
    pub refused: u64,
    /// Publishes that may or may not have been stored.
    pub unsure: u64,
    /// Copies that reached a handler.
    pub handled: u64,
    /// Copies that became dead letters.
    pub dead_letters: u64,
    /// Copies that were checked for order.
    pub in_order: u64,
    /// Timed messages that were checked in full, since no lost state came near them.
    pub timed: u64,
    /// Redeliveries that were marked and had a cause.
    pub repeats: u64,
    /// Unmarked redeliveries that lost state explains.
    pub repeats_after_lost_state: u64,
    /// Copies lost with the backend's state, as was reported.
    pub lost_with_state: u64,
    /// Copies lost with a private queue's session.
    pub lost_with_session: u64,
    /// Processes that were checked for leaks.
    pub measured: u64,
    /// The most that one of them grew.
    pub growth_kib: u64,
    /// Each broken promise, described. The run passes if there is none.
    pub violations: BTreeMap<Violation, Vec<String>>,
}

impl Summary {
    pub(crate) fn add_violation(&mut self, violation: Violation, what: String) {
        self.violations.entry(violation).or_default().push(what);
    }

    fn family(&self, belongs: fn(&Fault) -> bool) -> String {
        let faults = self.faults.iter().filter(|(fault, _)| belongs(fault));
        faults.map(|(fault, count)| format!("{count} {fault}")).collect::<Vec<_>>().join(", ")
    }
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            lapses,
            state_losses,
            private_queues,
            confirmed,
            replicated,
            refused,
            unsure,
            ..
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
            "seen       {lapses} lapses, {state_losses} wipes or lossy failovers, {private_queues} private queues"
        )?;
        writeln!(
            f,
            "publishes  {confirmed} confirmed ({replicated} by replicas), {refused} refused, {unsure} in doubt"
        )?;
        writeln!(
            f,
            "copies     {handled} handled, {dead_letters} dead letters, {in_order} checked for order, {} for time",
            self.timed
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
        for (violation, cases) in &self.violations {
            writeln!(f, "{violation:?}: {}", cases.len())?;
            cases.iter().take(EXAMPLES).try_for_each(|case| writeln!(f, "  {case}"))?;
        }
        writeln!(f, "verdict    {}", if self.violations.is_empty() { "passed" } else { "FAILED" })
    }
}
