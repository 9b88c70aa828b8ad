//! What can be wrong with one queue.

use std::{cmp::Reverse, time::Duration};

use super::{
    command_line::{Commands, in_turn},
    sentence::{Name, age, count, some_of},
    trouble::{Trouble, TroubleKind},
};
use crate::{ConsumerStats, OnExpiry, Overflow, QueueStats};

/// Longer than the default retries take, and short enough to see while one watches.
pub(super) const STUCK_AFTER: Duration = Duration::from_secs(30);

type Check = fn(&QueueStats, Commands<'_>) -> Option<Trouble>;

pub(super) const ALL: [Check; 5] = [no_consumer, stuck, dead_letters, overflow, no_bindings];

fn no_consumer(queue: &QueueStats, commands: Commands<'_>) -> Option<Trouble> {
    let QueueStats { name, spec, .. } = queue;
    let is_empty_catcher = spec.catch_unrouted() && queue.depth() == 0;
    if !queue.consumers.is_empty() || name.is_private() || is_empty_catcher {
        return None;
    }
    let has = match queue.oldest {
        Some(oldest) => {
            format!("It has {}, the oldest {} old", count(queue.depth(), "message"), age(oldest))
        }
        None if queue.scheduled > 0 => {
            format!("It has {}", count(queue.scheduled, "scheduled message"))
        }
        None => "It is empty so far".to_owned(),
    };
    let problem = format!("Nothing consumes {}. {has}.", Name(name));
    let is_full = messages(queue) >= spec.capacity()
        || (is_near(queue.bytes, spec.max_bytes())
            && queue.counters.dropped + queue.counters.rejected > 0);
    let remedy = match spec.overflow() {
        _ if spec.catch_unrouted() => {
            "It caught them unrouted. Bind their topics, or correct them with `--rename`, and republish them."
        }
        Overflow::DropOldest if is_full => {
            "Start its service. It is full, and is dropping its oldest messages."
        }
        _ if spec.ttl.is_some() => "Start its service before the messages expire.",
        Overflow::DropOldest => {
            "Start its service before it fills up and drops its oldest messages."
        }
        _ if is_full => "Start its service. It keeps what it has, but is full and takes no more.",
        _ => "Start its service. The messages are kept until then.",
    };
    let line = |verb, is_of_use: bool| commands.line(verb, &[name.as_str()]).filter(|_| is_of_use);
    let trouble = Trouble::new(TroubleKind::NoConsumer, problem, remedy);
    Some(
        trouble
            .with_command(line("republish", spec.catch_unrouted()))
            .with_inspect(line("peek", queue.ready > 0)),
    )
}

pub(super) fn stuck(queue: &QueueStats, commands: Commands<'_>) -> Option<Trouble> {
    let is_stalled = |consumer: &&ConsumerStats| consumer.stalled_for >= Some(STUCK_AFTER);
    let mut stalled = Vec::from_iter(queue.consumers.iter().filter(is_stalled));
    stalled.sort_by_key(|consumer| Reverse(consumer.held_for));
    if stalled.is_empty() {
        return stuck_with_nobody_to_blame(queue);
    }
    let describe = |consumer: &&ConsumerStats| {
        let partition = consumer.held_partition.map(|it| format!(" of partition {it}"));
        let (partition, time) =
            (partition.unwrap_or_default(), age(consumer.held_for.unwrap_or_default()));
        format!("{} has held a message{partition} for {time}", Name(&consumer.name))
    };
    let (name, holders) = (&queue.name, some_of(stalled.iter().map(describe)));
    let problem = format!("In {}, {holders}, with {} waiting.", Name(name), queue.ready);
    if name.is_private() {
        let remedy =
            "Its handler hangs or is retrying: see its log. A restart discards this private queue.";
        return Some(Trouble::new(TroubleKind::Stuck, problem, remedy));
    }
    let remedy = "See its log: the handler hangs, is retrying, or needs that long. If it hangs, evict it. What \
                  it holds is then delivered again, and its subscription ends.";
    let evict = |it: &&ConsumerStats| commands.line("evict", &[name.as_str(), &it.id]);
    Some(
        Trouble::new(TroubleKind::Stuck, problem, remedy)
            .with_command(in_turn(stalled.iter().map(evict))),
    )
}

/// Its consumers take nothing, or the backend is too old to say whether they make progress.
fn stuck_with_nobody_to_blame(queue: &QueueStats) -> Option<Trouble> {
    let is_held_back = queue.spec.paused() || queue.spec.rate.is_some();
    let is_any_at_work = queue.consumers.iter().any(|it| it.stalled_for.is_some());
    let is_suspicious = !(queue.consumers.is_empty() || is_held_back || is_any_at_work);
    let oldest = age(queue.oldest.filter(|&oldest| oldest >= STUCK_AFTER && is_suspicious)?);
    let holders = Vec::from_iter(queue.consumers.iter().filter(|it| it.held > 0));
    let (held, remedy) = if holders.is_empty() {
        (
            "its consumers take none".to_owned(),
            "See whether their programs still read from it, and restart those that do not.",
        )
    } else {
        let holds = |it: &&ConsumerStats| format!("{} holds {}", Name(&it.name), it.held);
        (
            some_of(holders.iter().map(holds)),
            "If that age keeps rising, restart a consumer that is stuck, or else add consumers.",
        )
    };
    let (name, ready) = (Name(&queue.name), queue.ready);
    let problem =
        format!("The oldest message in {name} is {oldest} old: {held}, with {ready} waiting.");
    Some(Trouble::new(TroubleKind::Stuck, problem, remedy))
}

fn dead_letters(queue: &QueueStats, commands: Commands<'_>) -> Option<Trouble> {
    let QueueStats { spec, counters, .. } = queue;
    let all_expired = spec.on_expiry() == OnExpiry::DeadLetter
        && counters.expired >= counters.dead_lettered.max(1);
    (queue.dead > 0 && !all_expired).then(|| {
        let problem = format!("{} has {}.", Name(&queue.name), count(queue.dead, "dead letter"));
        let line = |verb| commands.line(verb, &[queue.name.as_str()]);
        Trouble::new(TroubleKind::DeadLetters, problem, "Fix the cause, and then redrive them.")
            .with_inspect(line("dead list"))
            .with_command(line("dead redrive"))
    })
}

/// What counts towards its capacity.
fn messages(queue: &QueueStats) -> u64 {
    queue.depth() + queue.scheduled
}

fn is_near(used: u64, bound: u64) -> bool {
    used >= bound - bound / 10
}

fn losses(QueueStats { spec, counters, .. }: &QueueStats) -> Option<String> {
    let dropped_on_expiry = if spec.on_expiry() == OnExpiry::Drop { counters.expired } else { 0 };
    let losses = [
        ("dropped", counters.dropped.saturating_sub(dropped_on_expiry), "message"),
        ("refused", counters.rejected, "message"),
        ("dropped", counters.dead_dropped, "dead letter"),
    ];
    let losses: Vec<_> = (losses.into_iter().filter(|&(_, number, _)| number > 0))
        .map(|(verb, number, noun)| format!("{verb} {}", count(number, noun)))
        .collect();
    (!losses.is_empty()).then(|| losses.join(" and "))
}

fn overflow(queue: &QueueStats, commands: Commands<'_>) -> Option<Trouble> {
    let QueueStats { name, spec, .. } = queue;
    // A watcher such as `tail` drops by design, and says so itself.
    if name.is_private() && spec.observer() {
        return None;
    }
    let bounds = [
        (queue.bytes, spec.max_bytes(), "byte", "byte limit", "--max-bytes"),
        (messages(queue), spec.capacity(), "message", "capacity", "--capacity"),
    ];
    let reached =
        Vec::from_iter(bounds.into_iter().filter(|&(used, bound, ..)| is_near(used, bound)));
    let Some(&(used, bound, unit, limit, _)) = reached.first() else {
        // The counters do not tell which bound it met, nor whether that has been raised since.
        let problem = format!("{} has {} since it was created.", Name(name), losses(queue)?);
        let remedy = "If that goes on, consume it faster, or raise its capacity or byte limit.";
        return Some(Trouble::new(TroubleKind::Overflowed, problem, remedy));
    };
    let effect = match (losses(queue), spec.overflow()) {
        (Some(losses), _) => format!("It has {losses}"),
        (None, Overflow::DropOldest) => "When full, it drops the oldest".to_owned(),
        (None, Overflow::Wait) => "When it is full, publishers wait".to_owned(),
        (None, _) => "When it is full, publishes fail".to_owned(),
    };
    let problem = format!("{} holds {used} of its {}. {effect}.", Name(name), count(bound, unit));
    let drain = if spec.paused() { "Resume it" } else { "Consume it faster" };
    // A bound that was lowered may be far below what the queue holds.
    let doubled = |&(used, bound, .., flag): &(u64, u64, _, _, _)| {
        format!(" {flag} {}", used.max(bound).saturating_mul(2))
    };
    let flags = String::from_iter(reached.iter().map(doubled));
    let command =
        commands.line(&format!("declare{flags}"), &[name.as_str()]).filter(|_| !name.is_private());
    Some(
        Trouble::new(TroubleKind::Full, problem, &format!("{drain}, or raise its {limit}."))
            .with_command(command),
    )
}

fn no_bindings(QueueStats { name, spec, .. }: &QueueStats, _: Commands<'_>) -> Option<Trouble> {
    // A private queue is unbound while it drains.
    (spec.bindings.is_empty() && !spec.catch_unrouted() && !name.is_private()).then(|| {
        let problem = format!("{} has no bindings, so no topic reaches it.", Name(name));
        let remedy = "Declare it again with the patterns of the topics that it should get.";
        Trouble::new(TroubleKind::NoBindings, problem, remedy)
    })
}
