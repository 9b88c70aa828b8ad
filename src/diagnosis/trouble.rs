//! What in an exchange needs a person, and what that person can do.

use std::{cmp::Reverse, fmt, time::Duration};

use super::{NearMiss, command_line::command_line, near_miss::Bindings};
use crate::{
    OnExpiry, Overflow, QueueName, QueueStats, Stats, Topic, TopicStats, exchange::Matcher,
};

/// Longer than the default retries take, and short enough to see while one watches.
const STUCK_AFTER: Duration = Duration::from_secs(30);
const LISTED_TOPICS: usize = 20;
const LISTED_CONSUMERS: usize = 3;

/// What is wrong. The most urgent kinds sort first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum TroubleKind {
    /// A topic was published that no binding matches, then or now.
    Unrouted,
    /// A named queue has no consumer.
    NoConsumer,
    /// A queue has consumers, yet its oldest message is 30 seconds old or more.
    Stuck,
    /// A queue has dead letters.
    DeadLetters,
    /// A queue is at nine tenths of a bound, or more.
    Full,
    /// A named queue has no bindings.
    NoBindings,
    /// A queue has room now, but has dropped or refused messages.
    Overflowed,
    /// A queue has dropped messages that expired.
    Expired,
}

impl TroubleKind {
    /// Its name in snake case, such as `no_consumer`.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Unrouted => "unrouted",
            Self::NoConsumer => "no_consumer",
            Self::Stuck => "stuck",
            Self::DeadLetters => "dead_letters",
            Self::Full => "full",
            Self::NoBindings => "no_bindings",
            Self::Overflowed => "overflowed",
            Self::Expired => "expired",
        }
    }
}

/// One thing that needs a person. It displays as the problem, the remedy and the command.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Trouble {
    kind: TroubleKind,
    topic: Option<Topic>,
    queue: Option<QueueName>,
    problem: String,
    remedy: String,
    command: Option<String>,
}

impl Trouble {
    /// What is wrong.
    pub fn kind(&self) -> TroubleKind {
        self.kind
    }

    /// The topic, if it is about one.
    pub fn topic(&self) -> Option<&Topic> {
        self.topic.as_ref()
    }

    /// The queue, if it is about one.
    pub fn queue(&self) -> Option<&QueueName> {
        self.queue.as_ref()
    }

    /// What was found, in whole sentences.
    pub fn problem(&self) -> &str {
        &self.problem
    }

    /// The way out, in whole sentences.
    pub fn remedy(&self) -> &str {
        &self.remedy
    }

    /// The shell command that the remedy speaks of. A word in capitals is for the reader to fill in.
    pub fn command(&self) -> Option<&str> {
        self.command.as_deref()
    }

    fn new(kind: TroubleKind, problem: String, remedy: &str) -> Self {
        Self { kind, topic: None, queue: None, problem, remedy: remedy.to_owned(), command: None }
    }

    fn about(mut self, queue: &QueueStats) -> Self {
        // A private queue's generated name cannot be found in the code, but its pattern can.
        if let Some(pattern) = queue.spec.bindings.first().filter(|_| queue.name.is_private()) {
            self.problem += &format!(" It is a private queue bound by {pattern:?}.");
        }
        Self { queue: Some(queue.name.clone()), ..self }
    }

    fn run(self, verb: &str, arguments: &[&str]) -> Self {
        Self { command: Some(command_line(verb, arguments)), ..self }
    }
}

impl fmt::Display for Trouble {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.problem, self.remedy)?;
        self.command.iter().try_for_each(|command| write!(f, " `{command}`"))
    }
}

/// All that needs a person, in order of [kind](TroubleKind). The 20 unrouted topics with the most
/// publishes have an entry each, and the rest share one.
pub fn troubles(stats: &Stats) -> Vec<Trouble> {
    troubles_by(stats, |row| row.publishes.unrouted)
}

/// [`troubles`], listing the unrouted topics that have the greatest `weight`.
pub(crate) fn troubles_by<W: Ord>(
    stats: &Stats,
    weight: impl Fn(&TopicStats) -> W,
) -> Vec<Trouble> {
    let bindings = Bindings::of(stats);
    let mut rows = still_unrouted(stats, &bindings);
    rows.sort_by_cached_key(|row| Reverse(weight(row)));
    let (listed, rest) = rows.split_at(rows.len().min(LISTED_TOPICS));
    let mut troubles: Vec<_> =
        listed.iter().map(|row| unrouted(row, bindings.near_misses(&row.topic).first())).collect();
    let others = rest.iter().map(|row| row.publishes.unrouted).sum::<u64>();
    troubles.extend(other_unrouted(others + stats.other_topics.unrouted));

    let mut queues: Vec<_> = stats.queues.iter().collect();
    queues.sort_by_key(|queue| Reverse(queue.depth() + queue.dead));
    for queue in queues {
        let found = [no_consumer, stuck, dead_letters, overflow, no_bindings, expired];
        let found = found.into_iter().filter_map(|check| check(queue));
        troubles.extend(found.map(|found| found.about(queue)));
    }
    troubles.sort_by_key(Trouble::kind);
    troubles
}

/// Counters never fall, so only the bindings can tell that a topic has been repaired.
fn still_unrouted<'a>(stats: &'a Stats, bindings: &Bindings<'_>) -> Vec<&'a TopicStats> {
    let mut matcher = Matcher::default();
    for pattern in bindings.patterns() {
        matcher.insert(pattern, ());
    }
    let mut is_unbound = |topic| {
        let mut unbound = true;
        matcher.for_each_match(topic, |()| unbound = false);
        unbound
    };
    stats.topics.iter().filter(|row| row.publishes.unrouted > 0 && is_unbound(&row.topic)).collect()
}

fn unrouted(row: &TopicStats, nearest: Option<&NearMiss>) -> Trouble {
    let topic = &row.topic;
    let messages = count(row.publishes.unrouted, "message");
    let mut problem = format!("{messages} to {topic:?} matched no queue.");
    if topic.words().any(|word| word == "*" || word == "#") {
        let remedy = "Correct the publisher: in a topic, `*` and `#` are plain text.";
        let trouble = Trouble::new(TroubleKind::Unrouted, problem, remedy);
        return Trouble { topic: Some(topic.clone()), ..trouble };
    }
    if let Some(miss) = nearest {
        let queue = miss.queues().first().map(|queue| format!(" of {queue:?}"));
        let (pattern, queue) = (miss.pattern(), queue.unwrap_or_default());
        problem += &format!(" The nearest binding is {pattern:?}{queue}: {miss}.");
    }
    let remedy = if nearest.is_some_and(NearMiss::is_typo) {
        "That looks like a typo: correct it, and meanwhile bind the topic as it is."
    } else {
        "Bind the queue that should get them, or correct the publisher."
    };
    // Only a typo says which queue was meant. A guess, once pasted, would misroute messages.
    let queue = match nearest.filter(|miss| miss.is_typo()).map(NearMiss::queues) {
        Some([queue]) if !queue.is_private() => queue.as_str(),
        _ => "QUEUE",
    };
    let trouble = Trouble::new(TroubleKind::Unrouted, problem, remedy);
    Trouble { topic: Some(topic.clone()), ..trouble }.run("declare", &[queue, topic.as_str()])
}

fn other_unrouted(messages: u64) -> Option<Trouble> {
    (messages > 0).then(|| {
        let problem = format!("{} to other topics matched no queue.", count(messages, "message"));
        let remedy = "Declare a queue that catches unrouted messages, and look at them there.";
        Trouble::new(TroubleKind::Unrouted, problem, remedy).run("declare --unrouted", &["QUEUE"])
    })
}

fn no_consumer(queue: &QueueStats) -> Option<Trouble> {
    let name = &queue.name;
    let is_empty_catcher = queue.spec.catch_unrouted() && queue.depth() == 0;
    if !queue.consumers.is_empty() || name.is_private() || is_empty_catcher {
        return None;
    }
    let problem = match queue.oldest {
        Some(oldest) => {
            let (messages, oldest) = (count(queue.depth(), "message"), age(oldest));
            format!("Nothing consumes {name:?}. It has {messages}, the oldest {oldest} old.")
        }
        None if queue.scheduled > 0 => {
            format!(
                "Nothing consumes {name:?}. It has {}.",
                count(queue.scheduled, "scheduled message")
            )
        }
        None => format!("Nothing consumes {name:?}. It is empty so far."),
    };
    let (remedy, verb) = if queue.spec.catch_unrouted() {
        let remedy = "It caught them unrouted. Bind their topics, or correct them with `--rename`, \
                      and republish them.";
        (remedy, "republish")
    } else if queue.spec.ttl.is_some() {
        ("Start its service before the messages expire.", "peek")
    } else {
        ("Start its service. The messages are kept until then.", "peek")
    };
    Some(Trouble::new(TroubleKind::NoConsumer, problem, remedy).run(verb, &[name.as_str()]))
}

fn stuck(queue: &QueueStats) -> Option<Trouble> {
    // Where the queue itself holds messages back, their age says nothing about its consumers.
    let is_held_back = queue.spec.paused() || queue.spec.rate.is_some();
    let is_any_slow = queue.consumers.iter().any(|it| it.held_for >= Some(STUCK_AFTER));
    let is_suspicious = !queue.consumers.is_empty() && (is_any_slow || !is_held_back);
    let oldest = queue.oldest.filter(|&oldest| oldest >= STUCK_AFTER && is_suspicious)?;
    let mut holders: Vec<_> = queue.consumers.iter().filter(|one| one.held > 0).collect();
    holders.sort_by_key(|holder| Reverse(holder.held));
    let mut held: Vec<_> = (holders.iter().take(LISTED_CONSUMERS))
        .map(|holder| format!("{:?} holds {}", holder.name, holder.held))
        .collect();
    match holders.len() {
        0 => held.push("its consumers hold none".to_owned()),
        1..=LISTED_CONSUMERS => {}
        all => held.push(format!("{} more hold some", all - LISTED_CONSUMERS)),
    }
    let (name, oldest, held, ready) = (&queue.name, age(oldest), held.join(", "), queue.ready);
    let problem =
        format!("The oldest message in {name:?} is {oldest} old: {held}, with {ready} waiting.");
    let remedy = if name.is_private() {
        "Its handler is stuck, retrying or slow: see its log. A restart discards this private queue."
    } else {
        "Restart a consumer that is stuck, and what it holds is delivered again. If it is only \
         slow, add consumers."
    };
    Some(Trouble::new(TroubleKind::Stuck, problem, remedy))
}

fn dead_letters(queue: &QueueStats) -> Option<Trouble> {
    (queue.dead > 0).then(|| {
        let name = &queue.name;
        let problem = format!("{name:?} has {}.", count(queue.dead, "dead letter"));
        let list = command_line("dead list", &[name.as_str()]);
        let remedy = format!("Fix the cause that `{list}` shows, then redrive them.");
        Trouble::new(TroubleKind::DeadLetters, problem, &remedy)
            .run("dead redrive", &[name.as_str()])
    })
}

fn overflow(queue: &QueueStats) -> Option<Trouble> {
    let QueueStats { name, spec, counters, .. } = queue;
    // A watcher such as `tail` drops by design, and says so itself.
    if name.is_private() && spec.observer() {
        return None;
    }
    let losses = [
        ("dropped", counters.dropped - dropped_on_expiry(queue), "message"),
        ("refused", counters.rejected, "message"),
        ("dropped", counters.dead_dropped, "dead letter"),
    ];
    let losses: Vec<_> = (losses.into_iter().filter(|&(_, number, _)| number > 0))
        .map(|(verb, number, noun)| format!("{verb} {}", count(number, noun)))
        .collect();
    let losses = (!losses.is_empty()).then(|| losses.join(" and "));
    let is_near = |used: u64, bound: u64| used >= bound - bound / 10;
    let by_bytes = is_near(queue.bytes, spec.max_bytes());
    let messages = queue.depth() + queue.scheduled;
    if !by_bytes && !is_near(messages, spec.capacity()) {
        // The counters do not tell which bound it met, nor whether that has been raised since.
        let problem = format!("{name:?} has {} since it was created.", losses?);
        let remedy = "If that goes on, consume it faster, or raise its capacity or byte limit.";
        return Some(Trouble::new(TroubleKind::Overflowed, problem, remedy));
    }
    let (used, bound, unit, limit, flag) = if by_bytes {
        (queue.bytes, spec.max_bytes(), "byte", "byte limit", "--max-bytes")
    } else {
        (messages, spec.capacity(), "message", "capacity", "--capacity")
    };
    let effect = match (losses, spec.overflow()) {
        (Some(losses), _) => format!("It has {losses}"),
        (None, Overflow::DropOldest) => "When full, it drops the oldest".to_owned(),
        (None, Overflow::Wait) => "When it is full, publishers wait".to_owned(),
        (None, _) => "When it is full, publishes fail".to_owned(),
    };
    let problem = format!("{name:?} holds {used} of its {}. {effect}.", count(bound, unit));
    let remedy = format!("Consume it faster, or raise its {limit}.");
    let trouble = Trouble::new(TroubleKind::Full, problem, &remedy);
    if name.is_private() {
        return Some(trouble);
    }
    // A bound that was lowered may be far below what the queue holds.
    let doubled = used.max(bound).saturating_mul(2);
    Some(trouble.run(&format!("declare {flag} {doubled}"), &[name.as_str()]))
}

/// Those that became dead letters are reported as such.
fn dropped_on_expiry(queue: &QueueStats) -> u64 {
    let drops = queue.spec.on_expiry() == OnExpiry::Drop;
    if drops { queue.counters.expired.min(queue.counters.dropped) } else { 0 }
}

fn expired(queue: &QueueStats) -> Option<Trouble> {
    let dropped = Some(dropped_on_expiry(queue)).filter(|&dropped| dropped > 0)?;
    let (name, messages) = (&queue.name, count(dropped, "expired message"));
    let problem = format!("{name:?} has dropped {messages} since it was created.");
    Some(Trouble::new(
        TroubleKind::Expired,
        problem,
        "If that goes on, consume it sooner, or raise the ttl.",
    ))
}

fn no_bindings(queue: &QueueStats) -> Option<Trouble> {
    let QueueStats { name, spec, .. } = queue;
    // A private queue is unbound while it drains.
    (spec.bindings.is_empty() && !spec.catch_unrouted() && !name.is_private()).then(|| {
        let problem = format!("{name:?} has no bindings, so no topic reaches it.");
        Trouble::new(TroubleKind::NoBindings, problem, "Bind it to the topics that it should get.")
            .run("declare", &[name.as_str(), "PATTERN"])
    })
}

fn count(number: u64, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

fn age(age: Duration) -> String {
    match age.as_secs() {
        seconds @ ..120 => format!("{seconds} s"),
        seconds @ ..7_200 => format!("{} min", seconds / 60),
        seconds => format!("{} h", seconds / 3_600),
    }
}
