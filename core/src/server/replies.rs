//! The replies that wait for one connection.

use std::{collections::VecDeque, time::Instant};

use super::protocol::{NO_CALL, Reply};
use crate::{
    QueueSpec, QueueStats, Scheduled,
    broker::{Chunk, ITEM_BYTES, weight},
    exchange::deliveries,
    transport::{Answer, Run},
};

/// While this much waits, the connection's requests are not read.
const CONGESTED_BYTES: u64 = 1024 * 1024;

/// Deliveries are bounded by the consumers' windows, and answers by not reading while congested.
#[derive(Debug, Default)]
pub(super) struct ReplyQueue {
    replies: VecDeque<Queued>,
    weight: u64,
    /// What the next replies wait for.
    awaited_commit: u64,
    takes_runs: bool,
}

#[derive(Debug)]
struct Queued {
    call: u64,
    reply: Reply,
    weight: u64,
    commit: u64,
    /// For deliveries, whose time to live runs on while they wait.
    since: Option<Instant>,
}

impl ReplyQueue {
    pub(super) fn new(takes_runs: bool) -> Self {
        Self { takes_runs, ..Self::default() }
    }

    /// Has all that is pushed from now on wait for this commit. Says whether that is a new one.
    pub(super) fn await_commit(&mut self, commit: u64) -> bool {
        std::mem::replace(&mut self.awaited_commit, commit) < commit
    }

    pub(super) fn push(&mut self, call: u64, reply: Reply) {
        self.push_since(None, call, reply);
    }

    fn push_since(&mut self, since: Option<Instant>, call: u64, reply: Reply) {
        let weight = ITEM_BYTES + contents_weight(&reply);
        self.weight += weight;
        self.replies.push_back(Queued { call, reply, weight, commit: self.awaited_commit, since });
    }

    /// Each reply ends with the run that makes it a chunk.
    pub(super) fn push_runs(&mut self, now: Instant, consumer: u64, runs: Vec<Run>) {
        let weigh = |run| {
            let weight = run_weight(&run);
            (run, weight)
        };
        let mut weighed = runs.into_iter().flat_map(split_for_chunks).map(weigh).peekable();
        while weighed.peek().is_some() {
            let runs = Chunk::fill(&mut weighed).items;
            self.push_since(Some(now), NO_CALL, Reply::Runs { consumer, runs });
        }
    }

    /// Whether the first can go once `commit` is made.
    pub(super) fn is_ready(&self, commit: u64) -> bool {
        self.replies.front().is_some_and(|first| first.commit <= commit)
    }

    pub(super) fn take(&mut self, now: Instant, commit: u64) -> Chunk<(u64, Reply)> {
        let ready =
            std::iter::from_fn(|| self.replies.pop_front_if(|first| first.commit <= commit));
        let chunk = Chunk::fill(ready.map(|Queued { call, mut reply, weight, since, .. }| {
            if let (Reply::Runs { consumer, runs }, Some(since)) = (&mut reply, since) {
                runs.iter_mut().for_each(|run| run.elapse(now - since));
                if !self.takes_runs {
                    let deliveries = deliveries(std::mem::take(runs));
                    reply = Reply::Deliveries { consumer: *consumer, deliveries };
                }
            }
            ((call, reply), weight)
        }));
        self.weight -= chunk.weight;
        chunk
    }

    pub(super) fn keep_only_answers(&mut self) {
        self.retain(|it| it.call != NO_CALL || matches!(it.reply, Reply::Commit(_)));
    }

    /// Drops those that wait for any commit after `last`, since none will come, and lets the rest go.
    pub(super) fn stop_awaiting(&mut self, last: u64) {
        self.retain(|it| it.commit <= last);
        self.replies.iter_mut().for_each(|it| it.commit = 0);
        self.awaited_commit = 0;
    }

    fn retain(&mut self, is_kept: impl FnMut(&Queued) -> bool) {
        self.replies.retain(is_kept);
        self.weight = self.replies.iter().map(|it| it.weight).sum();
    }

    pub(super) fn is_empty(&self) -> bool {
        self.replies.is_empty()
    }

    pub(super) fn is_congested(&self) -> bool {
        self.weight >= CONGESTED_BYTES
    }
}

/// So that a chunk does not end far past its weight.
fn split_for_chunks(run: Run) -> impl Iterator<Item = Run> {
    let mut rest = Some(run);
    std::iter::from_fn(move || {
        let run = rest.as_mut()?;
        run.split_front(run.len_within(Chunk::<Run>::BYTES / 4)).or_else(|| rest.take())
    })
}

fn run_weight(run: &Run) -> u64 {
    ITEM_BYTES * run.len() + run.bytes()
}

fn contents_weight(reply: &Reply) -> u64 {
    let text = |text: &str| ITEM_BYTES + text.len() as u64;
    let spec = |spec: &QueueSpec| {
        spec.bindings.iter().map(|b| text(b.as_str())).sum::<u64>() + spec.label_bytes() as u64
    };
    let queue = |queue: &QueueStats| {
        let consumers = queue.consumers.iter().map(|it| text(&it.name) + text(&it.id));
        size_of_val(queue) as u64
            + 4 * u64::from(queue.spec.partitions.unwrap_or(0))
            + spec(&queue.spec)
            + consumers.sum::<u64>()
    };
    match reply {
        Reply::Runs { runs, .. } => runs.iter().map(run_weight).sum(),
        Reply::Answer(Answer::Peek(deliveries)) => {
            deliveries.iter().map(|delivery| weight(&delivery.message)).sum()
        }
        Reply::Answer(Answer::DeadLetters(letters)) => {
            letters.iter().map(|dead| weight(&dead.message) + text(&dead.failure.reason)).sum()
        }
        Reply::Answer(Answer::Scheduled(all)) => {
            let reason = |it: &Scheduled| it.failure.as_ref().map_or(0, |it| text(&it.reason));
            all.iter().map(|it| weight(&it.message) + reason(it)).sum()
        }
        Reply::Answer(Answer::Stats(stats)) => {
            let topics = stats.topics.iter().map(|row| text(row.topic.as_str()));
            topics.chain(stats.queues.iter().map(queue)).sum()
        }
        Reply::Answer(Answer::Queue(stats)) => queue(stats),
        Reply::Answer(Answer::Records(all)) => {
            all.iter().map(|(key, value)| text(key) + text(value)).sum()
        }
        Reply::Answer(Answer::Route(routes)) => {
            let bindings = routes.iter().flat_map(|route| &route.bindings).map(|b| b.as_str());
            routes.iter().map(|route| route.queue.as_str()).chain(bindings).map(text).sum()
        }
        Reply::Answer(Answer::Specs(specs)) => specs.iter().flatten().map(spec).sum(),
        Reply::Declared(declared) => spec(declared),
        Reply::Published(routings) => routings.weight(),
        Reply::Failed { message, .. } => text(message),
        _ => 0,
    }
}

#[test]
fn shared_records_count_towards_what_waits_to_be_read() {
    let records = (0..100).map(|number| (format!("{number:255}"), "v".repeat(255))).collect();
    assert!(contents_weight(&Reply::Answer(Answer::Records(records))) > 100 * 2 * 255);
}
