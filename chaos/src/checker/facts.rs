//! The histories, sorted by what they are about.

use std::collections::{BTreeMap, HashMap};

use super::ranges::Weights;
use crate::{
    history::{
        Answer, BusEvent, Entry, ProcessId, Record, SECOND, StateLoss, SubscriptionState, Time,
        TimedEvent, Usage,
    },
    schedule::{Fault, LONGEST_JUMP, ServerFault},
    summary::{Summary, Violation},
    workload::{FLOOD_BURST, Key, Queue, named_queues},
};

/// How far a replica may be behind its master.
const REPLICATION_LAG: Time = SECOND;
/// How long a client may take to come back and report, with further faults in its way.
pub(super) const TIME_TO_REPORT: Time = 20 * SECOND;

#[derive(Clone, Copy)]
pub(super) struct Publish {
    pub(super) sent: Time,
    /// `None` if the publisher died first.
    pub(super) answer: Option<(Time, Answer)>,
    pub(super) replicated: bool,
    /// The first number of its `publish_all`.
    pub(super) burst: u32,
    /// How many messages it stands for.
    pub(super) weight: u64,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Handling {
    pub(super) by: ProcessId,
    pub(super) began: Time,
    pub(super) ended: Time,
    pub(super) deliveries: u32,
}

/// What became of one queue's copy of a message.
#[derive(Default)]
pub(super) struct Outcome {
    /// Earliest first.
    pub(super) handlings: Vec<Handling>,
    /// When it was first listed as each dead letter.
    pub(super) letters: BTreeMap<u64, Time>,
}

#[derive(Default)]
pub(super) struct ProcessFacts {
    pub(super) events: Vec<(Time, BusEvent)>,
    pub(super) gone: Option<Time>,
    pub(super) usage: Vec<(Time, Usage)>,
}

/// A time in which the backend lost state.
#[derive(Clone, Copy)]
pub(super) struct Window {
    pub(super) kind: StateLoss,
    pub(super) from: Time,
    pub(super) to: Time,
}

pub(super) struct Drained {
    pub(super) depth: u64,
    pub(super) enqueued: u64,
    pub(super) unaccounted: u64,
}

#[derive(Default)]
pub(super) struct Facts {
    pub(super) publishes: HashMap<Key, Publish>,
    pub(super) outcomes: HashMap<Queue, HashMap<Key, Outcome>>,
    pub(super) states: BTreeMap<Queue, HashMap<SubscriptionState, Time>>,
    pub(super) processes: BTreeMap<ProcessId, ProcessFacts>,
    pub(super) windows: Vec<Window>,
    /// When each audit ended, and up to when it found the queue cleared.
    pub(super) audits: HashMap<Queue, Vec<(Time, Time)>>,
    pub(super) drained: HashMap<Queue, Drained>,
    omitted: Vec<Queue>,
    full_speed: bool,
    pub(super) timed: BTreeMap<Key, TimedFacts>,
    /// Each with its start and its end, earliest first.
    pub(super) faults: Vec<(Fault, Time, Time)>,
    pub(super) faults_ended: Option<Time>,
}

impl Facts {
    pub(super) fn gather(
        mut entries: Vec<Entry>,
        weights: &Weights,
        summary: &mut Summary,
    ) -> Self {
        entries.sort_by_key(|entry| entry.0);
        let full_speed = summary.plan.is_some_and(|plan| plan.full_speed);
        let mut facts = Self { full_speed, ..Self::default() };
        summary.faults.clear();
        entries.into_iter().for_each(|entry| facts.add(entry, summary));
        for outcome in facts.outcomes.values_mut().flat_map(HashMap::values_mut) {
            outcome.handlings.sort_by_key(|handling| handling.began);
        }
        for (key, &weight) in weights {
            facts.publishes.entry(*key).and_modify(|publish| {
                (publish.weight, publish.burst) = (weight, key.1 - key.1 % FLOOD_BURST);
            });
        }
        facts
    }

    pub(super) fn weight(&self, key: Key) -> u64 {
        self.publishes.get(&key).map_or(1, |publish| publish.weight)
    }

    /// The faults that were under way at some time from `from` to `to`.
    pub(super) fn faults_during(&self, from: Time, to: Time) -> impl Iterator<Item = Fault> {
        let begun = &self.faults[..self.faults.partition_point(|(_, began, _)| *began <= to)];
        begun.iter().filter(move |(.., ended)| *ended >= from).map(|(fault, ..)| *fault)
    }

    pub(super) fn had_partition(&self, window: &Window) -> bool {
        self.faults_during(window.from, window.to)
            .any(|it| it == Fault::Server(ServerFault::Partition))
    }

    pub(super) fn has_clock_jump(&self, from: Time, to: Time) -> bool {
        // A server takes a moment to see it.
        self.faults_during(from.saturating_sub(SECOND / 5), to)
            .any(|it| it == Fault::Server(ServerFault::JumpClock))
    }

    pub(super) fn named_queues(&self) -> impl Iterator<Item = Queue> {
        named_queues(self.full_speed).filter(|queue| !self.omitted.contains(queue))
    }

    fn add(&mut self, Entry(time, process, record): Entry, summary: &mut Summary) {
        match record {
            Record::Sending { first, count, replicated } => {
                let publish =
                    Publish { sent: time, answer: None, replicated, burst: first, weight: 1 };
                self.publishes.extend((first..first + count).map(|it| (Key(process, it), publish)));
            }
            Record::Answered { first, answers } => {
                for (number, answer) in (first..).zip(answers) {
                    let publish = self.publishes.entry(Key(process, number));
                    publish.and_modify(|publish| publish.answer = Some((time, answer)));
                }
            }
            Record::Handled { queue, key, deliveries, began } => {
                self.outcome(queue, key).handlings.push(Handling {
                    by: process,
                    began,
                    ended: time,
                    deliveries,
                });
            }
            Record::Omitted(queue) => self.omitted.push(queue),
            Record::DeadLetter { queue, key, letter } => {
                self.outcome(queue, key).letters.entry(letter).or_insert(time);
            }
            Record::Subscription { queue, state } => {
                self.states.entry(queue).or_default().insert(state, time);
            }
            Record::Event(events) => {
                summary.lapses += u64::from(events == BusEvent::Lapsed);
                self.processes.entry(process).or_default().events.push((time, events));
            }
            Record::IdleUsage(usage) => {
                self.processes.entry(process).or_default().usage.push((time, usage))
            }
            Record::Gone(process) => self.processes.entry(process).or_default().gone = Some(time),
            Record::StateLoss { kind, since } => {
                summary.state_losses += 1;
                let lag = if kind == StateLoss::Failover { REPLICATION_LAG } else { 0 };
                self.windows.push(Window { kind, from: since.saturating_sub(lag), to: time });
            }
            Record::Cleared { queue, before } => {
                self.audits.entry(queue).or_default().push((time, before))
            }
            Record::Drained { queue, depth, enqueued, unaccounted } => {
                self.drained.insert(queue, Drained { depth, enqueued, unaccounted });
            }
            Record::Timed(key, event) => {
                self.timed.entry(key).or_default().add(time, process, event)
            }
            Record::Planned(_)
            | Record::Placed(..)
            | Record::OnShard(..)
            | Record::AnsweredAlike { .. }
            | Record::HandledRange { .. } => {}
            Record::Began(fault) => {
                self.faults.push((fault, time, Time::MAX));
                *summary.faults.entry(fault).or_default() += 1;
            }
            Record::Ended(fault) => {
                let latest = self.faults.iter_mut().rfind(|it| it.0 == fault);
                latest.into_iter().for_each(|(.., ended)| *ended = time);
            }
            Record::FaultsEnded => self.faults_ended = Some(time),
            Record::Unexpected(what) => summary.add_violation(
                Violation::Complaint,
                format!("process {process} at {time}: {what}"),
            ),
            Record::LeftBehind(what) => {
                summary.add_violation(Violation::Leak, format!("left behind: {what}"))
            }
        }
    }

    fn outcome(&mut self, queue: Queue, key: Key) -> &mut Outcome {
        self.outcomes.entry(queue).or_default().entry(key).or_default()
    }

    pub(super) fn state(&self, queue: Queue, state: SubscriptionState) -> Option<Time> {
        self.states.get(&queue)?.get(&state).copied()
    }

    pub(super) fn gone(&self, process: ProcessId) -> Time {
        self.processes.get(&process).and_then(|it| it.gone).unwrap_or(Time::MAX)
    }

    /// When `process` first reported one of `events`, from `since` on.
    pub(super) fn first_event(
        &self,
        process: ProcessId,
        events: &[BusEvent],
        since: Time,
    ) -> Option<Time> {
        let all = &self.processes.get(&process)?.events;
        all.iter().find(|(time, it)| *time >= since && events.contains(it)).map(|(time, _)| *time)
    }

    /// The clients that first connected before `window`.
    pub(super) fn connected_before(&self, window: &Window) -> impl Iterator<Item = ProcessId> {
        let connected = |process| self.first_event(process, &[BusEvent::Connected], 0);
        self.processes
            .keys()
            .copied()
            .filter(move |&it| connected(it).is_some_and(|at| at < window.from))
    }

    /// Whether `process` reported the lost state of `window`, or died before it was back to see it.
    pub(super) fn reported_state_loss(&self, process: ProcessId, window: &Window) -> bool {
        let reported = self.first_event(process, &[BusEvent::StateLost], window.from);
        let back =
            self.first_event(process, &[BusEvent::Reconnected], window.to).unwrap_or(Time::MAX);
        reported.unwrap_or(self.gone(process)) <= back.min(window.to + TIME_TO_REPORT)
    }

    /// The windows that could have taken `queue`'s copy of this publish with them.
    pub(super) fn loss_windows(
        &self,
        queue: Queue,
        publish: &Publish,
    ) -> impl Iterator<Item = &Window> {
        let (sent, answered) = (publish.sent, publish.answered());
        self.windows.iter().filter(move |window| {
            sent <= window.to
                && match window.kind {
                    StateLoss::Failover => answered >= window.from,
                    StateLoss::Wipe => answered >= self.cleared(queue, window.from),
                }
        })
    }

    /// How far `queue` was known to be cleared at `time`.
    fn cleared(&self, queue: Queue, time: Time) -> Time {
        let audits = self.audits.get(&queue).map_or(&[][..], Vec::as_slice);
        let earlier = &audits[..audits.partition_point(|(ended, _)| *ended < time)];
        // A message that was stored while the clock was ahead looks younger than it is.
        let has_jumped = self.has_clock_jump(time.saturating_sub(3 * TIME_TO_REPORT), time);
        let error = if has_jumped { LONGEST_JUMP.as_micros() as Time } else { 0 };
        earlier.last().map_or(0, |(_, before)| before.saturating_sub(error))
    }
}

impl Publish {
    /// When the backend answered. One that timed out is still sent again while others in its batch wait.
    pub(super) fn answered(&self) -> Time {
        self.answer
            .filter(|(_, answer)| *answer != Answer::Unsure)
            .map_or(Time::MAX, |(time, _)| time)
    }

    pub(super) fn confirmed(&self) -> Option<Time> {
        self.answer.filter(|(_, answer)| *answer == Answer::Confirmed).map(|(time, _)| time)
    }
}

/// What became of one timed message.
#[derive(Debug, Default)]
pub(super) struct TimedFacts {
    pub(super) sent: Vec<Time>,
    /// For each confirmation, whether it was skipped as a duplicate.
    pub(super) confirmed: Vec<bool>,
    pub(super) is_cancelling: bool,
    pub(super) cancelled: Option<u64>,
    /// By attempt, earliest first.
    pub(super) handlings: BTreeMap<u32, Vec<Handling>>,
    pub(super) dead: Option<u32>,
    pub(super) last: Time,
}

impl TimedFacts {
    fn add(&mut self, time: Time, by: ProcessId, event: TimedEvent) {
        self.last = time;
        match event {
            TimedEvent::Sending => self.sent.push(time),
            TimedEvent::Confirmed { is_duplicate } => self.confirmed.push(is_duplicate),
            TimedEvent::Cancelling => self.is_cancelling = true,
            TimedEvent::Cancelled(count) => self.cancelled = Some(count),
            TimedEvent::Handled { attempt, deliveries, began } => {
                self.handlings.entry(attempt).or_default().push(Handling {
                    by,
                    began,
                    ended: time,
                    deliveries,
                });
            }
            TimedEvent::Dead(attempts) => self.dead = Some(attempts),
        }
    }
}
