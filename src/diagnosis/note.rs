//! What is worth knowing, and is no fault.

use super::{
    checks::LOSS_IS_NEWS_FOR,
    command_line::{Commands, in_turn},
    queue_checks::{STUCK_AFTER, stuck},
    sentence::{Name, Sentences, age, count},
};
use crate::{OnExpiry, QueueName, QueueStats, Rate, Stats};

/// A partition is far larger than the rest if it has this many messages, and this many times their mean.
const LARGE_PARTITION: u64 = 100;
const SKEW: u64 = 10;

/// A state that explains why messages wait or go, and that is meant to be so or will pass.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Note {
    kind: &'static str,
    queue: Option<QueueName>,
    pub(crate) text: Sentences,
    command: Option<String>,
}

impl Note {
    /// One of `empty`, `state_lost`, `late_replies`, `paused`, `rate_limited`, `catching_up`, `retrying`,
    /// `expiring` and `large_partition`. More may come.
    pub fn kind(&self) -> &str {
        self.kind
    }

    /// The queue, if it is about one.
    pub fn queue(&self) -> Option<&QueueName> {
        self.queue.as_ref()
    }

    /// What is so, in whole sentences.
    pub fn text(&self) -> &str {
        self.text.plain()
    }

    /// A shell command that ends the state, as [`Trouble::command`](super::Trouble::command) does.
    pub fn command(&self) -> Option<&str> {
        self.command.as_deref()
    }

    fn new(kind: &'static str, text: impl Into<String>) -> Self {
        Self { kind, queue: None, text: Sentences::new(text), command: None }
    }
}

/// The states of the exchange, and then those of each queue.
pub fn notes(stats: &Stats) -> Vec<Note> {
    let commands = Commands::of(stats);
    let general = [empty(stats, commands), state_lost(stats), late_replies(stats)];
    let mut notes = Vec::from_iter(general.into_iter().flatten());
    for queue in &stats.queues {
        let found =
            [waiting(queue, commands), retrying(queue), expiring(queue), large_partition(queue)];
        notes.extend(
            found
                .into_iter()
                .flatten()
                .map(|note| Note { queue: Some(queue.name.clone()), ..note }),
        );
    }
    notes
}

fn empty(stats: &Stats, commands: Commands<'_>) -> Option<Note> {
    (stats.queues.is_empty() && stats.published() == 0).then(|| {
        let exchange = stats.url.as_ref().map_or("This exchange".to_owned(), |url| format!("The exchange {}", Name(url)));
        let text = format!(
            "{exchange} is empty: no queue is declared, and nothing was published. If it should not be, check \
             the URL, and whether its backend was restarted."
        );
        let first = [("declare", ["demo", "demo.#"]), ("publish", ["demo.hello", "1"])];
        Note { command: in_turn(first.map(|(verb, it)| commands.line(verb, &it))), ..Note::new("empty", text) }
    })
}

fn state_lost(stats: &Stats) -> Option<Note> {
    let ago = age(stats.state_lost.filter(|&ago| ago >= LOSS_IS_NEWS_FOR)?);
    Some(Note::new("state_lost", format!("The backend last lost state {ago} ago.")))
}

fn late_replies(stats: &Stats) -> Option<Note> {
    (stats.late_replies > 0).then(|| {
        let text = format!(
            "This process has dropped {} that came after its request's timeout, or after another reply.",
            count(stats.late_replies, "message")
        );
        Note::new("late_replies", text)
    })
}

fn waiting(queue: &QueueStats, commands: Commands<'_>) -> Option<Note> {
    let (name, ready) = (Name(&queue.name), count(queue.ready, "message"));
    if queue.spec.paused() {
        let text = format!("{name} is paused, with {ready} waiting. It still takes new ones.");
        return Some(Note {
            command: commands.line("resume", &[queue.name.as_str()]),
            ..Note::new("paused", text)
        });
    }
    let is_served = queue.ready > 0 && !queue.consumers.is_empty();
    if let Some(rate) = queue.spec.rate.filter(|&rate| is_served && !is_slower_than(queue, rate)) {
        return Some(Note::new(
            "rate_limited",
            format!("{name} hands out at most {rate}, and has {ready} waiting."),
        ));
    }
    let oldest =
        queue.oldest.filter(|&oldest| oldest >= STUCK_AFTER && !queue.consumers.is_empty())?;
    stuck(queue, commands).is_none().then(|| {
        let (depth, oldest) = (count(queue.depth(), "message"), age(oldest));
        let text = format!(
            "{name} has a backlog of {depth}, the oldest {oldest} old, and its consumers are at work. It is \
             catching up unless that grows; then add consumers."
        );
        Note::new("catching_up", text)
    })
}

/// Whether its consumers are all busy, and the rate would have let them through the backlog long ago.
fn is_slower_than(queue: &QueueStats, rate: Rate) -> bool {
    let oldest = queue.oldest.unwrap_or_default();
    let allowed = oldest.div_duration_f64(rate.period()) * rate.messages() as f64;
    oldest >= STUCK_AFTER
        && queue.consumers.iter().all(|it| it.held > 0)
        && allowed > 4.0 * queue.ready as f64
}

fn retrying(queue: &QueueStats) -> Option<Note> {
    (queue.retrying > 0).then(|| {
        let text = format!(
            "{} has {} waiting for a retry.",
            Name(&queue.name),
            count(queue.retrying, "message")
        );
        Note::new("retrying", text)
    })
}

fn expiring(queue: &QueueStats) -> Option<Note> {
    (queue.counters.expired > 0).then(|| {
        let fate = if queue.spec.on_expiry() == OnExpiry::Drop {
            "dropped"
        } else {
            "made dead letters of"
        };
        let messages = count(queue.counters.expired, "expired message");
        Note::new(
            "expiring",
            format!("{} has {fate} {messages}, as it is set to.", Name(&queue.name)),
        )
    })
}

fn large_partition(queue: &QueueStats) -> Option<Note> {
    let (partition, size) = queue.largest_partition?;
    let others = u64::from(queue.spec.partitions?.checked_sub(1).filter(|&others| others > 0)?);
    let is_large =
        size >= LARGE_PARTITION && size >= SKEW * queue.ready.saturating_sub(size) / others;
    is_large.then(|| {
        let text = format!(
            "Partition {partition} of {} has about {size} of its {} waiting messages. One of its keys is busy \
             or held up, and more consumers will not help with that.",
            Name(&queue.name),
            queue.ready
        );
        Note::new("large_partition", text)
    })
}
