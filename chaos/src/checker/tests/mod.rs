//! Each test plants one thing in the history of a sound run.

mod flood;
mod shards;
mod timed;

use super::check;
use crate::{
    history::{
        Answer, BusEvent, Entry, ProcessId, Record, SECOND, SUPERVISOR, StateLoss,
        SubscriptionState, Time, Usage,
    },
    schedule::{Fault, Plan, ServerFault, Setup},
    summary::{Summary, Violation},
    workload::{Behavior, Key, NAMED, Queue},
};

const PUBLISHER: ProcessId = 1;
const CONSUMER: ProcessId = 2;
const SUCCESSOR: ProcessId = 3;
const PRIVATE: Queue = Queue::Private(CONSUMER, 1);
const MESSAGES: u32 = 120;
const END: Time = sent(MESSAGES);
const USAGE: Usage = Usage { tasks: 9, descriptors: 12, memory_kib: 2_000 };
/// It is routed to the shared, the ordered and the private queue.
const VICTIM: u32 = 51;
const POISON: u32 = 96;

/// One message a second.
const fn sent(number: u32) -> Time {
    (number as Time + 1) * SECOND
}

fn key(number: u32) -> Key {
    Key(PUBLISHER, number)
}

struct Run(Vec<Entry>);

impl Run {
    fn sound() -> Self {
        let mut run = Self(Vec::new());
        for process in [PUBLISHER, CONSUMER] {
            run.add(0, process, Record::Event(BusEvent::Connected));
            run.add(1, process, Record::IdleUsage(USAGE));
        }
        run.add(
            2,
            CONSUMER,
            Record::Subscription { queue: PRIVATE, state: SubscriptionState::Subscribing },
        );
        run.add(
            3,
            CONSUMER,
            Record::Subscription { queue: PRIVATE, state: SubscriptionState::Subscribed },
        );
        for first in 0..MESSAGES {
            let (time, key) = (sent(first), key(first));
            run.add(time, PUBLISHER, Record::Sending { first, count: 1, replicated: false });
            run.add(
                time + 1,
                PUBLISHER,
                Record::Answered { first, answers: vec![Answer::Confirmed] },
            );
            for queue in NAMED.into_iter().chain([PRIVATE]).filter(|queue| key.is_for(*queue)) {
                run.handle(time + 2, CONSUMER, queue, first, 1);
                if key.behavior() == Behavior::Poison {
                    run.add(time + 3, SUPERVISOR, Record::DeadLetter { queue, key, letter: 1 });
                }
                run.add(time + 5, SUPERVISOR, Record::Cleared { queue, before: time + 4 });
            }
        }
        run.add(END, SUPERVISOR, Record::FaultsEnded);
        run
    }

    fn planned(setup: Setup, full_speed: bool) -> Self {
        let mut run = Self::sound();
        run.add(
            0,
            SUPERVISOR,
            Record::Planned(Plan { setup, seed: 0, length: Default::default(), full_speed }),
        );
        run
    }

    fn add(&mut self, time: Time, process: ProcessId, record: Record) -> &mut Self {
        self.0.push(Entry(time, process, record));
        self
    }

    fn handle(
        &mut self,
        began: Time,
        by: ProcessId,
        queue: Queue,
        number: u32,
        deliveries: u32,
    ) -> &mut Self {
        self.add(began, by, Record::Handled { queue, key: key(number), deliveries, began })
    }

    fn lose(&mut self, from: Queue, number: u32) -> &mut Self {
        self.0.retain(|Entry(.., record)| {
            !matches!(record, Record::Handled { queue, key, .. } if *queue == from && key.1 == number)
        });
        self
    }

    fn fault(&mut self, fault: Fault, began: Time) -> &mut Self {
        self.add(began, SUPERVISOR, Record::Began(fault)).add(
            began + SECOND,
            SUPERVISOR,
            Record::Ended(fault),
        )
    }

    fn edit(&mut self, change: impl Fn(&mut Record)) -> &mut Self {
        self.0.iter_mut().for_each(|entry| change(&mut entry.2));
        self
    }

    /// The backend loses state at `since`, and these processes say so.
    fn lose_state(&mut self, kind: StateLoss, since: Time, reporters: &[ProcessId]) -> &mut Self {
        for &process in reporters {
            self.add(since + 20, process, Record::Event(BusEvent::StateLost));
        }
        self.add(since + 10, SUPERVISOR, Record::StateLoss { kind, since })
    }

    /// Adds final counters that match what came out of each queue since any wipe, but for `surplus`.
    fn summary(&mut self, surplus: i64) -> Summary {
        let mut entries = self.0.clone();
        let wipe = entries.iter().find_map(|Entry(.., record)| match record {
            Record::StateLoss { kind: StateLoss::Wipe, since } => Some(*since),
            _ => None,
        });
        for queue in NAMED {
            let came_out = |number: &u32| {
                self.0.iter().any(|Entry(.., record)| {
                    matches!(record, Record::Handled { queue: it, key, .. } if *it == queue && key.1 == *number)
                })
            };
            let since_wipe = (0..MESSAGES).filter(|it| wipe.is_none_or(|wipe| sent(*it) > wipe));
            let enqueued =
                (since_wipe.filter(came_out).count() as u64).saturating_add_signed(surplus);
            entries.push(Entry(
                END,
                SUPERVISOR,
                Record::Drained { queue, depth: 0, enqueued, unaccounted: 0 },
            ));
        }
        check(entries)
    }

    fn violations(&mut self) -> Vec<Violation> {
        self.summary(0).violations.into_keys().collect()
    }
}

#[test]
fn a_sound_run_passes() {
    let summary = Run::sound().summary(0);
    assert!(summary.violations.is_empty(), "{summary}");
    assert_eq!((summary.confirmed, summary.handled, summary.dead_letters), (120, 255, 1));
}

#[test]
fn an_empty_history_does_not_pass() {
    assert!(check(Vec::new()).violations.contains_key(&Violation::Stall));
}

#[test]
fn a_loss_is_caught_in_any_queue() {
    for queue in [Queue::Shared, Queue::Ordered, PRIVATE] {
        assert_eq!(Run::sound().lose(queue, VICTIM).violations(), [Violation::Loss], "{queue}");
    }
}

#[test]
fn a_missing_dead_letter_is_a_loss() {
    let mut run = Run::sound();
    run.0.retain(|Entry(.., record)| !matches!(record, Record::DeadLetter { .. }));
    assert_eq!(run.violations(), [Violation::Loss]);
}

#[test]
fn lost_state_excuses_a_loss_only_in_its_window_and_if_reported() {
    let (both, at) = ([PUBLISHER, CONSUMER], sent(VICTIM) + 2);
    for kind in [StateLoss::Wipe, StateLoss::Failover] {
        let lossy = |at, reporters: &[_]| {
            Run::sound().lose(Queue::Shared, VICTIM).lose_state(kind, at, reporters).summary(0)
        };
        let excused = lossy(at, &both);
        assert_eq!((excused.lost_with_state, excused.violations.len()), (1, 0), "{excused}");
        for (at, reporters, violation) in [
            (at, &[CONSUMER][..], Violation::Silence),
            (at + 2 * SECOND, &both, Violation::Loss),
            (at - 2 * SECOND, &both, Violation::Loss),
        ] {
            assert_eq!(
                lossy(at, reporters).violations.into_keys().collect::<Vec<_>>(),
                [violation]
            );
        }
    }
}

#[test]
fn a_failover_does_not_excuse_the_loss_of_what_replicas_confirmed() {
    let mut run = Run::sound();
    run.lose(Queue::Shared, VICTIM).lose_state(StateLoss::Failover, sent(VICTIM), &[PUBLISHER]);
    run.edit(|record| {
        if let Record::Sending { replicated, .. } = record {
            *replicated = true;
        }
    });
    assert_eq!(run.violations(), [Violation::Loss]);
}

#[test]
fn a_wipe_starts_the_count_of_deliveries_again_only_for_an_unconfirmed_publish() {
    let wiped_at = |since| {
        let mut run = Run::sound();
        run.lose(Queue::Shared, VICTIM)
            .handle(sent(VICTIM), CONSUMER, Queue::Shared, VICTIM, 2)
            .lose_state(StateLoss::Wipe, since, &[PUBLISHER, CONSUMER])
            .handle(since + SECOND / 2, SUCCESSOR, Queue::Shared, VICTIM, 1);
        let summary = run.summary(0);
        let is_needless = summary.violations.contains_key(&Violation::NeedlessRepeat);
        (summary.repeats_after_lost_state, is_needless)
    };
    assert_eq!(wiped_at(sent(VICTIM) + 1), (1, false));
    assert_eq!(wiped_at(sent(VICTIM) + 9), (0, true));
}

#[test]
fn every_client_must_report_a_wipe() {
    let mut run = Run::sound();
    assert_eq!(
        run.lose_state(StateLoss::Wipe, sent(9) + 9, &[PUBLISHER]).violations(),
        [Violation::Silence]
    );
}

#[test]
fn a_report_that_comes_after_an_ordinary_reconnect_is_about_something_else() {
    let mut run = Run::sound();
    run.lose_state(StateLoss::Wipe, sent(9) + 9, &[PUBLISHER, CONSUMER]);
    run.add(sent(9) + 25, CONSUMER, Record::Event(BusEvent::Reconnected));
    assert_eq!(run.violations(), [Violation::Silence]);
}

#[test]
fn a_lapse_excuses_a_private_queue_only_and_only_before_it_has_moved_on() {
    let lapse = |queue, at| {
        Run::sound()
            .lose(queue, VICTIM)
            .add(at, CONSUMER, Record::Event(BusEvent::Lapsed))
            .violations()
    };
    assert_eq!(lapse(PRIVATE, sent(VICTIM) + 9), []);
    assert_eq!(lapse(PRIVATE, sent(VICTIM + 3)), [Violation::Loss]);
    assert_eq!(lapse(PRIVATE, sent(VICTIM) - 9), [Violation::Loss]);
    assert_eq!(lapse(Queue::Shared, sent(VICTIM) + 9), [Violation::Loss]);
}

#[test]
fn a_duplicate_is_caught_by_its_handling_its_dead_letter_or_the_counters() {
    let handled =
        Run::sound().handle(sent(VICTIM) + 9, SUCCESSOR, Queue::Shared, VICTIM, 1).violations();
    assert_eq!(handled, [Violation::Duplicate]);
    let letter = Record::DeadLetter { queue: Queue::Shared, key: key(POISON), letter: 2 };
    assert_eq!(Run::sound().add(END, SUPERVISOR, letter).violations(), [Violation::Duplicate]);
    assert!(Run::sound().summary(1).violations.contains_key(&Violation::Duplicate));
}

#[test]
fn counters_that_are_too_low_are_caught() {
    assert!(Run::sound().summary(-1).violations.contains_key(&Violation::Miscount));
}

#[test]
fn a_repeat_needs_a_mark_and_a_cause() {
    let repeat = |deliveries, lapses| {
        let mut run = Run::sound();
        if lapses {
            run.add(sent(VICTIM) + 8, CONSUMER, Record::Event(BusEvent::Lapsed));
        }
        run.handle(sent(VICTIM) + 9, SUCCESSOR, Queue::Shared, VICTIM, deliveries).violations()
    };
    assert_eq!(repeat(2, true), []);
    assert_eq!(repeat(1, true), [Violation::UnmarkedRepeat]);
    assert_eq!(repeat(2, false), [Violation::NeedlessRepeat]);
}

#[test]
fn a_resumed_session_is_no_cause_unless_the_news_of_it_was_stale() {
    let lapsing_after = |time| {
        let (mut run, resumed) = (Run::sound(), sent(VICTIM) + 20);
        run.add(resumed, CONSUMER, Record::Event(BusEvent::Reconnected));
        run.add(resumed + time, CONSUMER, Record::Event(BusEvent::Lapsed));
        run.handle(sent(VICTIM) + 9, SUCCESSOR, Queue::Shared, VICTIM, 2).violations()
    };
    assert_eq!(lapsing_after(SECOND / 2), []);
    assert_eq!(lapsing_after(2 * SECOND), [Violation::NeedlessRepeat]);
}

#[test]
fn a_death_does_not_excuse_a_repeat_that_came_while_the_consumer_was_well() {
    let mut run = Run::sound();
    run.handle(sent(VICTIM) + 9, SUCCESSOR, Queue::Shared, VICTIM, 2);
    run.add(sent(VICTIM + 1) - 9, SUPERVISOR, Record::Gone(CONSUMER));
    assert_eq!(run.violations(), []);
    for (after, state) in
        [(10, SubscriptionState::Subscribing), (11, SubscriptionState::Subscribed)]
    {
        let queue = Queue::Private(CONSUMER, 2);
        run.add(sent(VICTIM) + after, CONSUMER, Record::Subscription { queue, state });
    }
    assert_eq!(run.violations(), [Violation::NeedlessRepeat]);
}

#[test]
fn an_inversion_is_caught_in_the_ordered_queue_alone() {
    let late = |queue| {
        Run::sound()
            .lose(queue, VICTIM)
            .handle(sent(VICTIM + 9), CONSUMER, queue, VICTIM, 1)
            .violations()
    };
    assert_eq!(late(Queue::Ordered), [Violation::Inversion]);
    assert_eq!(late(Queue::Shared), []);
}

#[test]
fn in_the_partitioned_queue_an_account_has_one_order_and_one_handler_at_a_time() {
    // These two have the same account, and topics that reach the queue.
    let (queue, first, second) = (Queue::Partitioned, 9, 20);
    let handled = |began, ended| {
        let record = Record::Handled { queue, key: key(first), deliveries: 1, began };
        Run::sound().lose(queue, first).add(ended, SUCCESSOR, record).violations()
    };
    assert_eq!(handled(sent(second) - 9, sent(second)), []);
    assert_eq!(handled(sent(second) + 9, sent(second) + 9), [Violation::Inversion]);
    assert_eq!(handled(sent(second) - 9, sent(second) + 9), [Violation::Inversion]);
}

#[test]
fn an_inversion_within_one_publish_all_is_caught() {
    let mut run = Run::sound();
    run.add(sent(50) - 9, PUBLISHER, Record::Sending { first: 49, count: 2, replicated: false });
    run.0.retain(|Entry(.., it)| !matches!(it, Record::Sending { first: 49 | 50, count: 1, .. }));
    run.add(sent(50), PUBLISHER, Record::Answered { first: 49, answers: vec![Answer::Confirmed] });
    run.lose(Queue::Ordered, 49).handle(sent(50) + 9, CONSUMER, Queue::Ordered, 49, 1);
    assert_eq!(run.violations(), [Violation::Inversion]);
}

#[test]
fn an_invention_is_caught() {
    let unpublished = Run::sound().handle(END, CONSUMER, Queue::Shared, MESSAGES, 1).violations();
    let unbound = Run::sound().handle(END, CONSUMER, Queue::Narrow, VICTIM, 1).violations();
    let refusal = Record::Answered { first: VICTIM, answers: vec![Answer::Refused] };
    let refused = Run::sound().add(sent(VICTIM) + 2, PUBLISHER, refusal).violations();
    assert_eq!([unpublished, unbound, refused], [[Violation::Invention]; 3]);

    let mut run = Run::sound();
    for state in [SubscriptionState::Unsubscribing, SubscriptionState::Unsubscribed] {
        run.add(sent(VICTIM) - 9, CONSUMER, Record::Subscription { queue: PRIVATE, state });
    }
    assert_eq!(run.violations(), [Violation::Invention]);
}

#[test]
fn a_queue_that_stands_still_is_caught() {
    let mut run = Run::sound();
    run.edit(|record| {
        if let Record::Cleared { before, .. } = record {
            *before = sent(VICTIM).min(*before);
        }
    });
    assert_eq!(run.violations(), [Violation::Stall]);
}

#[test]
fn a_head_moves_while_messages_of_its_age_are_first_handled() {
    let mut run = Run::sound();
    run.edit(|record| {
        if let Record::Cleared { queue: Queue::Shared, before } = record {
            *before = sent(VICTIM).min(*before);
        }
    });
    assert_eq!(run.violations(), [Violation::Stall]);
    let halfway = sent(VICTIM).midpoint(END);
    run.lose(Queue::Shared, VICTIM).handle(halfway, CONSUMER, Queue::Shared, VICTIM, 1);
    assert_eq!(run.violations(), []);
}
#[test]
fn a_leak_of_any_kind_is_caught() {
    let ends_with = |usage| Run::sound().add(END, CONSUMER, Record::IdleUsage(usage)).violations();
    assert_eq!(ends_with(USAGE), []);
    assert_eq!(ends_with(Usage { tasks: 10, ..USAGE }), [Violation::Leak]);
    assert_eq!(ends_with(Usage { descriptors: 13, ..USAGE }), [Violation::Leak]);
    assert_eq!(ends_with(Usage { memory_kib: 20_000, ..USAGE }), [Violation::Leak]);
    let key = Record::LeftBehind("a key".to_owned());
    assert_eq!(Run::sound().add(END, SUPERVISOR, key).violations(), [Violation::Leak]);
}

#[test]
fn a_private_queue_beside_a_master_that_was_cut_off_needs_its_owners_report() {
    let missed = |fault, is_reported: bool| {
        let mut run = Run::sound();
        run.lose(PRIVATE, VICTIM).fault(Fault::Server(fault), sent(VICTIM));
        run.lose_state(StateLoss::Failover, sent(VICTIM), &[]);
        if is_reported {
            run.add(sent(VICTIM + 5), CONSUMER, Record::Event(BusEvent::StateLost));
        }
        run.violations()
    };
    assert_eq!(missed(ServerFault::Partition, true), []);
    assert_eq!(missed(ServerFault::Partition, false), [Violation::Silence]);
    assert_eq!(missed(ServerFault::Freeze, true), [Violation::Silence]);
}
