//! Why the latest dead letter of each queue failed.

use std::{collections::HashMap, sync::Arc, time::Duration};

use serde::Serialize;
use tokio::time::{Instant, timeout_at};

use crate::{
    Bus, QueueName, QueueStats, Result, Stats, Topic,
    diagnosis::reason::{error_line, without_colours},
};

// A dead letter comes with its payload, so they are fetched sparingly.
const QUEUES_PER_SAMPLE: usize = 5;
const KEPT_FOR: Duration = Duration::from_secs(5);
const TIMEOUT: Duration = Duration::from_secs(1);
const SHOWN_BYTES: usize = 300;

#[derive(Clone, Debug, Serialize)]
pub(super) struct Reason {
    /// The dead letter's id.
    id: u64,
    /// The line that names the error, and whether there is more.
    text: String,
    has_more: bool,
    #[serde(skip)]
    whole: Arc<str>,
    topic: Topic,
    attempts: u32,
}

#[derive(Debug, Default)]
pub(super) struct Reasons(HashMap<QueueName, Fetched>);

#[derive(Debug)]
struct Fetched {
    at: Instant,
    dead_lettered: u64,
    cleared: u64,
    reason: Option<Reason>,
}

impl Reasons {
    /// Fetches the few that are most out of date, and returns all that are known.
    pub(super) async fn refresh(&mut self, bus: &Bus, stats: &Stats) -> HashMap<QueueName, Reason> {
        let failing = stats.queues.iter().filter(|queue| queue.dead > 0);
        let mut failing: HashMap<_, _> = failing.map(|queue| (&queue.name, queue)).collect();
        // The letter that is known may be among those that were purged or redriven.
        self.0
            .retain(|name, known| failing.get(name).is_some_and(|it| cleared(it) == known.cleared));
        failing.retain(|&name, queue| {
            self.0.get(name).is_none_or(|known| {
                known.dead_lettered != queue.counters.dead_lettered
                    && known.at.elapsed() >= KEPT_FOR
            })
        });
        let mut due: Vec<_> = failing.into_values().collect();
        due.sort_by_key(|queue| {
            (self.0.get(&queue.name).map(|known| known.at), std::cmp::Reverse(queue.dead))
        });
        let deadline = Instant::now() + TIMEOUT;
        for queue in due.into_iter().take(QUEUES_PER_SAMPLE) {
            let Ok(answer) = timeout_at(deadline, latest(bus, queue)).await else { break };
            let reason = answer.unwrap_or_else(|cause| {
                tracing::warn!(queue = ?queue.name, %cause, "cannot read a dead letter");
                None
            });
            let (at, dead_lettered) = (Instant::now(), queue.counters.dead_lettered);
            self.0.insert(
                queue.name.clone(),
                Fetched { at, dead_lettered, cleared: cleared(queue), reason },
            );
        }
        let known = self.0.iter();
        known.filter_map(|(name, known)| Some((name.clone(), known.reason.clone()?))).collect()
    }

    pub(super) fn whole(&self, queue: &QueueName) -> Option<String> {
        Some(self.0.get(queue)?.reason.as_ref()?.whole.to_string())
    }
}

fn cleared(QueueStats { counters, dead, .. }: &QueueStats) -> u64 {
    counters.dead_lettered.saturating_sub(dead + counters.dead_dropped)
}

async fn latest(bus: &Bus, queue: &QueueStats) -> Result<Option<Reason>> {
    let letters = bus.dead_letters(&queue.name);
    // Ids count up from 1, so the counter is the latest id. That one may have been redriven.
    let mut found = letters.list_after(queue.counters.dead_lettered.saturating_sub(1), 1).await?;
    if found.is_empty() {
        found = letters.list(1).await?;
    }
    Ok(found.pop().map(|letter| {
        let (whole, text) =
            (without_colours(&letter.failure.reason), short(&letter.failure.reason));
        Reason {
            id: letter.id,
            has_more: text != whole.trim(),
            text,
            whole: whole.into(),
            topic: letter.message.topic().clone(),
            attempts: letter.failure.attempts,
        }
    }))
}

/// The start of the line that names the error.
pub(super) fn short(reason: &str) -> String {
    let line = error_line(reason);
    let (shown, rest) = line.split_at(line.floor_char_boundary(SHOWN_BYTES));
    format!("{shown}{}", if rest.is_empty() { "" } else { "…" })
}
