//! Topics that match no queue, and which queues were meant.

use std::cmp::Reverse;

use super::{
    NearMiss,
    command_line::{Commands, in_turn},
    near_miss::Bindings,
    sentence::{Name, count, some_of},
    trouble::{Trouble, TroubleKind},
};
use crate::{QueueStats, Stats, Topic, TopicStats, exchange::Matcher};

const LISTED_TOPICS: usize = 20;

pub(super) fn troubles<W: Ord>(stats: &Stats, weight: impl Fn(&TopicStats) -> W) -> Vec<Trouble> {
    let (bindings, mut matcher) = (Bindings::of(stats), Matcher::default());
    for pattern in bindings.patterns() {
        matcher.insert(pattern, ());
    }
    // Counters never fall, so only the bindings can tell that a topic has been repaired.
    let mut is_unbound = |topic: &Topic| {
        let mut unbound = true;
        matcher.for_each_match(topic, |()| unbound = false);
        unbound
    };
    let rows =
        stats.topics.iter().filter(|row| row.publishes.unrouted > 0 && is_unbound(&row.topic));
    let mut rows = Vec::from_iter(rows);
    rows.sort_by_cached_key(|row| Reverse(weight(row)));
    let (listed, rest) = rows.split_at(rows.len().min(LISTED_TOPICS));
    let mut troubles = Vec::from_iter(
        listed.iter().map(|row| of_topic(stats, row, &bindings.near_misses(&row.topic))),
    );

    // Those that are not counted by name go by the latest of them, or else by those that are.
    let latest = &stats.other_unrouted_topics;
    let example = latest.iter().rev().find(|topic| is_unbound(topic));
    let are_unbound = if latest.is_empty() { !rows.is_empty() } else { example.is_some() };
    let unnamed = if are_unbound { stats.other_topics.unrouted } else { 0 };
    let others = unnamed + rest.iter().map(|row| row.publishes.unrouted).sum::<u64>();
    // Some of the unnamed may have been bound since.
    let messages =
        format!("{}{}", if unnamed > 0 { "Up to " } else { "" }, count(others, "message"));
    let example = example.or(rest.first().map(|row| &row.topic));
    troubles.extend((others > 0).then(|| of_other_topics(stats, &messages, example)));
    troubles
}

fn of_topic(stats: &Stats, row: &TopicStats, misses: &[NearMiss]) -> Trouble {
    let (topic, commands) = (&row.topic, Commands::of(stats));
    let messages = count(row.publishes.unrouted, "message");
    let mut problem = format!("{messages} to {} matched no queue.", Name(topic));
    let has_wildcard = topic.words().any(|word| word == "*" || word == "#");
    if let Some(miss) = misses.first().filter(|_| !has_wildcard) {
        let (pattern, queues) = (Name(miss.pattern()), some_of(miss.queues().iter().map(Name)));
        problem += &format!(" The nearest binding is {pattern} of {queues}: {}.", miss.clause());
    }
    let (remedy, command) = match meant_queues(stats, topic, misses).as_slice() {
        _ if has_wildcard => ("Correct the publisher: in a topic, `*` and `#` are plain text.".to_owned(), None),
        [] => (bind_or_correct(stats, "the publisher"), None),
        // Binding only the others would hide that it misses them.
        queues if queues.iter().any(|queue| queue.name.is_private()) => (
            "That looks like a typo: correct the publisher. A private queue wants these messages, and \
             only its own program can bind it.".to_owned(),
            None,
        ),
        queues => {
            let names = some_of(queues.iter().map(|queue| Name(&queue.name)));
            let bind = |queue: &&QueueStats| commands.line("declare", &[queue.name.as_str(), topic.as_str()]);
            (
                format!("That looks like a typo: correct it, and meanwhile bind the topic as it is to {names}."),
                in_turn(queues.iter().map(bind)),
            )
        }
    };
    let inspect = commands.line("route", &[topic.as_str()]).filter(|_| command.is_none());
    let mut trouble = Trouble::new(TroubleKind::Unrouted, problem, &remedy);
    trouble.topic = Some(topic.clone());
    trouble.with_command(command).with_inspect(inspect)
}

/// The queues that the topic misses only by a typo. Nothing else is guessed, and nor is a typo that has
/// two corrections: a guess, once pasted, would misroute messages.
fn meant_queues<'a>(stats: &'a Stats, topic: &Topic, misses: &[NearMiss]) -> Vec<&'a QueueStats> {
    let corrections = Vec::from_iter(misses.iter().filter_map(|miss| miss.correction(topic)));
    let Some(meant) = corrections.first().filter(|&first| corrections.iter().all(|it| it == first))
    else {
        return Vec::new();
    };
    let is_missed = |queue: &&QueueStats| {
        let gets = |topic| queue.spec.bindings.iter().any(|pattern| pattern.matches(topic));
        gets(meant) && !gets(topic) && !(queue.name.is_private() && queue.spec.observer())
    };
    stats.queues.iter().filter(is_missed).collect()
}

fn of_other_topics(stats: &Stats, messages: &str, example: Option<&Topic>) -> Trouble {
    let such_as = example.map(|topic| format!(", such as {},", Name(topic))).unwrap_or_default();
    let problem = format!("{messages} to other topics{such_as} matched no queue.");
    Trouble::new(TroubleKind::Unrouted, problem, &bind_or_correct(stats, "their publishers"))
        .with_inspect(
            example.and_then(|topic| Commands::of(stats).line("route", &[topic.as_str()])),
        )
}

fn bind_or_correct(stats: &Stats, publisher: &str) -> String {
    let fate = match stats.queues.iter().find(|queue| queue.spec.catch_unrouted()) {
        Some(catcher) => format!("Meanwhile {} catches them.", Name(&catcher.name)),
        None => "They are not kept, unless a queue is declared with `--unrouted`.".to_owned(),
    };
    format!("Bind the queue that should get them, or correct {publisher}. {fate}")
}
