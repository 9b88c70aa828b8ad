use std::time::Duration;

use super::{TroubleKind::*, command_line::Commands, *};
use crate::{
    ConsumerStats, OnExpiry, Pattern, Publishes, QueueSpec, QueueStats, Rate, Stats, Topic,
    TopicStats,
};

/// A healthy queue.
fn queue(name: &str, patterns: &[&str]) -> QueueStats {
    let mut spec = QueueSpec::default();
    spec.bindings = patterns.iter().map(|pattern| pattern.parse().unwrap()).collect();
    let mut queue = QueueStats::new(name.parse().unwrap(), spec);
    let mut consumer = ConsumerStats::default();
    consumer.name = "billing-1".to_owned();
    queue.consumers.push(consumer);
    queue
}

fn exchange(queues: impl Into<Vec<QueueStats>>, unrouted: &[(&str, u64)]) -> Stats {
    let mut stats = Stats::default();
    stats.queues = queues.into();
    for &(topic, count) in unrouted {
        let mut publishes = Publishes::default();
        (publishes.published, publishes.unrouted) = (count, count);
        stats.topics.push(TopicStats::new(topic.parse().unwrap(), publishes));
    }
    stats
}

fn misses(topic: &str, patterns: &[&str]) -> Vec<NearMiss> {
    near_misses(&topic.parse().unwrap(), &exchange([queue("payments", patterns)], &[]))
}

fn troubles_of(name: &str, change: impl FnOnce(&mut QueueStats)) -> Vec<Trouble> {
    let mut queue = queue(name, &["order.#"]);
    change(&mut queue);
    troubles(&exchange([queue], &[]))
}

fn kinds(name: &str, change: impl FnOnce(&mut QueueStats)) -> Vec<TroubleKind> {
    troubles_of(name, change).iter().map(Trouble::kind).collect()
}

#[test]
fn a_miss_names_the_word_that_fails() {
    for (topic, pattern, sentence, is_typo) in [
        ("order.craeted.eu", "order.created.#", r#"word 2 is "craeted", not "created""#, true),
        ("orders.paid", "order.*", r#"word 1 is "orders", not "order""#, true),
        ("order.paid.EU", "#.eu", r#"word 3 is "EU", not "eu""#, true),
        ("order.paid\r", "order.paid", r#"word 2 is "paid\r", not "paid""#, true),
        ("café.été", "café.ète", r#"word 2 is "été", not "ète""#, false),
        ("order.paid.us.ny", "order.*.uk.#", r#"word 3 is "us", not "uk""#, false),
        ("shard12.up", "shard13.up", r#"word 1 is "shard12", not "shard13""#, false),
        ("order.paid.eu", "order.*", r#"word 3, "eu", is one too many"#, false),
        ("order..paid", "order.paid", r#"word 2, "", is one too many"#, false),
        ("order.eu", "order.paid.eu", r#"word 2, "paid", is missing"#, false),
        ("order", "order.*", "word 2 is missing", false),
        ("", "order", r#"word 1, "order", is missing"#, false),
    ] {
        let miss = &misses(topic, &[pattern])[0];
        assert_eq!((miss.to_string().as_str(), miss.is_typo()), (sentence, is_typo), "{topic}");
    }
}

#[test]
fn a_pattern_is_a_miss_exactly_when_the_matcher_refuses_it() {
    let texts = |words: &[&str]| {
        let mut texts: Vec<String> = words.iter().map(|&word| word.to_owned()).collect();
        for at in 0.. {
            if texts[at].matches('.').count() == 3 {
                break;
            }
            let longer: Vec<_> = words.iter().map(|word| format!("{}.{word}", texts[at])).collect();
            texts.extend(longer);
        }
        texts
    };
    for pattern in texts(&["a", "b", "*", "#"]) {
        for topic in texts(&["a", "b", ""]) {
            let matches = Pattern::new(&pattern).unwrap().matches(&Topic::new(&topic).unwrap());
            assert_eq!(misses(&topic, &[&pattern]).is_empty(), matches, "{topic} {pattern}");
        }
    }
}

#[test]
fn the_nearest_come_first_and_strangers_only_alone() {
    let found = misses("order.craeted.eu", &["a.#", "order.created.*", "order.*.uk", "user.#"]);
    let found: Vec<_> = found.iter().map(|miss| miss.pattern().as_str()).collect();
    assert_eq!(found, ["order.created.*", "order.*.uk"]);
    assert_eq!(misses("invoice.paid", &["a.#", "b.#", "c.#", "d.#"]).len(), 3);
}

#[test]
fn a_typo_is_bound_to_the_queue_that_was_meant_and_nothing_else_is_guessed() {
    let unrouted = [("order.craeted.eu", 9), ("order.created.us", 1)];
    let found = troubles(&exchange([queue("payments", &["order.created.eu"])], &unrouted));
    assert_eq!(found[0].command(), Some("dotroute declare payments order.craeted.eu"));
    assert_eq!(
        (found[1].command(), found[1].inspect()),
        (None, Some("dotroute route order.created.us"))
    );
    assert!(found[1].problem().contains(r#"of "payments": word 3 is "us", not "eu""#));
}

#[test]
fn a_topic_with_a_wildcard_is_not_offered_as_a_binding() {
    let found = troubles(&exchange([queue("payments", &["order.paid"])], &[("order.#", 1)]));
    assert!(found[0].remedy().contains("plain text") && found[0].command().is_none());
}

#[test]
fn a_binding_repairs_an_unrouted_topic_but_an_observer_does_not() {
    let mut stats = exchange([queue("audit", &["#"])], &[("order.paid", 1)]);
    assert_eq!(troubles(&stats), []);
    stats.queues[0].spec.observer = Some(true);
    assert_eq!(troubles(&stats)[0].topic().unwrap(), "order.paid");
}

#[test]
fn the_quietest_unrouted_topics_share_an_entry() {
    let topics: Vec<_> = (1..=23).map(|count| (format!("t{count}"), count)).collect();
    let topics: Vec<_> = topics.iter().map(|(topic, count)| (topic.as_str(), *count)).collect();
    let mut stats = exchange([], &topics);
    stats.other_topics.unrouted = 100;
    let found = troubles(&stats);
    assert_eq!((found.len(), found[0].topic().unwrap().as_str()), (21, "t23"));
    assert_eq!(
        found[20].problem(),
        r#"Up to 106 messages to other topics, such as "t3", matched no queue."#
    );

    stats.queues.push(queue("all", &["*"]));
    assert_eq!(troubles(&stats), []);
    stats.other_unrouted_topics = ["a.b", "bound"].map(|it| it.parse().unwrap()).into();
    assert!(
        troubles(&stats)[0]
            .problem()
            .starts_with(r#"Up to 100 messages to other topics, such as "a.b""#)
    );
}

#[test]
fn a_typo_is_bound_to_all_that_want_it_or_to_none() {
    let command = |others: &[(&str, &str)]| {
        let queues = others.iter().chain(&[("payments", "order.*.eu")]);
        let queues = Vec::from_iter(queues.map(|(name, pattern)| queue(name, &[pattern])));
        troubles(&exchange(queues, &[("odrer.new.eu", 1)]))[0].command().map(str::to_owned)
    };
    let both = "dotroute declare stock odrer.new.eu && dotroute declare payments odrer.new.eu";
    assert_eq!(command(&[("stock", "order.new.#"), ("mail", "order.paid.#")]).unwrap(), both);
    assert_eq!(command(&[("~1f", "order.new.#")]), None);
    assert_eq!(command(&[("other", "odder.#")]), None);
}

#[test]
fn only_a_consumer_that_makes_no_progress_is_stuck() {
    let mut stats = exchange([queue("q", &["a"])], &[]);
    let (seconds, queue) = (|it| Some(Duration::from_secs(it)), &mut stats.queues[0]);
    (queue.oldest, queue.ready, queue.in_flight) = (seconds(900), 5, 100);
    let busy = &mut queue.consumers[0];
    (busy.held, busy.held_for, busy.stalled_for) = (100, seconds(700), seconds(7));
    assert_eq!((troubles(&stats), notes(&stats)[0].kind()), (vec![], "catching_up"));

    let mut hung = ConsumerStats::default();
    (hung.name, hung.id, hung.held_partition) = ("till-4".into(), "4:1".into(), Some(3));
    (hung.held, hung.held_for, hung.stalled_for) = (1, seconds(40), seconds(39));
    stats.queues[0].consumers.push(hung);
    let found = &troubles(&stats)[0];
    assert_eq!(
        found.problem(),
        r#"In "q", "till-4" has held a message of partition 3 for 40 s, with 5 waiting."#
    );
    assert_eq!((found.command(), notes(&stats)), (Some("dotroute evict q 4:1"), vec![]));
}

#[test]
fn intended_states_are_notes() {
    let kinds = |change: fn(&mut QueueStats)| {
        let mut stats = exchange([queue("q", &["a"])], &[]);
        stats.queues[0].ready = 500;
        change(&mut stats.queues[0]);
        assert_eq!(troubles(&stats), []);
        String::from_iter(notes(&stats).iter().map(Note::kind))
    };
    const HOUR: Duration = Duration::from_hours(1);
    assert_eq!(kinds(|_| {}), "");
    assert_eq!(kinds(|q| (q.spec.paused, q.oldest) = (Some(true), Some(HOUR))), "paused");
    assert_eq!(
        kinds(|q| (q.spec.rate, q.oldest) = (Some(Rate::new(1, HOUR)), Some(HOUR))),
        "rate_limited"
    );
    assert_eq!(kinds(|q| q.retrying = 1), "retrying");
    assert_eq!(
        kinds(|q| (q.counters.expired, q.counters.dead_lettered, q.dead) = (2, 2, 2)),
        "expiring"
    );
    assert_eq!(
        kinds(|q| (q.spec.on_expiry, q.counters.expired, q.counters.dropped) =
            (Some(OnExpiry::Drop), 2, 2)),
        "expiring"
    );
    assert_eq!(kinds(|q| (q.spec.partitions, q.largest_partition) = (Some(4), Some((1, 140)))), "");
    assert_eq!(
        kinds(|q| (q.spec.partitions, q.largest_partition) = (Some(4), Some((1, 450)))),
        "large_partition"
    );
}

#[test]
fn lost_state_is_a_trouble_for_an_hour() {
    let mut stats = exchange([queue("q", &[])], &[]);
    stats.state_lost = Some(Duration::from_mins(59));
    assert!(troubles(&stats)[0].problem().starts_with("The backend lost state 59 min ago"));
    stats.state_lost = Some(Duration::from_hours(3));
    assert_eq!(
        (troubles(&stats).len(), notes(&stats)[0].text()),
        (1, "The backend last lost state 3 h ago.")
    );
}

#[test]
fn names_are_as_typed_but_for_what_is_invisible() {
    let shown = |name| troubles_of(name, |queue| queue.dead = 1)[0].problem().to_owned();
    for name in [r#"say "hi""#, r"a\b", "a  `b`", "⚠\u{fe0f}", "น้ำแข็ง", "👩\u{200d}💻"]
    {
        assert_eq!(shown(name), format!("\"{name}\" has 1 dead letter."));
    }
    assert_eq!(shown("a\u{200d}\u{1}\n"), r#""a\u{200d}\u{1}\n" has 1 dead letter."#);
}

#[test]
fn each_trouble_of_a_queue_is_found() {
    let aged = |seconds| Some(Duration::from_secs(seconds));
    assert_eq!(kinds("q", |queue| queue.oldest = aged(29)), []);
    assert_eq!(kinds("q", |queue| queue.oldest = aged(30)), [Stuck]);
    assert_eq!(
        kinds("q", |queue| (queue.oldest, queue.consumers) = (aged(99), vec![])),
        [NoConsumer]
    );
    assert_eq!(kinds("q", |queue| queue.dead = 1), [DeadLetters]);
    assert_eq!(kinds("q", |queue| queue.spec.bindings.clear()), [NoBindings]);
    assert_eq!(kinds("q", |queue| (queue.ready, queue.spec.capacity) = (89, Some(100))), []);
    assert_eq!(kinds("q", |queue| (queue.ready, queue.spec.capacity) = (90, Some(100))), [Full]);
    assert_eq!(kinds("q", |queue| (queue.bytes, queue.spec.max_bytes) = (9, Some(9))), [Full]);
    assert_eq!(kinds("q", |queue| queue.counters.rejected = 1), [Overflowed]);
}

#[test]
fn a_private_queue_is_known_by_its_pattern() {
    let found = troubles_of("~1f", |queue| queue.dead = 1);
    assert!(found[0].problem().ends_with(r#"private queue bound by "order.#"."#), "{}", found[0]);
}

#[test]
fn what_is_so_by_design_is_no_trouble() {
    let catcher = |queue: &mut QueueStats| {
        (queue.spec, queue.consumers) = Default::default();
        queue.spec.catch_unrouted = Some(true);
    };
    assert_eq!(kinds("lost", catcher), []);
    assert_eq!(kinds("~draining", |queue| queue.spec.bindings.clear()), []);
    assert_eq!(kinds("~tail", |q| (q.spec.observer, q.counters.dropped) = (Some(true), 5)), []);
}

#[test]
fn a_stuck_consumer_is_named_and_control_characters_are_not_passed_on() {
    let found = troubles_of("q\x1b[2J", |queue| {
        (queue.oldest, queue.dead) = (Some(Duration::from_secs(300)), 1);
        queue.consumers[0].held = 2;
    });
    assert!(found[0].problem().contains(r#"5 min old: "billing-1" holds 2"#), "{}", found[0]);
    assert!(found.iter().all(|trouble| !trouble.to_string().contains(char::is_control)));
}

#[cfg(unix)]
#[test]
fn a_shell_reads_back_the_names_in_a_command() {
    let names = ["a.b", "", "order.#", "~1", "it's $(x) `y` \\", "été", "a\n'\x1b\u{202e}", "-f"];
    let script = format!(
        "dotroute() {{ printf '%s|' \"$@\"; }}; {}",
        Commands::of(&Stats::default()).line("peek", &names).unwrap()
    );
    let output = std::process::Command::new("bash").args(["-c", &script]).output().unwrap();
    assert_eq!(String::from_utf8(output.stdout).unwrap(), format!("peek|--|{}|", names.join("|")));
}

#[test]
fn late_replies_are_a_note() {
    let mut stats = Stats::default();
    stats.late_replies = 3;
    let late = notes(&stats).into_iter().find(|note| note.kind() == "late_replies").unwrap();
    assert!(late.text().contains("dropped 3 messages"), "{late:?}");
}

#[test]
fn a_full_or_failing_disk_comes_first() {
    let (mut stats, mut store) = (Stats::default(), crate::StoreStats::default());
    stats.queues.push(queue("unbound", &[]));
    let mut kinds = |store: &crate::StoreStats| {
        stats.store = Some(store.clone());
        Vec::from_iter(troubles(&stats).iter().map(Trouble::kind))
    };
    assert_eq!(kinds(&store), [DiskFull, NoBindings]);
    (store.room, store.last_failure) = (u64::MAX, Some("disk I/O error".into()));
    assert_eq!(kinds(&store), [WriteFailed, NoBindings]);
}
